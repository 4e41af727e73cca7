import type { DepthLimits } from "../backends/depth.js";
import type { Backend } from "../engine/ports/backend.js";
import type { Harness } from "../engine/ports/harness.js";
import { invalidConfig } from "../errors.js";
import type { ModelSources } from "../inference/sources.js";
import type { Logger } from "../observe/log.js";
import type { Metrics } from "../observe/metrics/port.js";
import type { Pipeline } from "../pipeline/handle.js";
import type { ResourceFactory } from "../pipeline/resource.js";
import { checkOptionNames } from "../util/option-names.js";
import type { WebhookOptions } from "../webhooks/options.js";

/** What a process needs in order to do the work. */
export interface WorkOptions extends ModelSources {
  /** Factories by resource name. They override those that pipelines bring. */
  readonly resources?: Readonly<Record<string, ResourceFactory>>;
  /** Handed to every resource factory. */
  readonly options?: Readonly<Record<string, unknown>>;
  /** Jobs in progress at once, for each pipeline and lane. Default: 16. */
  readonly concurrency?: number;
  /** Milliseconds for which a live run waits for an outage to pass. Default: 5,000. */
  readonly outageWait?: number;
  /** The size at which a run's log stops taking values. Default: 8 MiB. */
  readonly maxLogBytes?: number;
  /** `false` records no profile of the runs that it works on. */
  readonly profiles?: boolean;
  /** Makes this process deliver webhooks: on Redis, those of every pipeline. */
  readonly webhooks?: WebhookOptions;
  /** Hears of faults that belong to no run, such as a lost connection. By default they go to the logger, or stderr. */
  readonly onError?: (error: Error) => void;
  /** Gets structured logs, with no inputs, outputs or secrets. A pino logger fits. */
  readonly logger?: Logger;
  /** From `createMetrics` in "tensorlane/observe". A gateway over this runtime serves them too. */
  readonly metrics?: Metrics;
  /** @internal */
  readonly harness?: Harness;
}

export interface WorkerOptions extends WorkOptions {
  readonly pipelines: readonly Pipeline[];
  readonly backend: Backend;
  /** By default it serves every lane of its pipelines. */
  readonly lanes?: readonly string[];
}

export interface RuntimeOptions extends WorkOptions {
  /** In-process, the pipelines that it can run. With a backend, those whose own plan it uses when given a name. */
  readonly pipelines?: readonly Pipeline[];
  /** With a backend the runtime only submits and reads, and workers do the work. */
  readonly backend?: Backend;
  /** In-process, the waiting jobs of one pipeline at which new runs are refused. Default: 100,000 live and 1,000,000 batch. */
  readonly maxDepth?: Partial<DepthLimits>;
}

export interface CloseOptions {
  /** Milliseconds that work in progress gets to finish. Default: 30,000. */
  readonly timeout?: number;
}

export const DEFAULT_DRAIN = 30_000;

/** Runtimes and workers take each other's options, so that one object can serve both. */
const NAMES = [
  "pipelines",
  "backend",
  "triton",
  "models",
  "onDownload",
  "resources",
  "options",
  "concurrency",
  "lanes",
  "maxDepth",
  "outageWait",
  "maxLogBytes",
  "profiles",
  "webhooks",
  "onError",
  "logger",
  "metrics",
] satisfies (keyof (RuntimeOptions & WorkerOptions))[];

export function checkWorkOptionNames(owner: string, options: WorkOptions): void {
  const { harness, ...given } = options;
  if ("redis" in given) {
    throw invalidConfig(
      'Only the config file takes redis. In code, give backend: redis(url), from "tensorlane/redis".',
    );
  }
  checkOptionNames(owner, given, NAMES);
}
