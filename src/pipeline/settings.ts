/** The settings of loops, waits and sleeps. A constant is checked as it is declared, and a reference during the run. */

import { A_DURATION, toMilliseconds } from "../core/util/duration.js";
import { kindOf } from "../core/util/objects.js";

const MAX_ROUNDS = 1_000_000;
const LONGEST_PAUSE = 3650 * 86_400_000;
const MAX_KEY_LENGTH = 200;

/** Starts the id of a wait that has no key. */
export const DIGEST_PREFIX = "w_";

/** Throws an error that names the step. */
export type Refuse = (problem: string) => never;

export function roundsOf(max: unknown, refuse: Refuse): number {
  if (typeof max === "number" && Number.isInteger(max) && max >= 1 && max <= MAX_ROUNDS) return max;
  return refuse(`needs max, the most rounds that it may take, from 1 to 1,000,000, but got ${shown(max)}`);
}

/** A sleep until a time that has passed is over at once. */
export function sleepTimeOf(duration: unknown, refuse: Refuse): number {
  const time = toMilliseconds(duration);
  if (time <= LONGEST_PAUSE) return Math.max(Math.ceil(time), 0);
  return refuse(`needs a duration of up to 10 years, but got ${shown(duration)}. Give ${A_DURATION}`);
}

export function waitTimeOf(timeout: unknown, refuse: Refuse): number {
  const time = toMilliseconds(timeout ?? "7d");
  if (time > 0 && time <= LONGEST_PAUSE) return Math.ceil(time);
  return refuse(`needs a timeout above 0 and up to 10 years, but got ${shown(timeout)}. Give ${A_DURATION}`);
}

/** A key is a part of a URL, which "." and ".." cannot be. */
export function isWaitKey(key: string): boolean {
  return (
    key.length <= MAX_KEY_LENGTH && !/^\.{0,2}$|[\p{Cc}\p{Cs}]/u.test(key) && !key.startsWith(DIGEST_PREFIX)
  );
}

export function waitKeyOf(key: unknown, refuse: Refuse): string {
  if ((typeof key === "string" || Number.isSafeInteger(key)) && isWaitKey(String(key))) return String(key);
  return refuse(
    `needs a key of 1 to ${MAX_KEY_LENGTH} printable characters, which is not "." or ".." and does not start with "${DIGEST_PREFIX}", but got ${shown(key)}`,
  );
}

function shown(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value.slice(0, 40));
  return typeof value === "number" ? String(value) : kindOf(value);
}
