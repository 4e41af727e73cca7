import type { JSX } from "preact";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18";

const PATHS = {
  pipelines: "M3 4h7v6H3zM14 14h7v6h-7zM6.5 10v4a3 3 0 0 0 3 3H14",
  runs: "M4 6h9M8 12h12M12 18h6",
  waits: "M4 4h16v12.5H11L6.5 21v-4.5H4zM8.5 10.2v.01M12 10.2v.01M15.5 10.2v.01",
  queues: "m12 3 9 5-9 5-9-5zM3 12.5l9 5 9-5M3 17l9 5 9-5",
  models: "m12 2.5 8.5 4.7v9.6L12 21.5l-8.5-4.7V7.2zM3.5 7.2 12 12l8.5-4.8M12 12v9.5",
  try: "M7 4.5v15L19.5 12z",
  key: "M8 11a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M11.2 12.3 20 3.5M16.5 7l3 3",
  theme: "M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5",
  code: "m8 7-5 5 5 5M16 7l5 5-5 5",
  guard: "m12 3 8 3v6c0 4.5-3.5 7.5-8 9-4.5-1.5-8-4.5-8-9V6z",
  repeat: "m17 3 4 4-4 4M21 7H7a4 4 0 0 0-4 4M7 21l-4-4 4-4M3 17h14a4 4 0 0 0 4-4",
  loop: "M20 12a8 8 0 1 1-3-6.2L20 8.5M20 3.5v5h-5",
  group: "M8 4H4v16h4M16 4h4v16h-4",
  sleep: "M6 3h12M6 21h12M7.5 3v4l4.5 5-4.5 5v4M16.5 3v4L12 12l4.5 5v4",
  branch: "M3 12h6l6-6h6M9 12l6 6h6M18 3l3 3-3 3M18 15l3 3-3 3",
  checkpoint: "M5 21V4h13l-3 4.5 3 4.5H5",
  done: `${RING}M8 12.2l2.8 2.8L16 9.5`,
  failed: `${RING}M9 9l6 6M15 9l-6 6`,
  stopped: `${RING}M8 12h8`,
  waiting: `${RING}M12 7.5V12l3 2`,
  busy: "M12 3a9 9 0 1 1-9 9",
  warning: "M12 3.5 2.5 20h19zM12 10v4M12 17v.01",
  upload: "M12 16V4M7 9l5-5 5 5M4 16v4h16v-4",
  chevron: "m9 6 6 6-6 6",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { readonly name: IconName }): JSX.Element {
  return (
    <svg class={`icon icon-${name}`} viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
