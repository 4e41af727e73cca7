/** The public types of `runtime.batch`. */

import type { ErrorCode, ErrorInfo } from "../core/errors.js";
import type { Duration } from "../core/util/duration.js";
import type { BatchProfile } from "./profile/types.js";

/** One input of a batch whose source is an iterable. */
export interface BatchItem<Input = unknown> {
  /** Names the item in its result. A restart recognises the item by this name and its cursor. */
  readonly source: string;
  /** The pipeline's input. It is copied, so a source may reuse its objects and buffers. */
  readonly input: Input;
  /** Where the source would continue after this item. An item must have the same cursor each time. */
  readonly cursor?: string;
}

type Items<Input> = AsyncIterable<BatchItem<Input>> | Iterable<BatchItem<Input>>;

/**
 * Where a batch's inputs come from:
 * - A string: a folder, a glob, an `s3://` prefix, or a manifest in CSV, TSV or JSON Lines.
 * - An iterable of items, which may be async.
 * - A function that returns the items after a cursor.
 */
export type BatchSource<Input = unknown> =
  string | Items<Input> | ((cursor: string | undefined) => Items<Input>);

/** How one input ended: with an output, or with an error. `runId` is null if it never became a run. */
export type RunResult<Output = unknown> = { readonly runId: string | null } & (
  | { readonly status: "succeeded"; readonly output: Output }
  | { readonly status: "failed" | "cancelled"; readonly error: ErrorInfo }
);

/**
 * The result for one input of a batch. `source` names the input. In a file name that is not UTF-8, it shows each byte
 * over 127 as in `caf\xE9.jpg`.
 */
export type BatchResult<Output = unknown> = { readonly source: string } & RunResult<Output>;

/** The options of `runtime.batch`. */
export interface BatchOptions<Input = unknown, Output = unknown> {
  /**
   * A JSON Lines file that gets one line for each input. Inputs that have a line there, and have not changed, are
   * skipped. Lines of inputs that have left the source are kept.
   */
  readonly out?: string;
  /**
   * Removes the failures from `out` first, so that they run again. Successes of older code are kept. It cannot be
   * combined with `cursor`.
   */
  readonly retryFailed?: boolean;
  /**
   * Redoes stale lines: those from another version, graph, code, shared input, model or gallery. It cannot be
   * combined with `cursor`.
   */
  readonly redoStale?: boolean;
  /** Keeps stale lines. With neither this nor `redoStale`, a file that has any is refused. */
  readonly keepStale?: boolean;
  /** The shared input: default fields for every item. */
  readonly input?: Partial<Input>;
  /** The text encoding of the manifest and the inputs' files, unless they have a byte-order mark. Default: `utf-8`. */
  readonly encoding?: string;
  /** Columns and keys of a manifest to leave out, even if they name a field, nearly name one, or name a tenant. */
  readonly ignoreColumns?: readonly string[];
  /** The runs' `batch` label, by which a restart also finds them. The default is derived from `out`. */
  readonly name?: string;
  /** Labels for every run. */
  readonly labels?: Readonly<Record<string, string>>;
  /** How long each run may take. Default: 7 days. */
  readonly deadline?: Duration;
  /** `false` makes a job of every top-level node. Default: `true`. */
  readonly fuse?: boolean;
  /** Private hosts and S3 folders that a blob's URL may name. A manifest needs no entry for an `s3://` URL. */
  readonly allowUrls?: readonly string[];
  /** The most items to start in a second. Default: no limit. */
  readonly rate?: number;
  /**
   * The most items in progress at once. Runs that an outage has parked free their slots, for at most one more window
   * of items until a run succeeds. So do up to 10,000 runs that wait for an answer. Default: 512, and 64 in-process.
   */
  readonly window?: number;
  /**
   * No further item starts while the inputs in progress, parked ones included, have this many bytes. With a
   * backend, the files of runs that wait for an answer do not count. Default: 256 MiB.
   */
  readonly windowBytes?: number;
  /** Passed to a source that is a function. Default: the cursor that `out` has reached. */
  readonly cursor?: string;
  /**
   * Adds `profile` to the summary. It needs Node. With a backend, pass the workers' `triton` to the runtime too, for
   * Triton's statistics.
   */
  readonly profile?: boolean;
  /** Interrupts the batch, which then resolves with `interrupted: true`. */
  readonly signal?: AbortSignal;
  /**
   * Called for one result at a time, and awaited before the line is written and the run is deleted. After a crash it
   * may be called again for the same item.
   */
  readonly onResult?: (result: BatchResult<Output>) => unknown;
  /** Called, and awaited, when every item up to a new cursor is recorded. */
  readonly onCursor?: (cursor: string) => unknown;
  /** Called four times a second, and at the end. */
  readonly onProgress?: (progress: BatchProgress) => void;
  /** Called with warnings, such as a column that matches no field. */
  readonly onWarning?: (message: string) => void;
}

/** What a batch's `onProgress` receives. */
export interface BatchProgress {
  /** Inputs that have a result, from this call or an earlier one. */
  readonly done: number;
  /** Those of them that failed or were cancelled. */
  readonly failed: number;
  /** Inputs whose runs wait for an answer. It lags by a second or more. */
  readonly waiting: number;
  /** The number of inputs. It is unknown until the source has been counted, or read to its end. */
  readonly total: number | undefined;
  /** Results a second, over the last half minute. */
  readonly rate: number;
  /** An estimate in milliseconds. It leaves out the inputs that wait, and is unknown without a `total` and a `rate`. */
  readonly timeLeftMs: number | undefined;
  /** The outages, full queues and missing workers that items are waiting for. */
  readonly waitingFor: readonly string[];
}

/** The failures of a batch that share an error code and a step. */
export interface FailureCause {
  /** Their error code. */
  readonly code: ErrorCode;
  /** The path of the step that failed, if one did. */
  readonly step: string | undefined;
  /** How many inputs failed in this way. */
  readonly count: number;
  /** The first of them. */
  readonly example: { readonly source: string; readonly message: string };
}

/**
 * What a batch resolves with. `succeeded`, `failed` and `causes` cover all of `out`, including earlier calls, except
 * for lines that are waiting to be redone.
 */
export interface BatchSummary {
  /** Inputs whose run succeeded. */
  readonly succeeded: number;
  /** Inputs that failed or were cancelled. */
  readonly failed: number;
  /** Inputs that already had a line. */
  readonly skipped: number;
  /** The failures, grouped by code and step, with the most common first. */
  readonly causes: readonly FailureCause[];
  /** Every item up to this cursor is recorded. */
  readonly cursor: string | undefined;
  /** `signal` aborted, or the runtime closed, before the end. */
  readonly interrupted: boolean;
  /**
   * The first 100 of the manifest's columns that match no field and are not in `ignoreColumns`, if it has any. One
   * with no name appears as `column 3`.
   */
  readonly ignoredColumns?: readonly string[];
  /** Where the time of this call went. Present with the option `profile`. */
  readonly profile?: BatchProfile;
}
