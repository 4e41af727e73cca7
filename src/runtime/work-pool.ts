import { invalidConfig } from "../core/errors.js";
import { host, requireNode } from "../core/host/index.js";
import { settlesWithin, sleep } from "../core/util/async.js";
import { checkedDuration, ZERO_OR_MORE } from "../core/util/duration.js";
import { installS3Reader } from "../core/value/blob.js";
import { Deployment } from "../engine/deployment.js";
import { LoadedPlan } from "../engine/interpret/loaded-plan.js";
import {
  type Connection,
  type Consumer,
  type JobConsumer,
  type JobHandler,
  WEBHOOK_QUEUE,
} from "../engine/ports/backend.js";
import type { Inference, ServerStatistics } from "../engine/ports/inference.js";
import { LoopClock } from "../engine/profile-recorder.js";
import { Processor } from "../engine/task/processor.js";
import { ResourcePool } from "../engine/task/resources.js";
import { detached } from "../engine/tracing.js";
import { connectModels } from "../models/calls/connect.js";
import { probeModels, probeResources } from "../observe/model-health.js";
import { graphOf, type Pipeline } from "../pipeline/graph.js";
import { pinsRuns } from "../plan/manifest.js";
import type { WorkOptions } from "./options.js";
import { WebhookSender } from "./webhooks.js";

/** Most of a delivery is waiting for the receiver. */
const DELIVERIES_AT_ONCE = 64;
/** A closing worker waits this long for another job of the runs that are pinned to it. */
const PINNED_IDLE_TIME = 2000;
const PINNED_POLL = 100;
const loopClock = host.idleTime && new LoopClock(host.idleTime);

/** What a worker and an in-process runtime have in common: loaded plans, models, resources and queue consumers. */
export class WorkPool {
  readonly sender: WebhookSender | undefined;
  readonly #connection: Connection;
  readonly #concurrency: number;
  readonly #onError: (error: Error) => void;
  readonly #inference: Inference;
  readonly #resources: ResourcePool;
  readonly #processor: Processor;
  readonly #plans: LoadedPlan[] = [];
  readonly #consumers: JobConsumer[] = [];
  #disposing: Promise<void> | undefined;

  constructor(connection: Connection, options: WorkOptions, onError: (error: Error) => void) {
    const { concurrency = 16, maxLogBytes = 8 * 2 ** 20 } = options;
    const outageWait = checkedDuration("outageWait", options.outageWait ?? 5000, ZERO_OR_MORE);
    if (!Number.isInteger(concurrency) || concurrency < 1)
      throw invalidConfig("concurrency must be a whole number above 0.");
    if (!(maxLogBytes >= 0)) throw invalidConfig("maxLogBytes must be a number of 0 or more.");
    this.sender = options.webhooks && new WebhookSender(connection, options.webhooks, onError);
    installS3Reader(readFromS3);
    const { harness } = options;
    const models = harness?.inference ?? connectModels(options);
    const inference = options.metrics?.timeCalls(models) ?? models;
    const resources = new ResourcePool({
      factories: options.resources ?? {},
      options: options.options ?? {},
      inference,
    });
    this.#connection = connection;
    this.#concurrency = concurrency;
    this.#onError = onError;
    this.#inference = inference;
    this.#resources = resources;
    this.#processor = new Processor(
      {
        connection,
        inference,
        harness,
        resources,
        outageWait,
        maxLogBytes,
        onError,
        worker: host.processName(),
        loopClock,
        keepsProfiles: options.profiles !== false,
      },
      concurrency,
    );
  }

  /** Returns `undefined` for a pipeline that it already has. */
  add(pipeline: Pipeline): LoadedPlan | undefined {
    if (this.#plans.some(({ graph }) => graph === graphOf(pipeline))) return undefined;
    const plan = new LoadedPlan(graphOf(pipeline));
    if (this.#plans.some(({ manifest }) => manifest.fingerprint === plan.manifest.fingerprint)) {
      throw invalidConfig(
        `Two pipelines named "${pipeline.name}" have the same plan, and would take each other's jobs. Give one another name or version.`,
      );
    }
    this.#resources.add(plan.graph);
    this.#plans.push(plan);
    return plan;
  }

  /** Loads the models that `lanes` call, checks their contracts, and makes the plans' resources. */
  async prepare(lanes?: readonly string[]): Promise<void> {
    const models = this.#plans.flatMap((plan) => [...plan.modelsIn(lanes)]);
    const essential = [...new Set(models.flatMap(([model, isEssential]) => (isEssential ? [model] : [])))];
    const replaceable = [...new Map(models).keys()].filter((model) => !essential.includes(model));
    await Promise.all([
      this.#inference.prepare(essential),
      ...replaceable.map((model) => this.#inference.prepare([model]).catch(this.#onError)),
    ]);
    for (const { graph } of this.#plans) await this.#resources.for(graph);
  }

  modelStatistics(): Promise<ServerStatistics> {
    return this.#inference.statistics();
  }

  pausedTasks(): number {
    return this.#processor.pausedTasks();
  }

  async watchStops(): Promise<void> {
    await this.#connection.runs.watchStops((runId) => this.checkLeases(runId));
  }

  checkLeases(runId: string): void {
    this.#processor.checkLeases(runId);
  }

  async consume(plan: LoadedPlan, lanes?: readonly string[]): Promise<void> {
    const processor = this.#processor;
    const started = plan.queuesIn(lanes).map(async (queue) => {
      const options = {
        concurrency: this.#concurrency,
        build: plan.build,
        ...plan.limitsOn(queue),
        isPaused: processor.isPaused,
      };
      const handler: JobHandler = (ticket, redelivered) =>
        detached(() => processor.process(plan, ticket, redelivered));
      this.#consumers.push(await this.#connection.jobs.consume(queue, options, handler));
    });
    // All must settle, so that `close` finds every consumer.
    await Promise.allSettled(started);
    await Promise.all(started);
  }

  /** Registers `plans` as served in `lanes`, until the result is stopped. */
  register(plans: readonly LoadedPlan[], lanes?: readonly string[]): Promise<Consumer> {
    const served = plans.map((plan) => ({
      manifest: plan.manifest,
      build: plan.build,
      lanes: plan.queuesIn(lanes).map(({ lane }) => lane),
    }));
    return this.#connection.workers.register({
      plans: served.filter((plan) => plan.lanes.length > 0),
      webhooks: this.sender !== undefined,
      probe: async () => {
        const reports = [probeModels(this.#inference, plans, lanes), probeResources(this.#resources, plans)];
        return (await Promise.all(reports)).flat();
      },
    });
  }

  async deliverWebhooks(): Promise<void> {
    const { sender } = this;
    if (sender === undefined) return;
    const handler: JobHandler = (ticket) => detached(() => sender.process(ticket));
    this.#consumers.push(
      await this.#connection.jobs.consume(WEBHOOK_QUEUE, { concurrency: DELIVERIES_AT_ONCE }, handler),
    );
  }

  /**
   * In a deploy, the runs that are pinned to this build would wait a minute and then start again. So it begins no more
   * runs, and goes on with those for as long as they keep it busy, up to `timeout` milliseconds.
   */
  async finishPinned(timeout: number): Promise<void> {
    const pinning = this.#plans.filter(
      ({ manifest }) => pinsRuns(manifest) && (manifest.stages.fused.length > 1 || manifest.hasEndHook),
    );
    if (pinning.length === 0 || timeout === 0) return;
    const startedAt = performance.now();
    for (const consumer of this.#consumers) consumer.takeOnlyPinned();
    const reading = Deployment.read(this.#connection).then(
      ({ plans }) => plans,
      () => [],
    );
    const others = (await settlesWithin(Math.min(PINNED_IDLE_TIME, timeout), reading)) ? await reading : [];
    const isReplaced = ({ manifest, build }: LoadedPlan): boolean =>
      others.some((other) => other.fingerprint === manifest.fingerprint && other.build !== build);
    if (!pinning.some(isReplaced)) return;
    const end = (): number =>
      Math.min(Math.max(this.#processor.busyUntil(), startedAt) + PINNED_IDLE_TIME, startedAt + timeout);
    while (performance.now() < end()) await sleep(PINNED_POLL);
  }

  /** Takes no more jobs. Those in progress get `timeout` milliseconds, and are then released to other workers. */
  async close(timeout: number): Promise<void> {
    const drained = Promise.all(this.#consumers.map((consumer) => consumer.stop()));
    await settlesWithin(timeout, drained);
    this.#processor.interrupt();
    this.sender?.interrupt();
    await drained;
    await this.disposeResources();
    await this.#inference.close();
  }

  /** Safe to repeat. */
  disposeResources(): Promise<void> {
    return (this.#disposing ??= this.#resources.dispose(this.#onError));
  }
}

async function readFromS3(url: URL, maxBytes: number): Promise<Uint8Array> {
  requireNode("Reading an s3:// URL", "Give a presigned https:// URL");
  return (await import("#node/backends/s3/references.js")).readReference(url, maxBytes);
}
