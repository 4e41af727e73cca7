/**
 * Runs the nodes that hold a cut, with the same meaning that interpreter.ts gives them in memory. One task enters the node
 * and opens its children. The task that finishes or fails a child decides what follows, in its own commit.
 */
import type { ErrorCode } from "../../core/errors.js";
import type { ItemResult } from "../../pipeline/context.js";
import type { MapDetail, Node } from "../../pipeline/graph.js";
import { slotsOf } from "../../pipeline/ref.js";
import { roundsOf } from "../../pipeline/settings.js";
import type { Advance } from "../ports/run-store.js";
import { type SpentLimits, spentKey } from "../run/move.js";
import { stagePath } from "../task-id.js";
import {
  type Changes,
  childFrame,
  childKey,
  encodeStored,
  type Frame,
  fill,
  finishStage,
  loadIfStored,
  loadValues,
  NO_VALUES,
  nodeAt,
  openAt,
  type Position,
  scopeAt,
  stateKey,
  stepAt,
} from "./frames.js";
import {
  asList,
  evaluate,
  fallsBackOn,
  isCatchable,
  isLastRound,
  type LoopArgs,
  MAP_CONCURRENCY,
  refuser,
} from "./interpreter.js";
import { beginSleep, beginWait, endSleep, endWait } from "./pauses.js";
import {
  attributeToStep,
  logCompleted,
  logFailure,
  logSkipped,
  logStep,
  runAttempt,
  type Scope,
  siteOf,
} from "./step.js";

const SPREAD_CONCURRENCY = 1000;

/** What a node keeps while its children run. */
interface NodeState {
  /** Of its first try. */
  readonly startedAt: number;
  /** Of a map. */
  readonly width?: number;
  /** Of a loop. */
  readonly max?: number;
  readonly args?: unknown;
}

type TaskScope = Pick<Scope, "task" | "lifetime">;

/** Tells what `begin` made from a node's value. */
class Begun {
  readonly changes: Changes;
  readonly state: Partial<NodeState>;

  constructor(changes: Changes, state: Partial<NodeState> = {}) {
    this.changes = changes;
    this.state = state;
  }
}

export async function enterNode(position: Position, scope: Scope): Promise<Changes> {
  const { task } = scope;
  const node = nodeAt(position);
  const site = siteOf(node, scope, position.tries);
  const startedAt = position.tries === 1 ? task.claim.readyAt : await startOf(position, scope);
  if (position.tries === 1) logStep(site, { type: "step.started" });
  const spent = await spentBeforeMove(position, scope);
  const tries = Math.min(spent?.tries ?? 1, node.options.retry?.attempts ?? 1);
  if (tries > position.tries) {
    const open = [{ task: stagePath(position.frame.path, position.stage.index, tries) }];
    return { values: NO_VALUES, advance: { open } };
  }
  await fill(position, scope, slotsOf(node.args));
  const entry = task.recorder.entry(site.step, node.kind, scope.index);
  const begun = await runAttempt(node, site, entry, (_, current) =>
    evaluate(node, current, (_, args) => begin(position, args, scope)),
  );
  // A `when` that takes no branch has its value at once, as does a node that a test has replaced.
  if (!(begun instanceof Begun)) return completeNode(position, begun, startedAt, scope);

  const { values, advance } = begun.changes;
  const state = encodeStored({ ...begun.state, startedAt }, `The args of step "${site.step}"`, site.step);
  const { timeout } = node.options;
  const since = (spent?.tries === position.tries ? spent.since : undefined) ?? task.claim.readyAt;
  const until = since + Math.ceil(timeout ?? Number.POSITIVE_INFINITY);
  const timers = Number.isSafeInteger(until)
    ? [openAt(task.spec, `${position.path}.timeout`, { since, until })]
    : [];
  if (node.kind === "wait" || node.kind === "sleep") task.recorder.pause = node.kind;
  return {
    values: new Map([...values, [stateKey(position), state]]),
    advance: { ...advance, open: [...(advance.open ?? []), ...timers] },
  };
}

async function spentBeforeMove(position: Position, { task }: TaskScope): Promise<SpentLimits | undefined> {
  const { timeout, retry } = nodeAt(position).options;
  if (!task.spec.generation || (timeout ?? retry) === undefined) return undefined;
  const key = spentKey(task.spec, position.path, stepAt(position), position.frame.index);
  return (await loadIfStored([key], task))[0]?.value as SpentLimits | undefined;
}

async function begin(position: Position, args: unknown, scope: Scope): Promise<Begun | undefined> {
  const node = nodeAt(position);
  switch (node.kind) {
    case "map":
      return beginMap(node, position, asList(args));
    case "when":
    case "split": {
      const { index, value } = await node.choose(args);
      for (const [at, { nodes }] of node.branches.entries()) if (at !== index) logSkipped(scope, nodes);
      return index < node.branches.length ? new Begun(openChild(position, index, value)) : undefined;
    }
    case "loop": {
      const { initial, max, args: forUntil } = args as LoopArgs;
      const state = { max: roundsOf(max, refuser(stepAt(position))), args: forUntil };
      return new Begun(openChild(position, 0, { state: initial, round: 0 }), state);
    }
    case "wait":
      return new Begun(await beginWait(node, position, args, scope));
    case "sleep":
      return new Begun(await beginSleep(position, args, scope));
    default:
      return new Begun(openChild(position, 0, args));
  }
}

function beginMap(node: Node<MapDetail>, position: Position, items: readonly unknown[]): Begun {
  const { path, stage } = position;
  const step = stepAt(position);
  const width = items.length;
  const values = new Map<string, Uint8Array>();
  for (const [index, item] of stage.children?.[0]?.readsParameter ? items.entries() : [])
    values.set(childKey(position, index), encodeStored(item, `Item ${index} of map "${step}"`, step));
  const window = Math.min(node.concurrency ?? (node.spread ? SPREAD_CONCURRENCY : MAP_CONCURRENCY), width);
  const advance = width > 0 ? { range: { path, width, window } } : { open: [{ task: `${path}.join` }] };
  return new Begun({ values, advance }, { width });
}

/** `close` is the path of the child that it follows. */
function openChild(position: Position, child: number, parameter: unknown, close?: string): Changes {
  const { plan, path } = childFrame(position, child);
  const step = stepAt(position);
  const advance = { close, open: [{ task: path }] };
  if (!plan.readsParameter) return { values: NO_VALUES, advance };
  const bytes = encodeStored(parameter, `What step "${step}" passes to the steps inside it`, step);
  return { values: new Map([[childKey(position, child), bytes]]), advance };
}

/** Gathers a map's items, or ends a wait or a sleep. */
export async function joinNode(position: Position, scope: Scope): Promise<Changes> {
  const node = nodeAt(position);
  const { width = 0, startedAt } = await loadState(position, scope);
  if (node.kind === "sleep") return completeNode(position, await endSleep(position, scope), startedAt, scope);
  if (node.kind === "wait") {
    const ended = await endWait(node, position, scope);
    if ("value" in ended) return completeNode(position, ended.value, startedAt, scope);
    scope.task.recorder.pause = "wait";
    return ended;
  }
  const keys = Array.from({ length: isRead(position) ? width : 0 }, (_, index) => childKey(position, index));
  return completeNode(
    position,
    keys.length === 0 ? [] : await loadValues(keys, scope.task),
    startedAt,
    scope,
  );
}

/** Passes the result of a child plan to the node that opened it. */
export async function finishChild(frame: Frame, value: unknown, scope: Scope): Promise<Changes> {
  const position = frame.parent as Position;
  const node = nodeAt(position);
  if (node.kind === "map") return recordItem(frame, node.collect ? { ok: true, value } : value);
  const { startedAt, max = 0, args } = await loadState(position, scope);
  const round = frame.child;
  if (node.kind === "loop") {
    const site = siteOf(node, scope, position.tries);
    const entry = scope.task.recorder.entry(site.step, node.kind, position.frame.index);
    // As an attempt, so that an outage in `until` is waited for, as it is in memory.
    const test = (): Promise<boolean> => isLastRound(node, site.step, { state: value, round, max, args });
    if (!(await runAttempt(node, site, entry, test)))
      return openChild(position, round + 1, { state: value, round: round + 1 }, frame.path);
  }
  return completeNode(
    position,
    value,
    startedAt,
    scope,
    node.kind === "fallback" && round === 0 ? node.branches[1].nodes : [],
  );
}

function recordItem({ parent, path, child, plan }: Frame, result: unknown): Changes {
  const position = parent as Position;
  const step = stepAt(position);
  const bytes = encodeStored(
    isRead(position) ? result : undefined,
    `The result of item ${child} of map "${step}"`,
    step,
  );
  const count = `recorded:${position.path}`;
  const advance: Advance = {
    // An item of one stage has only its own value, which the result replaces.
    close: plan.stages.length > 1 ? path : undefined,
    count,
    open: [{ task: `${position.path}.join`, when: [[count, `width:${position.path}`]] }],
  };
  return { values: new Map([[childKey(position, child), bytes]]), advance };
}

function isRead(position: Position): boolean {
  return position.stage.stores.length > 0 || nodeAt(position).options.emit !== undefined;
}

async function loadState(position: Position, { task }: TaskScope): Promise<NodeState> {
  return (await loadValues([stateKey(position)], task))[0] as NodeState;
}

/** A node that fails as it is entered has no state yet, and a time is not worth failing for. */
async function startOf(position: Position, { task }: TaskScope): Promise<number> {
  const [stored] = await loadIfStored([stateKey(position)], task).catch(() => []);
  return (stored?.value as NodeState | undefined)?.startedAt ?? task.claim.readyAt;
}

function recordEnd(position: Position, startedAt: number, { task }: TaskScope, error?: ErrorCode): void {
  task.recorder.endDurable({
    step: stepAt(position),
    kind: nodeAt(position).kind,
    index: position.frame.index,
    // The node may have begun in the run that this one retries.
    startedAt: Math.max(startedAt, task.spec.createdAt),
    attempts: position.tries,
    error,
  });
}

async function completeNode(
  position: Position,
  value: unknown,
  startedAt: number,
  outer: TaskScope,
  skipped: readonly Node[] = [],
): Promise<Changes> {
  const node = nodeAt(position);
  const scope = scopeOfNode(position, outer);
  logSkipped(scope, skipped);
  await logCompleted(node, siteOf(node, scope, position.tries), value, scope.task.recorder.now() - startedAt);
  scope.table.publish(node.path, value);
  const changes = finishStage(position, scope.table, position.path);
  recordEnd(position, startedAt, scope);
  return changes;
}

/** Passes a child plan's failure to the node that opened it. Throws it at the top level. */
export async function failFrame(frame: Frame, error: unknown, outer: TaskScope): Promise<Changes> {
  const { parent } = frame;
  if (parent === undefined) throw error;
  const node = nodeAt(parent);
  if (isCatchable(error, outer)) {
    if (node.kind === "map" && node.collect)
      return recordItem(frame, { ok: false, error: error.toJSON() } satisfies ItemResult<unknown>);
    if (node.kind === "fallback" && frame.child === 0 && fallsBackOn(error))
      return openChild(parent, 1, undefined, frame.path);
  }
  return failNode(parent, error, outer);
}

/** Tries a node again, under a new path, or fails the frame that it is in. */
export async function failNode(position: Position, thrown: unknown, outer: TaskScope): Promise<Changes> {
  const { frame, stage, tries, path } = position;
  const node = nodeAt(position);
  const error = attributeToStep(thrown, node, stepAt(position));
  const pause = logFailure(node, scopeOfNode(position, outer), tries, error);
  const startedAt = await startOf(position, outer);
  if (pause === undefined) {
    recordEnd(position, startedAt, outer, error.code);
    return failFrame(frame, error, outer);
  }
  if (pause > 0) outer.task.recorder.pause = "backoff";
  const task = stagePath(frame.path, stage.index, tries + 1);
  const since = Math.floor(outer.task.recorder.now());
  const open = [
    pause === 0 ? { task } : openAt(outer.task.spec, task, { since, until: since + Math.ceil(pause) }),
  ];
  const state = encodeStored({ startedAt } satisfies NodeState, "A node's state", undefined);
  return {
    values: new Map([[stateKey({ ...position, path: task }), state]]),
    advance: { close: path, open },
  };
}

/** A node's own events are stored only with a commit, since no `stage.retried` supersedes them. */
function scopeOfNode(position: Position, outer: TaskScope): Scope {
  // Work that was abandoned may end later, while the task records its failure.
  if (!outer.lifetime.active) throw outer.lifetime.reason;
  outer.task.events.keepForCommit();
  return scopeAt(position, outer);
}
