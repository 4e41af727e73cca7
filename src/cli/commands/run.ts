/** `tensorlane run`: submits a run for each input, follows their events, and prints the results in the inputs' order. */

import { join } from "node:path";
import pLimit from "p-limit";
import { fieldsOf } from "../../batch/result-format.js";
import type { RunResult } from "../../batch/types.js";
import { messageOf, toTensorlaneError } from "../../core/errors.js";
import { after, onAbort, unlessAborted } from "../../core/util/async.js";
import { widened } from "../../core/value/blob.js";
import { stringifyValue } from "../../core/value/json.js";
import type { RunEvent } from "../../engine/events.js";
import { originOf } from "../../observe/log.js";
import type { RunProfile } from "../../observe/run-profile.js";
import { graphOf, type Pipeline } from "../../pipeline/graph.js";
import { manifestOf } from "../../plan/manifest.js";
import { plan } from "../../plan/plan.js";
import type { RunHandle } from "../../runtime/run-handle.js";
import { askForAnswers, opensWait, suggestAnswers } from "../answers.js";
import { drawProfile } from "../display/profile.js";
import { stepDisplay } from "../display/steps.js";
import { inline, note, paint, print, reportError, setStatus, stdoutClosed } from "../display/terminal.js";
import { drawOutput } from "../display/values.js";
import { FAILED, interruptSignal } from "../exit.js";
import { findPipeline } from "../find-pipeline.js";
import { allowedUrls, checkFields, type Input, type InputFlags, listInputs, readInput } from "../inputs.js";
import { openRuntime, whyNotDurable } from "../open-runtime.js";
import { ownFolder } from "../own-package.js";
import { checkProfileFile, type ProfileFileFlags, writeProfileFile } from "../profile-file.js";
import { readSettings, type SharedFlags, usesWorkers } from "../settings.js";

const NO_WORKER_WARNING_MS = 2000;

interface RunFlags extends SharedFlags, InputFlags, ReportFlags, ProfileFlags {
  readonly annotate?: string;
  /** Milliseconds. */
  readonly deadline?: number;
  readonly fuse: boolean;
}

export async function run(name: string, files: readonly string[], flags: RunFlags): Promise<void> {
  const settings = await readSettings(flags);
  const pipeline = await findPipeline(name, settings);
  const manifest = manifestOf(graphOf(pipeline));
  const inputs = listInputs(manifest, files, flags);
  const allowUrls = allowedUrls(flags);
  const profiler = await createProfiler(flags, inputs);
  // Here --concurrency also limits the inputs in progress, so it has an effect with workers too.
  const runtime = await openRuntime([pipeline], profiler ? { ...settings, profiles: true } : settings, {
    ...flags,
    concurrency: undefined,
  });
  const remote = usesWorkers(settings);
  const { fuse, deadline } = flags;
  const annotator =
    flags.annotate === undefined
      ? undefined
      : await (await import("./run-annotate.js")).createAnnotator(flags.annotate, inputs);
  const report = createReport(flags, inputs);
  const stop = AbortSignal.any([interruptSignal(), stdoutClosed]);

  let ready: Promise<void> | undefined;
  let readyError: unknown;
  let workerSeen: (() => void) | undefined;

  /** Called once a file has been read, so that a mistyped command downloads nothing. */
  async function getReady(input: Input): Promise<void> {
    try {
      await checkFields(manifest, input);
      if (!remote) note(whyNotDurable(settings), paint.dim);
      setStatus(remote ? "… reaching Redis" : "… loading models");
      await unlessAborted(stop, () => runtime.ready());
      if (remote && !runtime.durable) note(whyNotDurable(settings), paint.dim);
      if (remote) workerSeen = watchForWorker(pipeline, name);
    } catch (error) {
      readyError = error;
      throw error;
    }
  }

  async function runOne(input: Input, freeSlot: () => void): Promise<RunOutcome> {
    stop.throwIfAborted();
    const { value, first } = await readInput(input);
    await (ready ??= getReady(input));
    const progress = report.progress(input);
    const submitted = await runtime.submit(pipeline, value, { fuse, deadline, allowUrls });
    const attend = remote ? suggestAnswers(flags) : askForAnswers(runtime, submitted, input.source);
    const ended = await follow(submitted, stop, (event) => {
      workerSeen?.();
      progress(event);
      attend(event);
      // Its answer may take days, and the other inputs need not wait for that.
      if (remote && opensWait(event)) freeSlot();
    });
    const { result } = ended;
    await profiler?.read(input, submitted);
    if (annotator && first && result.status === "succeeded") {
      await annotator(input, widened(first, allowUrls), result.output).then(
        (path) => note(`Wrote ${path}`, paint.dim),
        (error: unknown) => {
          note(`Cannot annotate ${input.source}: ${messageOf(error)}`, paint.red);
          process.exitCode = FAILED;
        },
      );
    }
    return ended;
  }

  const limit = pLimit(settings.concurrency ?? 16);
  const outcomes = inputs.map(async (input) => {
    const freeSlot = await new Promise<() => void>((granted) => void limit(() => new Promise<void>(granted)));
    try {
      return { input, ...(await runOne(input, freeSlot)), hasOwnError: true };
    } catch (error) {
      return { input, ...failure(null, error), hasOwnError: error !== readyError && error !== stop.reason };
    } finally {
      freeSlot();
    }
  });
  for (const outcome of outcomes) {
    const { input, result, thrownAt, hasOwnError } = await outcome;
    if (stdoutClosed.aborted) continue;
    report.result(input, result);
    if (hasOwnError) reportFailure(input, result, thrownAt);
    profiler?.show(input);
    if (result.status !== "succeeded") process.exitCode = FAILED;
  }
  await runtime.close();
  // An error that failed every input is reported once.
  if (readyError !== undefined) throw readyError;
  await profiler?.write();
}

interface RunOutcome {
  readonly result: RunResult;
  /** The innermost line of the user's own code, if that threw. */
  readonly thrownAt?: string;
}

/** Stack frames that contain one of these are not the user's code. */
const LIBRARIES = ["node_modules", "node:", "<anonymous>", join(ownFolder, "dist", "src")];

function failure(runId: string | null, thrown: unknown): RunOutcome {
  const error = toTensorlaneError(thrown, "step_failed");
  const frames = ["step_failed", "resource_failed"].includes(error.code) ? originOf(error.cause).stack : [];
  return {
    result: { runId, status: error.code === "cancelled" ? "cancelled" : "failed", error: error.toJSON() },
    thrownAt: frames?.find((frame) => !LIBRARIES.some((part) => frame.includes(part))),
  };
}

/** Passes on a run's events until it ends, and cancels it if `stop` fires. */
export async function follow(
  run: RunHandle,
  stop: AbortSignal,
  onEvent: (event: RunEvent) => void,
): Promise<RunOutcome> {
  const cancel = (): void => void run.cancel().catch(reportError);
  const forget = stop.aborted ? cancel() : onAbort(stop, cancel);
  try {
    for await (const event of run.events()) onEvent(event);
    return { result: { runId: run.id, status: "succeeded", output: await run.result() } };
  } catch (error) {
    return failure(run.id, error);
  } finally {
    forget?.();
  }
}

const LABEL_WIDTH = 32;

interface ReportFlags {
  readonly json?: boolean;
  readonly events?: boolean;
}

/** What `run` prints: as the runs go, and as each input ends. */
export interface Report {
  progress(input: Input): (event: RunEvent) => void;
  result(input: Input, result: RunResult): void;
}

function createReport({ json, events }: ReportFlags, inputs: readonly Input[]): Report {
  if (events) {
    return {
      progress: (input) => (event) => print(stringifyValue({ ...event, source: input.source })),
      result() {},
    };
  }
  const longest = inputs.reduce((length, { source }) => Math.max(length, source?.length ?? 0), 0);
  return {
    progress: ({ source }) =>
      stepDisplay(inputs.length > 1 ? source?.padEnd(Math.min(longest, LABEL_WIDTH)) : undefined),
    result: json ? printLine : printTable,
  };
}

function reportFailure({ source }: Input, result: RunResult, thrownAt?: string): void {
  if (result.status === "succeeded") return;
  const { code, step, message } = result.error;
  const where = step === undefined ? "" : ` in ${step}`;
  note(`${inline(source ?? "The run")}: ${code}${where}: ${message}`, paint.red);
  if (thrownAt !== undefined) note(`    at ${thrownAt}`, paint.dim);
}

function printLine({ source }: Input, result: RunResult): void {
  print(stringifyValue(fieldsOf(source, result)));
}

function printTable({ source }: Input, result: RunResult): void {
  if (result.status !== "succeeded") return;
  const title = source === null ? "" : `${inline(source)}\n`;
  print(`\n${title}${drawOutput(result.output, process.stdout.columns || 120)}`);
}

interface ProfileFlags extends ProfileFileFlags {
  readonly profile?: boolean;
}

/** What `run --profile` adds, all of it on stderr or in files. */
export interface Profiler {
  /** Called as the run ends, since a process keeps only its recent runs. A failure here does not lose the result. */
  read(input: Input, run: RunHandle): Promise<void>;
  show(input: Input): void;
  write(): Promise<void>;
}

async function createProfiler(flags: ProfileFlags, inputs: readonly Input[]): Promise<Profiler | undefined> {
  await checkProfileFile(
    flags,
    inputs.flatMap(({ paths }) => [...paths.values()]),
  );
  if (!flags.profile && flags.profileOut === undefined) return undefined;
  const profiles = new Map<Input, RunProfile>();
  return {
    async read(input, run) {
      try {
        profiles.set(input, await run.profile());
      } catch (error) {
        note(`Cannot read the profile of run ${run.id}: ${messageOf(error)}`, paint.red);
        process.exitCode = FAILED;
      }
    },
    show(input) {
      const profile = profiles.get(input);
      if (profile === undefined) return;
      const source = inputs.length > 1 ? [inline(input.source ?? "")] : [];
      note(["", ...source, ...drawProfile(profile)].join("\n"));
      if (flags.profileOut === undefined) profiles.delete(input);
    },
    write: () =>
      writeProfileFile(
        flags,
        inputs.flatMap((input) => profiles.get(input) ?? []),
      ),
  };
}

/** Warns once if no worker takes a run soon. Returns a function that cancels the warning. */
function watchForWorker(pipeline: Pipeline, name: string): () => void {
  return after(NO_WORKER_WARNING_MS, () =>
    note(
      `No worker has taken the run yet. It waits for one with plan ${plan(pipeline).fingerprint}, ` +
        `on the same Redis and prefix: tensorlane worker ${name}`,
      paint.yellow,
    ),
  );
}
