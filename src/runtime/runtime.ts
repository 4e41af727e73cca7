/** `createRuntime`: the object with which an application submits runs and reads them. */
import type { BatchOptions, BatchSource, BatchSummary } from "../batch/types.js";
import { TensorlaneError } from "../core/errors.js";
import { settlesWithin } from "../core/util/async.js";
import { Lifetime } from "../core/util/lifetime.js";
import { skipIfNewer } from "../core/util/version.js";
import { resultOf } from "../engine/events.js";
import type { Connection } from "../engine/ports/backend.js";
import type { ServerStatistics } from "../engine/ports/inference.js";
import type { RunRecord, RunSpec } from "../engine/record.js";
import { runNotFound } from "../engine/run/follow.js";
import { listRuns, type RunFilter, type RunInfo } from "../engine/run/info.js";
import { isRunId, prepareRun, type SubmitOptions, startAndFollow, startRun } from "../engine/run/submit.js";
import { listWaits, type OpenWait, type WaitFilter } from "../engine/run/waits.js";
import { connectModels } from "../models/calls/connect.js";
import { isIdentifier } from "../pipeline/checks.js";
import { graphOf, type InputOf, type OutputOf, type Pipeline } from "../pipeline/graph.js";
import { type Manifest, manifestOf } from "../plan/manifest.js";
import { buildOf } from "./build/build.js";
import { InProcess } from "./in-process.js";
import { Monitor } from "./monitor.js";
import { type CloseOptions, checkRuntimeOptions, drainTimeOf, type RuntimeOptions } from "./options.js";
import { createHandle, type RunHandle } from "./run-handle.js";

/** Submits runs of pipelines and reads them. `createRuntime` makes one. Its methods may be destructured. */
export interface Runtime {
  /**
   * False where a crash can lose runs: in-process, and on a Redis that evicts or has neither an append-only file nor a
   * replica. Until `ready` or a submit has reached Redis, it is false only with `durable: false`.
   */
  readonly durable: boolean;
  /**
   * Submits a run and waits for its result. Rejects with a `TensorlaneError` unless the run succeeds. In-process the run
   * is then erased, unless it has an idempotency key or a webhook.
   */
  run<P extends Pipeline>(
    pipeline: P | string,
    input: InputOf<NoInfer<P>>,
    options?: SubmitOptions,
  ): Promise<OutputOf<P>>;
  /**
   * Submits a run, and resolves once it is recorded and queued. It rejects with `unavailable` within 5 s if Redis is
   * down. Given a name, `P` can come from an `import type`.
   *
   * @example
   * const run = await runtime.submit(pipeline, input, { deadline: 60_000 });
   * for await (const event of run.events()) console.log(event.type);
   * const output = await run.result();
   */
  submit<P extends Pipeline>(
    pipeline: P | string,
    input: InputOf<NoInfer<P>>,
    options?: SubmitOptions,
  ): Promise<RunHandle<OutputOf<P>>>;
  /** Runs the pipeline once for each item of a source, at batch priority. An item's failure is a result, not a rejection. */
  batch<P extends Pipeline>(
    pipeline: P | string,
    source: BatchSource<Partial<InputOf<NoInfer<P>>>>,
    options?: BatchOptions<InputOf<NoInfer<P>>, OutputOf<NoInfer<P>>>,
  ): Promise<BatchSummary>;
  /** Returns the handle of an existing run. Rejects with `not_found` if there is no such run. */
  get<P extends Pipeline>(id: string): Promise<RunHandle<OutputOf<P>>>;
  /** Lists the stored runs, newest first. It reads only as far as the loop goes. */
  list(filter?: RunFilter): AsyncIterable<RunInfo>;
  /** Lists the open waits of all runs, newest run first. It reads only as far as the loop goes. */
  waits(filter?: WaitFilter): AsyncIterable<OpenWait>;
  /** Optional. Does now what the first run would: loads models and resources, or reaches and checks the backend. */
  ready(): Promise<void>;
  /** Lets the process exit. It interrupts batches. In-process it then waits for unfinished runs, then cancels them. Safe to repeat. */
  close(options?: CloseOptions): Promise<void>;
}

/**
 * Creates a runtime. With no `backend`, it runs pipelines in this process. With one, it only submits runs and reads
 * them, and workers from `createWorker` do the work.
 *
 * @example
 * const runtime = createRuntime({ backend: redis("redis://localhost:6379") });
 * const output = await runtime.run(pipeline, input);
 * await runtime.close();
 */
export function createRuntime(options: RuntimeOptions = {}): Runtime {
  checkRuntimeOptions(options);
  return new RuntimeImpl(options);
}

/**
 * The only implementation of `Runtime`. The gateway, batches and the command line use its further members.
 * The public methods are arrow functions so that they can be destructured, and all state is in private fields so that
 * `console.log` shows no password or secret.
 */
export class RuntimeImpl implements Runtime {
  readonly #connection: Connection;
  readonly #monitor: Monitor;
  readonly #local: InProcess | undefined;
  readonly #byName: ReadonlyMap<string, Pipeline>;
  readonly #triton: RuntimeOptions["triton"];
  readonly #following = new Lifetime();
  readonly #batches = new Set<Promise<unknown>>();
  readonly #stopBatches = new AbortController();
  /** Calls that `close` must let finish: one that is cut short may or may not have queued its run. */
  readonly #pending = new Set<Promise<unknown>>();
  #closing: Promise<void> | undefined;

  /** Unlike `instanceof`, it is false for a proxy, through which private fields cannot be read. */
  static is(value: unknown): value is RuntimeImpl {
    return typeof value === "object" && value !== null && #connection in value;
  }

  constructor(options: RuntimeOptions) {
    const { backend, pipelines = [] } = options;
    const monitor = new Monitor(options);
    this.#monitor = monitor;
    if (backend === undefined) {
      this.#local = new InProcess(options, monitor);
      this.#connection = this.#local.connection;
    } else {
      this.#connection = monitor.watch(backend.connect(monitor.onError));
    }
    this.#triton = options.triton;
    this.#byName = new Map(pipelines.map((pipeline) => [graphOf(pipeline).name, pipeline]));
    for (const pipeline of pipelines) this.#local?.serve(pipeline);
  }

  get durable(): boolean {
    return this.#connection.isDurable?.() ?? false;
  }

  readonly submit: Runtime["submit"] = async (pipeline, input, options = {}) =>
    this.handleFor(await this.start(() => this.manifestFor(pipeline), input, options));

  /** Makes fewer calls to the backend than `submit` and then `result` would. */
  readonly run = async <P extends Pipeline>(
    pipeline: P | string,
    input: unknown,
    options: SubmitOptions = {},
  ): Promise<OutputOf<P>> => {
    const connection = this.#connection;
    const { spec, ending } = await this.#track(async () => {
      const run = await prepareRun(connection, await this.manifestFor(pipeline), input, options);
      return startAndFollow({ connection, lifetime: this.#following }, run);
    });
    const ended = await ending;
    // Memory is scarce in-process, and only a repeat or a webhook would need the run again.
    if (this.#local !== undefined && options.idempotencyKey === undefined && spec.webhook === undefined)
      await connection.runs.erase(spec.id);
    return resultOf(ended) as OutputOf<P>;
  };

  readonly batch: Runtime["batch"] = async (pipeline, source, options = {}) => {
    const closing = this.#stopBatches.signal;
    const call = { client: this, pipeline, source, options: options as BatchOptions, closing };
    const batch = import("../batch/batch.js").then(({ runBatch }) => runBatch(call));
    this.#batches.add(batch);
    return batch.finally(() => this.#batches.delete(batch));
  };

  readonly get: Runtime["get"] = async (id) => this.handleFor((await this.read(id)).spec);

  readonly list: Runtime["list"] = (filter = {}) => listRuns(this.#connection, filter);

  readonly waits: Runtime["waits"] = (filter = {}) => listWaits(this.#connection, filter);

  readonly ready: Runtime["ready"] = () => this.#local?.prepare() ?? this.#connection.ping();

  readonly close: Runtime["close"] = async (options) => {
    const timeout = drainTimeOf(options);
    this.#stopBatches.abort();
    if (this.#batches.size > 0) await settlesWithin(timeout, Promise.allSettled(this.#batches));
    this.#closing ??= Promise.allSettled(this.#pending).then(async () => {
      // In-process every run has ended by then, and its result can still be read.
      if (this.#local !== undefined) return this.#local.close(timeout);
      this.#following.abort(closedError());
      return this.#connection.close();
    });
    await this.#closing;
  };

  get connection(): Connection {
    return this.#connection;
  }

  get monitor(): Monitor {
    return this.#monitor;
  }

  /** Whether a run is still being submitted. */
  get hasPendingCalls(): boolean {
    return this.#pending.size > 0;
  }

  /** Undefined with a backend. */
  get local(): InProcess | undefined {
    return this.#local;
  }

  /** Records and queues a run. */
  start(plan: () => Manifest | Promise<Manifest>, input: unknown, options: SubmitOptions): Promise<RunSpec> {
    return this.#track(async () =>
      startRun(this.#connection, await prepareRun(this.#connection, await plan(), input, options)),
    );
  }

  read(id: string): Promise<RunRecord> {
    const read = async (): Promise<RunRecord> => {
      const record = isRunId(id) ? await this.#connection.runs.read(id) : undefined;
      if (record === undefined) throw runNotFound(id);
      return record;
    };
    // In-process, closing drains the runs, and those who wait for them must still get their results.
    return this.#local ? read() : this.#track(read);
  }

  /** The manifest that a submit by name would use, for each pipeline. */
  async manifests(): Promise<Manifest[]> {
    const names = new Set([...this.#byName.keys(), ...(await this.#connection.workers.pipelines())]);
    const found = [...names].sort().map((name) => this.findManifest(name).catch(skipIfNewer));
    return (await Promise.all(found)).filter((manifest) => manifest !== undefined);
  }

  handleFor<Output>(spec: RunSpec): RunHandle<Output> {
    return createHandle({ connection: this.#connection, spec, lifetime: this.#following }, (name) =>
      this.manifestFor(name),
    );
  }

  async findManifest(pipeline: Pipeline | string): Promise<Manifest | undefined> {
    const own = typeof pipeline === "string" ? this.#byName.get(pipeline) : pipeline;
    if (own === undefined)
      return isIdentifier(pipeline) ? this.#connection.workers.current(pipeline as string) : undefined;
    this.#local?.serve(own);
    return manifestOf(graphOf(own));
  }

  async manifestFor(pipeline: Pipeline | string): Promise<Manifest> {
    const found = await this.findManifest(pipeline);
    if (found !== undefined) return found;
    const name = pipeline as string;
    const fix = this.#local
      ? "Pass it to createRuntime in pipelines"
      : "Start a worker for it, with the same Redis and prefix";
    throw new TensorlaneError("not_found", `There is no pipeline "${name}". ${fix}.`);
  }

  buildOf(pipeline: Pipeline): Promise<string> {
    return buildOf(graphOf(pipeline));
  }

  /** With a backend, it asks the Triton that it was given, if any, and assumes that the workers use the same. */
  async modelStatistics(): Promise<ServerStatistics | undefined> {
    if (this.#local !== undefined) return this.#local.modelStatistics();
    if (this.#triton === undefined) return undefined;
    const inference = connectModels({ triton: this.#triton });
    return inference.statistics().finally(() => inference.close());
  }

  #track<T>(call: () => Promise<T>): Promise<T> {
    if (this.#closing !== undefined) return Promise.reject(closedError());
    const result = call();
    // Not the result itself, which the set's outgrown tables would keep, and with it the run's output.
    const forget = (): void => void this.#pending.delete(settled);
    const settled = result.then(forget, forget);
    this.#pending.add(settled);
    return result;
  }
}

function closedError(): TensorlaneError {
  return new TensorlaneError("unavailable", "The runtime is closed.");
}
