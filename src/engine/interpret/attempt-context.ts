import type { Lifetime } from "../../core/util/lifetime.js";
import type { StepContext } from "../../pipeline/context.js";
import { inferInStep } from "./model-calls.js";
import { type Attempt, logPartial } from "./step.js";

/** The `ctx` of a step's function. Every field is its own, so that it can be spread. */
export class AttemptContext implements StepContext {
  /** One getter for all: an object literal with its own takes V8's slow path. */
  static readonly #lazySignal: PropertyDescriptor = {
    enumerable: true,
    get(this: AttemptContext): AbortSignal {
      return this.#lifetime.signal;
    },
  };

  declare readonly signal: AbortSignal;
  readonly runId: string;
  readonly attempt: number;
  readonly idempotencyKey: string;
  readonly submittedAt: number;
  readonly resources: unknown;
  readonly emit: (value: unknown) => void;
  readonly infer: StepContext["infer"];
  readonly #lifetime: Lifetime;

  constructor(current: Attempt) {
    const { task, graph, lifetime, index } = current.scope;
    this.runId = task.spec.id;
    this.attempt = current.attempt;
    this.idempotencyKey = `${task.spec.id}/${current.step}${index.length === 0 ? "" : `/$${index.join(".")}`}`;
    this.submittedAt = task.submittedAt;
    this.resources = task.resources.get(graph);
    // An arrow function here would go in the old generation, and keep the step's values with it.
    this.emit = logPartial.bind(undefined, current);
    this.infer = inferInStep.bind(undefined, current) as StepContext["infer"];
    this.#lifetime = lifetime;
    Object.defineProperty(this, "signal", AttemptContext.#lazySignal);
  }
}
