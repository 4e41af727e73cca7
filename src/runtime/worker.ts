import { hasCode, TensorlaneError } from "../core/errors.js";
import { Lifetime } from "../core/util/lifetime.js";
import { quoteAll } from "../core/util/objects.js";
import { skipIfNewer } from "../core/util/version.js";
import type { LoadedPlan } from "../engine/interpret/loaded-plan.js";
import type { Consumer } from "../engine/ports/backend.js";
import { runCheck } from "../engine/run/sweep.js";
import { buildOf } from "./build/build.js";
import { Monitor } from "./monitor.js";
import { type CloseOptions, checkWorkerOptions, drainTimeOf, type WorkerOptions } from "./options.js";
import { WorkPool } from "./work-pool.js";

/** A running worker, from `createWorker`. */
export interface Worker {
  /**
   * Resolves once it consumes. It rejects, and the worker closes, if the backend cannot be reached or is refused, or a model or
   * resource is wrong. Left unhandled, that ends the process, as it should under a supervisor.
   */
  ready(): Promise<void>;
  /**
   * Starts no more runs, and finishes the jobs in progress. In a deploy it also finishes its build's runs, until it has been
   * idle for 2 s. Jobs that outlast the timeout are released to other workers. Safe to repeat.
   */
  close(options?: CloseOptions): Promise<void>;
}

/**
 * Creates a worker, which starts at once to take the jobs of some pipelines from a backend.
 *
 * @example
 * const worker = createWorker({ pipelines: [pipeline], backend: redis("redis://localhost:6379") });
 * await worker.ready();
 * process.once("SIGTERM", () => void worker.close());
 */
export function createWorker(options: WorkerOptions): Worker {
  checkWorkerOptions(options);
  if (typeof options.backend?.connect !== "function") {
    throw new TensorlaneError(
      "invalid_config",
      'A worker needs a backend, such as redis(url) from "tensorlane/redis".',
    );
  }
  const monitor = new Monitor(options);
  const { log, onError } = monitor;
  const connection = monitor.watch(options.backend.connect(onError));
  const pool = new WorkPool(connection, options, onError);
  const plans = options.pipelines.flatMap((pipeline) => pool.add(pipeline) ?? []);
  checkLanes(plans, options.lanes);

  const startup = new Lifetime();
  const services: Consumer[] = [];
  const pipelines = plans.map(({ manifest }) => manifest.pipeline);
  const currentPlans = (): Promise<(string | undefined)[]> =>
    Promise.all(
      pipelines.map(async (name) => (await connection.workers.current(name).catch(skipIfNewer))?.fingerprint),
    );
  /** Warns if it makes another plan current, since submits by name then go to that one. */
  const register = async (): Promise<void> => {
    const before = await currentPlans();
    services.push(await pool.register(plans, options.lanes));
    for (const [at, fingerprint] of (await currentPlans()).entries()) {
      const [pipeline, replaced] = [pipelines[at], before[at]];
      if (
        replaced === undefined ||
        replaced === fingerprint ||
        fingerprint !== plans[at]?.manifest.fingerprint
      )
        continue;
      const message = `This worker makes plan ${fingerprint} of pipeline "${pipeline}" current, in place of ${replaced}.`;
      if (log) log.write("warn", "plan.current", message, { pipeline, fingerprint });
      else console.error(`tensorlane: ${message}`);
    }
  };
  const start = async (): Promise<void> => {
    for (const plan of plans) plan.build = await buildOf(plan.graph, options.build);
    await connection.ping();
    await pool.watchStops();
    try {
      await startup.run(() => pool.prepare(options.lanes));
    } catch (error) {
      if (!startup.active) return;
      // Runs know how to wait for an outage. Anything else would fail every one of them.
      if (!hasCode(error, "unavailable")) throw error;
      onError(error);
    }
    await register();
    await pool.deliverWebhooks();
    services.push(await connection.sweep(() => runCheck(connection, onError)));
    for (const plan of plans) if (startup.active) await pool.consume(plan, options.lanes);
    const builds = plans.map(({ build }) => build);
    if (startup.active) log?.write("info", "worker.started", "The worker takes jobs.", { pipelines, builds });
  };
  const started = start();

  let closing: Promise<void> | undefined;
  const stop = async (timeout: number): Promise<void> => {
    startup.abort(new TensorlaneError("cancelled", "The worker was closed as it started."));
    await started.catch(() => {});
    // Its plans stay registered while it drains, or the runs that it is finishing would look stranded.
    const drainedBy = performance.now() + timeout;
    await pool.finishPinned(timeout);
    await pool.close(Math.max(drainedBy - performance.now(), 0));
    await Promise.all(services.map((service) => service.stop()));
    await connection.close();
    log?.write("info", "worker.stopped", "The worker has stopped.");
  };
  const close = async (given?: CloseOptions): Promise<void> => (closing ??= stop(drainTimeOf(given)));
  const ready = started.catch(async (error: unknown) => {
    await close();
    throw error;
  });
  return { ready: () => ready, close };
}

function checkLanes(plans: readonly LoadedPlan[], wanted: readonly string[] | undefined): void {
  if (plans.length === 0 || wanted?.length === 0) {
    throw new TensorlaneError("invalid_config", "A worker needs at least one pipeline and one lane.");
  }
  const lanes = new Set(plans.flatMap((plan) => plan.lanes));
  const unknown = wanted?.find((lane) => !lanes.has(lane));
  if (unknown !== undefined) {
    throw new TensorlaneError(
      "invalid_config",
      `No pipeline has a lane "${unknown}". The lanes are ${quoteAll(lanes)}.`,
    );
  }
}
