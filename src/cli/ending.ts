import { CommanderError } from "commander";
import { flush, reportError } from "./display/terminal.js";
import { exitStatusOf, WRONG_CALL } from "./exit-status.js";
import { flushSpans } from "./flush-spans.js";

export function fail(error: unknown): void {
  // Commander has printed its own.
  if (error instanceof CommanderError) {
    process.exitCode = WRONG_CALL;
  } else {
    reportError(error);
    process.exitCode = exitStatusOf(error);
  }
}

export async function exit(): Promise<never> {
  await flushSpans();
  await flush();
  // A user's file may have left a timer or a connection open.
  process.exit();
}
