import stringWidth from "string-width";
import wrapAnsi from "wrap-ansi";
import type { RunEvent } from "../../engine/events.js";
import { inline, paint, setStatus, writeStyled } from "./terminal.js";
import { stepName, summarise, timeOf } from "./values.js";

/** How many of a map's items, a loop's rounds or a stream's replies are printed. The rest only update a counter. */
const VALUES_SHOWN = 5;
const LINES_SHOWN = 3;
const NAME_WIDTH = 22;
/** How many characters of streamed text the status line shows. */
const TAIL_SHOWN = 400;

/** Shows one run's steps on stderr as they finish. `label` distinguishes it from other runs. */
export function stepDisplay(label: string | undefined): (event: RunEvent) => void {
  const prefix = label === undefined ? "" : `${inline(label)}  `;
  const counts = new Map<string, number>();
  const texts = new Map<string, string>();

  const line = (mark: string, name: string, detail: string): void => {
    const start = `${paint.dim(prefix)}${mark} ${inline(name).padEnd(NAME_WIDTH)} `;
    const indent = stringWidth(start);
    const lines = fold(inline(detail), Math.max((process.stderr.columns || 160) - indent - 2, 20));
    writeStyled(start + lines.map(paint.dim).join(`\n${" ".repeat(indent)}`));
  };

  const repeated = (mark: string, event: RunEvent & { step: string }, detail: () => string): void => {
    const key = `${event.type} ${event.step}`;
    const count = (counts.get(key) ?? 0) + 1;
    counts.set(key, count);
    if (count <= VALUES_SHOWN) line(mark, stepName(event), detail());
    else setStatus(`${prefix}… ${event.step}: ${count} so far`);
  };

  return (event) => {
    const name = "step" in event ? stepName(event) : "";
    // The text that a step has streamed ends with it, or is superseded.
    if (event.type !== "step.partial" && event.type !== "run.waiting") texts.delete(name);
    switch (event.type) {
      case "step.started":
        return setStatus(`${prefix}… ${name}`);
      case "step.partial": {
        repeated(paint.cyan("›"), event, () => summarise(event.value));
        if (typeof event.value !== "string") return;
        const text = ((texts.get(name) ?? "") + event.value).slice(-TAIL_SHOWN);
        texts.set(name, text);
        return setStatus(`${prefix}… ${name}: ${summarise(text).trimStart()}`);
      }
      case "step.completed": {
        if (event.index?.length) return repeated(paint.green("✓"), event, () => summarise(event.value));
        const value = "value" in event ? `  ${summarise(event.value)}` : "";
        return line(paint.green("✓"), name, `${Math.round(event.durationMs)} ms${value}`);
      }
      case "step.skipped":
        return repeated(paint.dim("-"), event, () => "skipped");
      case "step.waiting": {
        if (event.error) return line(paint.yellow("?"), name, `waits again after: ${event.error.message}`);
        const [mark, what] = event.wait === undefined ? ["…", "sleeps"] : ["?", "waits for an answer"];
        return repeated(paint.yellow(mark), event, () => `${what} until ${timeOf(event.until)}`);
      }
      case "step.failed":
        return line(paint.red("✗"), name, event.error.message);
      case "step.retried":
        return line(paint.yellow("↻"), name, `trying again after: ${event.error.message}`);
      case "stage.retried":
        return line(
          paint.yellow("↻"),
          stepName({ step: event.stage, index: event.index }),
          "the stage starts again",
        );
      case "run.restarted":
        return line(paint.yellow("↻"), "run", `starts again: ${event.reason}`);
      case "run.waiting":
        return line(paint.yellow("…"), name, `waiting: ${event.reason}`);
      default:
        return;
    }
  };
}

function fold(text: string, width: number): string[] {
  const lines = wrapAnsi(text.slice(0, 2 * LINES_SHOWN * width), width, { hard: true }).split("\n");
  return lines.length > LINES_SHOWN
    ? [...lines.slice(0, LINES_SHOWN - 1), `${lines[LINES_SHOWN - 1]}…`]
    : lines;
}
