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
  /** It continues a run, and so goes before jobs of its priority that would start one. */
  readonly continues: boolean;
}

/** Gives the milliseconds after which the job should be delivered again, or `undefined` when it is done with. */
export type JobHandler = (ticket: Ticket) => Promise<number | undefined>;

export interface Consumer {
  /** Takes no more work, and waits for what is in hand. */
  stop(): Promise<void>;
}

/** `live` and `batch` are waiting, with delayed jobs that are due. An age is that of the oldest of them, or 0. */
export type JobCounts = Readonly<Record<Priority | "delayed" | "active" | `${Priority}AgeMs`, number>>;

/** Delivers each job at least once. */
export interface JobQueue {
  /** Skips a job that is already there. */
  add(jobs: readonly Job[]): Promise<void>;
  /** Takes out those that are not being worked on. */
  remove(jobs: readonly Job[]): Promise<void>;
  /** Whether the queue holds this job but will never deliver it. */
  isDead(job: Job): Promise<boolean>;
  count(queue: AnyQueue): Promise<JobCounts>;
  /** Keeps limits in force on a queue, for every consumer. */
  limit(queue: QueueId, limits: LaneLimits): Promise<Consumer>;
  consume(queue: AnyQueue, concurrency: number, handler: JobHandler): Consumer;
}

export interface ServedPlan {
  readonly manifest: Manifest;
  readonly lanes: readonly string[];
}

export interface Admission {
  /** Throws `overloaded` unless there is room for one more run, of `bytes`, that will pass through `queues`. */
  admit(queues: readonly QueueId[], priority: Priority, bytes: number): Promise<void>;
}

export interface PlanRegistry {
  /** Publishes manifests, and shows that their lanes have a live worker until stopped. */
  register(plans: readonly ServedPlan[]): Promise<Consumer>;
  /** The names of all that were ever registered, in order. */
  pipelines(): Promise<string[]>;
  /** The queues of a pipeline, once for each live worker. */
  servedQueues(pipeline: string): Promise<QueueId[]>;
  /** The plan registered last among those with a live worker, else among all. */
  find(pipeline: string): Promise<Manifest | undefined>;
  /** The plan of a run, unless it was never registered or has made room for newer ones. */
  get(plan: Omit<QueueId, "lane">): Promise<Manifest | undefined>;
}

/** The processes that deliver webhooks. */
export interface SenderRegistry {
  /** Shows that there is one, until stopped. */
  register(): Promise<Consumer>;
  hasAny(): Promise<boolean>;
}

/** What one worker knows of the models of its pipelines. `model` is a name and a version. */
export type HealthReport = readonly (ModelHealth & { readonly pipeline: string; readonly model: string })[];

export interface HealthRegistry {
  /** Keeps what `probe` says on show, until stopped. */
  publish(probe: () => Promise<HealthReport>): Promise<Consumer>;
  /** One for each live worker. */
  reports(): Promise<HealthReport[]>;
}

/** Looks after one unfinished run, and gives the time at which to look again, if the run still exists. */
export type RunCheck = (runId: string) => Promise<number | undefined>;

export interface Connection {
  readonly runs: RunStore;
  readonly jobs: JobQueue;
  readonly plans: PlanRegistry;
  readonly senders: SenderRegistry;
  readonly health: HealthRegistry;
  readonly admission: Admission;
  /** Present where the process keeps metrics or a log. */
  readonly observer?: Observer;
  /** Throws for a webhook that could never be delivered, where that is known at submit. */
  readonly checkWebhook?: (url: URL) => void;
  /** How long a job stays with a worker that has gone silent, where jobs can be lost at all. */
  readonly lockDuration?: number;
  /** Takes part in checking unfinished runs, for what a crash left between two writes. Each sweep makes a check. */
  sweep(newCheck: () => RunCheck): Promise<Consumer>;
  /** Whether runs would outlast a crash, as far as is known. Absent where they never do. */
  isDurable?(): boolean;
  /** Rejects if the backend cannot be reached, or is refused because it could lose runs. */
  ping(): Promise<void>;
  /** Safe to repeat. */
  close(): Promise<void>;
}

/** Where runs are kept and queued. Each runtime and worker opens its own connection, so one can be shared. */
export interface Backend {
  readonly name: string;
  /** @internal */
  connect(onError: (error: Error) => void): Connection;
}
