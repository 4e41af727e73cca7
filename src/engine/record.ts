/** What is stored about a run. */
import type { ErrorInfo } from "../core/errors.js";
import type { TraceHeaders } from "../core/util/trace-headers.js";
import type { AllowList } from "../core/value/allow-list.js";
import type { Priority, Retention } from "../pipeline/options.js";
import type { Enrolment, Manifest } from "../plan/manifest.js";
import type { Stage } from "../plan/plan.js";

export const RECORD_VERSION = 2;

export const RUN_STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"] as const;

/** A run is `queued` until a worker claims its first job, then `running`. The other three statuses are final. */
export type RunStatus = (typeof RUN_STATUSES)[number];

/** The part of a run's record that is fixed when it is submitted, or moves. Times are milliseconds since 1970. */
export interface RunSpec {
  /** Version 1 has no `pins`, `byName`, `sliding` or child plans, and `generation` and `kept` only once it has moved. */
  readonly version: 1 | typeof RECORD_VERSION;
  readonly id: string;
  readonly pipeline: string;
  readonly fingerprint: string;
  readonly stages: readonly Stage[];
  readonly priority: Priority;
  readonly labels: Readonly<Record<string, string>>;
  readonly createdAt: number;
  readonly deadline: number;
  /** Its deadline is the default one, which starts again whenever the run makes progress. */
  readonly sliding?: true;
  readonly retention: Retention;
  /** How long it is kept if it succeeds, in place of `retention.succeeded`. */
  readonly keepResultFor?: number;
  readonly hasEndHook: boolean;
  /** These two are as in `Manifest`, which is stored only once the plan has had a worker. */
  readonly resources?: readonly string[];
  readonly keyedWaits?: Manifest["keyedWaits"];
  readonly enrols?: Enrolment;
  /** Where the URLs in its input may point. Without it, as in most runs of version 1, each allows itself. */
  readonly allowUrls?: AllowList;
  /** The URL that is called when it ends. */
  readonly webhook?: string;
  /** The span that its jobs descend from. */
  readonly trace?: TraceHeaders;
  readonly retryOf?: string;
  /** When its input was first submitted, if that was before `createdAt`. */
  readonly submittedAt?: number;
  /** Present with an idempotency key, to tell a repeat from a conflict. */
  readonly inputDigest?: string;
  /** Once its record has a build, only that build's workers go on with it. */
  readonly pins?: true;
  /** Its submitter had no code, so it may move to another plan. */
  readonly byName?: true;
  /** The generation at which the tickets of its stages start. Default: 0. */
  readonly generation?: number;
  readonly kept?: Kept;
}

/** The work that a run reuses after it has moved from another plan. */
export interface Kept {
  /** The top-level nodes that do not run again. */
  readonly nodes: readonly string[];
  /** The keys of their stored values. */
  readonly keys: readonly string[];
}

export type ModelVersion = readonly [name: string, version: string];

export const WEIGHTS_PREFIX = "weights/";

export function weightsPart(model: string, version: string): string {
  return `${WEIGHTS_PREFIX}${model}/${version}`;
}

/** No model's name has a slash. */
export function isModel([name]: ModelVersion): boolean {
  return !name.includes("/");
}

/** How far a run's webhook has got. */
export interface Delivery {
  /** `pending` until the receiver accepts it, or it is given up. */
  readonly status: "pending" | "delivered" | "failed";
  /** The requests made so far. One that a worker's death cut short is not counted. */
  readonly attempts: number;
  /** Why the last failed attempt failed. */
  readonly lastError?: string;
  /** When it is tried again, in milliseconds since 1970. */
  readonly nextAttemptAt?: number;
}

export interface RunRecord {
  readonly spec: RunSpec;
  readonly status: RunStatus;
  readonly startedAt?: number;
  readonly endedAt?: number;
  readonly error?: ErrorInfo;
  /** When a task was last recorded or woken. */
  readonly progressAt?: number;
  /** How many of its open tasks sleep until a time or an answer. */
  readonly asleep?: number;
  /** How many of those an answer would wake. */
  readonly waits?: number;
  /** The outage that has parked it. */
  readonly waitingFor?: string;
  /** For a batch run, also the resources and weights that it read, under `RESOURCE_PREFIX` and `WEIGHTS_PREFIX`. */
  readonly models: readonly ModelVersion[];
  /** The build that recorded its first task or, with none, ended it. */
  readonly build?: string;
  /** Its webhook's progress. Absent until the first attempt is recorded. */
  readonly delivery?: Delivery;
  /** It was deleted, and is kept only for its onEnd. */
  readonly erased?: boolean;
}

/** The only build that may run its stages, if there is one. */
export function pinnedBuild({ spec, build }: Pick<RunRecord, "spec" | "build">): string | undefined {
  return spec.pins ? build : undefined;
}

export function hasEnded(status: RunStatus): boolean {
  return status !== "queued" && status !== "running";
}

export type ListPosition = Pick<RunSpec, "id" | "createdAt">;

export function newestFirst(a: ListPosition, b: ListPosition): number {
  return b.createdAt - a.createdAt || Number(a.id < b.id) - Number(a.id > b.id);
}

/** When a run fails unless it makes progress after `progressAt`. */
export function deadlineOf({ deadline, createdAt, sliding }: RunSpec, progressAt = createdAt): number {
  return sliding ? deadline + Math.max(progressAt - createdAt, 0) : deadline;
}

/** A run lists the resources that it read among its models, under this prefix. */
export const RESOURCE_PREFIX = "resource/";
