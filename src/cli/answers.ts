/** What `run`, `batch` and `runs watch` do about a run that waits for an answer. */
import pLimit from "p-limit";
import { hasCode, messageOf } from "../core/errors.js";
import { after } from "../core/util/async.js";
import type { RunEvent } from "../engine/events.js";
import { cancelRun } from "../engine/run/lifecycle.js";
import type { WaitInfo } from "../engine/run/waits.js";
import type { RunHandle } from "../runtime/run-handle.js";
import type { RuntimeImpl } from "../runtime/runtime.js";
import { ask, canAsk, inline, note, reportError, warn } from "./display/terminal.js";
import { answerCommand, drawWait, runsCommand } from "./display/waits.js";
import { parseJsonArgument } from "./inputs.js";
import type { SharedFlags } from "./settings.js";

/** For each run. */
const COMMANDS_SHOWN = 5;
/** A wait that times out within this many milliseconds hangs nothing, so it is left to do so. */
const BRIEF_WAIT = 10_000;

type Listener = (event: RunEvent) => void;
type Opened = Extract<RunEvent, { type: "step.waiting" }> & { readonly wait: string };

export function opensWait(event: RunEvent): event is Opened {
  return event.type === "step.waiting" && event.wait !== undefined;
}

/** For one run on Redis: prints the command that answers each of its waits. */
export function suggestAnswers(flags: SharedFlags): Listener {
  let count = 0;
  return (event) => {
    if (!opensWait(event) || event.error) return;
    if (++count <= COMMANDS_SHOWN) note(`Answer with: ${answerCommand(event.runId, event.wait, flags)}`);
    else if (count === COMMANDS_SHOWN + 1)
      note(`List the rest with: ${runsCommand("waits", flags)} --run ${event.runId}`);
  };
}

const oneAtATime = pLimit(1);

/** For one run in this process, which nobody else can reach: asks the terminal for each answer. */
export function askForAnswers(runtime: RuntimeImpl, run: RunHandle, source: string | null): Listener {
  const ended = new AbortController();
  async function settle({ wait: id }: Opened): Promise<void> {
    const wait = ended.signal.aborted ? undefined : (await run.info()).waits.find((open) => open.id === id);
    if (wait === undefined) return;
    if (!canAsk()) return cancelUnanswerable(runtime, run.id, wait, "Run it on a terminal, or with --redis");
    const timedOut = new AbortController();
    const stopTimer = after(wait.until - Date.now(), () => timedOut.abort());
    const signal = AbortSignal.any([ended.signal, timedOut.signal]);
    const isAnswered = await askUntilAccepted(run, wait, source, signal).finally(stopTimer);
    if (!isAnswered && !signal.aborted) await run.cancel();
  }
  return (event) => {
    if (/^run\.(succeeded|failed|cancelled)$/.test(event.type)) ended.abort();
    else if (opensWait(event))
      oneAtATime(settle, event).catch((error: unknown) => {
        if (!ended.signal.aborted) reportError(error);
      });
  };
}

/** Returns `false` if the terminal gives no answer. */
async function askUntilAccepted(
  run: RunHandle,
  wait: WaitInfo,
  source: string | null,
  signal: AbortSignal,
): Promise<boolean> {
  const question = [
    "",
    ...(source === null ? [] : [inline(source)]),
    ...drawWait(wait, process.stderr.columns || 120),
  ];
  return ask(question.join("\n"), "Answer, as JSON: ", signal, async (line) => {
    try {
      await run.answer(wait.id, parseJsonArgument(line, "The answer"));
    } catch (error) {
      if (hasCode(error, "invalid_input") || hasCode(error, "invalid_config")) return messageOf(error);
      warn(messageOf(error));
    }
    return undefined;
  });
}

/** For a batch in this process. Returns a function to call now and then, which ends the runs that have begun to wait. */
export function waitCanceller(runtime: RuntimeImpl): () => void {
  let cancelling: Promise<void> | undefined;
  const cancelAll = async (): Promise<void> => {
    for await (const wait of runtime.waits())
      await cancelUnanswerable(runtime, wait.runId, wait, "Run the batch with --redis and --retry-failed");
  };
  return () => {
    cancelling ??= cancelAll()
      .catch(reportError)
      .finally(() => (cancelling = undefined));
  };
}

async function cancelUnanswerable(
  { connection }: RuntimeImpl,
  runId: string,
  { step, since, until }: WaitInfo,
  fix: string,
): Promise<void> {
  const record = until - since > BRIEF_WAIT ? await connection.runs.read(runId) : undefined;
  if (record === undefined) return;
  const message = `Wait "${step}" needs an answer, and nobody can give one to a run in this process. ${fix}.`;
  await cancelRun(connection, record.spec, message);
}
