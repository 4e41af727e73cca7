import { type ErrorCode, hasCode, type TensorlaneError } from "../core/errors.js";
import { backoffDelay } from "../core/util/async.js";
import type { Lifetime } from "../core/util/lifetime.js";
import { delayAskedBy, Interruption } from "./errors.js";

const FIRST_PAUSE = 100;
const LONGEST_PAUSE = 1000;

export interface OutagePolicy {
  readonly lifetime: Lifetime;
  /** Milliseconds to go on trying, from the first failure; or `"park"`, to release the task and its slot at once. */
  readonly maxWait: number | "park";
  /** Another code to retry. */
  readonly also?: ErrorCode;
  /** Returns true for an error that is to be thrown at once. */
  readonly exempt?: (error: TensorlaneError) => boolean;
  readonly onWait?: (error: TensorlaneError) => void;
  /** Waits for an error's `retryAfter`, which does not count towards `maxWait`. */
  readonly waitAsAsked?: (delay: number, error: TensorlaneError) => Promise<void>;
}

/** Repeats `work` for as long as it throws `unavailable` and the policy allows. */
export async function retryWhileUnavailable<T>(work: () => Promise<T>, policy: OutagePolicy): Promise<T> {
  const { lifetime, maxWait, also, exempt, onWait, waitAsAsked } = policy;
  let giveUpAt: number | undefined;
  for (let failures = 1; ; failures++) {
    const startedAt = lifetime.time.monotonic();
    try {
      return await work();
    } catch (error) {
      const isOutage = hasCode(error, "unavailable") || (also !== undefined && hasCode(error, also));
      if (!isOutage || maxWait === 0 || !lifetime.active || exempt?.(error)) throw error;
      const asked = waitAsAsked && delayAskedBy(error);
      if (asked !== undefined) {
        onWait?.(error);
        await waitAsAsked?.(Math.max(asked, FIRST_PAUSE), error);
        giveUpAt = undefined;
        continue;
      }
      const now = lifetime.time.monotonic();
      // A silent server takes seconds to fail, so do not start a try that would end too late.
      if (giveUpAt !== undefined && now + (now - startedAt) >= giveUpAt) throw error;
      onWait?.(error);
      if (maxWait === "park") throw new Interruption("outage", error.toJSON().message);
      giveUpAt ??= now + maxWait;
      await lifetime.sleep(Math.min(backoffDelay(failures, FIRST_PAUSE, LONGEST_PAUSE), giveUpAt - now));
    }
  }
}
