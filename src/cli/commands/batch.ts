import { invalidConfig } from "../../core/errors.js";
import { graphOf } from "../../pipeline/graph.js";
import { manifestOf } from "../../plan/manifest.js";
import { waitCanceller } from "../answers.js";
import { progressDisplay, showProfile, showSummary } from "../display/batch.js";
import { note, paint, setStatus } from "../display/terminal.js";
import { runsCommand } from "../display/waits.js";
import { FAILED, interruptSignal } from "../exit.js";
import { findPipeline } from "../find-pipeline.js";
import { allowedUrls, type InputFlags, readSharedInput } from "../inputs.js";
import { openRuntime } from "../open-runtime.js";
import { readSettings, type SharedFlags, usesWorkers } from "../settings.js";

interface BatchFlags extends SharedFlags, InputFlags {
  readonly out: string;
  readonly retryFailed?: boolean;
  readonly redoStale?: boolean;
  readonly keepStale?: boolean;
  readonly ignoreColumn?: readonly string[];
  readonly rate?: number;
  readonly window?: number;
  /** Milliseconds. */
  readonly deadline?: number;
  readonly name?: string;
  readonly profile?: boolean;
  readonly fuse: boolean;
}

export async function batch(name: string, sources: readonly string[], flags: BatchFlags): Promise<void> {
  const [source = "", ...others] = sources;
  if (others.length > 0) {
    throw invalidConfig(
      `A batch has one source, not ${sources.length}. Put a glob in quotes: "photos/*.jpg".`,
    );
  }
  const settings = await readSettings(flags);
  const pipeline = await findPipeline(name, settings);
  const input = await readSharedInput(manifestOf(graphOf(pipeline)), flags);
  // With workers, --triton is still allowed for a profile, which reads Triton's statistics.
  const runtime = await openRuntime(
    [pipeline],
    settings,
    flags.profile ? { ...flags, triton: undefined } : flags,
  );
  const { out, retryFailed, redoStale, keepStale, rate, fuse, profile } = flags;
  // In-process, a window that is narrower than the concurrency would leave slots idle.
  const window =
    flags.window ?? (usesWorkers(settings) ? undefined : settings.concurrency && 4 * settings.concurrency);
  setStatus(usesWorkers(settings) ? "… reaching Redis" : "… loading models");
  const cancelWaits = usesWorkers(settings) ? undefined : waitCanceller(runtime);
  const showProgress = progressDisplay(cancelWaits ? undefined : runsCommand("waits", flags));
  try {
    const summary = await runtime.batch(pipeline, source, {
      out,
      retryFailed,
      redoStale,
      keepStale,
      rate,
      fuse,
      profile,
      window,
      input,
      encoding: flags.encoding,
      ignoreColumns: flags.ignoreColumn,
      name: flags.name,
      allowUrls: allowedUrls(flags),
      deadline: flags.deadline,
      signal: interruptSignal(),
      onProgress(progress) {
        cancelWaits?.();
        showProgress(progress);
      },
      onWarning: (message) => note(message, paint.yellow),
    });
    showSummary(summary, out);
    if (summary.profile) showProfile(summary.profile);
    if (summary.failed > 0 || summary.interrupted) process.exitCode = FAILED;
  } finally {
    await runtime.close();
  }
}
