/**
 * Moves a run whose workers a deploy has removed. It keeps its id and starts again from its input, reusing the stored
 * values that are still valid. A node with child plans that was not finished starts again.
 * Its answers, the times of its waits and sleeps, and the tries and timeouts of the nodes around those, stay.
 */
import { getOrCreate } from "../../core/util/objects.js";
import { encodeValue } from "../../core/value/codec.js";
import { type Graph, INPUT } from "../../pipeline/graph.js";
import { slotOf } from "../../pipeline/ref.js";
import { layOut, type StageLayout } from "../../plan/layout.js";
import { enrolmentOf, type Manifest, pinsRuns } from "../../plan/manifest.js";
import type { BlockOutline, NodeOutline } from "../../plan/outline.js";
import { holdsKind, lanesIn, type Stage } from "../../plan/plan.js";
import { Deployment } from "../deployment.js";
import { encodeBatch, type StoredEvent } from "../events.js";
import { type Connection, GONE_GRACE } from "../ports/backend.js";
import type { OpenTicket, Progress } from "../ports/run-store.js";
import { hasEnded, type Kept, pinnedBuild, type RunSpec } from "../record.js";
import { doneCounter, parseStageTask, placeOf } from "../task-id.js";
import { enqueue, firstTicket, isDue, jobFor, type RunState, routeOf } from "./lifecycle.js";

/** Returns whether the run has moved. */
export async function moveIfAbandoned(
  connection: Connection,
  deployment: Deployment,
  { record, tickets }: RunState,
): Promise<boolean> {
  const { runs, jobs, workers, clock } = connection;
  const { spec } = record;
  // A run that sleeps or waits moves only when it wakes.
  const due = hasEnded(record.status) ? [] : tickets.filter((ticket) => isDue(ticket, clock.now()));
  const routes = due.map((ticket) => routeOf(record, ticket));
  const lost = routes.find((route) => deployment.isAbandoned(route, clock.now()));
  const target = lost && deployment.destination(spec);
  if (lost === undefined || target === undefined) return false;
  // `deployment` is from the start of the sweep, and the run's build may have come since.
  if (!(await Deployment.read(connection)).isAbandoned(lost, clock.now())) return false;
  const samePlan = target.fingerprint === spec.fingerprint;
  const keepsStages = stagesFit(spec, target.fingerprint, target.allLanes);
  const manifest = keepsStages ? undefined : await workers.current(spec.pipeline);
  if (!keepsStages && manifest?.fingerprint !== target.fingerprint) return false;

  const kept = manifest && (await keptUnder(connection, spec, manifest, () => runs.readCheckpoints(spec.id)));
  const generation = tickets.reduce((most, ticket) => Math.max(most, ticket.generation), 0) + 1;
  const moved = { ...(manifest ? onPlan(spec, manifest) : spec), kept, generation };
  const build = target.pins && moved.pins ? target.build : undefined;
  const [from, to] = samePlan
    ? [`Build ${pinnedBuild(record)}`, `build ${build}`]
    : [`Plan ${spec.fingerprint}`, `plan ${target.fingerprint}`];
  const reason = `${from} has had no worker for lane "${lost.lane}" in ${GONE_GRACE / 1000} s, so the run has moved to ${to}.`;
  const time = clock.now();
  const events: StoredEvent[] = [{ type: "run.restarted", reason, time }];
  // Only a first task that finds the log empty writes this.
  if ((await runs.readLog(spec.id, 0))?.entries.length === 0) events.unshift({ type: "run.started", time });
  const restart = {
    spec: moved,
    replaces: spec.generation ?? 0,
    build,
    keep: kept?.keys ?? [],
    values: spentLimits(spec, tickets, moved),
    log: [encodeBatch(events)],
  };
  // A refusal may mean that the write succeeded. The sweeper's next check then queues the task.
  if (await runs.restart(restart)) await enqueue(connection, { spec: moved, build }, [firstTicket(moved)]);
  await jobs.remove(tickets.map((ticket) => jobFor(record, ticket)));
  return true;
}

/** How far a node had got with its `retry` and `timeout` when its run moved. */
export interface SpentLimits {
  readonly tries: number;
  /** When the timeout of that try began. */
  since?: number;
}

/** Of each unfinished node that holds a wait or a sleep. It could go on for ever if every deploy started its limits again. */
function spentLimits(spec: RunSpec, tickets: readonly OpenTicket[], moved: RunSpec): Progress["values"] {
  const found = new Map<string, SpentLimits>();
  for (const { task, timer } of tickets) {
    // The path of each stage that the task is under.
    for (const { index: end } of task.matchAll(/\.|$/g)) {
      const path = task.slice(0, end);
      const { stage, index, part } = placeOf(spec, path);
      const { tries } = parseStageTask(path);
      if (
        stage === undefined ||
        !holdsKind([stage], ["wait", "sleep"]) ||
        (tries === 1 && part !== "timeout")
      )
        continue;
      const spent = getOrCreate(
        found,
        spentKey(moved, path, stage.name, index),
        (): SpentLimits => ({ tries }),
      );
      if (part === "timeout") spent.since = timer?.since;
    }
  }
  return new Map(Array.from(found, ([key, spent]) => [key, encodeValue(spent, "A node's limits")]));
}

/** It holds for one move, since by the next the node may have finished, and for one try of each node around it. */
export function spentKey(
  { id, generation }: RunSpec,
  path: string,
  step: string,
  index: readonly number[],
): string {
  const outerTries = parseStageTask(path).outer.map(({ tries }) => tries);
  return `$spent/${JSON.stringify([id, generation, step, index, outerTries])}`;
}

/** Whether a run can keep its stages. The limits of a called pipeline make lanes, and are no part of the fingerprint. */
function stagesFit(spec: RunSpec, fingerprint: string, lanes: readonly string[]): boolean {
  return fingerprint === spec.fingerprint && lanesIn(spec.stages).every((lane) => lanes.includes(lane));
}

/** A run's spec with what it takes from another plan. */
export function onPlan(spec: RunSpec, manifest: Manifest): RunSpec {
  const { fingerprint, stages, retention, hasEndHook, resources, keyedWaits } = manifest;
  return {
    ...spec,
    fingerprint,
    stages: stagesFit(spec, fingerprint, lanesIn(stages.fused)) ? spec.stages : stages.fused,
    retention,
    hasEndHook,
    resources,
    keyedWaits,
    enrols: enrolmentOf(manifest),
    // A record keeps its version, so that its submitter can still read it.
    pins: spec.version === 1 ? undefined : pinsRuns(manifest),
  };
}

/** A node's path, then the fields that are read from its value. As JSON, it is a stored value's key. */
type Edge = readonly string[];

/** Finds the work that a run can reuse under another plan. Only an equal declared `version` says that its values still fit. */
export async function keptUnder(
  { workers }: Connection,
  spec: RunSpec,
  next: Manifest,
  progress: () => Promise<Progress>,
): Promise<Kept | undefined> {
  if (next.graph.version === undefined) return undefined;
  const before = await workers.manifest(spec);
  if (before?.graph.version !== next.graph.version) return undefined;
  const { values, counts } = await progress();
  const done = new Set([
    ...(spec.kept?.nodes ?? []),
    ...spec.stages.flatMap(({ nodes }, at) => (counts?.has(doneCounter("", at)) ? nodes : [])),
  ]);
  const [old, outlines] = [outlinesOf(before.graph.body), outlinesOf(next.graph.body)];
  // The input is parsed again, so a field whose schema has changed, as by its default, may have another value.
  const readsSameInput = ([source, field]: Edge): boolean =>
    source !== INPUT || schemaAt(before.input, field) === schemaAt(next.input, field);
  const unchanged = next.graph.body.nodes.filter(
    (node) =>
      done.has(node.path) &&
      old.get(node.path) === outlines.get(node.path) &&
      edgesIn(node).every(readsSameInput),
  );
  const nodes = new Set(unchanged.map(({ path }) => path));
  return narrow(next.graph.body, nodes, values);
}

/**
 * Drops each node whose stored value lacks a field that is read, and each that comes after a dropped one: a node that
 * runs again may return another value, which must not be mixed with what was made from the first.
 */
function narrow(body: BlockOutline, nodes: Set<string>, values: Progress["values"]): Kept | undefined {
  const uses = usesIn(body);
  while (nodes.size > 0) {
    for (const [path, edges] of uses)
      if (edges.some(([source = ""]) => uses.has(source) && !nodes.has(source))) nodes.delete(path);
    const running = body.nodes.filter(({ path }) => !nodes.has(path));
    const read = [...running.flatMap(edgesIn), ...body.returns].filter(([source = ""]) => nodes.has(source));
    const keys = read.map((edge) => holderOf(edge, values));
    const lacking = read.filter((_, at) => keys[at] === undefined);
    if (lacking.length === 0 && nodes.size > 0)
      return { nodes: [...nodes], keys: [...new Set(keys as string[])] };
    for (const [source = ""] of lacking) nodes.delete(source);
  }
  return undefined;
}

/** As `layOut`, but the kept nodes are in no stage, and what is read of them comes from the kept values. */
export function layOutKept(graph: Graph, stages: readonly Stage[], kept: Kept): StageLayout[] {
  const [skipped, keys] = [new Set(kept.nodes), new Set(kept.keys)];
  const rest = stages.map((stage) => {
    const nodes = stage.nodes.filter((path) => !skipped.has(path));
    return nodes.length > 0 ? { ...stage, nodes } : { ...stage, nodes, spread: false, blocks: undefined };
  });
  return layOut(graph.body, rest).map((layout) => ({
    ...layout,
    loads: layout.loads.map(({ slot, from }) => {
      const key = skipped.has(slot.source) ? holderOf([slot.source, ...slot.path], keys) : undefined;
      return {
        slot,
        from: key === undefined ? from : slotOf(slot.source, (JSON.parse(key) as Edge).slice(1)),
      };
    }),
  }));
}

function schemaAt(input: Manifest["input"], field: string | undefined): string {
  return JSON.stringify((field === undefined ? undefined : input.properties?.[field]) ?? input);
}

/** The key of the stored value that is, or holds, what an edge reads. */
function holderOf(edge: Edge, stored: Pick<ReadonlySet<string>, "has">): string | undefined {
  return edge.map((_, depth) => JSON.stringify(edge.slice(0, depth + 1))).find((key) => stored.has(key));
}

/** Each top-level node's outline as text, with the guard that it waits for. */
function outlinesOf(body: BlockOutline): Map<string, string> {
  const uses = usesIn(body);
  return new Map(body.nodes.map((node) => [node.path, JSON.stringify([node, uses.get(node.path)?.[0]])]));
}

/** By top-level node, in order: the nearest guard before it, or else the input, and then what it reads. */
function usesIn({ nodes }: BlockOutline): Map<string, Edge[]> {
  const uses = new Map<string, Edge[]>();
  let guard = INPUT;
  for (const node of nodes) {
    uses.set(node.path, [[guard], ...edgesIn(node)]);
    if (node.kind === "guard") guard = node.path;
  }
  return uses;
}

/** What a node and the blocks inside it read. Paths are unique, so edges within those blocks match no top-level node. */
function edgesIn({ reads, blocks = [] }: NodeOutline): Edge[] {
  return [...reads, ...blocks.flatMap(({ nodes, returns }) => [...nodes.flatMap(edgesIn), ...returns])];
}
