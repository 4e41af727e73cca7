/** Runs one task of a stage, and decides what the run does next. */
import { TensorlaneError } from "../../core/errors.js";
import type { Lifetime } from "../../core/util/lifetime.js";
import { isObject, isPassedByReference, passByReference } from "../../core/value/copy.js";
import { Interruption } from "../errors.js";
import type { StageTask } from "../task-id.js";
import { enterNode, failFrame, failNode, finishChild, joinNode } from "./child-plans.js";
import { type Changes, fill, finishStage, locate, nodeAt, type Position, scopeAt, stepAt } from "./frames.js";
import { parseResult, resultOf, runNodes } from "./interpreter.js";
import type { BlockPlan } from "./loaded-plan.js";
import type { Scope, TaskContext } from "./step.js";

/** What a task has to record: the run's output, or what follows from it. */
export type TaskResult = { readonly output: unknown } | Changes;

/** Throws the error that fails the run, if no node around the task catches it. */
export async function runTask(
  plan: BlockPlan,
  id: StageTask,
  task: TaskContext,
  lifetime: Lifetime,
): Promise<TaskResult> {
  exemptResources(task);
  const position = locate(plan, id) as Position;
  const outer = { task, lifetime };
  if (position.frame.parent === undefined && position.stage.children === undefined)
    return runStage(position, scopeAt(position, outer));
  if (id.part === "timeout") return failNode(position, timeoutError(position), outer);

  const expiry = await firstExpiry(position, id, task);
  const hasExpired = (): boolean => expiry !== undefined && task.recorder.now() >= expiry.at;
  let cancelTimer: (() => void) | undefined;
  let timedOut = hasExpired();
  try {
    return await lifetime.run(async (own) => {
      const expire = (): void => {
        timedOut = true;
        own.abort(timeoutError((expiry as Expiry).of));
      };
      const checkExpiry = (): void => {
        if (hasExpired()) expire();
        if (own.reason !== undefined) throw own.reason;
      };
      checkExpiry();
      // The timeout's own job may find every slot taken by the tasks that it should stop.
      if (expiry !== undefined) cancelTimer = own.time.after(expiry.at - task.recorder.now(), expire);
      const scope = scopeAt(position, { task, lifetime: own });
      if (position.stage.children === undefined) return runStage(position, scope, checkExpiry);
      return id.part === "join" ? joinNode(position, scope) : enterNode(position, scope);
    });
  } catch (thrown) {
    if (thrown instanceof Interruption || !lifetime.active) throw thrown;
    if (timedOut && expiry !== undefined) return failNode(expiry.of, timeoutError(expiry.of), outer);
    return position.stage.children
      ? failNode(position, thrown, outer)
      : failFrame(position.frame, thrown, outer);
  } finally {
    cancelTimer?.();
  }
}

async function runStage(position: Position, scope: Scope, checkExpiry?: () => void): Promise<TaskResult> {
  const { frame, stage } = position;
  await fill(position, scope);
  const finished = await runNodes(scope);
  checkExpiry?.();
  if (finished === undefined && !stage.last) return finishStage(position, scope.table);
  const { graph, block } = frame.plan;
  const { value, isShared } = resultOf(block, scope.table, finished);
  const output = block === graph.body ? await parseResult(graph, value, isShared) : value;
  return frame.parent === undefined ? { output } : finishChild(frame, output, scope);
}

interface Expiry {
  readonly of: Position;
  readonly at: number;
}

/** The first of the timeouts that are running around a task. */
async function firstExpiry(
  position: Position,
  { part }: StageTask,
  task: TaskContext,
): Promise<Expiry | undefined> {
  const timed: Position[] = [];
  for (let at = part === "join" ? position : position.frame.parent; at !== undefined; at = at.frame.parent)
    if (nodeAt(at).options.timeout !== undefined) timed.unshift(at);
  if (timed.length === 0) return undefined;
  const times = await task.dueTimes(timed.map(({ path }) => `${path}.timeout`));
  const expiries = timed.flatMap((of, index) =>
    times[index] === undefined ? [] : [{ of, at: times[index] }],
  );
  return expiries.sort((a, b) => a.at - b.at)[0];
}

function timeoutError(position: Position): TensorlaneError {
  const { timeout } = nodeAt(position).options;
  const message = `Step "${stepAt(position)}" took longer than its timeout${timeout ? ` of ${timeout} ms` : ""}.`;
  return new TensorlaneError("deadline_exceeded", message);
}

/** A step may pass a resource on to the next, and a plain object must still be that resource there. */
function exemptResources({ resources }: TaskContext): void {
  for (const byName of resources.values()) {
    if (!isObject(byName) || isPassedByReference(byName)) continue;
    for (const resource of Object.values(passByReference(byName)))
      if (isObject(resource)) passByReference(resource);
  }
}
