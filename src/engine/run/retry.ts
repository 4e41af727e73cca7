import { TensorlaneError } from "../../core/errors.js";
import type { TraceHeaders } from "../../core/util/trace-headers.js";
import { refusePointer } from "../../core/value/codec.js";
import { type Manifest, pinsRuns } from "../../plan/manifest.js";
import { Deployment } from "../deployment.js";
import { encodeBatch, type StoredEvent } from "../events.js";
import { openAt } from "../interpret/frames.js";
import type { Connection } from "../ports/backend.js";
import { ANSWER_PREFIX, INPUT_KEY, type NewRun, type Opening, type Progress } from "../ports/run-store.js";
import { hasEnded, RECORD_VERSION, type RunRecord, type RunSpec } from "../record.js";
import { doneCounter, placeOf, stagePath } from "../task-id.js";
import { runNotFound } from "./follow.js";
import { StrandedCheck } from "./info.js";
import { cancelRun } from "./lifecycle.js";
import { keptUnder, onPlan } from "./move.js";
import { derivedRunId, startRun } from "./submit.js";

/**
 * Starts a failed, cancelled or stranded run again, as a new run on the `current` plan. Its id follows from the
 * original's, so a repeat is the same retry.
 */
export async function retryRun(
  connection: Connection,
  runId: string,
  current: Manifest,
  trace?: TraceHeaders,
): Promise<RunSpec> {
  const record = await retriable(connection, runId, current);
  const { spec, status } = record;
  const moved = onPlan({ ...spec, version: RECORD_VERSION }, current);
  const { kept, ...start } = await startingPoint(connection, record, current, moved.stages === spec.stages);
  await connection.clock.sync();
  const createdAt = connection.clock.now();
  const retry: RunSpec = {
    ...moved,
    id: derivedRunId([runId, spec.createdAt]),
    retryOf: runId,
    submittedAt: spec.submittedAt ?? spec.createdAt,
    createdAt,
    deadline: createdAt + (spec.deadline - spec.createdAt),
    generation: undefined,
    keepResultFor: undefined,
    kept,
  };
  const progress = { ...start, ...resumed(retry, start) };
  // The original ends once there is room for its retry, and before that begins: the work is never finished twice.
  return startRun(
    connection,
    { spec: retry, ...progress, log: firstEvents(retry, progress), trace },
    async () => {
      if (hasEnded(status)) return;
      await cancelRun(connection, spec, `The run was moved to plan ${current.fingerprint}.`);
      await retriable(connection, runId, current);
    },
  );
}

/** The tasks that the original left unfinished. Its waits and timeouts get their whole time again. */
function resumed(retry: RunSpec, { open, counts }: Progress): Pick<Progress, "open" | "counts"> {
  if (open.length > 0) {
    const reopened = open.map(({ task, timer }): Opening => {
      if (timer === undefined) return { task };
      const shift =
        timer.answer !== undefined || task.endsWith(".timeout") ? retry.createdAt - timer.since : 0;
      return openAt(retry, task, { ...timer, since: timer.since + shift, until: timer.until + shift });
    });
    // Those that were awake take their places in a map's window first.
    return { counts, open: reopened.sort((a, b) => Number("timer" in a) - Number("timer" in b)) };
  }
  const isDone = (stage: number): boolean => counts?.has(doneCounter("", stage)) === true;
  const stages = [...retry.stages.entries()];
  return {
    counts: new Map(stages.flatMap(([at]) => (isDone(at) ? [[doneCounter("", at), 1]] : []))),
    open: stages.flatMap(([at, { after }]) =>
      !isDone(at) && after.every(isDone) ? [{ task: stagePath("", at) }] : [],
    ),
  };
}

/** No task logs the waits and sleeps that a retry goes on with, and none may run until they end. */
function firstEvents(retry: RunSpec, { open, answers }: Progress): NewRun["log"] {
  const time = retry.createdAt;
  const events = open.flatMap(({ task, timer }): StoredEvent[] => {
    if (timer === undefined || timer.until <= time || answers?.has(timer.answer ?? "")) return [];
    const { stage, part, index } = placeOf(retry, task);
    if (stage === undefined || part !== "join") return [];
    const site = { step: stage.name, stage: stage.name, attempt: 1, ...(index.length > 0 && { index }) };
    const wait = timer.answer !== undefined && { wait: timer.answer };
    return [{ type: "step.waiting", ...wait, until: timer.until, ...site, time }];
  });
  return events.length > 0 ? [encodeBatch([{ type: "run.started", time }, ...events])] : [];
}

/** Stored values are reused only by the build that made them, or under an equal declared `version`. Answers always are. */
async function startingPoint(
  connection: Connection,
  { spec, build: maker, error }: RunRecord,
  current: Manifest,
  hasSameStages: boolean,
): Promise<Progress & Pick<NewRun, "build"> & Pick<RunSpec, "kept">> {
  const stored = await connection.runs.readCheckpoints(spec.id);
  for (const bytes of stored.values.values()) refusePointer(bytes);
  if (!stored.values.has(INPUT_KEY)) {
    if (error?.code !== "conflict") throw runNotFound(spec.id);
    throw conflict(`Run ${spec.id} has dropped its input, and cannot be retried. ${error.message}`);
  }
  const newest = (await Deployment.read(connection)).newestComplete(current.fingerprint)?.build;
  const pins = pinsRuns(current);
  if (hasSameStages) {
    if (!pins) return { ...stored, kept: spec.kept };
    // With no worker to ask, it waits for its own build, and moves if another comes instead.
    if (spec.pins && maker !== undefined && maker === (newest ?? maker)) return { ...stored, build: maker };
  }
  const kept = await keptUnder(connection, spec, current, async () => stored);
  const values = new Map(
    [...stored.values].filter(
      ([key]) => key === INPUT_KEY || key.startsWith(ANSWER_PREFIX) || kept?.keys.includes(key),
    ),
  );
  // Pinned, so that after a fix no worker with the old code takes it.
  return { values, answers: stored.answers, open: [], kept, build: pins && newest };
}

async function retriable(connection: Connection, runId: string, current: Manifest): Promise<RunRecord> {
  const record = await connection.runs.read(runId);
  if (record === undefined) throw runNotFound(runId);
  if (record.status === "succeeded") throw conflict(`Run ${runId} succeeded, so there is nothing to retry.`);
  if (hasEnded(record.status)) return record;

  const check = new StrandedCheck(connection);
  const missing = await check.missingWorker(record);
  if (missing === undefined)
    throw conflict(`Run ${runId} is ${record.status}, and has a worker. Cancel it first.`);
  if (current.fingerprint === record.spec.fingerprint) {
    const fix = missing.needs === "plan" ? " Start one." : "";
    throw conflict(`Run ${runId} is already on the current plan. ${missing.reason}${fix}`);
  }
  if (!(await check.deployment()).plans.some(({ fingerprint }) => fingerprint === current.fingerprint)) {
    throw conflict(`Run ${runId} stays where it is, since the current plan has no worker either. Start one.`);
  }
  return record;
}

function conflict(message: string): TensorlaneError {
  return new TensorlaneError("conflict", message);
}
