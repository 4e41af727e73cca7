import { type Block, graphsIn, nodesByPath } from "../pipeline/graph.js";
import { graphOf, type Pipeline } from "../pipeline/handle.js";
import type { WorkOptions } from "../runtime/options.js";
import { createRuntime, type Runtime } from "../runtime/runtime.js";
import { checkShape, oneOf } from "./checks.js";
import { type FakeModel, FakeModels } from "./fake-model.js";
import { type Fault, Faults } from "./faults.js";
import { type FakeStep, TestHarness } from "./harness.js";

export interface TestRuntimeOptions
  extends Pick<WorkOptions, "resources" | "options" | "concurrency" | "outageWait" | "onError"> {
  readonly pipelines: readonly Pipeline[];
  /** A call to any other model fails its run at once. */
  readonly models?: readonly FakeModel[];
  /** Functions that run in place of nodes, by path. */
  readonly steps?: Readonly<Record<string, FakeStep>>;
  readonly faults?: readonly Fault[];
}

export interface TestRuntime extends Runtime {
  /** The arguments of each time that a step ran, in order; for a model call, its inputs. */
  calls(step: string): unknown[];
}

/**
 * An in-process runtime that reaches no model. It serialises each step's value, and fails a run whose step changes
 * its arguments.
 */
export function createTestRuntime(given: TestRuntimeOptions): TestRuntime {
  checkShape(given);
  const { pipelines, models = [], steps = {}, faults = [], ...work } = given;
  const graphs = pipelines.map(graphOf);
  const known = oneOf(
    "step",
    graphs.flatMap(({ body }) => stepsIn(body)),
  );
  for (const step of [...Object.keys(steps), ...faults.map((fault) => fault.step)]) known(step);
  const resources = graphs.flatMap(graphsIn).flatMap((graph) => Object.keys(graph.resources));
  Object.keys(work.resources ?? {}).forEach(oneOf("resource", resources));

  const harness = new TestHarness(new FakeModels(models), new Map(Object.entries(steps)), new Faults(faults));
  const runtime = createRuntime({ ...work, pipelines, harness });
  return Object.assign(runtime, { calls: (step: string) => [...(harness.calls.get(known(step)) ?? [])] });
}

/** A spread map is jobs, and only the nodes inside it run as steps. */
function stepsIn(body: Block): string[] {
  return nodesByPath(body).flatMap(([path, node]) =>
    node.kind === "map" && node.spread && body.nodes.includes(node) ? [] : [path],
  );
}
