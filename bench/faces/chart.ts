import { rounded } from "../support/statistics.js";
import { svg, text } from "../support/svg.js";
import { CONTENDERS, type Name } from "./contenders.js";
import { type Outcome, titleOf } from "./report.js";

const [LABELS, PANEL, BAR, ROW, TOP] = [265, 290, 220, 22, 40];
const COLOURS: Partial<Record<Name, string>> = {
  redis: "#0072b2",
  "in-process": "#0072b2",
  "shared-memory": "#8cc4e4",
  "python-malloc": "#ccc",
};

/** A panel of bars for each case, two abreast, each on its own scale. */
export function drawChart(outcomes: readonly Outcome[]): string {
  const height = ROW * (outcomes[0]!.rows.length + 2);
  const panels = outcomes.flatMap((outcome, at) => {
    const [left, top] = [LABELS + (at % 2) * PANEL, TOP + (at >> 1) * height + ROW];
    const fastest = Math.max(...outcome.rows.map((row) => row.perSecond));
    const bars = outcome.rows.flatMap(({ name, perSecond }, row) => {
      const [y, width] = [top + (row + 1) * ROW, Math.round((BAR * perSecond) / fastest)];
      return [
        ...(left === LABELS ? [text(left - 8, y, "end", CONTENDERS[name].title)] : []),
        `<rect x="${left}" y="${y - 13}" width="${width}" height="17" fill="${COLOURS[name] ?? "#999"}"/>`,
        text(left + width + 5, y, "start", String(rounded(perSecond))),
      ];
    });
    return [`<g font-weight="bold">${text(left, top, "start", titleOf(outcome))}</g>`, ...bars];
  });
  const title = "Photos a second through face detection and embedding";
  const width = LABELS + 2 * PANEL;
  return svg(title, width, TOP + Math.ceil(outcomes.length / 2) * height, [
    text(width / 2, 24, "middle", `${title}. Longer is better.`),
    ...panels,
  ]);
}
