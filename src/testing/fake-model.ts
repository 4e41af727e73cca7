import { messageOf, TensorlaneError } from "../core/errors.js";
import type { Tensors } from "../core/tensor/tensor.js";
import { yieldToEventLoop } from "../core/util/slices.js";
import type {
  Inference,
  ModelCall,
  ModelHealth,
  ModelReply,
  ServerStatistics,
} from "../engine/ports/inference.js";
import { Contract } from "../models/calls/contract.js";
import { allOutputs, type Model, type OutputsOf, type TensorsOf } from "../pipeline/model.js";
import type { InferParameters, Sequence } from "../pipeline/options.js";

interface CallInfo {
  readonly parameters?: InferParameters;
  readonly sequence?: Sequence;
  readonly signal: AbortSignal;
}

type Answer<Outputs> = Outputs | PromiseLike<Outputs> | AsyncIterable<Partial<Outputs>>;

/** A stand-in for a model, from `fakeModel`. Pass it to `createTestRuntime` in `models`. */
export interface FakeModel {
  /** The model that it replaces. */
  readonly model: Model;
  /** @internal */
  readonly answer: (inputs: Tensors, call: CallInfo) => Answer<Tensors>;
  /** @internal */
  readonly files: Readonly<Record<string, Uint8Array>>;
}

/**
 * Replaces every model of that name with a function, in steps and in resources. For a decoupled model, give an async
 * generator. Its outputs are checked against the model's declaration, what it throws becomes `model_failed`, and its calls
 * are never merged or split. `files` replaces the model's own, such as its tokenizer.
 *
 * @example
 * const echo = fakeModel(model, ({ input }) => ({ output: input }));
 * const runtime = createTestRuntime({ pipelines: [pipeline], models: [echo] });
 */
export function fakeModel<M extends Model>(
  model: M,
  answer: (inputs: TensorsOf<M["inputs"]>, call: CallInfo) => Answer<OutputsOf<M>>,
  { files = {} }: { readonly files?: Readonly<Record<string, Uint8Array>> } = {},
): FakeModel {
  return { model, answer: answer as unknown as FakeModel["answer"], files };
}

/** Reaches no server and downloads nothing. */
export class FakeModels implements Inference {
  readonly #byName: ReadonlyMap<string, FakeModel>;

  constructor(fakes: readonly FakeModel[]) {
    this.#byName = new Map(fakes.map((fake) => [fake.model.name, fake]));
  }

  /** Throws unless the model is faked. */
  find({ name }: Model): FakeModel {
    const fake = this.#byName.get(name);
    if (fake !== undefined) return fake;
    throw new TensorlaneError(
      "invalid_config",
      `Model "${name}" is not faked. Add fakeModel(model, (inputs) => outputs) to the test runtime's models.`,
    );
  }

  /** A model on a branch that the test never takes needs no fake. */
  async prepare(): Promise<void> {}

  async infer(call: ModelCall): Promise<ModelReply> {
    // It yields as a real call does, or a step that calls in a loop could be neither cancelled nor timed out.
    const answer = await this.#ask(call).finally(yieldToEventLoop);
    if (!isStream(answer)) return checked(call, answer, false);
    throw new TensorlaneError(
      "contract_mismatch",
      `The fake of model "${call.model.name}" is a generator, which only p.stream can call.`,
    );
  }

  async *stream(call: ModelCall): AsyncGenerator<ModelReply> {
    const answer = await this.#ask(call);
    if (!isStream(answer)) return yield checked(call, answer, false);
    try {
      for await (const outputs of answer) yield checked(call, outputs as Tensors, true);
    } catch (error) {
      throw asModelFailure(error);
    }
  }

  async file(model: Model, name: string): Promise<Uint8Array> {
    const bytes = this.find(model).files[name];
    if (bytes !== undefined) return bytes;
    throw new TensorlaneError(
      "invalid_config",
      `The fake of model "${model.name}" has no file "${name}". Give it in fakeModel's option files.`,
    );
  }

  async health(model: Model): Promise<ModelHealth> {
    this.find(model);
    return { status: "ready" };
  }

  async statistics(): Promise<ServerStatistics> {
    return { models: [], failures: new Map() };
  }

  async close(): Promise<void> {}

  async #ask({ model, inputs, parameters, sequence, signal }: ModelCall): Promise<Awaited<Answer<Tensors>>> {
    const { answer } = this.find(model);
    try {
      return await answer(inputs, { parameters, sequence, signal });
    } catch (error) {
      throw asModelFailure(error);
    }
  }
}

function isStream(answer: unknown): answer is AsyncIterable<Partial<Tensors>> {
  return Symbol.asyncIterator in Object(answer);
}

/** A fake that answers what the real model cannot would let a broken pipeline pass. */
function checked(call: ModelCall, outputs: Tensors | undefined, decoupled: boolean): ModelReply {
  const { model } = call;
  const served = { inputs: { ...model.inputs, ...model.optionalInputs }, outputs: allOutputs(model) };
  const optionalInputs = Object.keys(model.optionalInputs ?? {});
  const contract = new Contract(
    model,
    { ...served, optionalInputs, maxBatchSize: 0, decoupled },
    "the test runtime",
  );
  return { outputs: contract.checkOutputs(outputs ?? {}, call), version: model.version ?? "1" };
}

function asModelFailure(thrown: unknown): TensorlaneError {
  if (thrown instanceof TensorlaneError) return thrown;
  return new TensorlaneError("model_failed", messageOf(thrown), { cause: thrown });
}
