/** Decides what becomes of an earlier line, given what would make it now. */
import { changedParts, isAmong, type Provenance, vouchesForCode } from "./provenance.js";
import type { BatchOptions } from "./types.js";

/** What a line remembers of `redoStale` and `keepStale`. */
export interface Choice {
  /** The changes that it was kept through. A further change is refused again. */
  readonly kept?: Provenance;
  /** It no longer counts, and stays only until its input has a new line. */
  readonly redo?: true;
}

export interface Verdict extends Choice {
  /** The changed parts for which no choice has been made. */
  readonly refused?: readonly string[];
}

/** `isComplete` says that `now` has every part of `made`. */
export function judge(
  { made, kept, redo }: Choice & { readonly made: Provenance },
  now: Provenance,
  isComplete: boolean,
  { redoStale, keepStale, retryFailed }: BatchOptions,
): Verdict {
  const changed = changedParts(made, now);
  // After a rollback, a line that was to be done again is right as it is.
  if (changed.length === 0) return { kept, redo: isComplete || keepStale ? undefined : redo };
  if (redoStale || (redo && !keepStale)) return { redo: true };
  const isVouched = kept !== undefined && vouchesForCode(kept, now);
  const open = changed.filter((part) => !isAmong(now[part], kept?.[part]) && !(part === "code" && isVouched));
  if (open.length === 0) return { kept };
  const refused = keepStale ? [] : open.filter((part) => !(part === "code" && retryFailed));
  if (refused.length > 0) return { refused };
  return { kept: { ...kept, ...Object.fromEntries(open.map((part) => [part, now[part]!])) } };
}
