/** The progress bar, summary and profile that `batch` prints. */
import { figure, percent } from "../../batch/profile/bottleneck.js";
import type { BatchProfile, LaneUsage, ModelUsage, StepUsage } from "../../batch/profile/types.js";
import type { BatchProgress, BatchSummary } from "../../batch/types.js";
import { quoteAll } from "../../core/util/objects.js";
import { drawColumns, inline, note, paint, setStatus, warn } from "./terminal.js";

const BAR_WIDTH = 24;
/** Without a terminal, a line of progress is logged this often, in milliseconds. */
const LOG_INTERVAL = 10_000;
const MAX_REASONS = 3;

const formatCount = (count: number): string => count.toLocaleString("en-US", { maximumFractionDigits: 1 });

/** `waitsCommand` lists the open waits. It is suggested once, when the first input waits. */
export function progressDisplay(waitsCommand?: string): (progress: BatchProgress) => void {
  let loggedReasons: readonly string[] = [];
  let loggedAt = Date.now();
  let hint = waitsCommand;
  return (progress) => {
    if (hint !== undefined && progress.waiting > 0) {
      note(`Some inputs wait for an answer. List them with: ${hint}`, paint.yellow);
      hint = undefined;
    }
    const reasons = progress.waitingFor.slice(0, MAX_REASONS).map((reason) => `Waiting: ${inline(reason)}`);
    if (process.stderr.isTTY) return setStatus([describeProgress(progress), ...reasons].join("\n"));
    const due = Date.now() - loggedAt >= LOG_INTERVAL;
    if (due) {
      note(describeProgress(progress));
      loggedAt = Date.now();
    }
    if (!due && loggedReasons.length > 0) return;
    for (const reason of reasons) note(reason);
    loggedReasons = reasons;
  };
}

export function describeProgress({ done, total, failed, waiting, rate, timeLeftMs }: BatchProgress): string {
  const bar = total && "█".repeat(Math.floor((BAR_WIDTH * done) / total)).padEnd(BAR_WIDTH, "░");
  const parts = [
    total ? `${bar} ${formatCount(done)} of ${formatCount(total)}` : `${formatCount(done)} done`,
    failed > 0 && `${formatCount(failed)} failed`,
    waiting > 0 && `${formatCount(waiting)} waiting for an answer`,
    `${formatCount(rate >= 100 ? Math.round(rate) : rate)}/s`,
    timeLeftMs !== undefined && `${describeTime(timeLeftMs)} left`,
  ];
  return parts.filter(Boolean).join("  ");
}

function describeTime(milliseconds: number): string {
  const seconds = Math.ceil(milliseconds / 1000);
  const minutes = Math.round(seconds / 60);
  if (seconds < 100) return `${seconds} s`;
  return minutes < 100 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function showSummary(summary: BatchSummary, out: string): void {
  const { succeeded, failed, skipped, causes, interrupted, ignoredColumns } = summary;
  const earlier = skipped > 0 ? ` (${formatCount(skipped)} from before)` : "";
  note(`${inline(out)}: ${formatCount(succeeded)} succeeded, ${formatCount(failed)} failed${earlier}.`);
  for (const { count, code, step, example } of causes) {
    const cause = step === undefined ? code : `${code} in ${step}`;
    note(
      `  ${formatCount(count)} ${inline(`${cause}, such as ${example.source}: ${example.message}`)}`,
      paint.red,
    );
  }
  if (ignoredColumns) warn(`Ignored columns: ${quoteAll(ignoredColumns)}.`);
  // A retry keeps the batch's start time, so it would hit the same conflict.
  const retriable = causes.reduce((sum, { code, count }) => (code === "conflict" ? sum : sum + count), 0);
  const which = retriable < failed ? ". It cannot fix a conflict" : "";
  if (interrupted) note("Interrupted. The same command does what is missing.", paint.yellow);
  else if (retriable > 0) note(`Add --retry-failed to do the failures again${which}.`, paint.dim);
}

const cells = (...values: (number | undefined)[]): string[] =>
  values.map((value) => (value === undefined ? "-" : figure(value)));

export function showProfile(profile: BatchProfile): void {
  const { runs, sampled, elapsedMs, steps, lanes, models } = profile;
  if (sampled > 0) {
    note(
      `\nProfile of ${figure(sampled)} of ${figure(runs)} runs, over ${figure(elapsedMs / 1000)} s. Times are means, in ms.`,
    );
  }
  showTable(["STEP", "CALLS/RUN", "TIME", "BLOCKING", "WAIT", "BATCH", "SHARE"], steps.map(stepRow));
  showTable(
    ["LANE", "WORKERS", "JOBS/RUN", "QUEUE", "JOB", "BACKEND", "ROUND TRIP", "ACTIVE", "LOOP"],
    lanes.map(laneRow),
  );
  showTable(
    ["MODEL", "BATCH", "WAIT", "REQUEST", "WIRE", "QUEUE", "COMPUTE", "BUSY"],
    models.flatMap(modelRows),
  );
  note("");
  for (const text of profile.notes) warn(text);
  note(inline(profile.bottleneck.message), paint.bold);
}

function showTable(head: readonly string[], rows: readonly string[][]): void {
  if (rows.length > 0) note(`\n${drawColumns([head, ...rows]).join("\n")}`);
}

function stepRow(usage: StepUsage): string[] {
  const { step, model, callsPerRun, durationMs, blockingMs, waitMs, batchSize, share } = usage;
  const blocking = model === undefined ? blockingMs : undefined;
  return [step, ...cells(callsPerRun, durationMs, blocking, waitMs, batchSize), percent(share)];
}

function laneRow(usage: LaneUsage): string[] {
  const { lane, workers, jobsPerRun, queueMs, slotMs, backendMs, roundTripMs, inHand, loop } = usage;
  return [
    lane,
    ...cells(workers, jobsPerRun, queueMs, slotMs, backendMs, roundTripMs, inHand),
    percent(loop),
  ];
}

/** Several replicas each get a row under their model's. */
function modelRows(usage: ModelUsage): string[][] {
  const { model, batchSize, waitMs, requestMs, wireMs, queueMs, computeMs, replicas } = usage;
  const busy = replicas.length > 0 ? percent(Math.max(...replicas.map((each) => each.busy))) : "-";
  return [
    [model, ...cells(batchSize, waitMs, requestMs, wireMs, queueMs, computeMs), busy],
    ...(replicas.length > 1 ? replicas : []).map((each) => [
      `  ${each.replica}`,
      ...cells(undefined, undefined, undefined, undefined),
      ...cells(each.queueMs, each.computeMs),
      percent(each.busy),
    ]),
  ];
}
