/** The state changes of a run that any process may make: queueing its tasks, ending it, and replacing lost jobs. */
import { TensorlaneError } from "../../core/errors.js";
import { Deployment } from "../deployment.js";
import { isErasing } from "../errors.js";
import { type Ending, encodeEnding } from "../events.js";
import { type Connection, type Job, TIMER_HORIZON, WEBHOOK_QUEUE } from "../ports/backend.js";
import type { Commit, End, OpenTicket, Route, TaskChanges, TaskReport, Ticket } from "../ports/run-store.js";
import {
  deadlineOf,
  hasEnded,
  pinnedBuild,
  type RunRecord,
  type RunSpec,
  type RunStatus,
} from "../record.js";
import {
  END_TASK,
  FIRST_TASK,
  isAmongFirst,
  isStageTask,
  laneOf,
  placeOf,
  WEBHOOK_TASK,
} from "../task-id.js";

/** The first items of a map, or rounds of a loop, go ahead of other runs, so that small ones end in order. For the rest, see `ItemShare`. */
const ITEMS_AHEAD = 16;

/** What decides where a run's jobs go. */
type Placed = Pick<RunRecord, "spec" | "build">;

export interface RunState {
  readonly record: RunRecord;
  readonly tickets: readonly OpenTicket[];
}

export async function readState({ runs }: Connection, runId: string): Promise<RunState | undefined> {
  // In this order, the record has the build that any of the tickets is pinned to.
  const [tickets, record] = await Promise.all([runs.tickets(runId), runs.read(runId)]);
  return record && { record, tickets };
}

/** Queues tasks that have just been opened. With `ahead`, they all continue the run. */
export async function enqueue(
  { jobs }: Connection,
  run: Placed,
  tickets: readonly OpenTicket[],
  ahead = false,
): Promise<void> {
  if (tickets.length === 0) return;
  const made = tickets.map((ticket) => jobFor(run, ticket));
  await jobs.add(ahead ? made.map((job) => ({ ...job, continues: true })) : made);
}

export function firstTicket({ id, generation = 0 }: RunSpec): Ticket {
  return { runId: id, task: FIRST_TASK, generation };
}

/** Makes the queues follow a write. */
export async function applyChanges(
  connection: Connection,
  run: Placed,
  { opened, closed }: TaskChanges,
  ahead = false,
): Promise<void> {
  await enqueue(connection, run, opened, ahead);
  if (closed.length > 0) await connection.jobs.remove(closed.map((ticket) => jobFor(run, ticket)));
}

/** Whether a task should have a worker by `time`. */
export function isDue({ held, wakeAt = 0 }: OpenTicket, time: number): boolean {
  return !held && wakeAt <= time;
}

/** Builds the write that ends a run. That write also opens the tasks for its onEnd and its webhook. */
export function endOf(
  spec: RunSpec,
  hasEndHook: boolean,
  ending: Ending,
  time: number,
  { log, models, profile, build }: TaskReport = { log: [], models: [] },
): End {
  const closing = hasEndHook ? [END_TASK] : [];
  return {
    pipeline: spec.pipeline,
    status: ending.status,
    error: ending.status === "succeeded" ? undefined : ending.error.toJSON(),
    frees: ending.status === "succeeded" || isErasing(ending.error),
    log: [...log, encodeEnding(ending, time)],
    models,
    profile,
    build,
    closing: spec.webhook === undefined ? closing : [...closing, WEBHOOK_TASK],
    keepFor: keepFor(spec, ending.status),
  };
}

/** The commit of an onEnd or webhook task. */
export function closingCommit(spec: RunSpec, status: RunStatus): Commit {
  return { log: [], models: [], values: new Map(), advance: { keepFor: keepFor(spec, status) } };
}

function keepFor({ retention, keepResultFor }: RunSpec, status: RunStatus): number {
  return status === "succeeded" ? (keepResultFor ?? retention.succeeded) : retention.failed;
}

/** Whether it was this call that ended the run. */
export async function cancelRun(
  connection: Connection,
  spec: RunSpec,
  reason: string,
  cause?: unknown,
): Promise<boolean> {
  const error = new TensorlaneError("cancelled", reason, { cause });
  return endRun(connection, spec, { status: "cancelled", error });
}

/** Cancels a run if it is unfinished, and erases it. Its webhook is not called. */
export async function deleteRun(connection: Connection, spec: RunSpec): Promise<void> {
  const { runs, jobs } = connection;
  await cancelRun(connection, { ...spec, webhook: undefined }, "The run was deleted.");
  const ticket = await webhookTicket(connection, spec);
  await runs.erase(spec.id);
  if (ticket !== undefined) await jobs.remove([jobFor({ spec }, ticket)]);
}

/** Present from the run's end until its delivery is over. */
export async function webhookTicket({ runs }: Connection, spec: RunSpec): Promise<Ticket | undefined> {
  if (spec.webhook === undefined) return undefined;
  return (await runs.tickets(spec.id)).find(({ task }) => task === WEBHOOK_TASK);
}

/** When a run fails, as things stand. While all its tasks sleep, the default deadline counts from when the first wakes. */
export function currentDeadline({
  record: { spec, progressAt = spec.createdAt },
  tickets,
}: RunState): number {
  const firstWake = tickets.reduce(
    (first, { wakeAt = 0 }) => Math.min(first, wakeAt),
    Number.POSITIVE_INFINITY,
  );
  return deadlineOf(spec, Math.max(progressAt, tickets.length === 0 ? 0 : firstWake));
}

/** Fails a run that is past its deadline. Otherwise returns that deadline, unless the run has ended. */
export async function expireIfOverdue(
  connection: Connection,
  state: RunState | undefined,
): Promise<number | undefined> {
  if (state === undefined || hasEnded(state.record.status)) return undefined;
  const deadline = currentDeadline(state);
  if (connection.clock.now() < deadline) return deadline;
  const { spec } = state.record;
  await endRun(connection, spec, { status: "failed", error: deadlineError(spec) });
  return undefined;
}

export function deadlineError({ deadline, createdAt, sliding }: RunSpec): TensorlaneError {
  const seconds = Math.max(deadline - createdAt, 0) / 1000;
  const message = sliding
    ? `The run made no progress within its default deadline of ${seconds} s.`
    : `The run did not end within its deadline of ${seconds} s.`;
  return new TensorlaneError("deadline_exceeded", message);
}

/** Ensures that every ready task of a run has a job. */
export async function requeue(connection: Connection, runId: string): Promise<void> {
  const state = await readState(connection, runId);
  if (state !== undefined) await ensureJobs(connection, state);
}

export async function ensureJobs(connection: Connection, { record, tickets }: RunState): Promise<void> {
  const ensured = tickets.map(async (ticket) => {
    if (ticket.held) return;
    const job = jobFor(record, ticket);
    if (!isDue(ticket, connection.clock.now() + TIMER_HORIZON)) return connection.jobs.add([job]);
    if (ticket.task === END_TASK) {
      const deployment = await Deployment.read(connection);
      const own = routeOf(record, ticket);
      // A deploy may have taken away the workers that have the run's onEnd.
      const route = deployment.runsEndHook(own)
        ? undefined
        : deployment.endHookRoute(record.spec.pipeline, own);
      if (route !== undefined) return replaceJob(connection, record, ticket, route);
    }
    const state = await connection.jobs.stateOf(job);
    if (state === "absent") await connection.jobs.add([job]);
    if (state === "dead") await replaceJob(connection, record, ticket, ticket.route);
  });
  await Promise.all(ensured);
}

/** Replaces a task's job, which reached a worker that cannot run it. */
export async function reroute(connection: Connection, ticket: Ticket): Promise<void> {
  const record = await connection.runs.read(ticket.runId);
  if (record === undefined) return;
  if (ticket.task !== END_TASK) return replaceJob(connection, record, ticket);
  const route = (await Deployment.read(connection)).endHookRoute(
    record.spec.pipeline,
    routeOf(record, ticket),
  );
  // Otherwise the sweeper looks for a worker later.
  if (route !== undefined) await replaceJob(connection, record, ticket, route);
}

async function replaceJob(
  { runs, jobs }: Connection,
  run: Placed,
  ticket: OpenTicket,
  route?: Route,
): Promise<void> {
  const reissued = await runs.reissue(ticket, route);
  if (reissued === undefined) return;
  await jobs.add([jobFor(run, { ...ticket, ...reissued })]);
  // A dead job stays, for an operator to see.
  if (route !== ticket.route) await jobs.remove([jobFor(run, ticket)]);
}

/** `given` may be from before the run moved, so only its id and webhook count. */
export async function endRun(connection: Connection, given: RunSpec, ending: Ending): Promise<boolean> {
  const { runs, jobs, clock } = connection;
  const [state, { plans }] = await Promise.all([
    readState(connection, given.id),
    Deployment.read(connection),
    clock.sync(),
  ]);
  if (state === undefined) return false;
  const { record, tickets } = state;
  const spec = { ...record.spec, webhook: given.webhook };
  const hasEndHook =
    spec.hasEndHook || plans.some((plan) => plan.fingerprint === spec.fingerprint && plan.hasEndHook);
  const time = clock.now();
  const end = endOf(spec, hasEndHook, ending, time);
  const ready = await runs.end(spec.id, end);
  if (ready !== undefined)
    connection.observer?.(spec, { type: "run.ended", ending, durationMs: time - spec.createdAt });
  // Even after a refusal, which may mean that the write succeeded and only its reply was lost.
  if (end.closing.length > 0) await requeue(connection, spec.id);
  // On a queue that has lost its workers, these jobs would stay for ever.
  await jobs.remove(tickets.filter(({ task }) => isStageTask(task)).map((ticket) => jobFor(record, ticket)));
  return ready !== undefined;
}

export function routeOf(run: Placed, { task, route }: OpenTicket): Route {
  return (
    route ?? { fingerprint: run.spec.fingerprint, lane: laneOf(run.spec, task), build: pinnedBuild(run) }
  );
}

export function jobFor(run: Placed, open: OpenTicket): Job {
  const { pipeline, priority } = run.spec;
  const { runId, task, generation } = open;
  const ticket = { runId, task, generation };
  if (task === WEBHOOK_TASK) return { queue: WEBHOOK_QUEUE, ticket, priority, continues: false };
  const { fingerprint, lane, build } = routeOf(run, open);
  return {
    queue: { pipeline, fingerprint, lane },
    ticket,
    priority,
    continues: continues(run.spec, ticket),
    build,
    notBefore: open.wakeAt,
  };
}

/** A run's first job in each lane joins the back of the queue. If every later stage went ahead, a map's items could starve. */
function continues(spec: RunSpec, { task, generation }: Ticket): boolean {
  // A run that has moved, or lost its first job, has waited once already.
  if (task === FIRST_TASK) return generation > 0;
  if (task === END_TASK) return true;
  const place = placeOf(spec, task);
  const { stage, earlier, parent, part, startsRepeat } = place;
  if (part !== "whole" || earlier.some(({ lane }) => lane === stage?.lane)) return true;
  if (parent === undefined || parent.lane !== stage?.lane) return false;
  return !startsRepeat || isAmongFirst(place, ITEMS_AHEAD);
}
