import { type ErrorCode, TensorlaneError, toTensorlaneError } from "../core/errors.js";
import { findChange } from "../core/value/changes.js";
import { decodeValue, encodeValue } from "../core/value/codec.js";
import { clone } from "../core/value/copy.js";
import { Interruption } from "../engine/errors.js";
import type { Harness, Interception } from "../engine/ports/harness.js";
import { Finished, type GuardContext } from "../pipeline/context.js";
import { isLeaf, type Node, type NodeKind } from "../pipeline/graph.js";
import type { Answers } from "./answers.js";
import { TestClock } from "./clock.js";
import type { FakeModels } from "./fake-model.js";

/**
 * Runs in place of a node. It gets what `calls` records. A path carries no type, so
 * annotate `args`. Only a guard's context has `finish`.
 */
export type FakeStep = (args: never, context: GuardContext<never, unknown>) => unknown;

/** The field of a node's arguments that a test sees, where the rest are its options. */
const GIVEN: Partial<Record<NodeKind, string>> = {
  infer: "inputs",
  stream: "inputs",
  loop: "initial",
  wait: "shown",
};

/** Replaces, breaks and checks the steps of a test runtime. */
export class TestHarness implements Harness {
  readonly inference: FakeModels;
  readonly answers: Answers;
  readonly time = new TestClock();
  /** How many tries of nodes have begun. */
  attempts = 0;
  readonly calls = new Map<string, unknown[]>();
  readonly #steps: ReadonlyMap<string, FakeStep>;
  readonly #faults: Faults;

  constructor(models: FakeModels, steps: ReadonlyMap<string, FakeStep>, faults: Faults, answers: Answers) {
    this.answers = answers;
    this.inference = models;
    this.#steps = steps;
    this.#faults = faults;
  }

  onWait(runId: string, id: string): void {
    this.answers.onWait(runId, id);
  }

  async intercept(interception: Interception): Promise<unknown> {
    this.attempts++;
    const { step, index } = interception;
    const fault = this.#faults.take(step, index);
    if (fault !== undefined && "error" in fault) throw errorOf(fault.error);
    if (fault?.crash === "before") crash(interception);
    const value = await this.#run(interception);
    if (fault?.crash === "after") crash(interception);
    return value;
  }

  async #run(interception: Interception): Promise<unknown> {
    const { node, step, args } = interception;
    const field = GIVEN[node.kind];
    const given = field === undefined ? args : (args as Record<string, unknown>)[field];
    const calls = this.calls.get(step) ?? [];
    this.calls.set(step, calls);
    calls.push(given);

    const fake = this.#steps.get(step);
    if (fake !== undefined) {
      const standIn = { ...node, kind: node.kind === "guard" ? "guard" : "step", run: fake } as Node;
      return checkedRun(interception, standIn, given);
    }
    if ("model" in node) failRunIfThrows(interception, () => this.inference.find(node.model));
    return isLeaf(node) ? checkedRun(interception, node, args) : interception.proceed(node, args);
  }
}

/** Returns the value as a later stage would read it, whether or not a stage boundary follows. */
async function checkedRun(interception: Interception, node: Node, args: unknown): Promise<unknown> {
  const { step } = interception;
  const own = clone(args, true).value;
  const checkArguments = (): void => {
    const change = findChange(args, own)?.join(".");
    if (change === undefined) return;
    throw new TensorlaneError(
      "step_failed",
      `Step "${step}" changed its argument${change && ` "${change}"`}. Change a copy of it.`,
    );
  };
  let value: unknown;
  try {
    value = await interception.proceed(node, own);
  } finally {
    failRunIfThrows(interception, checkArguments);
  }
  if (value instanceof Finished) return value;
  return failRunIfThrows(interception, () => decodeValue(encodeValue(value, `The value of step "${step}"`)));
}

/** A fallback or a retry that hid such a failure would make the test pass. */
function failRunIfThrows<T>({ step, abort }: Interception, check: () => T): T {
  try {
    return check();
  } catch (thrown) {
    const { code, message } = toTensorlaneError(thrown, "step_failed");
    const error = new TensorlaneError(code, message, { step });
    abort(error);
    throw error;
  }
}

function crash({ abort }: Interception): never {
  const interruption = new Interruption("crash", "The test crashed the worker.");
  abort(interruption);
  throw interruption;
}

interface FaultPlace {
  /** The step's path, such as `recognise/embed`. */
  readonly step: string;
  /** Only this item of each enclosing map, or round of each loop, outermost first. */
  readonly index?: readonly number[];
  /** For how many tries, over all runs. Default: 1. */
  readonly times?: number;
}

/** A failure to inject at a step: an error, or the loss of the worker. A crash keeps the resources. */
export type Fault = FaultPlace &
  (
    | {
        /** The step fails with this in place of running. `"unavailable"` is an outage. */
        readonly error: ErrorCode | Error;
      }
    | {
        /** The worker is lost just before the step runs, or just after, so that its stage repeats. */
        readonly crash: "before" | "after";
      }
  );

/** Returns each fault `times` times. */
export class Faults {
  readonly #left: Map<Fault, number>;

  constructor(faults: readonly Fault[]) {
    for (const fault of faults) checkFault(fault);
    this.#left = new Map(faults.map((fault) => [{ ...fault }, fault.times ?? 1]));
  }

  take(step: string, index: readonly number[]): Fault | undefined {
    for (const [fault, left] of this.#left) {
      if (left === 0 || fault.step !== step || fault.index?.some((at, depth) => index[depth] !== at))
        continue;
      this.#left.set(fault, left - 1);
      return fault;
    }
    return undefined;
  }
}

function errorOf(error: ErrorCode | Error): Error {
  return typeof error === "string" ? new TensorlaneError(error, `The test injected "${error}".`) : error;
}

function checkFault(fault: Fault): void {
  const { times = 1 } = fault;
  const isKnown = "error" in fault ? !("crash" in fault) : ["before", "after"].includes(fault.crash);
  if (isKnown && times > 0 && Math.floor(times) === times) return;
  throw new TensorlaneError(
    "invalid_config",
    `The fault of step "${fault.step}" needs either an error or crash: "before" or "after", and times of 1 or more.`,
  );
}
