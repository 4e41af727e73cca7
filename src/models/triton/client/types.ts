import type { Tensor, Tensors } from "../../../core/tensor/tensor.js";
import type { Duration } from "../../../core/util/duration.js";
import type { Model, OutputsOf, TensorOf, TensorSpecs, TensorsOf } from "../../../pipeline/model.js";
import type { InferParameters, RetryOptions, Sequence } from "../../../pipeline/options.js";
import type { ModelStatistics } from "../../protocol/gen/grpc_service_pb.js";
import type { ModelConfig } from "../../protocol/gen/model_config_pb.js";
import type {
  Compression,
  IndexEntry,
  InferReply,
  SharedMemorySpan,
  SharedTensor,
} from "../../protocol/messages.js";
import type { TritonOptions } from "../options.js";

/** The options of `createTritonClient`. */
export interface TritonClientOptions extends TritonOptions {
  /** The default deadline of each call. Default: none, since a dead server is detected without one. */
  readonly timeout?: Duration;
  /**
   * Retries of calls that fail as `unavailable`. Default: 3 attempts, with a backoff that starts at 100 ms and doubles.
   * Never retried are changes such as `loadModel`, calls with `sequence` or `queueTimeout`, and a stream that has
   * yielded a reply.
   */
  readonly retry?: RetryOptions;
}

/** The options that every method of a Triton client takes. */
export interface CallOptions {
  /** Aborts the call, which fails as `cancelled`, or as `deadline_exceeded` for `AbortSignal.timeout`. */
  readonly signal?: AbortSignal;
  /**
   * The time after which the call fails as `deadline_exceeded`. It covers retries, and the whole of a stream.
   * Default: the client's `timeout`.
   */
  readonly timeout?: Duration;
  /** Headers for this call, added to the client's. */
  readonly headers?: Readonly<Record<string, string>>;
}

export interface ModelCallOptions extends CallOptions {
  /** The model's version. Default: the declaration's, or the highest that is ready. */
  readonly version?: string | number;
}

/** How to return an output: as a tensor, as its top classes, or written to shared memory. */
export type OutputRequest = true | { readonly classification: number } | SharedMemorySpan;
export type RequestedOutputs<Name extends string = string> =
  readonly Name[] | Readonly<Partial<Record<Name, OutputRequest>>>;

/** The options of a Triton client's `infer` and `stream`. */
export interface InferOptions<Wanted = RequestedOutputs> extends ModelCallOptions {
  /**
   * The outputs to return: a list of names, or by name `true`, `{ classification: n }` or a range of shared memory.
   * Default: those of the declaration, or all.
   */
  readonly outputs?: Wanted;
  /** A request id, which is returned in the reply and shown in Triton's log. */
  readonly id?: string;
  /** The priority in the model's queue, where 1 is the highest. The model needs `priority_levels`. */
  readonly priority?: number;
  /**
   * How long the request may wait in the model's queue before it fails as `unavailable`. The model needs
   * `allow_timeout_override` and a longer default timeout. Triton may report it only when the running batch ends, and
   * the call then moves on to each other replica, so bound the whole call with `timeout`.
   */
  readonly queueTimeout?: Duration;
  /** Request parameters for the model: strings, numbers, bigints and booleans. */
  readonly parameters?: InferParameters;
  /**
   * The sequence of a stateful model that this call belongs to. Its calls go in order to one replica. After an outage,
   * or an abort in flight, they fail until the next `start`.
   */
  readonly sequence?: Sequence;
  /** Overrides the client's `compression` for this call. */
  readonly compression?: Compression;
  /**
   * Over gRPC, whether to use ModelStreamInfer or ModelInfer. Default: the declaration's, or `"stream"`. A status that
   * a model sets on its own error arrives only with `"unary"`.
   */
  readonly transport?: "stream" | "unary";
}

/** One of the top classes of an output that was requested with `classification`. */
export interface Classification {
  /** The output's value for this class. */
  readonly score: number;
  /** The class's position in the output. */
  readonly index: number;
  /** The class's name, if the model has a label file. */
  readonly label?: string;
}

/** A model's reply to a Triton client's `infer` or `stream`. */
export interface InferResult<Outputs = Tensors> extends Omit<InferReply, "outputs"> {
  /** The output tensors by name. Those written to shared memory are described in `shared`. */
  readonly outputs: Outputs;
  /** For each output that was asked for with `classification`, each row's classes, best first. */
  readonly classes?: Readonly<Record<string, Classification[][]>>;
}

/** An input that is `undefined` is left out. */
export type InferInputs = Readonly<Record<string, Tensor | SharedTensor | undefined>>;

/** The declared inputs, and beside them any optional ones. */
type Inputs<M> = InferInputs &
  (M extends Model
    ? { readonly [Name in keyof M["inputs"]]: TensorOf<M["inputs"][Name]> | SharedTensor }
    : unknown);

type Declared<M> = M extends Model ? OutputsOf<M> : TensorsOf<TensorSpecs>;
type OutputName<M> = keyof Declared<M> & string;
type Output<M, Name> = Declared<M>[Name & OutputName<M>];

type Outputs<M, Wanted> = Wanted extends readonly (infer Name extends string)[]
  ? { [Each in Name]: Output<M, Each> }
  : {
      -readonly [Each in keyof Wanted as Wanted[Each] extends SharedMemorySpan
        ? never
        : Each]: Wanted[Each] extends { classification: number } ? Tensor<"BYTES"> : Output<M, Each>;
    };

type Classified<Wanted> = {
  [Each in keyof Wanted]: Wanted[Each] extends { classification: number } ? Each : never;
}[keyof Wanted & string];
type Classes<Wanted> = [Classified<Wanted>] extends [never]
  ? unknown
  : { readonly classes: Readonly<Record<Classified<Wanted>, Classification[][]>> };

export interface InferMethods {
  /**
   * Sends one request, which is never merged or split. With a model declared by `model()`, inputs and outputs are typed
   * and checked. Inputs are sent from their own memory, so they must not change until the call settles.
   */
  infer<
    M extends Model | string,
    const Wanted extends RequestedOutputs<OutputName<M>> = readonly OutputName<M>[],
  >(
    model: M,
    inputs: Inputs<NoInfer<M>>,
    options?: InferOptions<Wanted>,
  ): Promise<InferResult<Outputs<M, Wanted>> & Classes<Wanted>>;
}

export interface StreamMethods {
  /**
   * Yields each reply of a decoupled model as it arrives. A reply may lack some outputs. Leaving the loop cancels the
   * call. Over REST and on MLServer it yields the one reply of an ordinary model.
   */
  stream<
    M extends Model | string,
    const Wanted extends RequestedOutputs<OutputName<M>> = readonly OutputName<M>[],
  >(
    model: M,
    inputs: Inputs<NoInfer<M>>,
    options?: Omit<InferOptions<Wanted>, "transport">,
  ): AsyncIterable<InferResult<Partial<Outputs<M, Wanted>>>>;
}

export interface ServerMetadata {
  readonly name: string;
  readonly version: string;
  readonly extensions: readonly string[];
}

/** A model's name, versions and tensors, as the server reports them. */
export interface ModelMetadata {
  /** The model's name. */
  readonly name: string;
  /** The versions that the server has. */
  readonly versions: readonly string[];
  /** The model's platform or backend, such as `onnxruntime_onnx`. */
  readonly platform: string;
  /** Each input's datatype and shape, in the form that `model()` takes. -1 is a dimension of any size. */
  readonly inputs: TensorSpecs;
  /** Each output's datatype and shape, in the same form. */
  readonly outputs: TensorSpecs;
}

/** A row with the address of the replica that returned it. */
type From<Row> = Row & { readonly replica: string };

export interface LoadOptions extends CallOptions {
  /** Overrides the model's config: the text of a config.pbtxt, its JSON form, or what `modelConfig` returned. */
  readonly config?: string | object;
  /** By path in the model's folder, such as `1/model.onnx`. They need `config`. */
  readonly files?: Readonly<Record<string, Uint8Array | string>>;
}

export interface UnloadOptions extends CallOptions {
  /** Also unloads the members that an ensemble loaded, and that nothing else uses. */
  readonly dependents?: boolean;
  /**
   * Whether to wait until the model is gone, since Triton answers earlier. Default: true. For a model that was loaded
   * from files it waits at most 60 s (5 s if the server was already unready), and not at all with
   * `--strict-readiness=false`.
   */
  readonly wait?: boolean;
}

export interface SystemRegion {
  readonly name: string;
  /** `/NAME` for the file `/dev/shm/NAME`. */
  readonly key: string;
  readonly byteSize: number;
  readonly offset?: number;
}

export interface CudaRegion {
  readonly name: string;
  readonly deviceId: number;
  readonly byteSize: number;
}

export interface SharedMemoryControl<Region, Registration = Region> {
  /** Lists one registered region, or all. */
  status(name?: string, options?: CallOptions): Promise<From<Region>[]>;
  /** Registers a region with every replica. */
  register(region: Registration, options?: CallOptions): Promise<void>;
  /** Unregisters a region. With no name it unregisters all, including other clients'. */
  unregister(name?: string, options?: CallOptions): Promise<void>;
}

export interface TraceOptions extends CallOptions {
  /** Default: the server's own settings. */
  readonly model?: string;
}

export type TraceSettings = Readonly<Record<string, readonly string[]>>;
export type LogSettings = Readonly<Record<string, string | number | boolean>>;

/**
 * A change goes to every replica, and a list has the rows of each replica that answers. On MLServer the config,
 * statistics, shared-memory, trace and log methods fail as `invalid_config`.
 */
export interface ControlMethods {
  /** Whether any replica is live. False if none can be reached. */
  serverLive(options?: CallOptions): Promise<boolean>;
  /** Whether any replica is ready. False while any model has failed or is loading, though the others still serve. */
  serverReady(options?: CallOptions): Promise<boolean>;
  /** Returns the server's name, version and protocol extensions. */
  serverMetadata(options?: CallOptions): Promise<ServerMetadata>;
  /** Whether the model is ready on any replica. */
  modelReady(model: Model | string, options?: ModelCallOptions): Promise<boolean>;
  /** Returns the model's versions, inputs and outputs. */
  modelMetadata(model: Model | string, options?: ModelCallOptions): Promise<ModelMetadata>;
  /** Returns the model's config as Triton's message, in camelCase and with 64-bit fields as `bigint`. */
  modelConfig(model: Model | string, options?: ModelCallOptions): Promise<ModelConfig>;
  /** Returns a row for each version of one model, or of all, in camelCase and with 64-bit fields as `bigint`. */
  modelStatistics(model?: Model | string, options?: ModelCallOptions): Promise<From<ModelStatistics>[]>;
  /** Lists the models in the repository. With `ready`, only those that are ready. */
  repositoryIndex(options?: CallOptions & { readonly ready?: boolean }): Promise<From<IndexEntry>[]>;
  /** Loads or reloads a model on every replica, and resolves once it is ready. */
  loadModel(model: Model | string, options?: LoadOptions): Promise<void>;
  /** Unloads a model on every replica. */
  unloadModel(model: Model | string, options?: UnloadOptions): Promise<void>;
  /** Manages regions of system shared memory. */
  readonly systemSharedMemory: SharedMemoryControl<SystemRegion>;
  /** Manages regions of CUDA shared memory. `rawHandle` is the bytes of a `cudaIpcMemHandle_t`. */
  readonly cudaSharedMemory: SharedMemoryControl<CudaRegion, CudaRegion & { readonly rawHandle: Uint8Array }>;
  /** Returns Triton's trace settings, for the server or for one model. */
  traceSettings(options?: TraceOptions): Promise<TraceSettings>;
  /** Changes trace settings, and returns all of them. `null` clears a setting. */
  updateTraceSettings(
    changes: Readonly<Record<string, string | number | readonly string[] | null>>,
    options?: TraceOptions,
  ): Promise<TraceSettings>;
  /** Returns Triton's log settings. */
  logSettings(options?: CallOptions): Promise<LogSettings>;
  /** Changes log settings, and returns all of them. */
  updateLogSettings(changes: LogSettings, options?: CallOptions): Promise<LogSettings>;
}

/** A Triton client without `stream`, from `createTritonClient` in "tensorlane/triton/rest". */
export interface TritonRestClient extends InferMethods, ControlMethods {
  /** Closes the connections, and fails the calls in flight as `cancelled`. Safe to repeat. */
  close(): Promise<void>;
}

/** A Triton client, from `createTritonClient` in "tensorlane/triton". */
export interface TritonClient extends TritonRestClient, StreamMethods {}
