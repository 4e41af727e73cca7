import { after } from "./async.js";

/** Tells the time and sets timers. The test runtime has one that can skip ahead. */
export interface Time {
  /** Milliseconds since 1970. */
  readonly now: () => number;
  /** Milliseconds, with a fraction, that never go back. */
  readonly monotonic: () => number;
  /** Calls `action` after `delay` milliseconds. Returns a function that cancels it. */
  readonly after: (delay: number, action: () => void) => () => void;
}

export const REAL_TIME: Time = { now: () => Date.now(), monotonic: () => performance.now(), after };
