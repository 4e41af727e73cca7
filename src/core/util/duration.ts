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
