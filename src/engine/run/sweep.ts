/** The periodic check that repairs unfinished runs. The backend decides when to call it. */
import { TensorlaneError } from "../../core/errors.js";
import type { Deployment } from "../deployment.js";
import { type Connection, type RunCheck, TIMER_HORIZON } from "../ports/backend.js";
import { hasEnded } from "../record.js";
import { END_TASK } from "../task-id.js";
import { StrandedCheck } from "./info.js";
import {
  closingCommit,
  currentDeadline,
  ensureJobs,
  expireIfOverdue,
  isDue,
  jobFor,
  type RunState,
  readState,
} from "./lifecycle.js";
import { moveIfAbandoned } from "./move.js";
import { abandonDelivery, deliveryDeadline } from "./webhook.js";

export const SOONEST_CHECK = 10_000;
/** How long before a task wakes its run is checked, so that the task has its job in time. */
export const WAKE_LEAD = TIMER_HORIZON - 15_000;
const LATEST_CHECK = 10 * 60_000;
/** How long after a run's end its onEnd waits while none of the pipeline's workers has one. */
const END_HOOK_WAIT = 60 * 60_000;
const TOO_LATE = "No worker with a webhook secret took it in time.";
const STRANDED_FIX = "Start one, or move its runs to the current plan with: tensorlane runs retry --stranded";

/**
 * One sweep's check: ends a run that is overdue, moves one that a deploy has left behind, queues what a crash left
 * unqueued, and reports missing workers.
 */
export function runCheck(connection: Connection, onError: (error: Error) => void): RunCheck {
  const stranded = new StrandedCheck(connection);
  const { now } = connection.clock;
  const report = (message: string | undefined): void => {
    if (message !== undefined) onError(new TensorlaneError("unavailable", message));
  };
  return async (runId) => {
    const state = await readState(connection, runId);
    if (state === undefined) return undefined;
    const { record, tickets } = state;
    const { spec, status } = record;
    const deployment = await stranded.deployment();
    if (!hasEnded(status) && (await expireIfOverdue(connection, state)) === undefined)
      return now() + SOONEST_CHECK;
    if (await moveIfAbandoned(connection, deployment, state)) return now() + SOONEST_CHECK;
    const noHook = await checkEndHook(connection, deployment, state);
    await ensureJobs(connection, {
      record,
      tickets: tickets.filter(({ task }) => !noHook || task !== END_TASK),
    });
    if (now() >= deliveryDeadline(record)) await abandonDelivery(connection, record, TOO_LATE, onError);
    report(await stranded.missingSender(record));
    report(noHook);
    const missing = await stranded.missingWorker(record, tickets);
    if (missing?.needs === "plan") report(`${missing.reason} ${STRANDED_FIX}`);
    if (missing?.needs === "build") report(missing.reason);
    // It will have to move once it gets to the lane that has no worker.
    const mayMove = !hasEnded(status) && !(await stranded.isServed(record)) && deployment.destination(spec);
    return nextCheckOf(state, now(), Boolean(mayMove));
  };
}

/** A run whose tasks all sleep is left alone until the first is about to wake. */
function nextCheckOf(state: RunState, now: number, isUrgent: boolean): number {
  const { spec, endedAt, progressAt = spec.createdAt } = state.record;
  let [next, since] = [Number.POSITIVE_INFINITY, endedAt ?? progressAt];
  for (const { wakeAt = 0 } of state.tickets) {
    if (wakeAt <= now) since = Math.max(since, wakeAt);
    else next = Math.min(next, wakeAt - now > TIMER_HORIZON ? wakeAt - WAKE_LEAD : wakeAt);
  }
  const isAsleep = Number.isFinite(next) && !state.tickets.some((ticket) => isDue(ticket, now));
  return isAsleep ? next : Math.min(next, nextCheckAt(currentDeadline(state), now, isUrgent ? now : since));
}

/** Returns a warning if the pipeline has workers but none has an onEnd. After an hour it retires the run without one. */
async function checkEndHook(
  { runs, jobs, clock }: Connection,
  deployment: Deployment,
  { record, tickets }: RunState,
): Promise<string | undefined> {
  const { spec, status, endedAt = clock.now() } = record;
  const ticket = tickets.find(({ task }) => task === END_TASK);
  const plans = ticket ? deployment.plans.filter(({ pipeline }) => pipeline === spec.pipeline) : [];
  if (ticket === undefined || plans.length === 0 || plans.some(({ hasEndHook }) => hasEndHook))
    return undefined;
  const missing = `No worker of pipeline "${spec.pipeline}" has the onEnd that`;
  if (clock.now() < endedAt + END_HOOK_WAIT) return `${missing} its runs wait for. Start one within an hour.`;
  const claim = await runs.claim(ticket, crypto.randomUUID());
  if (typeof claim !== "object") return undefined;
  await runs.commit(claim.lease, closingCommit(spec, status));
  await jobs.remove([jobFor(record, ticket)]);
  return `${missing} run ${spec.id} waited for, so it is given up.`;
}

/** When the sweeper should next look at a run. The longer `since` is past, the less often. */
export function nextCheckAt(deadline: number, now: number, since = now): number {
  const next = now + Math.min(Math.max((now - since) / 2, SOONEST_CHECK), LATEST_CHECK);
  return now < deadline ? Math.min(next, deadline) : next;
}
