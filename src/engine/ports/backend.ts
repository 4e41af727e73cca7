/** What the engine needs of a backend: job queues, a registry of workers, admission and a clock. Runs are in run-store.ts. */
import type { LaneLimits, Priority } from "../../pipeline/options.js";
import type { Manifest } from "../../plan/manifest.js";
import type { ModelHealth } from "./inference.js";
import type { Observer } from "./observer.js";
import type { RunStore, Ticket } from "./run-store.js";

/** There is one queue for each plan and lane. */
export interface QueueId {
  readonly pipeline: string;
  readonly fingerprint: string;
  readonly lane: string;
}

/** The webhooks of every plan share this one. */
export const WEBHOOK_QUEUE = "webhooks";

export type AnyQueue = QueueId | typeof WEBHOOK_QUEUE;

export interface Job {
  readonly queue: AnyQueue;
  readonly ticket: Ticket;
  readonly priority: Priority;
  /** It continues a run's work in this lane, and so goes before the other jobs of its priority. Otherwise the order is first in, first out. */
  readonly continues: boolean;
  /** If given, only a consumer of this build gets it. */
  readonly build?: string;
  /** It is delivered no sooner. A backend with a sweeper may skip one that is beyond `TIMER_HORIZON`, and leave it to that. */
  readonly notBefore?: number;
}

/** A sleeping task needs a job only once it is due within this many milliseconds. */
export const TIMER_HORIZON = 60_000;

/**
 * `redelivered` says that the job was handed out before. Returns the milliseconds after which it should be delivered
 * again, or `undefined` when it is done with.
 */
export type JobHandler = (ticket: Ticket, redelivered: boolean) => Promise<number | undefined>;

export interface Consumer {
  /** Takes no more work, and waits for the work in progress. */
  stop(): Promise<void>;
}

export interface JobConsumer extends Consumer {
  /** From now on it takes only the jobs of its build that consumers of other builds have passed over. */
  takeOnlyPinned(): void;
}

export interface ConsumeOptions {
  readonly concurrency: number;
  readonly build?: string;
  /** They hold across all consumers of the queue, whatever their builds. */
  readonly limits?: LaneLimits;
  /** The queue of the called pipeline whose limits those are. All queues that name it share them, with that one. */
  readonly limitsOf?: QueueId;
  /** While this returns true, the consumer leaves jobs in the queue. */
  readonly isPaused?: () => boolean;
}

/** `live` and `batch` are waiting, with delayed jobs that are due. An age is that of the oldest of them, or 0. */
export type JobCounts = Readonly<Record<Priority | "delayed" | "active" | `${Priority}AgeMs`, number>>;

/** Delivers each job at least once. */
export interface JobQueue {
  /** Skips a job that is already there. */
  add(jobs: readonly Job[]): Promise<void>;
  /** Removes those that are not being worked on. */
  remove(jobs: readonly Job[]): Promise<void>;
  /** A `dead` job is stored, but will never be delivered. */
  stateOf(job: Job): Promise<"queued" | "dead" | "absent">;
  count(queue: AnyQueue): Promise<JobCounts>;
  consume(queue: AnyQueue, options: ConsumeOptions, handler: JobHandler): Promise<JobConsumer>;
}

export interface Admission {
  /** Throws `overloaded` unless there is room for one more run, of `bytes`, that will pass through `queues`. */
  admit(queues: readonly QueueId[], priority: Priority, bytes: number): Promise<void>;
}

/** The backend's time, by which all processes agree on deadlines, whatever their own clocks say. */
export interface Clock {
  /** Milliseconds since 1970. */
  readonly now: () => number;
  /** Reads the backend's time, unless that was done lately. A worker's registration keeps doing so. */
  readonly sync: () => Promise<void> | void;
}

/** Checks and repairs one unfinished run. Returns the time of its next check, if the run still exists. */
export type RunCheck = (runId: string) => Promise<number | undefined>;

/** One runtime's or worker's connection to a backend. */
export interface Connection {
  readonly runs: RunStore;
  readonly jobs: JobQueue;
  readonly workers: WorkerRegistry;
  readonly clock: Clock;
  readonly admission: Admission;
  /** Present where the process keeps metrics or a log. */
  readonly observer?: Observer;
  /** Throws for a webhook that could never be delivered, where that is known at submit. */
  readonly checkWebhook?: (url: URL) => void;
  /** How long a job stays with a worker that has gone silent, where jobs can be lost at all. */
  readonly lockDuration?: number;
  /** Takes part in checking unfinished runs, for what a crash left between two writes. Each sweep makes a check. */
  sweep(newCheck: () => RunCheck): Promise<Consumer>;
  /** A random id that tells this backend's data from any other's. */
  deploymentId(): Promise<string>;
  /** Whether runs would outlast a crash, as far as is known. Absent where they never do. */
  isDurable?(): boolean;
  /** Rejects if the backend cannot be reached, or is refused because it could lose runs. */
  ping(): Promise<void>;
  /** Safe to repeat. */
  close(): Promise<void>;
}

/**
 * Where runs are stored and queued, such as `redis(url)` from "tensorlane/redis". Each runtime and worker opens its own
 * connection, so they can share one backend.
 */
export interface Backend {
  /** What kind of backend it is, for messages. */
  readonly name: string;
  /** @internal */
  connect(onError: (error: Error) => void): Connection;
}

/** How long a worker that has gone stays listed. Until then its runs wait for it, or for another worker of its build. */
export const GONE_GRACE = 60_000;

/**
 * What one worker knows of the models of its plans. `model` is a name and a version. A resource that has a version is
 * listed as `resource/NAME`, as it is in a run's record.
 */
export type HealthReport = readonly (ModelHealth & {
  readonly pipeline: string;
  readonly fingerprint: string;
  readonly model: string;
})[];

/** One pipeline of one worker. */
export interface ServedPlan {
  readonly manifest: Manifest;
  readonly build: string;
  readonly lanes: readonly string[];
}

export interface Registration {
  readonly plans: readonly ServedPlan[];
  /** Whether it delivers webhooks. */
  readonly webhooks: boolean;
  /** Never rejects. */
  readonly probe: () => Promise<HealthReport>;
}

/** What other processes know of a `ServedPlan`. */
export interface WorkerPlan extends Omit<ServedPlan, "manifest"> {
  readonly pipeline: string;
  readonly fingerprint: string;
  /** Names its manifest and build together. Two builds of one plan may differ in schema, retention or onEnd. */
  readonly revision: string;
  /** When the first worker of this revision registered. */
  readonly since: number;
  /** The plan's, whether this worker serves them or not. */
  readonly allLanes: readonly string[];
  readonly pins: boolean;
  readonly replaces?: readonly string[];
  readonly hasEndHook: boolean;
}

export interface WorkerRecord {
  /** False once it has drained, or up to 15 s after it is killed. */
  readonly live: boolean;
  readonly plans: readonly WorkerPlan[];
  readonly webhooks: boolean;
}

/** One record for each worker, and the manifests that workers have published. */
export interface WorkerRegistry {
  /** Shows the worker as live until stopped. */
  register(worker: Registration): Promise<Consumer>;
  /** The live workers, and those that went within `GONE_GRACE`. */
  list(): Promise<readonly WorkerRecord[]>;
  /** One for each live worker. */
  health(): Promise<HealthReport[]>;
  /** The names of all that were ever registered, in order. */
  pipelines(): Promise<string[]>;
  /**
   * Of the newest revision that has a live worker. With none, of the newest plan that no other outlived by `GONE_GRACE`,
   * as its last worker had it.
   */
  current(pipeline: string): Promise<Manifest | undefined>;
  /** The plan of a run, unless it was never registered or has made room for newer ones. */
  manifest(plan: Pick<Manifest, "pipeline" | "fingerprint">): Promise<Manifest | undefined>;
}
