/** The runtime with no backend: runs are stored, queued and worked on in this process. */

import { MemoryBackend, type Parts } from "../backends/memory/backend.js";
import { type MemoryRunStore, memoryRunStore } from "../backends/memory/run-store.js";
import { TensorlaneError } from "../core/errors.js";
import { host } from "../core/host/index.js";
import { settlesWithin } from "../core/util/async.js";
import { PerRequest } from "../core/util/per-request.js";
import type { Connection } from "../engine/ports/backend.js";
import type { ServerStatistics } from "../engine/ports/inference.js";
import type { RunRecord } from "../engine/record.js";
import { cancelRun, expireIfOverdue, readState } from "../engine/run/lifecycle.js";
import { abandonDelivery } from "../engine/run/webhook.js";
import { graphOf, type Pipeline } from "../pipeline/graph.js";
import { type Manifest, manifestOf } from "../plan/manifest.js";
import { buildOf } from "./build/build.js";
import type { Monitor } from "./monitor.js";
import { DEFAULT_DRAIN, type RuntimeOptions } from "./options.js";
import { WorkPool } from "./work-pool.js";

const SWEEP_INTERVAL = 10_000;

/** What the jobs in progress do. `paused` is that all only wait for a timer, as in a backoff. */
type Activity = "none" | "paused" | "working";

/**
 * On Node it has one worker. On workerd each request has its own, with its own queues, merged model calls and resources,
 * and all share the runs, their events and their idempotency keys. A request's resources are disposed of after 32 later
 * requests, or by `close()`. If another request cancels a run, its step's signal fires within 3 s.
 */
export class InProcess {
  readonly connection: Connection;
  readonly #runs: MemoryRunStore;
  readonly #pipelines = new Set<Pipeline>();
  readonly #workers: PerRequest<LocalWorker>;
  readonly #onError: (error: Error) => void;
  #sweptAt = 0;

  constructor(options: RuntimeOptions, monitor: Monitor) {
    const runs = memoryRunStore(options.harness);
    this.#runs = runs;
    const shared = {
      runs,
      queued: new Set<string>(),
      isCurrent: runs.isCurrent,
      time: options.harness?.time,
    };
    const newWorker = (): LocalWorker => {
      const worker = new LocalWorker(shared, options, monitor);
      for (const pipeline of this.#pipelines) worker.serve(pipeline);
      return worker;
    };
    const workers = new PerRequest(newWorker, (worker) => {
      worker.retire();
      this.#expireAbandoned();
    });
    this.#workers = workers;
    this.#onError = monitor.onError;
    this.connection = {
      ...workers.values()[0]!.connection,
      get jobs() {
        return workers.get().connection.jobs;
      },
      get admission() {
        return workers.get().connection.admission;
      },
      get workers() {
        return workers.get().connection.workers;
      },
    };
    // The worker of another request finds out when it next checks its leases.
    void this.#runs.watchStops((runId) => workers.get().onStop(runId));
  }

  serve(pipeline: Pipeline): void {
    if (this.#pipelines.has(pipeline)) return;
    for (const worker of this.#workers.values()) worker.serve(pipeline);
    this.#pipelines.add(pipeline);
  }

  prepare(): Promise<void> {
    return this.#workers.get().prepare();
  }

  modelStatistics(): Promise<ServerStatistics> {
    return this.#workers.get().modelStatistics();
  }

  unfinished(): RunRecord[] {
    return this.#runs.unfinished();
  }

  activity(): Activity {
    return this.#workers.get().activity();
  }

  /** The build that a worker would give a plan that is served here. Only a batch needs it, so it is computed on demand. */
  async buildOf({ fingerprint }: Manifest): Promise<string | undefined> {
    const graph = [...this.#pipelines]
      .map(graphOf)
      .find((one) => manifestOf(one).fingerprint === fingerprint);
    return graph && buildOf(graph);
  }

  /** It waits only for this request's work: that of another may have been stopped. */
  close(timeout: number): Promise<void> {
    const own = this.#workers.get();
    for (const worker of this.#workers.values()) if (worker !== own) worker.retire();
    return own.close(timeout);
  }

  /** A run that was stopped with its request would otherwise be kept for ever. */
  #expireAbandoned(): void {
    const now = this.connection.clock.now();
    if (now - this.#sweptAt < SWEEP_INTERVAL) return;
    this.#sweptAt = now;
    for (const { spec } of this.#runs.unfinished()) {
      if (spec.deadline > now) continue;
      readState(this.connection, spec.id)
        .then((state) => expireIfOverdue(this.connection, state))
        .catch(this.#onError);
    }
  }
}

/** The time that the onEnd and the webhooks of runs cancelled by closing get. */
const END_HOOK_GRACE = 5000;
const CLOSED_FIRST = "The runtime was closed first.";

/** Queues in memory, and their only worker. */
class LocalWorker {
  readonly connection: Connection;
  readonly #backend: MemoryBackend;
  readonly #pool: WorkPool;
  readonly #onError: (error: Error) => void;
  #busy = 0;
  #retired = false;

  constructor(shared: Omit<Parts, "onBusy">, options: RuntimeOptions, monitor: Monitor) {
    const { onError } = monitor;
    const onBusy = host.waitUntil && (() => this.#busyUntil(this.#backend.jobs.idle()));
    this.#backend = new MemoryBackend(options.maxDepth, { ...shared, onBusy });
    this.connection = {
      ...monitor.watch(this.#backend.connect()),
      checkWebhook: (url) => this.#checkWebhook(url),
    };
    this.#pool = new WorkPool(this.connection, options, onError);
    this.#onError = onError;
    this.#pool.deliverWebhooks().catch(onError);
  }

  serve(pipeline: Pipeline): void {
    const plan = this.#pool.add(pipeline);
    if (plan === undefined) return;
    // In memory these take effect at once, and cannot fail.
    void this.#pool.register([plan]);
    void this.#pool.consume(plan);
  }

  prepare(): Promise<void> {
    const preparing = this.#pool.prepare();
    void this.#busyUntil(preparing);
    return preparing;
  }

  modelStatistics(): Promise<ServerStatistics> {
    return this.#pool.modelStatistics();
  }

  activity(): Activity {
    const { running } = this.#backend.jobs;
    if (running === 0) return "none";
    return running === this.#pool.pausedTasks() ? "paused" : "working";
  }

  /** Call it when a run has failed or was cancelled. */
  onStop(runId: string): void {
    this.#backend.onStop(runId);
    this.#pool.checkLeases(runId);
  }

  /** Disposes of its resources, once it has no work left. */
  retire(): void {
    this.#retired = true;
    if (this.#busy > 0) return;
    const disposing = this.#pool.disposeResources();
    void host.waitUntil?.(disposing);
  }

  /** No other worker can take these runs over, so those that outlast `timeout` are cancelled. */
  async close(timeout: number): Promise<void> {
    const { runs, jobs } = this.#backend;
    const { sender } = this.#pool;
    const now = this.connection.clock.now();
    if (sender !== undefined) {
      sender.retryOnlyBefore(now + Math.min(timeout, DEFAULT_DRAIN));
      jobs.promoteDelayed();
    }
    // A run that only sleeps or waits, or is put off for longer, would use up the time.
    if (!(await settlesWithin(timeout, jobs.idle(now + timeout))) || jobs.hasSleepers) {
      for (const { spec } of runs.unfinished()) {
        await cancelRun(this.connection, spec, "The runtime was closed before the run ended.");
      }
      await settlesWithin(END_HOOK_GRACE, jobs.idle());
    }
    await this.#pool.close(0);
    jobs.promoteDelayed();
    if (sender === undefined) return;
    for await (const { record } of runs.list({ index: "all" })) {
      if (record) await abandonDelivery(this.connection, record, CLOSED_FIRST, this.#onError);
    }
  }

  /** Resolves once the host has been asked to let `work` finish. */
  async #busyUntil(work: Promise<void>): Promise<void> {
    this.#busy++;
    const done = Promise.allSettled([work]).then(() => {
      if (--this.#busy === 0 && this.#retired) this.retire();
    });
    await host.waitUntil?.(done);
  }

  #checkWebhook(url: URL): void {
    const { sender } = this.#pool;
    if (sender !== undefined) return sender.check(url);
    throw new TensorlaneError(
      "invalid_config",
      "This runtime delivers no webhooks. Give createRuntime the option webhooks: { secret, allow }.",
    );
  }
}
