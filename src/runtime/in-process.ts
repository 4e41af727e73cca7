import { MemoryBackend } from "../backends/memory/backend.js";
import { abandonDelivery } from "../engine/delivery.js";
import { cancelRun } from "../engine/lifecycle.js";
import type { Connection } from "../engine/ports/backend.js";
import type { ServerStatistics } from "../engine/ports/inference.js";
import { TensorlaneError } from "../errors.js";
import type { Pipeline } from "../pipeline/handle.js";
import { settlesWithin } from "../util/async.js";
import type { Monitor } from "./monitor.js";
import { DEFAULT_DRAIN, type RuntimeOptions } from "./options.js";
import { WorkPool } from "./work-pool.js";

/** The time that the onEnd and the webhooks of runs cancelled by closing get. */
const END_HOOK_GRACE = 5000;
const CLOSED_FIRST = "The runtime was closed first.";

/** A backend and its only worker, both in this process. */
export class InProcess {
  readonly connection: Connection;
  readonly #backend: MemoryBackend;
  readonly #pool: WorkPool;
  readonly #onError: (error: Error) => void;

  constructor(options: RuntimeOptions, monitor: Monitor) {
    const { onError } = monitor;
    this.#backend = new MemoryBackend(options.maxDepth);
    this.connection = {
      ...monitor.watch(this.#backend.connect()),
      checkWebhook: (url) => this.#checkWebhook(url),
    };
    this.#pool = new WorkPool(this.connection, options, onError);
    this.#onError = onError;
    this.#pool.watchStops().catch(onError);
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
    return this.#pool.prepare();
  }

  modelStatistics(): Promise<ServerStatistics> {
    return this.#pool.modelStatistics();
  }

  /** No other worker can take these runs over, so those that outlast `timeout` are cancelled. */
  async close(timeout: number): Promise<void> {
    const { runs, jobs } = this.#backend;
    const { sender } = this.#pool;
    if (sender !== undefined) {
      sender.retryOnlyBefore(Date.now() + Math.min(timeout, DEFAULT_DRAIN));
      jobs.promoteDelayed();
    }
    if (!(await settlesWithin(timeout, jobs.idle()))) {
      for (const spec of runs.unfinished()) {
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

  #checkWebhook(url: URL): void {
    const { sender } = this.#pool;
    if (sender !== undefined) return sender.check(url);
    throw new TensorlaneError(
      "invalid_config",
      "This runtime delivers no webhooks. Give createRuntime the option webhooks: { secret, allow }.",
    );
  }
}
