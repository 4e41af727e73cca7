/** Provenance records what produced a result. Comparing it with the current one shows whether the result is stale. */

import { RESOURCE_PREFIX, WEIGHTS_PREFIX } from "../engine/record.js";
import type { BatchOptions } from "./types.js";

export const MODEL_PREFIX = "model/";
export const SHARED_FILE_PREFIX = "input/";
/** In place of the current version of a model that no step declares. It equals no version, so the result counts as stale. */
export const UNDECLARED = "undeclared";

/**
 * What produced a result, by part. A part that is unknown, or that the run did not use, is omitted.
 * - `pipeline`, `version` (empty if none is declared), `graph`, and `code`, which is the build.
 * - `input`, which is the shared input, `input/FIELD` for an S3 object in it, and `encoding` if one was named.
 * - `model/NAME`, `weights/NAME/VERSION` and `resource/NAME`.
 */
export type Provenance = Readonly<Record<string, string | readonly string[]>>;

export function provenanceOf(pairs: Iterable<readonly [part: string, value: string]>): Provenance {
  const parts: Record<string, string | string[]> = {};
  for (const [part, value] of pairs) {
    const known = valuesOf(parts[part]);
    if (!known.includes(value)) parts[part] = known.length === 0 ? value : [...known, value].sort();
  }
  return Object.fromEntries(Object.entries(parts).sort(([a], [b]) => (a < b ? -1 : 1)));
}

export function valuesOf(part: Provenance[string] | undefined): readonly string[] {
  return typeof part === "string" ? [part] : (part ?? []);
}

/** Whether `some` is known, and `all` has each of its values. */
function isAmong(some: Provenance[string] | undefined, all: Provenance[string] | undefined): boolean {
  if (some === undefined) return false;
  return some === all || valuesOf(some).every((value) => valuesOf(all).includes(value));
}

/** Whether both declare the same `version`, in which case a change of code does not make a result stale. */
export function hasSameVersion(then: Provenance, now: Provenance): boolean {
  return now.version !== "" && then.version === now.version;
}

/** The parts of `made` that `now` knows, and has another value for. */
export function changedParts(made: Provenance, now: Provenance): string[] {
  return Object.keys(made).filter(
    (part) =>
      now[part] !== undefined &&
      !isAmong(made[part], now[part]) &&
      !(part === "code" && hasSameVersion(made, now)),
  );
}

export function describeChange(part: string, made: Provenance, now: Provenance): string {
  const [before, after] = [made, now].map((each) => valuesOf(each[part]).join(" and ") || "none");
  const named = (prefix: string): string => `"${part.slice(prefix.length)}"`;
  if (part === "version") return `the pipeline's version (${before}, now ${after})`;
  if (part === "code") return `the code (build ${before}, now ${after})`;
  if (part === "encoding") return `the encoding (${before}, now ${after})`;
  if (part === "input") return "the shared input";
  if (part.startsWith(SHARED_FILE_PREFIX)) return `the shared input's file ${named(SHARED_FILE_PREFIX)}`;
  if (part.startsWith(MODEL_PREFIX) && after === UNDECLARED)
    return `perhaps model ${named(MODEL_PREFIX)} (it cannot be checked until a step lists it in its option models)`;
  if (part.startsWith(MODEL_PREFIX)) return `model ${named(MODEL_PREFIX)} (${before}, now ${after})`;
  if (part.startsWith(WEIGHTS_PREFIX)) return `the weights in ${named(WEIGHTS_PREFIX)}`;
  if (part.startsWith(RESOURCE_PREFIX)) return `resource ${named(RESOURCE_PREFIX)}`;
  return `the ${part}`;
}

/** What a line records of an earlier `redoStale` or `keepStale`. */
export interface StaleChoice {
  /** The changes that `keepStale` accepted. A further change is refused again. */
  readonly kept?: Provenance;
  /** It no longer counts, and stays only until its input has a new line. */
  readonly redo?: true;
}

export interface StaleCheck extends StaleChoice {
  /** The changed parts for which no choice has been made. */
  readonly refused?: readonly string[];
}

/**
 * Decides whether an earlier line is current, kept, redone or refused. `isComplete` says that `now` has every part of
 * `made`.
 */
export function checkStale(
  { made, kept, redo }: StaleChoice & { readonly made: Provenance },
  now: Provenance,
  isComplete: boolean,
  { redoStale, keepStale, retryFailed }: BatchOptions,
): StaleCheck {
  const changed = changedParts(made, now);
  // After a rollback, a line that was to be done again is right as it is.
  if (changed.length === 0) return { kept, redo: isComplete || keepStale ? undefined : redo };
  if (redoStale || (redo && !keepStale)) return { redo: true };
  const isSameVersion = kept !== undefined && hasSameVersion(kept, now);
  const undecided = changed.filter(
    (part) => !isAmong(now[part], kept?.[part]) && !(part === "code" && isSameVersion),
  );
  if (undecided.length === 0) return { kept };
  const refused = keepStale ? [] : undecided.filter((part) => !(part === "code" && retryFailed));
  if (refused.length > 0) return { refused };
  return { kept: { ...kept, ...Object.fromEntries(undecided.map((part) => [part, now[part]!])) } };
}
