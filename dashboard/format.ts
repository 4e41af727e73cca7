import type { Datatype, Shape } from "../src/core/tensor/tensor.js";

const DAY_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function formatTime(time: number): string {
  return DAY_AND_TIME.format(time);
}

const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
] as const;

/** A time as people plan with it, such as `6 d 23 h`, `12 min` or `40 s`. */
export function formatSpan(ms: number): string {
  const at = UNITS.findIndex(([, size]) => ms >= size);
  if (at < 0) return `${Math.max(0, Math.floor(ms / 1000))} s`;
  return UNITS.slice(at, at + 2)
    .map(
      ([unit, size], place) =>
        `${Math.floor((place === 0 ? ms : ms % (UNITS[at]?.[1] ?? 1)) / size)} ${unit}`,
    )
    .join(" ");
}

export function formatCount(count: number, noun: string, plural = `${noun}s`): string {
  return `${count.toLocaleString()} ${count === 1 ? noun : plural}`;
}

export function tensorType({
  datatype,
  shape,
}: {
  readonly datatype: Datatype;
  readonly shape: Shape;
}): string {
  return `${datatype} [${shape.join(", ")}]`;
}

export function shortId(id: string): string {
  return id.slice(0, 8);
}

export function truncate(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length)}…` : text;
}
