/**
 * Runs nodes in memory. `apply` says what each kind of node does. Maps, branches, loops and calls are plain control flow
 * here. child-plans.ts runs those that hold a cut.
 */
import { TensorlaneError } from "../../core/errors.js";
import { kindOf } from "../../core/util/objects.js";
import { clone, copyValue } from "../../core/value/copy.js";
import { Finished, type ItemResult } from "../../pipeline/context.js";
import {
  type Block,
  type BranchDetail,
  type CallDetail,
  type FallbackDetail,
  type Graph,
  isLeaf,
  type LoopDetail,
  type MapDetail,
  type Node,
} from "../../pipeline/graph.js";
import { fillTemplate, slotsOf } from "../../pipeline/ref.js";
import { type Refuse, roundsOf } from "../../pipeline/settings.js";
import { FatalError } from "../errors.js";
import { measureValue } from "../profile-recorder.js";
import { AttemptContext } from "./attempt-context.js";
import { infer, stream } from "./model-calls.js";
import { parseInput, parseOutput } from "./schemas.js";
import {
  type Attempt,
  copierFor,
  logSkipped,
  runNode,
  type Scope,
  shouldYield,
  yieldToEventLoop,
} from "./step.js";
import {
  addsNothingLarge,
  areSeparate,
  type BlockEntry,
  type Forwarded,
  forward,
  Schedule,
  SharedCopies,
  ValueTable,
} from "./values.js";

export const MAP_CONCURRENCY = 32;

/** Runs the nodes of the scope's table, each as soon as it can. Returns a guard's decision to finish, if any. */
export function runNodes(scope: Scope): Promise<Finished | undefined> {
  const { table } = scope;
  const { nodes, dependents } = table.schedule;
  const waits = [...table.schedule.waits];
  let running = 0;
  let finished: Finished | undefined;
  return new Promise((resolve, reject) => {
    const start = (index: number, after?: Node): void => {
      const node = nodes[index] as Node;
      running++;
      runNode(node, scope, evaluate, after)
        .then((value) => {
          table.release(node);
          if (node.kind === "guard" && value instanceof Finished) {
            finished = value;
            const declared = scope.graph.body.nodes;
            logSkipped(scope, declared.slice(declared.indexOf(node) + 1));
          } else {
            table.publish(node.path, value);
            for (const next of dependents[index] ?? [])
              if (--(waits[next] as number) === 0) start(next, node);
          }
          if (--running === 0) resolve(finished);
        })
        .catch(reject);
    };
    for (const [index, count] of table.schedule.waits.entries()) if (count === 0) start(index);
    if (running === 0) resolve(undefined);
  });
}

/** Gives a node its arguments, and runs it with `run`, through the test harness if there is one. */
export function evaluate(node: Node, current: Attempt, run = apply): unknown {
  const { task, index } = current.scope;
  const args = argumentsOf(node, current);
  if (task.host.harness === undefined) return run(node, args, current);
  return task.host.harness.intercept({
    node,
    step: current.step,
    index,
    args,
    proceed: (given, args) => (given === node ? run : apply)(given, args, current),
    abort: (reason) => task.lifetime.abort(reason),
  });
}

/**
 * Copies the arguments for a node that shows them to user code: a step, a guard, a test, or a called pipeline's schema.
 * The rest share them. A node that returns a value that it did not make must copy it, or mark it with `forward`.
 */
function argumentsOf(node: Node, current: Attempt): unknown {
  switch (node.kind) {
    case "step":
    case "guard":
    case "when":
    case "call":
      return copierFor(node, current).fill(node.args);
    case "map":
    case "infer":
    case "stream":
    case "split":
    case "fallback":
    case "group":
    case "loop":
    case "wait":
    case "sleep":
      return fillTemplate(node.args, current.scope.table);
  }
}

function apply(node: Node, args: unknown, current: Attempt): unknown {
  const { scope } = current;
  if (isLeaf(node) && current.entry.listed) {
    const { bytes, tensors } = measureValue("model" in node ? (args as { inputs: unknown }).inputs : args);
    current.entry.bytesIn = bytes;
    current.entry.inputs = tensors;
  }
  switch (node.kind) {
    case "step":
      return scope.task.recorder.call(current.entry, () => node.run(args, new AttemptContext(current)));
    case "guard":
      return scope.task.recorder.call(current.entry, () =>
        node.run(
          args,
          Object.assign(new AttemptContext(current), { finish: (output: unknown) => new Finished(output) }),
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
    case "group":
      return runBlock(node.body, { node, caller: scope.table, lastOf: node }, scope);
    case "loop":
      return runLoop(node, args as LoopArgs, current);
    case "wait":
    case "sleep":
      throw new FatalError("internal", `Step "${current.step}" is not a stage of its own in the run's plan.`);
  }
}

const schedules = new WeakMap<Block, Schedule>();

/** One run of a block. */
interface BlockRun extends BlockEntry {
  /** The node that holds the block. */
  readonly node: Node;
  readonly parameter?: unknown;
  /** Whether something else can reach a part of the parameter. */
  readonly isShared?: boolean;
}

async function runBlock(block: Block, run: BlockRun, scope: Scope): Promise<unknown> {
  const schedule = schedules.get(block) ?? new Schedule(block.nodes, slotsOf(block.result));
  schedules.set(block, schedule);
  const table = new ValueTable(schedule, run);
  table.publish(block.parameter, run.parameter);
  if (run.isShared) table.markShared(block.parameter);
  const { value, isShared } = resultOf(block, table, await runNodes({ ...scope, table }));
  if (isShared) run.caller.markShared(run.node.path);
  return value;
}

export function resultOf({ result }: Block, table: ValueTable, finished: Finished | undefined): Forwarded {
  return finished === undefined
    ? forward(result, table, undefined)
    : { value: finished.output, isShared: true };
}

export function asList(value: unknown): readonly unknown[] {
  if (Array.isArray(value)) return value;
  throw new TensorlaneError("step_failed", `A map needs an array, but was given ${kindOf(value)}.`);
}

async function runMap(node: Node<MapDetail>, items: readonly unknown[], scope: Scope): Promise<unknown[]> {
  const { table: caller } = scope;
  const copies = new SharedCopies(caller.copies, caller.depth);
  const isShared = forward(node.args, caller, node).isShared || !areSeparate(items);
  const results: unknown[] = Array.from({ length: items.length });
  let next = 0;
  const work = async (): Promise<void> => {
    while (next < items.length && scope.lifetime.active) {
      const index = next++;
      results[index] = await runItem(
        { node, caller, copies, parameter: items[index], isShared },
        index,
        scope,
      );
    }
  };
  try {
    await Promise.all(
      Array.from({ length: Math.min(node.concurrency ?? MAP_CONCURRENCY, items.length) }, work),
    );
  } finally {
    // After a failure too: a changed value may have caused it, and a fallback would hide that.
    copies.close();
  }
  return results;
}

async function runItem(
  run: BlockRun & { readonly node: Node<MapDetail> },
  at: number,
  scope: Scope,
): Promise<unknown> {
  const { body, collect } = run.node;
  const index = [...scope.index, at];
  if (!collect) return runBlock(body, run, { ...scope, index });
  try {
    const value = await scope.lifetime.run((lifetime) => runBlock(body, run, { ...scope, index, lifetime }));
    return { ok: true, value } satisfies ItemResult<unknown>;
  } catch (error) {
    if (!isCatchable(error, scope)) throw error;
    return { ok: false, error: error.toJSON() } satisfies ItemResult<unknown>;
  }
}

export interface LoopArgs {
  readonly initial: unknown;
  readonly max: unknown;
  readonly args: unknown;
}

async function runLoop(node: Node<LoopDetail>, given: LoopArgs, { scope, step }: Attempt): Promise<unknown> {
  const settings = { max: roundsOf(given.max, refuser(step)), args: given.args };
  for (let state = given.initial, round = 0; ; round++) {
    // A body with no step would never let a timeout or a cancellation in.
    while (shouldYield()) await yieldToEventLoop(scope.task);
    if (!scope.lifetime.active) throw scope.lifetime.reason;
    const run = { node, caller: scope.table, parameter: { state, round }, isShared: true };
    state = await runBlock(node.body, run, { ...scope, index: [...scope.index, round] });
    if (await isLastRound(node, step, { state, round, ...settings })) return state;
  }
}

/** Throws if the loop has used up its rounds. */
export async function isLastRound(
  { until, returnsAtMax }: LoopDetail,
  step: string,
  { state, round, max, args }: { state: unknown; round: number; max: number; args: unknown },
): Promise<boolean> {
  if (await until(clone(state).value, clone(args).value)) return true;
  if (round + 1 < max || returnsAtMax) return round + 1 >= max;
  return refuser(step)(`took its ${max} rounds, and until is still false. Raise max, or set onMax: "return"`);
}

/** For a setting that is wrong, and was a reference. */
export function refuser(step: string): Refuse {
  return (problem) => {
    throw new TensorlaneError("step_failed", `Step "${step}" ${problem}.`);
  };
}

async function runBranch(node: Node<BranchDetail>, args: unknown, scope: Scope): Promise<unknown> {
  const { index, value } = await node.choose(args);
  const taken = node.branches[index];
  for (const branch of node.branches) if (branch !== taken) logSkipped(scope, branch.nodes);
  if (taken === undefined) return undefined;
  const caller = scope.table;
  const run = { node, caller, lastOf: node, parameter: value, isShared: caller.isShared(node.path) };
  return runBlock(taken, run, scope);
}

async function runFallback(node: Node<FallbackDetail>, scope: Scope): Promise<unknown> {
  const [first, second] = node.branches;
  const caller = scope.table;
  try {
    const value = await scope.lifetime.run((lifetime) =>
      runBlock(first, { node, caller }, { ...scope, lifetime, failFast: true }),
    );
    logSkipped(scope, second.nodes);
    return value;
  } catch (error) {
    if (!isCatchable(error, scope) || !fallsBackOn(error)) throw error;
    return runBlock(second, { node, caller, lastOf: node }, scope);
  }
}

export function fallsBackOn({ code }: TensorlaneError): boolean {
  return code !== "invalid_input" && code !== "cancelled";
}

/** A failure of the work itself, rather than a cancellation or an interruption. */
export function isCatchable(error: unknown, scope: Pick<Scope, "lifetime">): error is TensorlaneError {
  return scope.lifetime.active && error instanceof TensorlaneError && !(error instanceof FatalError);
}

async function runCall(node: Node<CallDetail>, args: unknown, { scope, step }: Attempt): Promise<unknown> {
  const { graph } = node;
  const caller = scope.table;
  const parameter = await parseInput(graph, args, scope.task.spec);
  const isShared = caller.isShared(node.path) || !addsNothingLarge(args, parameter);
  const run = { node, caller, isCall: true, parameter, isShared };
  const result = await runBlock(graph.body, run, { ...scope, graph, prefix: `${step}/` });
  const output = await parseResult(graph, result, caller.isShared(node.path));
  if (!addsNothingLarge(result, output)) caller.markShared(node.path);
  return output;
}

/** An output schema is user code too, whose transforms may change what they are given. */
export function parseResult(graph: Graph, result: unknown, isShared: boolean): Promise<unknown> {
  if (graph.output === undefined) return Promise.resolve(result);
  return parseOutput(
    graph,
    copyValue(result, (part) => (isShared ? part.copy().value : part.original())),
  );
}
