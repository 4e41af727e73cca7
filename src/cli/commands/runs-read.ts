/** The `runs` commands that change nothing: `list`, `waits`, `show`, `watch` and `profile`. */
import { unlessAborted } from "../../core/util/async.js";
import { stringifyValue } from "../../core/value/json.js";
import { listRuns, type RunFilter, type RunInfo } from "../../engine/run/info.js";
import { scanWaits, type WaitInfo } from "../../engine/run/waits.js";
import type { RunHandle } from "../../runtime/run-handle.js";
import { suggestAnswers } from "../answers.js";
import { drawProfile } from "../display/profile.js";
import { type Cause, describeError, drawRun, drawRunList, strandedAdvice } from "../display/runs.js";
import { stepDisplay } from "../display/steps.js";
import { inline, note, paint, print, stdoutClosed } from "../display/terminal.js";
import { drawOutput } from "../display/values.js";
import { answerCommand, drawWait, drawWaitList, runsCommand, waitRow } from "../display/waits.js";
import { FAILED } from "../exit.js";
import { withRunsClient } from "../open-runtime.js";
import { checkProfileFile, type ProfileFileFlags, writeProfileFile } from "../profile-file.js";
import type { SharedFlags } from "../settings.js";

/** By `runs show`. */
const WAITS_SHOWN = 20;

interface ReadFlags extends SharedFlags {
  readonly json?: boolean;
  readonly events?: boolean;
}

interface ListFlags extends ReadFlags, Omit<RunFilter, "labels"> {
  readonly label?: RunFilter["labels"];
  readonly limit: number;
}

export function list(flags: ListFlags): Promise<void> {
  return withRunsClient(flags, async ({ connection }) => {
    const { status, pipeline, label: labels, limit } = flags;
    const rows: RunInfo[] = [];
    let [listed, stranded, more] = [0, 0, false];
    for await (const run of listRuns(connection, { status, pipeline, labels, stranded: flags.stranded })) {
      more = listed === limit;
      if (more || stdoutClosed.aborted) break;
      listed++;
      if (run.stranded) stranded++;
      if (flags.json) print(JSON.stringify(run));
      else rows.push(run);
    }
    if (rows.length > 0) drawRunList(rows).forEach(print);
    if (listed === 0) note("No runs match.", paint.dim);
    if (more) note(`These are the newest ${limit}. For more, give --limit N or --limit all.`, paint.dim);
    if (stranded > 0) note(`Of these, ${strandedAdvice(stranded)}`, paint.yellow);
  });
}

interface WaitsFlags extends Omit<ListFlags, "status" | "stranded"> {
  readonly run?: string;
}

export function listWaits(flags: WaitsFlags): Promise<void> {
  return withRunsClient(flags, async (client) => {
    const { pipeline, label: labels, limit } = flags;
    const run = flags.run === undefined ? undefined : (await client.get(flags.run)).id;
    const rows: string[][] = [];
    let [listed, more] = [0, false];
    for await (const { match } of scanWaits(client.connection, { pipeline, labels }, { run })) {
      if (match === undefined) continue;
      more = listed === limit;
      if (more || stdoutClosed.aborted) break;
      listed++;
      if (flags.json) print(stringifyValue({ ...match, shown: match.shown ?? null }));
      else rows.push(waitRow(match));
    }
    if (rows.length > 0) {
      drawWaitList(rows).forEach(print);
      note(`Answer with: ${answerCommand("RUN", "WAIT", flags)}`, paint.dim);
    }
    if (listed === 0) note("No open waits match.", paint.dim);
    if (more) note(`These are the first ${limit}. For more, give --limit N or --limit all.`, paint.dim);
  });
}

export function show(id: string, flags: ReadFlags): Promise<void> {
  return withRunsClient(flags, async (client) => {
    const run = await client.get(id);
    const info = await run.info();
    // JSON would drop an output of undefined.
    const output = info.status === "succeeded" ? ((await run.result()) ?? null) : undefined;
    const cause = info.error && (await causeOf(run));
    if (flags.json)
      return print(stringifyValue({ ...info, error: info.error && { ...info.error, cause }, output }));
    drawRun(info, cause).forEach(print);
    printWaits(run.id, info.waits, flags);
    if (output !== undefined) printOutput(output);
  });
}

function printWaits(runId: string, waits: readonly WaitInfo[], flags: SharedFlags): void {
  for (const wait of waits.slice(0, WAITS_SHOWN)) {
    const command = `  Answer with: ${answerCommand(runId, wait.id, flags)}`;
    print(["", ...drawWait(wait, process.stdout.columns || 120), command].join("\n"));
  }
  const rest = waits.length - WAITS_SHOWN;
  if (rest > 0) print(`\n… and ${rest} more: ${runsCommand("waits", flags)} --run ${runId} --limit all`);
}

export function watch(id: string, flags: ReadFlags): Promise<void> {
  return withRunsClient(flags, async (client) => {
    const run = await client.get(id);
    const began = Date.now();
    const { stranded, waitingFor, waits } = await run.info();
    const open = new Set(waits.map((wait) => wait.id));
    if (stranded) note(`${waitingFor} ${strandedAdvice(1)}`, paint.yellow);
    const showStep = stepDisplay(undefined);
    const suggest = suggestAnswers(flags);
    const follow = async (): Promise<void> => {
      for await (const event of run.events()) {
        if (flags.events) print(stringifyValue(event));
        else if (event.type === "run.succeeded") printOutput(event.output);
        else showStep(event);
        // The log starts with waits that were answered long ago.
        if (event.type === "step.waiting" && (event.time >= began || open.has(event.wait ?? "")))
          suggest(event);
        if (event.type !== "run.failed" && event.type !== "run.cancelled") continue;
        note(inline(describeError(event.error)), paint.red);
        process.exitCode = FAILED;
      }
    };
    await unlessAborted(stdoutClosed, follow).catch((error: unknown) => {
      if (error !== stdoutClosed.reason) throw error;
    });
  });
}

/** The record has a run's error, and only its result has the cause too. */
function causeOf(run: RunHandle): Promise<Cause | undefined> {
  return run.result().then(
    () => undefined,
    (error: Error) => error.cause as Cause | undefined,
  );
}

function printOutput(output: unknown): void {
  print(`\n${drawOutput(output, process.stdout.columns || 120)}`);
}

interface ProfileFlags extends SharedFlags, ProfileFileFlags {
  readonly json?: boolean;
}

export async function showProfile(id: string, flags: ProfileFlags): Promise<void> {
  await checkProfileFile(flags);
  await withRunsClient(flags, async (client) => {
    const profile = await (await client.get(id)).profile();
    print(flags.json ? JSON.stringify(profile) : drawProfile(profile).join("\n"));
    await writeProfileFile(flags, [profile]);
  });
}
