/** Open waits, and the command that answers one. */
import type { OpenWait, WaitInfo } from "../../engine/run/waits.js";
import type { SharedFlags } from "../settings.js";
import { clip, drawColumns, inline } from "./terminal.js";
import { drawOutput, stepName, summarise, timeOf } from "./values.js";

const SHOWN_WIDTH = 80;
const SCHEMA_WIDTH = 600;

/** One line of `runs waits`. It keeps nothing of what the wait shows, which may be photos. */
export function waitRow(wait: OpenWait): string[] {
  const { runId, id, pipeline, until, shown } = wait;
  return [runId, id, pipeline, stepName(wait), timeOf(until), clip(summarise(shown), SHOWN_WIDTH)];
}

export function drawWaitList(rows: readonly string[][]): string[] {
  return drawColumns([["RUN", "WAIT", "PIPELINE", "STEP", "UNTIL", "SHOWN"], ...rows]);
}

/** What someone needs to answer it. What it shows is indented, so that it cannot pass for the command's own words. */
export function drawWait(wait: WaitInfo, width: number): string[] {
  const { $schema: _, ...schema } = wait.schema;
  const shown = wait.shown === undefined || wait.shown === null ? "" : drawOutput(wait.shown, width - 4);
  return [
    `${inline(stepName(wait))} waits for an answer until ${timeOf(wait.until)}`,
    ...(shown === "" ? [] : shown.split("\n").map((line) => `  | ${line}`)),
    `  The answer's schema: ${clip(JSON.stringify(schema), SCHEMA_WIDTH)}`,
  ];
}

export function answerCommand(runId: string, waitId: string, flags: SharedFlags): string {
  const id = [...(waitId.startsWith("-") ? ["--"] : []), shellWord(waitId, "WAIT")];
  return [runsCommand("answer", flags), runId, ...id, "JSON"].join(" ");
}

/** With the flags that led to this Redis. */
export function runsCommand(name: string, flags: SharedFlags): string {
  const given = (["config", "redis", "prefix", "blobs"] as const).flatMap((flag) => {
    const value = flags[flag];
    if (!value) return [];
    const mayHoldSecret = flag === "redis" && /[@?]/.test(value);
    return [`--${flag}`, mayHoldSecret ? "URL" : shellWord(value, flag.toUpperCase())];
  });
  return ["tensorlane runs", name, ...given, ...(flags.durable === false ? ["--no-durable"] : [])].join(" ");
}

/** Text that cannot be quoted safely gives way to `placeholder`: Windows' two shells share no way to quote. */
function shellWord(text: string, placeholder: string): string {
  if (/^[\w./:-]+$/.test(text)) return text;
  // In fish, a backslash is an escape even between single quotes.
  if (process.platform === "win32" || inline(text).includes("\\")) return placeholder;
  return `'${text.replaceAll("'", "'\\''")}'`;
}
