import type { Datatype, Shape, Tensor } from "../core/tensor/tensor.js";
import { checkDeclaredNames, definitionError, isCount } from "./checks.js";

const OPTIONS = [
  "inputs",
  "optionalInputs",
  "outputs",
  "optionalOutputs",
  "server",
  "version",
  "transport",
  "concurrency",
  "weights",
  "files",
  "howToGet",
] as const;

/** The datatype and shape of a model's input or output. `tensor()` makes one. */
export interface TensorSpec<D extends Datatype = Datatype, S extends Shape = Shape> {
  /** Triton's name for the element type, such as `"FP32"`. */
  readonly datatype: D;
  /** The size of each dimension. -1 matches any size. */
  readonly shape: S;
}

export type TensorSpecs = Readonly<Record<string, TensorSpec>>;

/** The type of the tensor that a spec describes. */
export type TensorOf<Spec extends TensorSpec> = Tensor<Spec["datatype"], Sizes<Spec["shape"]>>;
/** The tensors for a set of specs, by name: `TensorsOf<typeof classifier.inputs>`. */
export type TensorsOf<Specs extends TensorSpecs> = { [Name in keyof Specs]: TensorOf<Specs[Name]> };
/** The tensors that a call of a model returns, by name. */
export type OutputsOf<M extends Model> = string extends keyof OptionalOutputs<M>
  ? TensorsOf<M["outputs"]>
  : [keyof OptionalOutputs<M>] extends [never]
    ? TensorsOf<M["outputs"]>
    : TensorsOf<M["outputs"]> & Partial<TensorsOf<OptionalOutputs<M>>>;
type OptionalOutputs<M extends Model> = NonNullable<M["optionalOutputs"]>;
type Sizes<S extends Shape> = { readonly [Axis in keyof S]: S[Axis] extends -1 ? number : S[Axis] };

/** One file of a Hugging Face repository, pinned by revision and checksum. */
export interface PinnedFile {
  /** The repository, as `owner/name`. */
  readonly repo: string;
  /** The commit to download from. */
  readonly revision: string;
  /** The file's path in the repository. */
  readonly file: string;
  /** The file's SHA-256, in hexadecimal. A download that does not match is rejected. */
  readonly sha256: string;
}

/** The second argument of `model()`. */
export interface ModelOptions<
  I extends TensorSpecs = TensorSpecs,
  O extends TensorSpecs = TensorSpecs,
  P extends TensorSpecs = TensorSpecs,
  Q extends TensorSpecs = TensorSpecs,
> {
  /**
   * The inputs by name, as ModelMetadata reports them: with the batch dimension, if the model has one. A TensorRT
   * shape tensor is declared without it.
   */
  readonly inputs: I;
  /** Inputs that a call may omit, or pass as `undefined`. */
  readonly optionalInputs?: P;
  /** The outputs by name, declared as the inputs are. */
  readonly outputs: O;
  /** Outputs that a reply may lack. They are then `undefined`. */
  readonly optionalOutputs?: Q;
  /** Which of the named Triton servers hosts it. */
  readonly server?: string;
  /** The version to call. Default: the highest that is ready. */
  readonly version?: string | number;
  /**
   * `"stream"`, the default, calls ModelStreamInfer; `"unary"` calls ModelInfer. Triton reads all streams on one
   * thread, and `--grpc-infer-thread-count` adds threads only for unary calls. A stream also carries no status, so
   * one that a model sets on its own error arrives only with `"unary"`.
   */
  readonly transport?: "stream" | "unary";
  /**
   * The most requests that this process has in flight to it. Further calls wait. The default follows from its config.
   */
  readonly concurrency?: number;
  /** The ONNX file that the embedded server fetches on first use. */
  readonly weights?: PinnedFile;
  /** Files that the calling side needs, such as a tokenizer. A resource factory reads them with `file()`. */
  readonly files?: Readonly<Record<string, PinnedFile>>;
  /** A sentence that is added to the error when the model is not found. */
  readonly howToGet?: string;
}

/** What `model()` returns. Pass it to `p.infer`, `p.stream` or a step's `context.infer`. */
export interface Model<
  I extends TensorSpecs = TensorSpecs,
  O extends TensorSpecs = TensorSpecs,
  P extends TensorSpecs = TensorSpecs,
  Q extends TensorSpecs = TensorSpecs,
> extends ModelOptions<I, O, P, Q> {
  /** The name of its folder in the model repository. */
  readonly name: string;
  /** The version to call. Absent for the highest that is ready. */
  readonly version?: string;
}

/**
 * Declares a model's name, inputs and outputs. No server is contacted until a pipeline calls it.
 *
 * @example
 * const classifier = model("classifier", {
 *   inputs: { pixels: tensor("FP32", [-1, 3, 224, 224]) },
 *   outputs: { logits: tensor("FP32", [-1, 1000]) },
 * });
 */
export function model<
  I extends TensorSpecs,
  O extends TensorSpecs,
  P extends TensorSpecs = Record<never, never>,
  Q extends TensorSpecs = Record<never, never>,
>(name: string, options: ModelOptions<I, O, P, Q>): Model<I, O, P, Q> {
  if (!/^[^./\\][^/\\]*$/.test(name)) {
    throw definitionError(
      `"${name}" cannot name a model. Use the name of its folder in the model repository.`,
    );
  }
  checkDeclaredNames(`Model "${name}"`, options, OPTIONS);
  if (![undefined, "stream", "unary"].includes(options.transport)) {
    throw definitionError(`Model "${name}" needs transport to be "stream" or "unary".`);
  }
  if (options.concurrency !== undefined && !isCount(options.concurrency))
    throw definitionError(`Model "${name}" needs concurrency to be a whole number from 1.`);
  const { optionalOutputs } = options;
  const twice = Object.keys(optionalOutputs ?? {}).find((each) => Object.hasOwn(options.outputs ?? {}, each));
  if (twice !== undefined)
    throw definitionError(`Model "${name}" has "${twice}" in outputs and in optionalOutputs. Keep one.`);
  return Object.freeze({
    ...options,
    name,
    version: options.version?.toString(),
    inputs: plainSpecs(name, "input", options.inputs),
    ...(options.optionalInputs && { optionalInputs: plainSpecs(name, "input", options.optionalInputs) }),
    outputs: plainSpecs(name, "output", options.outputs),
    ...(optionalOutputs && { optionalOutputs: plainSpecs(name, "output", optionalOutputs) }),
  });
}

export function isModelDeclaration(value: unknown): value is Model {
  const { name, inputs } = Object(value) as Partial<Model>;
  return typeof name === "string" && inputs !== undefined;
}

/** Every declared output, the optional ones included. */
export function allOutputs({ outputs, optionalOutputs }: Model): TensorSpecs {
  return optionalOutputs ? { ...outputs, ...optionalOutputs } : outputs;
}

function plainSpecs<Specs extends TensorSpecs>(modelName: string, side: string, specs: Specs): Specs {
  const entries = Object.entries(specs ?? {}).map(([name, spec]) => {
    if (!Array.isArray(spec?.shape)) {
      throw definitionError(`Model "${modelName}": declare ${side} "${name}" with tensor(datatype, shape).`);
    }
    return [name, Object.freeze({ datatype: spec.datatype, shape: spec.shape })];
  });
  return Object.freeze(Object.fromEntries(entries));
}

/** Equal for declarations of the same served model. */
export function modelKey({ name, version = "" }: Pick<Model, "name" | "version">): string {
  return `${name}/${version}`;
}
