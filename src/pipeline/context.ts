/** What steps, guards and `onEnd` receive at run time. */

import type { ErrorInfo } from "../core/errors.js";
import type { InputProblems } from "./input-problems.js";
import type { Model, OutputsOf } from "./model.js";
import type { ModelCallOptions } from "./options.js";

/** The second argument of a step's function. */
export interface StepContext<Resources = unknown> {
  /** Aborts when the result is no longer needed: on cancellation, a timeout, or the failure of another step. */
  readonly signal: AbortSignal;
  /** The id of the run that the step belongs to. */
  readonly runId: string;
  /** 1 on the first try. It counts both retries and repeats after a crash. */
  readonly attempt: number;
  /**
   * The same whenever this step of this run repeats, after a retry or a crash, and different for each item of a map.
   * Steps run at least once, so pass it to services with side effects.
   */
  readonly idempotencyKey: string;
  /**
   * When the run was submitted, in milliseconds since 1970 by this process's clock. A `retry()` keeps the first run's
   * time. The runs of a batch have the time at which its result file was first started, or with no file the call.
   */
  readonly submittedAt: number;
  /** The values of the pipeline's `resources`, by name. */
  readonly resources: Resources;
  /** Emits a `step.partial` event with this value, which must be serialisable. */
  readonly emit: (value: unknown) => void;
  /**
   * Calls a model, as `p.infer` does, for a step that decides as it runs what to call or how often. The call ends with
   * the step, and its inputs must not change until it settles. List the model in the step's option `models`.
   *
   * @example
   * p.step("classify", { pixels }, (inputs, { infer }) => infer(classifier, inputs), { models: [classifier] });
   */
  readonly infer: <M extends Model, Inputs>(
    model: M,
    inputs: [InputProblems<M, Inputs>] extends [never] ? Inputs : InputProblems<M, Inputs>,
    options?: ModelCallOptions,
  ) => Promise<OutputsOf<M>>;
}

/** The second argument of a guard's function. */
export interface GuardContext<Resources = unknown, Output = never> extends StepContext<Resources> {
  /** Return this from the guard to end the run, successfully, with `output`. The pipeline needs an `output` schema. */
  readonly finish: (output: Output) => Finished;
}

/** A guard's decision to end the run. */
export class Finished {
  readonly #output: unknown;

  constructor(output: unknown) {
    this.#output = output;
  }

  /** @internal */
  get output(): unknown {
    return this.#output;
  }
}

/** How a run ended, as `onEnd` receives it: with its output, or with its error. */
export type Outcome<Output = unknown> =
  | { readonly status: "succeeded"; readonly output: Output }
  | { readonly status: "failed" | "cancelled"; readonly error: ErrorInfo };

/** The second argument of a pipeline's `onEnd`. */
export interface EndContext<Resources = unknown>
  extends Omit<StepContext<Resources>, "emit" | "infer" | "submittedAt"> {
  /** The labels that the run was submitted with. */
  readonly labels: Readonly<Record<string, string>>;
}

/** The result for one item of a map with `onError: "collect"`: its value, or its error. */
export type ItemResult<T> = { ok: true; value: T } | { ok: false; error: ErrorInfo };
