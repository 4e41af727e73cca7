import { closest } from "fastest-levenshtein";
import { invalidConfig } from "../core/errors.js";
import { graphOf, graphsIn, nodesByPath, type Pipeline } from "../pipeline/graph.js";
import type { WorkOptions } from "../runtime/options.js";
import { createRuntime, type Runtime } from "../runtime/runtime.js";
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
  /** Errors and crashes to inject. */
  readonly faults?: readonly Fault[];
}

/** A `Runtime` that also records the arguments of its steps. */
export interface TestRuntime extends Runtime {
  /** The arguments of each time that a step ran, in order; for a model call, its inputs. */
  calls(step: string): unknown[];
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
  const { pipelines, models = [], steps = {}, faults = [], ...work } = given;
  const graphs = pipelines.map(graphOf);
  const known = oneOf(
    "step",
    graphs.flatMap(({ body }) => nodesByPath(body).map(([path]) => path)),
  );
  for (const step of [...Object.keys(steps), ...faults.map((fault) => fault.step)]) known(step);
  const resources = graphs.flatMap(graphsIn).flatMap((graph) => Object.keys(graph.resources));
  Object.keys(work.resources ?? {}).forEach(oneOf("resource", resources));

  const harness = new TestHarness(new FakeModels(models), new Map(Object.entries(steps)), new Faults(faults));
  const runtime = createRuntime({ ...work, pipelines, harness });
  return Object.assign(runtime, { calls: (step: string) => [...(harness.calls.get(known(step)) ?? [])] });
}

const OPTIONS = Object.keys({
  pipelines: true,
  models: true,
  steps: true,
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
  const { pipelines, models = [], steps = {}, faults = [] } = given;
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
}

/** Returns a function that throws for any other name, and suggests the nearest. */
function oneOf(what: string, names: readonly string[]): (name: string) => string {
  return (name) => {
    if (names.includes(name)) return name;
    const nearest = names.find((path) => path.endsWith(`/${name}`)) ?? closest(name, names);
    throw invalidConfig(`There is no ${what} "${name}".${nearest ? ` The nearest is "${nearest}".` : ""}`);
  };
}
