/** Validates the client's inputs and options to build a request, and validates the reply to build a result. */
import { contractMismatch, invalidConfig, TensorlaneError } from "../../../core/errors.js";
import {
  elementCount,
  formatShape,
  isDatatype,
  isSize,
  shapesMatch,
  Tensor,
} from "../../../core/tensor/tensor.js";
import { checkedDuration, FINITE } from "../../../core/util/duration.js";
import { isPlainObject, kindOf, quoteAll } from "../../../core/util/objects.js";
import { isCount } from "../../../pipeline/checks.js";
import { allOutputs, type Model, type TensorSpec, type TensorSpecs } from "../../../pipeline/model.js";
import type { InferParameters } from "../../../pipeline/options.js";
import { fits, formatSpec, restoreRanks, rowsOfReply, whyMissing } from "../../calls/contract.js";
import type { ModelConfig } from "../../protocol/gen/model_config_pb.js";
import {
  type InferReply,
  type InferRequest,
  type ModelName,
  type SharedMemorySpan,
  type SharedTensor,
  sharedMemoryParameters,
} from "../../protocol/messages.js";
import { checkCompression } from "../options.js";
import { sequenceParameters } from "../transport.js";
import type {
  Classification,
  InferInputs,
  InferOptions,
  InferResult,
  ModelCallOptions,
  OutputRequest,
} from "./types.js";

const NONE = {};
/** Each has an option of its own, or is set by the transport. */
const RESERVED = /^(priority|timeout|sequence_(id|start|end)|binary_data_output|headers|triton_.*)$/;

const OPTIONS = [
  "version",
  "outputs",
  "id",
  "priority",
  "queueTimeout",
  "parameters",
  "sequence",
  "compression",
  "transport",
  "signal",
  "timeout",
  "headers",
];

export function toRequest(model: Model | string, given: InferInputs, options: InferOptions): InferRequest {
  checkOptions(options);
  const named = nameOf(model, options);
  const inputs = checkedInputs(named.name, given);
  if (typeof model !== "string") checkDeclared(model, inputs);
  return {
    model: named,
    id: options.id ?? "",
    parameters: parametersOf(options),
    inputs,
    outputs: outputsOf(options),
  };
}

export function mismatch(model: string, problem: string): TensorlaneError {
  return contractMismatch(`Model "${model}" ${problem}.`);
}

function checkOptions(options: InferOptions): void {
  for (const name in options) {
    if (!OPTIONS.includes(name))
      throw invalidConfig(`A model call has no option "${name}". It has ${quoteAll(OPTIONS)}.`);
  }
  const { id = "", transport = "stream", compression } = options;
  if (typeof id !== "string") throw invalidConfig("id must be text.");
  if (transport !== "stream" && transport !== "unary")
    throw invalidConfig('transport must be "stream" or "unary".');
  checkCompression(compression);
}

function checkedInputs(model: string, inputs: unknown): InferRequest["inputs"] {
  if (!isPlainObject(inputs))
    throw mismatch(model, `takes tensors by input name, but was given ${kindOf(inputs)}`);
  const present = Object.entries(inputs).filter(([, input]) => input !== undefined);
  for (const [name, input] of present) {
    if (!(input instanceof Tensor || isSharedTensor(input))) {
      throw mismatch(model, `takes input "${name}" as a Tensor, but was given ${kindOf(input)}`);
    }
    // A buffer that was transferred, or a shape that was changed, since the tensor was made.
    if (
      input instanceof Tensor &&
      !(input.shape.every(isSize) && input.data.length === elementCount(input.shape))
    ) {
      throw mismatch(model, `was given an input "${name}" whose data no longer fills its shape`);
    }
  }
  return Object.fromEntries(present) as InferRequest["inputs"];
}

function isSharedTensor(input: unknown): input is SharedTensor {
  if (!isSpan(input)) return false;
  const { datatype, shape } = input as Partial<SharedTensor>;
  return isDatatype(datatype) && Array.isArray(shape) && shape.every(isSize);
}

function isSpan(span: unknown): span is SharedMemorySpan {
  return (
    isPlainObject(span) && typeof span.region === "string" && [span.byteSize, span.offset ?? 0].every(isSize)
  );
}

/** Only the server knows which inputs are optional, so it checks for missing and undeclared ones. */
function checkDeclared({ name: model, inputs: declared }: Model, inputs: InferRequest["inputs"]): void {
  for (const [name, spec] of Object.entries(declared)) {
    const given = inputs[name];
    if (given && !fits(given, spec)) throw wrongInput(model, name, spec, given);
  }
}

export function wrongInput(
  model: string,
  name: string,
  spec: TensorSpec,
  given: TensorSpec,
): TensorlaneError {
  const unbatched = given.datatype === spec.datatype && shapesMatch([1, ...given.shape], spec.shape);
  const advice = unbatched ? `. Add the batch dimension: ${formatShape([1, ...given.shape])}` : "";
  return mismatch(
    model,
    `takes input "${name}" as ${formatSpec(spec)}, but was given ${formatSpec(given)}${advice}`,
  );
}

function parametersOf({
  parameters = NONE,
  priority,
  queueTimeout,
  sequence,
}: InferOptions): InferParameters {
  for (const name in parameters) {
    if (RESERVED.test(name)) {
      throw invalidConfig(
        `The parameter "${name}" is reserved. Use the options priority, queueTimeout and sequence.`,
      );
    }
  }
  if (priority === undefined && queueTimeout === undefined && sequence === undefined) return parameters;
  if (priority !== undefined && !isCount(priority))
    throw invalidConfig("priority must be a whole number from 1, which goes first.");
  return {
    ...parameters,
    ...(priority && { priority }),
    ...(queueTimeout !== undefined && {
      timeout: Math.ceil(checkedDuration("queueTimeout", queueTimeout, FINITE) * 1000),
    }),
    ...(sequence && sequenceParameters(sequence)),
  };
}

function outputsOf({ outputs }: InferOptions): InferRequest["outputs"] {
  if (outputs === undefined) return NONE;
  if (typeof outputs !== "object") throw invalidConfig('outputs must list names, as in ["scores"].');
  const wanted = Array.isArray(outputs)
    ? outputs.map((name: string) => [name, true] as const)
    : Object.entries(outputs);
  return Object.fromEntries(wanted.flatMap(([name, how]) => (how ? [[name, outputParameters(how)]] : [])));
}

function outputParameters(how: OutputRequest): InferParameters {
  if (how === true) return NONE;
  if (isSpan(how)) return sharedMemoryParameters(how);
  if (isCount(how.classification)) return { classification: how.classification };
  throw invalidConfig(
    "Ask for an output with true, with a classification above 0, or with a region and a byteSize.",
  );
}

export function nameOf(model: Model | string, { version }: ModelCallOptions = {}): ModelName {
  const named: Partial<ModelName> | undefined = typeof model === "string" ? { name: model } : model;
  if (typeof named?.name !== "string" || named.name === "") {
    throw new TensorlaneError("invalid_config", "Give a model's name, or its declaration from model().");
  }
  return { name: named.name, version: version === undefined ? named.version : String(version) };
}

interface RequestContext {
  readonly model: Model | string;
  readonly request: InferRequest;
  readonly config: ModelConfig | undefined;
  /** All, if it is empty. */
  readonly wanted: InferRequest["outputs"];
  /** False on a stream, whose replies may lack some. */
  readonly whole: boolean;
}

/** Keeps the wanted outputs, and checks them against the model's declaration. */
export function toResult(
  reply: InferReply,
  { model, request, config, wanted, whole }: RequestContext,
): InferResult {
  const asked = Object.entries(wanted);
  if (asked.length === 0) return reply;
  const modelName = request.model.name;
  const [declared, optional = {}]: [TensorSpecs, TensorSpecs?] =
    typeof model === "string" ? [{}] : [allOutputs(model), model.optionalOutputs];
  const batched = config?.maxBatchSize
    ? config.input.find((input) => !input.isShapeTensor && !input.optional)
    : undefined;
  const rows = batched && request.inputs[batched.name]?.shape[0];
  const given = restoreRanks(
    reply.outputs,
    declared,
    rowsOfReply(rows, config?.modelTransactionPolicy?.decoupled),
  );
  const outputs: Record<string, Tensor> = {};
  let classes: Record<string, Classification[][]> | undefined;
  for (const [name, { classification }] of asked) {
    const tensor = classification ? reply.outputs[name] : given[name];
    const spec = declared[name];
    if (tensor === undefined) {
      if (!whole || reply.shared?.[name] || Object.hasOwn(optional, name)) continue;
      throw mismatch(modelName, `returned no output "${name}". ${whyMissing(config?.responseCache?.enable)}`);
    }
    if (classification) (classes ??= {})[name] = classesOf(tensor);
    else if (spec && !fits(tensor, spec)) {
      throw mismatch(
        modelName,
        `is declared with output "${name}" as ${formatSpec(spec)}, but returned ${formatSpec(tensor)}`,
      );
    }
    outputs[name] = tensor;
  }
  return { ...reply, outputs, ...(classes && { classes }) };
}

/** Each element is `score:index[:label]`, and a label may hold colons. */
function classesOf(tensor: Tensor): Classification[][] {
  const all = tensor.toStrings().map((element) => {
    const [score = "", index, ...label] = element.split(":");
    const parsed = { score: Number(score.replace("inf", "Infinity")), index: Number(index) };
    return label.length > 0 ? { ...parsed, label: label.join(":") } : parsed;
  });
  const width = tensor.shape.at(-1) || 1;
  return Array.from({ length: all.length / width }, (_, row) => all.slice(row * width, (row + 1) * width));
}
