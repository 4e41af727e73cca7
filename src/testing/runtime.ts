import { closest } from "fastest-levenshtein";
import { invalidConfig } from "../core/errors.js";
import type { Duration } from "../core/util/duration.js";
import { graphOf, graphsIn, nodesByPath, type Pipeline } from "../pipeline/graph.js";
import { checkRuntimeOptions, type WorkOptions } from "../runtime/options.js";
import { type Runtime, RuntimeImpl } from "../runtime/runtime.js";
import { Advancer } from "./advance.js";
import { Answers, type FakeAnswer } from "./answers.js";
import { type FakeModel, FakeModels } from "./fake-model.js";
import { type FakeStep, type Fault, Faults, TestHarness } from "./harness.js";

/** Options of `createTestRuntime`. */
export interface TestRuntimeOptions
  extends Pick<WorkOptions, "resources" | "options" | "concurrency" | "outageWait" | "onError"> {
  /** The pipelines under test. */
  readonly pipelines: readonly Pipeline[];
  /** Fakes from `fakeModel`. A call to any other model fails its run at once. */
  readonly models?: readonly FakeModel[];
  /** Functions that run in place of nodes, by path. Any node can be replaced. */
  readonly steps?: Readonly<Record<string, FakeStep>>;
  /** What to answer each wait with as it opens, by path. One that the wait's schema refuses fails the run. */
  readonly answers?: Readonly<Record<string, FakeAnswer>>;
  /** Errors and crashes to inject. */
  readonly faults?: readonly Fault[];
}

/** A `Runtime` that also records the arguments of its steps, and whose clock can skip ahead. */
export interface TestRuntime extends Runtime {
  /**
   * The arguments of each time that a node ran, in order: a model call's inputs, a loop's initial state, what a wait
   * shows, or a sleep's `{ duration, after }`.
   */
  calls(step: string): unknown[];
  /**
   * Resolves once the runs are at rest: each has ended, or can go on only after an answer or a pause. A step whose
   * function is running is waited for.
   */
  settle(): Promise<void>;
  /**
   * Skips this much time. The sleeps, timeouts, backoffs and deadlines that fall in it happen in order, each at its own
   * time, with the runs at rest before each and at the end. `Date.now()` does not change.
   *
   * @example
   * await runtime.advance("2d");
   */
  advance(duration: Duration): Promise<void>;
}

/**
 * Creates an in-process runtime that reaches no model. A model that is not faked (`invalid_config`), a step that changes
 * its arguments (`step_failed`) or a value that is not serialisable (`not_portable`) fails the run at once, past any retry,
 * fallback or `onError`.
 *
 * @example
 * const runtime = createTestRuntime({ pipelines: [pipeline], steps: { lookup: () => ({ price: 10 }) } });
 * await runtime.run(pipeline, input);
 * console.log(runtime.calls("lookup"));
 * await runtime.close();
 */
export function createTestRuntime(given: TestRuntimeOptions): TestRuntime {
  checkShape(given);
  const { pipelines, models = [], steps = {}, answers = {}, faults = [], ...work } = given;
  const graphs = pipelines.map(graphOf);
  const nodes = graphs.flatMap(({ body }) => nodesByPath(body));
  const known = oneOf(
    "step",
    nodes.map(([path]) => path),
  );
  const waits = nodes.flatMap(([path, { kind }]) => (kind === "wait" ? [path] : []));
  Object.keys(answers).forEach(oneOf("wait", waits));
  for (const step of [...Object.keys(steps), ...faults.map((fault) => fault.step)]) known(step);
  const resources = graphs.flatMap(graphsIn).flatMap((graph) => Object.keys(graph.resources));
  Object.keys(work.resources ?? {}).forEach(oneOf("resource", resources));

  const harness = new TestHarness(
    new FakeModels(models),
    new Map(Object.entries(steps)),
    new Faults(faults),
    new Answers(new Map(Object.entries(answers)), () => runtime),
  );
  const options = { ...work, pipelines, harness };
  checkRuntimeOptions(options);
  const runtime: RuntimeImpl = new RuntimeImpl(options);
  const advancer = new Advancer(runtime, harness);
  return Object.assign(runtime, {
    calls: (step: string) => [...(harness.calls.get(known(step)) ?? [])],
    settle: () => advancer.advance(0),
    advance: (duration: Duration) => advancer.advance(duration),
  });
}

const OPTIONS = Object.keys({
  pipelines: true,
  models: true,
  steps: true,
  answers: true,
  faults: true,
  resources: true,
  options: true,
  concurrency: true,
  outageWait: true,
  onError: true,
} satisfies Record<keyof TestRuntimeOptions, true>);

/** Test runners do not check types, and a test whose fake or fault is ignored would pass. */
function checkShape(given: TestRuntimeOptions): void {
  Object.keys(given).forEach(oneOf("option", OPTIONS));
  const { pipelines, models = [], steps = {}, answers = {}, faults = [] } = given;
  if (!(pipelines?.length > 0))
    throw invalidConfig("Give createTestRuntime the pipelines under test, in pipelines.");
  if (!Array.isArray(models) || !models.every((fake) => typeof fake?.model?.name === "string")) {
    throw invalidConfig(
      "models must be a list of fakeModel(model, answer), each with a declared model, not its name.",
    );
  }
  if (!Array.isArray(faults)) throw invalidConfig("faults must be a list.");
  for (const [step, fake] of Object.entries(steps)) {
    if (typeof fake !== "function") throw invalidConfig(`The fake of step "${step}" must be a function.`);
  }
  for (const [wait, answer] of Object.entries(answers)) {
    if (answer === undefined)
      throw invalidConfig(`The answer to wait "${wait}" is undefined. Leave it out to keep the wait open.`);
    if (Object.hasOwn(steps, wait))
      throw invalidConfig(
        `Wait "${wait}" is replaced in steps, so it would never get its answer. Remove one.`,
      );
  }
}

/** Returns a function that throws for any other name, and suggests the nearest. */
function oneOf(what: string, names: readonly string[]): (name: string) => string {
  return (name) => {
    if (names.includes(name)) return name;
    const nearest = names.find((path) => path.endsWith(`/${name}`)) ?? closest(name, names);
    throw invalidConfig(`There is no ${what} "${name}".${nearest ? ` The nearest is "${nearest}".` : ""}`);
  };
}
