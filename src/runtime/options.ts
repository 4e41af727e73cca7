/** The options of `createRuntime` and `createWorker`, and the check of their names. */
import type { DepthLimits } from "../backends/queues.js";
import { invalidConfig } from "../core/errors.js";
import { checkedDuration, type Duration } from "../core/util/duration.js";
import { rejectUnknownNames } from "../core/util/option-names.js";
import type { Backend } from "../engine/ports/backend.js";
import type { Harness } from "../engine/ports/harness.js";
import type { ModelSources } from "../models/calls/sources.js";
import type { Logger } from "../observe/log.js";
import type { Metrics } from "../observe/metrics-port.js";
import type { Pipeline } from "../pipeline/graph.js";
import type { ResourceFactory } from "../pipeline/resource.js";
import type { WebhookOptions } from "./webhooks.js";

/** The options of a process that runs steps: a worker, or a runtime with no backend. */
export interface WorkOptions extends ModelSources {
  /** Factories by resource name. They override those that pipelines bring. */
  readonly resources?: Readonly<Record<string, ResourceFactory>>;
  /** Passed to every resource factory. */
  readonly options?: Readonly<Record<string, unknown>>;
  /** Jobs in progress at once, for each pipeline and lane. Default: 16. */
  readonly concurrency?: number;
  /** How long a live run waits for an outage to pass. Default: 5 s. */
  readonly outageWait?: Duration;
  /** The size at which a run's log stops taking values. Default: 8 MiB. */
  readonly maxLogBytes?: number;
  /** `false` records no profile of the runs that it works on. Default: `true`. */
  readonly profiles?: boolean;
  /** Makes this process deliver webhooks: on Redis, those of every pipeline. */
  readonly webhooks?: WebhookOptions;
  /** Called for errors that are not tied to a run, such as a lost connection. By default they go to the logger, or stderr. */
  readonly onError?: (error: Error) => void;
  /** Gets structured logs, with no inputs, outputs or secrets. A pino logger fits. */
  readonly logger?: Logger;
  /** From `createMetrics` in "tensorlane/observe". A gateway over this runtime serves them too. */
  readonly metrics?: Metrics;
  /** @internal */
  readonly harness?: Harness;
}

/** Options of `createWorker`. */
export interface WorkerOptions extends WorkOptions {
  /** The pipelines whose jobs it takes. */
  readonly pipelines: readonly Pipeline[];
  /** Where the runs are stored and queued, such as `redis(url)` from "tensorlane/redis". */
  readonly backend: Backend;
  /** The lanes whose jobs it takes. Default: every lane of its pipelines. */
  readonly lanes?: readonly string[];
  /** Names the worker's code. Default: TENSORLANE_BUILD, or else a digest of its source. */
  readonly build?: string;
}

/** Options of `createRuntime`. */
export interface RuntimeOptions extends WorkOptions {
  /** In-process, the pipelines that it can run. With a backend, those whose own plan it uses when given a name. */
  readonly pipelines?: readonly Pipeline[];
  /**
   * With a backend the runtime only submits and reads, and workers do the work. It then takes only `pipelines`,
   * `triton` (for a batch's profile), `onError`, `logger` and `metrics`.
   */
  readonly backend?: Backend;
  /** In-process, the waiting jobs of one pipeline at which new runs are refused. Default: 100,000 live and 1,000,000 batch. */
  readonly maxDepth?: Partial<DepthLimits>;
}

/** Options of `close()`, on a runtime or a worker. */
export interface CloseOptions {
  /** How long work in progress gets to finish. Default: 30 s. */
  readonly timeout?: Duration;
}

export const DEFAULT_DRAIN = 30_000;

/** A caller may pass the time left before a deadline, which can be below 0. */
export function drainTimeOf({ timeout = DEFAULT_DRAIN }: CloseOptions = {}): number {
  return checkedDuration("timeout", timeout, ["a duration", (time) => !Number.isNaN(time)]);
}

/**
 * Who takes each option: any runtime or worker (`all`), a process that does the work (`work`), or only a worker or an
 * in-process runtime. The compiler checks that every option is here.
 */
const TAKEN_BY = {
  pipelines: "all",
  backend: "all",
  // A runtime with a backend asks it for the statistics in a batch's profile.
  triton: "all",
  onError: "all",
  logger: "all",
  metrics: "all",
  models: "work",
  onDownload: "work",
  resources: "work",
  options: "work",
  concurrency: "work",
  outageWait: "work",
  maxLogBytes: "work",
  profiles: "work",
  webhooks: "work",
  lanes: "worker",
  build: "worker",
  maxDepth: "in-process",
} satisfies Record<Exclude<keyof RuntimeOptions | keyof WorkerOptions, "harness">, Taker>;

type Taker = "all" | "work" | "worker" | "in-process";

function takenBy(...takers: Taker[]): string[] {
  return Object.entries(TAKEN_BY).flatMap(([name, taker]) => (takers.includes(taker) ? [name] : []));
}

export function checkRuntimeOptions(options: RuntimeOptions): void {
  const given = givenOptions(options);
  if (options.backend === undefined) {
    refuse(
      given,
      takenBy("worker"),
      "on a runtime, which does all of its own work. Only createWorker takes it.",
    );
    return rejectUnknownNames("createRuntime", given, takenBy("all", "work", "in-process"));
  }
  refuse(
    given,
    takenBy("work", "worker"),
    "on a runtime with a backend, whose workers do the work. Give it to createWorker.",
  );
  refuse(
    given,
    ["maxDepth"],
    "on a runtime with a backend. Give it to the backend: redis(url, { maxDepth }).",
  );
  rejectUnknownNames("createRuntime", given, takenBy("all"));
}

export function checkWorkerOptions(options: WorkerOptions): void {
  const given = givenOptions(options);
  refuse(
    given,
    ["maxDepth"],
    "on a worker. Give it to the backend of each process that submits: redis(url, { maxDepth }).",
  );
  rejectUnknownNames("createWorker", given, takenBy("all", "work", "worker"));
}

function givenOptions({ harness, ...options }: WorkOptions): object {
  const given = Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
  if ("redis" in given) {
    throw invalidConfig(
      'Only the config file takes redis. In code, give backend: redis(url), from "tensorlane/redis".',
    );
  }
  for (const name of ["durable", "prefix", "lockDuration"])
    refuse(given, [name], `here. Give it to the backend: redis(url, { ${name} }).`);
  return given;
}

function refuse(given: object, names: readonly string[], where: string): void {
  const name = names.find((one) => one in given);
  if (name !== undefined) throw invalidConfig(`The option "${name}" has no effect ${where}`);
}
