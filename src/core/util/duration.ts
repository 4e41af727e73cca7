import { type ErrorCode, TensorlaneError } from "../errors.js";

/** A length of time: a number of milliseconds, or text such as `"250ms"`, `"30s"`, `"5m"`, `"1h30m"` or `"7d"`. */
export type Duration = number | string;

const UNITS: Readonly<Record<string, number>> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const PART = /(\d+(?:\.\d+)?) ?(ms|s|m|h|d) ?/gy;

/** For error messages. */
export const A_DURATION = 'a number of milliseconds, or text such as "30s" or "2h"';

/** Returns NaN for what is not a duration, so that the caller's check of the range refuses it too. */
export function toMilliseconds(duration: unknown): number {
  if (typeof duration !== "string") return typeof duration === "number" ? duration : Number.NaN;
  let [total, length] = [0, 0];
  for (const [part, amount, unit = ""] of duration.matchAll(PART)) {
    total += Number(amount) * (UNITS[unit] as number);
    length += part.length;
  }
  return length > 0 && length === duration.length ? Math.round(total) : Number.NaN;
}

/** The durations that an option takes: in words, and as a test that NaN fails. */
export type DurationRange = readonly [words: string, has: (milliseconds: number) => boolean];

export const ZERO_OR_MORE: DurationRange = ["a duration of 0 or more", (time) => time >= 0];
export const ABOVE_ZERO: DurationRange = ["a duration above 0", (time) => time > 0];
export const FINITE: DurationRange = [
  "a finite duration above 0",
  (time) => time > 0 && Number.isFinite(time),
];
export const WHOLE: DurationRange = [
  "a duration in whole milliseconds above 0",
  (time) => time > 0 && Number.isInteger(time),
];

/** Returns the milliseconds of the option `name`, or throws an error that names it. */
export function checkedDuration(
  name: string,
  given: unknown,
  [words, has]: DurationRange,
  code: ErrorCode = "invalid_config",
): number {
  const time = toMilliseconds(given);
  if (has(time)) return time;
  throw new TensorlaneError(code, `${name} must be ${words}. Give ${A_DURATION}.`);
}
