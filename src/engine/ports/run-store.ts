/** The store of runs: their records, values, logs and open tasks. */
import type { ErrorInfo } from "../../core/errors.js";
import type { TraceHeaders } from "../../core/util/trace-headers.js";
import {
  type Delivery,
  hasEnded,
  type ListPosition,
  type ModelVersion,
  type RunRecord,
  type RunSpec,
  type RunStatus,
} from "../record.js";
import type { TaskId } from "../task-id.js";

/** A page of a log ends with the entry that takes it past this, so that a slow reader holds little. */
export const LOG_PAGE_BYTES = 2 ** 18;

/** The key of a run's input among its values. */
export const INPUT_KEY = "$input";

export const LARGE_INPUT_BYTES = 8 * 2 ** 20;

/** Before a wait's id, the key of its answer among the run's values. */
export const ANSWER_PREFIX = "$answer/";

/** Answers that one run keeps for waits that have not opened. */
export const MAX_EARLY_ANSWERS = 10_000;

/** How far a run has got: all that another needs to go on from there. */
export interface Progress {
  readonly values: ReadonlyMap<string, Uint8Array>;
  /** As in `Advance`, with those of each range. */
  readonly counts?: ReadonlyMap<string, number>;
  /** The digest of each answer, by the id of its wait. */
  readonly answers?: ReadonlyMap<string, string>;
  readonly open: readonly Opening[];
}

export interface NewRun extends Progress {
  readonly spec: RunSpec;
  /** The build that a retry is pinned to from the start. */
  readonly build?: string;
  /** Whether this connection has called `watchOwn` for it. */
  readonly watched?: boolean;
  /** As in `SubmitOptions`. */
  readonly trace?: TraceHeaders;
  /** Its first events. A run that has any is `running` from the start. */
  readonly log?: readonly LogBatch[];
}

/** A task that is ready and not yet recorded. The generation rises when its job has to be replaced. */
export interface Ticket {
  readonly runId: string;
  readonly task: TaskId;
  readonly generation: number;
}

/** The workers of one plan and lane and, if it is given, of one build. */
export interface Route {
  readonly fingerprint: string;
  readonly lane: string;
  readonly build?: string;
}

export interface OpenTicket extends Ticket {
  /** Where its job was sent, if not where its run's jobs go. */
  readonly route?: Route;
  /** What it was opened with, even if it has woken since. */
  readonly timer?: Timer;
  /** It cannot be claimed before this time. */
  readonly wakeAt?: number;
  /** It has woken, and needs no job until its range has room. */
  readonly held?: boolean;
}

/** Makes a task sleep until `notBefore`, or until an answer with that id is stored. */
export interface Timer {
  readonly notBefore: number;
  readonly answer?: string;
  /** These two are only for the engine. The run's deadline may come before `until`. */
  readonly since: number;
  readonly until: number;
}

export interface Opening {
  readonly task: TaskId;
  /** Opens it only if each of these counters now equals the number, or the other counter. */
  readonly when?: readonly (readonly [counter: string, equals: number | string])[];
  readonly timer?: Timer;
}

/** What a write did to a run's tasks. */
export interface TaskChanges {
  /** They need jobs. */
  readonly opened: readonly OpenTicket[];
  /** Those that were asleep, and whose delayed jobs are now out of date. */
  readonly closed: readonly OpenTicket[];
}

/** Puts off a task that is released. */
export interface Deferral {
  readonly notBefore: number;
  /** The next claim gets it back. */
  readonly memo: string;
}

export interface Answer {
  readonly id: string;
  readonly bytes: Uint8Array;
  /** Tells a repeat from another answer, even once the run's values are freed. */
  readonly digest: string;
  /** Whether to keep it if no task has waited for it yet. */
  readonly early: boolean;
}

export type AnswerOutcome =
  | ({ readonly status: "stored" } & TaskChanges)
  | { readonly status: "answered"; readonly digest: string }
  /** No task waits for it, or the run has `MAX_EARLY_ANSWERS`. */
  | { readonly status: "closed" | "full" };

/** The right to record a task. It is lost when the task is claimed again, recorded, or its run ends. */
export interface Lease {
  readonly runId: string;
  readonly task: TaskId;
  /** Counts the task's claims. */
  readonly epoch: number;
  /** Identifies the claim. The epoch cannot, since it starts again when a run restarts or a new run reuses the id. */
  readonly claimId: string;
}

export interface Claim {
  readonly spec: RunSpec;
  readonly lease: Lease;
  /** Earlier claims of this task that neither recorded nor released it. */
  readonly crashes: number;
  /** Those of them in which it was its worker's suspect. */
  readonly loneCrashes: number;
  /** Whether the last claim was such a crash. */
  readonly afterCrash: boolean;
  /** As in `RunRecord`. */
  readonly build?: string;
  /** The tasks of its range that were opened as this one began. The claimer queues them. */
  readonly opened: readonly OpenTicket[];
  readonly timer?: Timer;
  /** Of the latest `Deferral`, if there was one. */
  readonly memo?: string;
  /** These two are as in `RunRecord`. */
  readonly progressAt?: number;
  readonly waits: number;
  /** Whether an outage made the last claim release the task. */
  readonly parked: boolean;
  readonly logBytes: number;
  readonly readyAt: number;
  /** Only for the first task, which clears it once it is read: a claim lasts as long as its task. */
  input?: Uint8Array;
  /** Those of the `likelyKeys` that a store has, if they are small and that saves a call. */
  readonly loaded?: ReadonlyMap<string, Uint8Array>;
  /** In place of an input over `LARGE_INPUT_BYTES`, its size. The task loads it once its worker has room. */
  readonly largeInputBytes?: number;
  /** Why the input could not be read. Thrown by `claim` it would count as a crash, so the stage throws it, and parks or fails. */
  readonly inputError?: Error;
}

/** Events that are stored together. */
export interface LogBatch {
  readonly count: number;
  readonly bytes: Uint8Array;
  /** A run's log takes only the first batch with each mark. */
  readonly once?: "started" | "truncated";
}

export interface LogEntry {
  readonly lastSeq: number;
  readonly bytes: Uint8Array;
}

export interface LogPage {
  readonly status: RunStatus;
  readonly entries: readonly LogEntry[];
  /** Whether the log may go on past these entries. */
  readonly more: boolean;
}

/**
 * What follows from recording a task. The store applies `close` first, then stores the commit's values, then the rest in order.
 * A name is under a path if it is that path, or goes on from it with "." or "/".
 */
export interface Advance {
  /** Closes the tasks, and deletes the values and counters, under this path. */
  readonly close?: string;
  /** Deletes the answer with this id. */
  readonly withdraw?: string;
  /** Adds 1 to this counter. Its name is `KIND:PATH`. */
  readonly count?: string;
  readonly open?: readonly Opening[];
  readonly range?: Range;
  /** Starts the run's retention, of this many milliseconds, if no task is left open. */
  readonly keepFor?: number;
}

/**
 * Opens the tasks `PATH.0` to `PATH.(width - 1)` a few at a time: see `roomIn`. Each has a place in the window while any
 * task under it is awake, and one that wakes waits for a place. The counter `width:PATH` has the width.
 */
export interface Range {
  readonly path: string;
  readonly width: number;
  readonly window: number;
}

/** How far a range has got. */
export interface RangeCounts extends Omit<Range, "path"> {
  handedOut: number;
  /** Those that have been claimed. */
  started: number;
  /** The places that are taken. */
  busy: number;
}

/**
 * How many more of a range's tasks to open. Only a few wait in the queue at a time, so that other runs' jobs can run between
 * them; each that starts opens the next. More may wait as more run, to keep many workers fed. Redis has this rule in Lua.
 */
export function roomIn({ width, window, handedOut, started, busy }: RangeCounts): number {
  const queued = handedOut - started;
  const mayQueue = Math.ceil(4 * Math.sqrt(Math.max(busy - queued, 1)));
  return Math.max(Math.min(width - handedOut, window - busy, mayQueue - queued), 0);
}

/** What a task records, however it ends. */
export interface TaskReport {
  readonly log: readonly LogBatch[];
  /** The models that answered it. */
  readonly models: readonly ModelVersion[];
  /** Its profile, encoded. */
  readonly profile?: string;
  /** Of its worker. The run's record keeps the first. */
  readonly build?: string;
}

export interface Commit extends TaskReport {
  readonly values: ReadonlyMap<string, Uint8Array>;
  readonly advance: Advance;
}

/** Its log closes with the run's last event. */
export interface End extends TaskReport {
  readonly pipeline: string;
  readonly status: Exclude<RunStatus, "queued" | "running">;
  readonly error?: ErrorInfo;
  /** Whether its input and other values are deleted now. */
  readonly frees: boolean;
  /** The tasks that it makes ready. Retention is put off until all are recorded. */
  readonly closing: readonly TaskId[];
  readonly keepFor: number;
}

/** Starts an unfinished run again, from its first task. That counts as progress. */
export interface Restart {
  /** Its `generation` is above that of every ticket so far. */
  readonly spec: RunSpec;
  /** The generation of the spec that it replaces. */
  readonly replaces: number;
  readonly build?: string;
  /** The keys of the values that stay, beside those that start with `$`. Answers stay too. */
  readonly keep: readonly string[];
  /** Values to add. */
  readonly values?: Progress["values"];
  readonly log: readonly LogBatch[];
}

/** `stopped` is failed or cancelled, and `waiting` has an open wait. */
export type RunIndex = "all" | "active" | "stopped" | "waiting";

/** The runs of an index that match every filter given. */
export interface RunQuery {
  readonly index: RunIndex;
  readonly status?: RunStatus;
  readonly pipeline?: string;
  readonly labels?: Readonly<Record<string, string>>;
  /** The start of the id. */
  readonly id?: string;
}

/** A run that matches or, with no `record`, only the position that the search has reached. */
export interface Listed {
  readonly position: ListPosition;
  readonly record?: RunRecord;
  /** How many runs did not match, since the last entry. */
  readonly passed?: number;
}

/**
 * The source of truth about what is done. Every write is atomic, and safe to repeat when its reply
 * was lost. Writes under a lease that is lost change nothing, and return `undefined`.
 *
 * Implement it as a plain object, not a class: ../offload.ts replaces some of its methods in a copy made with `...`.
 */
export interface RunStore {
  /** If the id is taken, changes nothing and returns the run that has it. */
  create(run: NewRun): Promise<RunSpec | undefined>;
  read(runId: string): Promise<RunRecord | undefined>;
  /** In the order of `newestFirst`, from the run that follows `after`. */
  list(query: RunQuery, after?: ListPosition): AsyncIterable<Listed>;
  /** Its open tasks, or `only` those among them. */
  tickets(runId: string, only?: readonly TaskId[]): Promise<OpenTicket[]>;
  /** Moves a ticket to its next generation, unless it is out of date. */
  reissue(ticket: Ticket, route?: Route): Promise<OpenTicket | undefined>;
  /** Returns false, and changes nothing, if the run has ended or another restart came first. */
  restart(restart: Restart): Promise<boolean>;
  /** Where a retry can start from. A run that has ended has `open` tasks only if it had anything under a stage's path. */
  readCheckpoints(runId: string): Promise<Required<Progress>>;
  /** The keys of the values under a path, among other names. */
  namesUnder(runId: string, path: string): Promise<string[]>;
  /** Stores the first answer with an id, and wakes the task that waits for it. `undefined` if there is no such run. */
  answer(runId: string, answer: Answer): Promise<AnswerOutcome | undefined>;
  /** Erases an ended run, and drops its webhook. If its onEnd is still to run, the values go now and the rest after that. */
  erase(runId: string): Promise<void>;

  /**
   * `undefined` if the ticket is out of date; `"busy"` while the last claim is protected; the milliseconds left if it sleeps.
   * A repeat with the same `claimId` is the same claim.
   */
  claim(
    ticket: Ticket,
    claimId: string,
    likelyKeys?: readonly string[],
  ): Promise<Claim | "busy" | number | undefined>;
  holds(lease: Lease): Promise<boolean>;
  /** Notes whether a crash would now be this task's fault. Returns whether the lease holds. */
  suspect(lease: Lease, suspected: boolean): Promise<boolean>;
  /** Keeps each claim of the task, whoever has it, from being replaced in its first `duration` milliseconds. */
  protect(task: Pick<Lease, "runId" | "task">, duration: number): Promise<void>;
  load(runId: string, keys: readonly string[]): Promise<(Uint8Array | undefined)[]>;
  /** `serial` counts this lease's appends from 1. Returns the log's size in bytes. */
  append(lease: Lease, serial: number, log: readonly LogBatch[]): Promise<number | undefined>;
  /** Releases the task unfinished, which does not count as a crash. With `waitingFor`, it is parked. */
  release(lease: Lease, waitingFor?: string, deferral?: Deferral): Promise<void>;
  /** Records a webhook's progress. Returns whether the lease holds. */
  noteDelivery(lease: Lease, delivery: Delivery): Promise<boolean>;
  commit(lease: Lease, commit: Commit): Promise<TaskChanges | undefined>;
  /** Ends the run unless it has ended. */
  end(runId: string, end: End, lease?: Lease): Promise<TaskChanges | undefined>;
  /** How many runs have ever ended, by `PIPELINE STATUS`. The write that ends a run counts it. */
  endedTotals(): Promise<ReadonlyMap<string, number>>;

  /** The entries with events after `seq`. `undefined` if there is no such run. */
  readLog(runId: string, seq: number): Promise<LogPage | undefined>;
  /** The profiles of its recorded tasks, in the order that they were recorded. */
  readProfile(runId: string): Promise<string[]>;
  /** The last entry, once the run has ended. */
  readEnd(runId: string): Promise<{ status: RunStatus; last?: Uint8Array } | undefined>;
  /** Calls back when the log may have grown. A call may be missed, or spurious. Returns a function that unsubscribes. */
  watch(runId: string, hint: (mayHaveEnded: boolean) => void): Promise<() => void>;
  /** Cheaper, for the end of a run that this connection is about to create. The hint may bring the last entry. */
  watchOwn(runId: string, hint: (last?: Uint8Array) => void): Promise<() => void>;
  /** Calls back with runs that failed, were cancelled or had a running task closed, until the connection closes. */
  watchStops(hint: (runId: string) => void): Promise<void>;
}

export function fitsQuery({ spec, status, waits }: RunRecord, query: RunQuery): boolean {
  const index = !hasEnded(status) ? "active" : status === "succeeded" ? "all" : "stopped";
  if (query.index === "waiting" ? !waits : query.index !== "all" && query.index !== index) return false;
  if ((query.status ?? status) !== status || (query.pipeline ?? spec.pipeline) !== spec.pipeline)
    return false;
  for (const name in query.labels) if (spec.labels[name] !== query.labels[name]) return false;
  return spec.id.startsWith(query.id ?? "");
}
