/** Waits for a run's events, or only for its end. */
import { TensorlaneError } from "../../core/errors.js";
import { Notifier } from "../../core/util/async.js";
import type { Lifetime } from "../../core/util/lifetime.js";
import { decodeEnding, decodeEntry, type Ending, type RunEvent } from "../events.js";
import { retryWhileUnavailable } from "../outage.js";
import type { Connection } from "../ports/backend.js";
import { deadlineOf, hasEnded, type RunSpec } from "../record.js";
import { expireIfOverdue, readState } from "./lifecycle.js";

/** A notification can be lost, so a waiter also polls: less and less often, since there may be thousands of waiters. */
const FIRST_POLL = 3000;
const LONGEST_POLL = 20_000;
/** Long enough to survive a restart of Redis. */
const OUTAGE_WAIT = 5000;
const FINISHED = new Error("Nobody follows the run any more.");

export interface Follower {
  readonly connection: Connection;
  readonly spec: RunSpec;
  /** Aborted when the runtime closes. */
  readonly lifetime: Lifetime;
  /** Reads stored events. Default: `decodeValue`. */
  readonly decode?: (bytes: Uint8Array) => unknown;
}

export async function* followEvents(
  caller: Follower,
  after: number,
  signal?: AbortSignal,
): AsyncGenerator<RunEvent, void> {
  const { connection, spec } = caller;
  const notifier = new Notifier();
  const { follower, stopWatching } = await watch(caller, notifier.notify, signal);
  try {
    for (let seq = after; ; ) {
      const page = await withRetry(follower, () => connection.runs.readLog(spec.id, seq));
      if (page === undefined) throw runNotFound(spec.id);
      for (const event of page.entries.flatMap((entry) => decodeEntry(entry, spec.id, caller.decode))) {
        if (event.seq <= seq) continue;
        signal?.throwIfAborted();
        seq = event.seq;
        yield event;
      }
      if (page.more) continue;
      if (hasEnded(page.status)) return;
      await waitForChange(follower, notifier);
    }
  } finally {
    stopWatching();
  }
}

export async function followToEnd(caller: Follower, signal?: AbortSignal): Promise<Ending> {
  const notifier = new Notifier();
  const hint = (mayHaveEnded: boolean): void => (mayHaveEnded ? notifier.notify() : undefined);
  const { follower, stopWatching } = await watch(caller, hint, signal);
  return awaitEnd(follower, notifier).finally(stopWatching);
}

/** Starts a run with its end already watched. `start` returns the spec of the run that it started, or repeats. */
export async function followOwnRun(
  follower: Follower,
  start: () => Promise<RunSpec>,
): Promise<{ spec: RunSpec; ending: Promise<Ending> }> {
  const notifier = new Notifier();
  let delivered: Uint8Array | undefined;
  const stopWatching = await follower.connection.runs.watchOwn(follower.spec.id, (last) => {
    delivered ??= last;
    notifier.notify();
  });
  const spec = await start().catch((error: unknown) => {
    stopWatching();
    throw error;
  });
  const follow = async (): Promise<Ending> => {
    if (spec !== follower.spec) return followToEnd({ ...follower, spec });
    await waitForChange(follower, notifier);
    return delivered === undefined ? awaitEnd(follower, notifier) : decodeEnding(delivered);
  };
  return { spec, ending: follow().finally(stopWatching) };
}

async function awaitEnd(follower: Follower, notifier: Notifier): Promise<Ending> {
  const { connection, spec } = follower;
  for (;;) {
    const state = await withRetry(follower, () => connection.runs.readEnd(spec.id));
    if (state?.last !== undefined) return decodeEnding(state.last, follower.decode);
    if (state === undefined || hasEnded(state.status)) throw runNotFound(spec.id);
    await waitForChange(follower, notifier);
  }
}

export function runNotFound(runId: string): TensorlaneError {
  return new TensorlaneError("not_found", `There is no run ${runId}. Its retention may have passed.`);
}

/** When each waiter next looks at its run's deadline, if that has moved. */
const deadlines = new WeakMap<Notifier, number>();

/** Also expires the run at its deadline, so that it ends even if no worker takes it. */
async function waitForChange(follower: Follower, notifier: Notifier): Promise<void> {
  const { connection, spec, lifetime } = follower;
  const { clock } = connection;
  const deadline = deadlines.get(notifier) ?? spec.deadline;
  if (clock.now() >= deadline) await withRetry(follower, async () => clock.sync());
  const untilDeadline = deadline - clock.now();
  if (untilDeadline <= 0) {
    const later = await withRetry(follower, async () =>
      expireIfOverdue(connection, await readState(connection, spec.id)),
    );
    // An answer may wake the run sooner than its timers would.
    if (later !== undefined) deadlines.set(notifier, Math.min(later, deadlineOf(spec, clock.now())));
    return;
  }
  const poll = Math.min(Math.max(notifier.quietFor(), FIRST_POLL), LONGEST_POLL);
  await lifetime.run(() => notifier.wait(Math.min(poll, untilDeadline))).catch(notifier.notify);
}

/** Subscribes to the run's log. Returns a follower that `signal` also aborts. */
async function watch(
  caller: Follower,
  hint: (mayHaveEnded: boolean) => void,
  signal: AbortSignal | undefined,
): Promise<{ follower: Follower; stopWatching: () => void }> {
  signal?.throwIfAborted();
  const lifetime = caller.lifetime.branch(signal);
  const follower = { ...caller, lifetime };
  let unsubscribe = (): void => {};
  const stopWatching = (): void => {
    lifetime.abort(FINISHED);
    unsubscribe();
  };
  await withRetry(follower, async () => {
    unsubscribe = await caller.connection.runs.watch(caller.spec.id, hint);
    if (!lifetime.active) unsubscribe();
  }).catch((error: unknown) => {
    stopWatching();
    throw error;
  });
  return { follower, stopWatching };
}

function withRetry<T>({ lifetime }: Follower, call: () => Promise<T>): Promise<T> {
  return lifetime.run((own) => retryWhileUnavailable(call, { lifetime: own, maxWait: OUTAGE_WAIT }));
}
