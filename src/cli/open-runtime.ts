/** Creates the runtime that a command submits to: in this process, or on Redis. */
import { invalidConfig } from "../core/errors.js";
import type { Metrics } from "../observe/metrics-port.js";
import type { Pipeline } from "../pipeline/graph.js";
import { checkRuntimeOptions, type RuntimeOptions } from "../runtime/options.js";
import { RuntimeImpl } from "../runtime/runtime.js";
import type { Config } from "./config.js";
import { backendOf, readSettings, type SharedFlags, usesWorkers, workOptionsOf } from "./settings.js";

const WORKER_FLAGS = ["gallery", "triton", "models", "concurrency"] as const;

export async function openRuntime(
  pipelines: readonly Pipeline[],
  settings: Config,
  flags: SharedFlags,
  metrics?: Metrics,
): Promise<RuntimeImpl> {
  const backend = await backendOf(settings, flags);
  // The environment and the config file are shared with workers, so only a flag is a mistake.
  const misplaced = backend && WORKER_FLAGS.find((name) => flags[name] !== undefined);
  if (misplaced) {
    const origin = flags.redis ? "--redis" : "Redis set in TENSORLANE_REDIS or the config file";
    throw invalidConfig(
      `With ${origin}, workers do the work, so --${misplaced} belongs on \`tensorlane worker\`. ` +
        `To do the work here, ${flags.redis ? "leave --redis out" : "add --no-redis"}.`,
    );
  }
  const work = workOptionsOf(settings);
  if (backend === undefined)
    return checkedRuntime({ ...work, pipelines, metrics, maxDepth: settings.maxDepth });
  const { triton, onError, logger } = work;
  return checkedRuntime({ pipelines, backend, metrics, triton, onError, logger });
}

function checkedRuntime(options: RuntimeOptions): RuntimeImpl {
  checkRuntimeOptions(options);
  return new RuntimeImpl(options);
}

/** The notice to print when a runtime is not durable. */
export function whyNotDurable(settings: Config): string {
  return usesWorkers(settings)
    ? "This Redis is not durable: it can lose runs. `tensorlane check` says why."
    : "Running in this process, which is not durable.";
}

/** For the `runs` commands, which need Redis and no pipeline. */
export async function withRunsClient(
  flags: SharedFlags,
  use: (client: RuntimeImpl) => Promise<void>,
): Promise<void> {
  const settings = await readSettings(flags);
  const backend = await backendOf(settings, flags);
  if (!backend) throw invalidConfig("Runs are kept in Redis. Give --redis, or set TENSORLANE_REDIS.");
  // With no pipelines of its own, the current plan is the workers', whatever code is in this folder.
  const client = new RuntimeImpl({ ...workOptionsOf(settings), backend, pipelines: [] });
  await use(client).finally(() => client.close({ timeout: 0 }));
}
