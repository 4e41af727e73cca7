/** The errors that steer the engine, beyond what an error's code says. */
import { TensorlaneError } from "../core/errors.js";
import { toMilliseconds } from "../core/util/duration.js";
import { parseRetryAfter } from "../core/util/retry-after.js";

const LONGEST_RETRY_AFTER = 7 * 86_400_000;

/** Stops a task without failing its run. No fallback or map catches it. */
export class Interruption extends Error {
  override readonly name = "Interruption";
  /**
   * `"outage"` releases the task to run again after a delay (it is "parked"), and `"shutdown"` releases it to run at once.
   * `"lapsed"` drops it, because its lease is lost. A span shows the kind as `tensorlane.stopped`.
   * `"crash"`, for tests, leaves it claimed as a dead worker would.
   */
  readonly kind: "outage" | "shutdown" | "lapsed" | "crash";
  /** For an outage, the milliseconds that the step's error asked for. */
  readonly retryAfter: number | undefined;

  constructor(kind: Interruption["kind"], message: string, retryAfter?: number) {
    super(message);
    this.kind = kind;
    this.retryAfter = retryAfter;
  }
}

/** Fails the run. No retry, outage wait, fallback or `onError: "collect"` catches it. */
export class FatalError extends TensorlaneError {}

/** The run that it fails keeps neither its input nor its checkpoints, and so cannot be retried. */
export class ErasingError extends TensorlaneError {}

/** A step's error has what the step threw as its cause. */
export function isErasing(error: Error): boolean {
  return error instanceof ErasingError || error.cause instanceof ErasingError;
}

/** The milliseconds that an error's `retryAfter` asks for, whatever the error's class. */
export function delayAskedBy(thrown: unknown): number | undefined {
  const asked = (thrown as { retryAfter?: unknown } | null | undefined)?.retryAfter;
  const delay = toMilliseconds(asked) || (typeof asked === "string" && parseRetryAfter(asked, Date.now()));
  return delay && delay > 0 ? Math.min(Math.ceil(delay), LONGEST_RETRY_AFTER) : undefined;
}
