/** Runs nodes in memory. Maps, branches and calls are plain control flow here; nothing in them is durable. */
import { TensorlaneError } from "../errors.js";
import { Finished, type ItemResult } from "../pipeline/context.js";
import type { Block, BranchDetail, CallDetail, FallbackDetail, MapDetail, Node } from "../pipeline/graph.js";
import { fillTemplate, slotsOf } from "../pipeline/template.js";
import { kindOf } from "../util/objects.js";
import { isLeaf, runNode } from "./attempts.js";
import { Frame, Schedule } from "./frame.js";
import { infer, stream } from "./model-calls.js";
import { weigh } from "./profile/weigh.js";
import { parseInput, parseOutput } from "./schema-checks.js";
import { logSkipped, type Scope, type Try, TryContext } from "./scope.js";

const MAP_CONCURRENCY = 32;

/** Runs the nodes of the scope's frame, each as soon as it can. Gives a guard's decision to finish, if any. */
export function runNodes(scope: Scope): Promise<Finished | undefined> {
  const { frame } = scope;
  const { nodes, dependents } = frame.schedule;
  const waits = [...frame.schedule.waits];
  let running = 0;
  let finished: Finished | undefined;
  return new Promise((resolve, reject) => {
    const start = (index: number, after?: Node): void => {
      const node = nodes[index] as Node;
      running++;
      runNode(node, scope, evaluate, after)
        .then((value) => {
          frame.release(node);
          if (node.kind === "guard" && value instanceof Finished) {
            finished = value;
            const declared = scope.graph.body.nodes;
            logSkipped(scope, declared.slice(declared.indexOf(node) + 1));
          } else {
            frame.publish(node.path, value);
            for (const next of dependents[index] ?? [])
              if (--(waits[next] as number) === 0) start(next, node);
          }
          if (--running === 0) resolve(finished);
        })
        .catch(reject);
    };
    for (const [index, count] of frame.schedule.waits.entries()) if (count === 0) start(index);
    if (running === 0) resolve(undefined);
  });
}

function evaluate(node: Node, current: Try): unknown {
  const { frame, task, index } = current.scope;
  const args = fillTemplate(node.args, frame);
  if (task.harness === undefined) return apply(node, args, current);
  return task.harness.intercept({
    node,
    step: current.step,
    index,
    args,
    proceed: (node, args) => apply(node, args, current),
    abort: (reason) => task.lifetime.abort(reason),
  });
}

function apply(node: Node, args: unknown, current: Try): unknown {
  const { scope } = current;
  if (isLeaf(node) && current.entry.listed) {
    const { bytes, tensors } = weigh("model" in node ? (args as { inputs: unknown }).inputs : args);
    current.entry.bytesIn = bytes;
    current.entry.inputs = tensors;
  }
  switch (node.kind) {
    case "step":
      return scope.task.recorder.call(current.entry, () => node.run(args, new TryContext(current)));
    case "guard":
      return scope.task.recorder.call(current.entry, () =>
        node.run(
          args,
          Object.assign(new TryContext(current), { finish: (output: unknown) => new Finished(output) }),
        ),
      );
    case "infer":
      return infer(node, args, current);
    case "stream":
      return stream(node, args, current);
    case "map":
      return runMap(node, asList(args), scope);
    case "when":
    case "split":
      return runBranch(node, args, scope);
    case "fallback":
      return runFallback(node, scope);
    case "call":
      return runCall(node, args, current);
  }
}

const schedules = new WeakMap<Block, Schedule>();

async function runBlock(block: Block, parameter: unknown, scope: Scope, outer?: Frame): Promise<unknown> {
  const schedule = schedules.get(block) ?? new Schedule(block.nodes, slotsOf(block.result));
  schedules.set(block, schedule);
  const frame = new Frame(schedule, outer);
  frame.publish(block.parameter, parameter);
  const finished = await runNodes({ ...scope, frame });
  return finished === undefined ? fillTemplate(block.result, frame) : finished.output;
}

export function asList(value: unknown): readonly unknown[] {
  if (Array.isArray(value)) return value;
  throw new TensorlaneError("step_failed", `A map needs an array, but was given ${kindOf(value)}.`);
}

async function runMap(node: MapDetail, items: readonly unknown[], scope: Scope): Promise<unknown[]> {
  const results: unknown[] = Array.from({ length: items.length });
  let next = 0;
  const work = async (): Promise<void> => {
    while (next < items.length && scope.lifetime.active) {
      const index = next++;
      results[index] = await runItem(node, items[index], index, scope);
    }
  };
  await Promise.all(
    Array.from({ length: Math.min(node.concurrency ?? MAP_CONCURRENCY, items.length) }, work),
  );
  return results;
}

export async function runItem(
  { body, collect }: MapDetail,
  item: unknown,
  at: number,
  scope: Scope,
): Promise<unknown> {
  const index = [...scope.index, at];
  if (!collect) return runBlock(body, item, { ...scope, index }, scope.frame);
  try {
    const value = await scope.lifetime.run((lifetime) =>
      runBlock(body, item, { ...scope, index, lifetime }, scope.frame),
    );
    return { ok: true, value } satisfies ItemResult<unknown>;
  } catch (error) {
    if (!isCatchable(error, scope)) throw error;
    return { ok: false, error: error.toJSON() } satisfies ItemResult<unknown>;
  }
}

async function runBranch({ branches, choose }: BranchDetail, args: unknown, scope: Scope): Promise<unknown> {
  const { index, value } = await choose(args);
  const taken = branches[index];
  for (const branch of branches) if (branch !== taken) logSkipped(scope, branch.nodes);
  return taken === undefined ? undefined : runBlock(taken, value, scope, scope.frame);
}

async function runFallback({ branches: [first, second] }: FallbackDetail, scope: Scope): Promise<unknown> {
  try {
    const value = await scope.lifetime.run((lifetime) =>
      runBlock(first, undefined, { ...scope, lifetime, failFast: true }, scope.frame),
    );
    logSkipped(scope, second.nodes);
    return value;
  } catch (error) {
    if (!isCatchable(error, scope) || error.code === "invalid_input" || error.code === "cancelled")
      throw error;
    return runBlock(second, undefined, scope, scope.frame);
  }
}

/** A failure of the work itself, rather than an order from outside to stop. */
function isCatchable(error: unknown, scope: Scope): error is TensorlaneError {
  return scope.lifetime.active && error instanceof TensorlaneError;
}

async function runCall({ graph }: CallDetail, args: unknown, { scope, step }: Try): Promise<unknown> {
  const input = await parseInput(graph, args, scope.task.spec);
  return parseOutput(graph, await runBlock(graph.body, input, { ...scope, graph, prefix: `${step}/` }));
}
