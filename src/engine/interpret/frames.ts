/** Finds a task's place among a run's child plans, and names, loads and stores the values that pass between its jobs. */
import { TensorlaneError } from "../../core/errors.js";
import { decodeValue, encodeValue } from "../../core/value/codec.js";
import { INPUT, type Node, repeats } from "../../pipeline/graph.js";
import { project, type Slot } from "../../pipeline/ref.js";
import { slotLabel } from "../../plan/layout.js";
import { FatalError } from "../errors.js";
import type { Advance, Commit, Opening } from "../ports/run-store.js";
import type { RunSpec } from "../record.js";
import { doneCounter, type StageTask, stagePath } from "../task-id.js";
import type { BlockPlan, StagePlan } from "./loaded-plan.js";
import { parseInput } from "./schemas.js";
import type { Scope, TaskContext } from "./step.js";
import { addsNothingLarge, ValueTable } from "./values.js";

/** One execution of a plan: the run's own, or that of an item, a round, a branch, a group or a called pipeline. */
export interface Frame {
  readonly plan: BlockPlan;
  /** Empty at the top level. */
  readonly path: string;
  /** The stage that opened it, and which of that stage's children it is. */
  readonly parent: Position | undefined;
  readonly child: number;
  /** These two are as in `Scope`. */
  readonly index: readonly number[];
  readonly failFast: boolean;
}

/** One try of one stage of a frame. */
export interface Position {
  readonly frame: Frame;
  readonly stage: StagePlan;
  readonly tries: number;
  readonly path: string;
}

/** What a task has to record, unless it ends the run. */
export type Changes = Pick<Commit, "values" | "advance">;

export const NO_VALUES: Changes["values"] = new Map();

/** `undefined` if the plan has no such task. */
export function locate(plan: BlockPlan, { outer, stage, tries }: StageTask): Position | undefined {
  let frame: Frame = { plan, path: "", parent: undefined, child: 0, index: [], failFast: false };
  for (const level of outer) {
    const parent = positionIn(frame, level.stage, level.tries);
    if (
      parent?.stage.children?.[repeats(parent.stage) || parent.stage.spread ? 0 : level.child] === undefined
    )
      return undefined;
    frame = childFrame(parent, level.child);
  }
  return positionIn(frame, stage, tries);
}

function positionIn(frame: Frame, index: number, tries: number): Position | undefined {
  const stage = frame.plan.stages[index];
  return stage && { frame, stage, tries, path: stagePath(frame.path, index, tries) };
}

export function childFrame(parent: Position, child: number): Frame {
  const { index, failFast } = parent.frame;
  const node = nodeAt(parent);
  return {
    plan: parent.stage.children?.[repeats(node) ? 0 : child] as BlockPlan,
    path: `${parent.path}.${child}`,
    parent,
    child,
    index: repeats(node) ? [...index, child] : index,
    failFast: failFast || (node.kind === "fallback" && child === 0),
  };
}

/** The one node of a stage that has children. */
export function nodeAt({ stage }: Position): Node {
  return stage.nodes[0] as Node;
}

/** That node's path in events. */
export function stepAt(position: Position): string {
  return position.frame.plan.prefix + nodeAt(position).path;
}

/** A scope with an empty table. From now on the task's events come from this stage. */
export function scopeAt(
  { frame, stage }: Position,
  { task, lifetime }: Pick<Scope, "task" | "lifetime">,
): Scope {
  const { plan, index, failFast } = frame;
  const table = new ValueTable(stage.schedule);
  task.stage = stage.name;
  return { task, lifetime, table, graph: plan.graph, prefix: plan.prefix, index, failFast, isTimed: false };
}

/** The key of a child's parameter. A map's item is replaced by its result. A record of version 1 has them under the map's name. */
export function childKey(parent: Position, child: number): string {
  return parent.stage.blocks === undefined ? `${nodeAt(parent).path}/${child}` : `${parent.path}.${child}`;
}

/** The key of what a stage keeps while its children run. */
export function stateKey(position: Position): string {
  return position.stage.blocks === undefined ? nodeAt(position).path : `${position.path}.state`;
}

/** Puts what the stage reads, or `only` that, into the table. Nothing else keeps a reference to it. */
export async function fill({ frame, stage }: Position, scope: Scope, only?: readonly Slot[]): Promise<void> {
  const { table, task } = scope;
  const { plan, parent } = frame;
  const loads = stage.loads
    .filter(({ slot }) => only?.some(({ key }) => key === slot.key) ?? true)
    .map((load) => storedAs(frame, load));
  const keys = [...new Set(loads.map(({ key }) => key))];
  const isFirst = stage.index === 0;
  if (isFirst && parent !== undefined && plan.readsParameter) keys.push(childKey(parent, frame.child));
  const values = keys.length === 0 ? [] : await loadValues(keys, task);
  for (const { slot, key, depth } of loads)
    table.set(slot, project(values[keys.indexOf(key)], slot.path.slice(depth)));
  if (!isFirst || !plan.readsParameter) return;
  const given = parent === undefined ? decodeValue(task.takeInput() as Uint8Array) : values.at(-1);
  if (plan.block !== plan.graph.body) return table.publish(plan.block.parameter, given);
  const parsed = await parseInput(plan.graph, given, task.spec);
  table.publish(INPUT, parsed);
  if (!addsNothingLarge(given, parsed)) table.markShared(INPUT);
}

/** The stored values that a task is likely to load, apart from the run's input. */
export function keysToLoad(position: Position, { part }: StageTask): string[] {
  if (part !== "whole") return [stateKey(position)];
  const { frame, stage } = position;
  const { parent, plan, child } = frame;
  const keys = stage.loads.map((load) => storedAs(frame, load).key);
  if (parent !== undefined && stage.index === 0 && plan.readsParameter) keys.push(childKey(parent, child));
  if (parent !== undefined && stage.last && !parent.stage.spread) keys.push(stateKey(parent));
  return keys;
}

type Load = StagePlan["loads"][number];

/** The key of the stored value that holds a slot, and how many of the slot's fields lead to that value. */
function storedAs(frame: Frame, { slot, from }: Load): { slot: Slot; key: string; depth: number } {
  const { parent, plan } = frame;
  if (parent === undefined || plan.sources.has(slot.source))
    return { slot, key: slotKey(frame, from), depth: from.path.length };
  // A node reads all that its blocks read from outside them.
  return storedAs(parent.frame, parent.stage.loads.find((load) => load.slot.key === slot.key) as Load);
}

function slotKey({ path }: Frame, { key }: Slot): string {
  return path === "" ? key : `${path}/${key}`;
}

/** Stores what later stages read, and opens each of those that has no other stage left to wait for. */
export function finishStage({ frame, stage }: Position, table: ValueTable, close?: string): Changes {
  const { path, plan } = frame;
  const values = new Map<string, Uint8Array>();
  for (const slot of stage.stores) {
    const step = slot.source === plan.block.parameter ? undefined : plan.prefix + slot.source;
    const what = `"${plan.prefix}${slotLabel(slot)}", which a later stage reads,`;
    values.set(slotKey(frame, slot), encodeStored(table.get(slot), what, step));
  }
  const open = stage.successors.map(
    ({ index, after }): Opening => ({
      task: stagePath(path, index),
      when: after.length > 1 ? after.map((earlier) => [doneCounter(path, earlier), 1]) : undefined,
    }),
  );
  const advance: Advance = { close, count: doneCounter(path, stage.index), open };
  return { values, advance };
}

/** A task that sleeps. An explicit deadline wakes it too, so that the run ends on time. */
export function openAt(
  spec: RunSpec,
  task: string,
  times: { since: number; until: number; answer?: string },
): Opening {
  const { since, until, answer } = times;
  return { task, timer: { since, until, answer, notBefore: wakeTime(spec, until) } };
}

export function wakeTime({ sliding, deadline }: RunSpec, time: number): number {
  return sliding ? time : Math.min(time, deadline);
}

/** No fallback may catch a value that cannot be stored, or a cut would change the run's output. */
export function encodeStored(value: unknown, what: string, step: string | undefined): Uint8Array {
  try {
    return encodeValue(value, what);
  } catch (error) {
    throw error instanceof TensorlaneError ? new FatalError(error.code, error.message, { step }) : error;
  }
}

/** `undefined` for each key that has no value. */
export async function loadIfStored(
  keys: readonly string[],
  task: TaskContext,
): Promise<({ value: unknown } | undefined)[]> {
  try {
    return (await task.load(keys)).map((bytes) => bytes && { value: decodeValue(bytes) });
  } catch (error) {
    throw error instanceof TensorlaneError
      ? new FatalError(error.code, error.message, { cause: error.cause })
      : error;
  }
}

export async function loadValues(keys: readonly string[], task: TaskContext): Promise<unknown[]> {
  return (await loadIfStored(keys, task)).map((stored, index) => {
    if (stored !== undefined) return stored.value;
    throw new FatalError(
      "not_found",
      `The run's stored value ${keys[index]} is gone. Set Redis's maxmemory-policy to noeviction.`,
    );
  });
}
