import { TensorlaneError } from "../core/errors.js";
import { type RunEvent, resultOf } from "../engine/events.js";
import { type Follower, followEvents, followToEnd, runNotFound } from "../engine/run/follow.js";
import { describeRun, type RunInfo, StrandedCheck } from "../engine/run/info.js";
import { cancelRun, deleteRun } from "../engine/run/lifecycle.js";
import { retryRun } from "../engine/run/retry.js";
import { answerWait, readWaits, type WaitInfo } from "../engine/run/waits.js";
import { type RunProfile, readProfile } from "../observe/run-profile.js";
import type { Manifest } from "../plan/manifest.js";

interface WaitOptions {
  /** Ends the wait, with the signal's reason. The run goes on. */
  readonly signal?: AbortSignal;
}

/**
 * A reference to one run, from `runtime.submit` or `runtime.get`. On Redis, `result()` and `events()` fail with
 * `unavailable` within 10 s of Redis going down, and the run goes on when it is back.
 */
export interface RunHandle<Output = unknown> {
  /** The run's id. Any runtime on the same backend can `get` the run by it. */
  readonly id: string;
  /** Every event after number `after`, past and still to come, up to the run's last. */
  events(options?: { readonly after?: number } & WaitOptions): AsyncIterable<RunEvent<Output>>;
  /** Waits for the run to end. Rejects with a `TensorlaneError` unless it succeeded. */
  result(options?: WaitOptions): Promise<Output>;
  /** Cancels the run, and aborts its steps' signals. Returns `false` if the run had already ended. */
  cancel(): Promise<boolean>;
  /** Reads the run's status, times and labels, and its open waits with what they show. */
  info(): Promise<RunInfo & { readonly waits: readonly WaitInfo[] }>;
  /**
   * Answers the wait with this id, and resolves once the answer is stored. The first answer wins, and repeating it is
   * harmless. It rejects with `invalid_input` if the wait's schema refuses the value, and the wait then stays open; with
   * `conflict` if the wait has another answer, has timed out or was replaced; and with `not_found` if there is no such wait.
   *
   * @example
   * const [wait] = (await run.info()).waits;
   * if (wait) await run.answer(wait.id, { approved: true });
   */
  answer(id: string, value: unknown): Promise<void>;
  /** Where its time went, as far as its jobs have ended. */
  profile(): Promise<RunProfile>;
  /**
   * Starts a failed, cancelled or stranded run again, as a new run on the current plan with the same webhook and `retryOf`
   * set. It keeps the answers, and repeats only the jobs that had not ended, if the same build, or an equal declared `version`, stored the rest. A stranded
   * run is cancelled first. A repeat returns the same new run.
   */
  retry(): Promise<RunHandle<Output>>;
  /**
   * Erases its record, input, values and events, after cancelling it if it is unfinished. Its webhook is stopped, though a
   * request already sent may arrive. A pending `onEnd` still runs, and the record and events are erased after it.
   */
  delete(): Promise<void>;
}

export function createHandle<Output>(
  follower: Follower,
  currentPlan: (pipeline: string) => Promise<Manifest>,
): RunHandle<Output> {
  const { connection, spec } = follower;
  return {
    id: spec.id,
    events({ after = 0, signal } = {}) {
      if (!Number.isSafeInteger(after) || after < 0) {
        throw new TensorlaneError(
          "invalid_config",
          "after must be an event's seq: a whole number of 0 or more.",
        );
      }
      return followEvents(follower, after, signal) as AsyncIterable<RunEvent<Output>>;
    },
    result: async ({ signal } = {}) => resultOf(await followToEnd(follower, signal)) as Output,
    cancel: () => cancelRun(connection, spec, "The run was cancelled."),
    async info() {
      const record = await connection.runs.read(spec.id);
      if (record === undefined) throw runNotFound(spec.id);
      const waits: WaitInfo[] = [];
      for await (const wait of readWaits(connection, record)) waits.push(wait);
      return { ...(await describeRun(record, new StrandedCheck(connection))), waits };
    },
    answer: (id, value) => answerWait(connection, { runId: spec.id, id, value }),
    profile: () => readProfile(connection, spec.id),
    async retry() {
      const retried = await retryRun(connection, spec.id, await currentPlan(spec.pipeline));
      return createHandle({ ...follower, spec: retried }, currentPlan);
    },
    delete: () => deleteRun(connection, spec),
  };
}
