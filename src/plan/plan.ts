/** Compiles a graph into stages, each of which runs as one job. */

import { definitionError } from "../pipeline/checks.js";
import {
  type Block,
  type Graph,
  graphOf,
  INPUT,
  innerBlocks,
  NODE_KINDS,
  type Node,
  type NodeKind,
  type Pipeline,
  repeats,
} from "../pipeline/graph.js";
import { laneAt, type Placement, placeCall, placeNode, TOP_LEVEL } from "./lanes.js";
import { fingerprintOf, outlineOf } from "./outline.js";

/** How a pipeline is divided into jobs. It is plain data. */
export interface Plan {
  /** The pipeline's name. */
  readonly pipeline: string;
  /**
   * A hash of the declared graph: its name, version, nodes, edges, stage options and models, but not its code. Only
   * workers with the same fingerprint can finish a run.
   */
  readonly fingerprint: string;
  /** Each comes after the stages that it waits for. */
  readonly stages: readonly Stage[];
}

/**
 * Compiles a pipeline into stages, with no backend or model. Nodes fuse into one stage unless a checkpoint, a change
 * of lane, a wait, a sleep or a spread map separates them, or a node that holds one of those. With `fuse: false`, every top-level node is a stage.
 *
 * @example
 * const { fingerprint, stages } = plan(shout);
 * for (const { name, lane, nodes } of stages) console.log(name, lane, nodes);
 */
export function plan(pipeline: Pipeline, { fuse = true }: { readonly fuse?: boolean } = {}): Plan {
  const graph = graphOf(pipeline);
  return {
    pipeline: graph.name,
    fingerprint: fingerprintOf(outlineOf(graph)),
    stages: cutIntoStages(graph, fuse),
  };
}

const OUTPUT = "$output";
/** Of nodes that hold a cut, one inside another. */
const MAX_NESTING = 32;

/**
 * Nodes of one block that run as one job. Stages are listed so that each comes after those it waits for:
 * the first one also takes the block's input, and the last one also assembles its result.
 */
export interface Stage {
  /**
   * Its first node's path or, if it has none, one that ends in `$input` or `$output`. The first stage of a map's item or
   * of a loop's round has the path of that map or loop.
   */
  readonly name: string;
  /** The pool of workers that runs it. Under the `limits` of a called pipeline, `+PIPELINE.LANE` follows. */
  readonly lane: string;
  /** The paths of its nodes, in the order that they were declared. */
  readonly nodes: readonly string[];
  /** The indexes of the stages that it waits for directly. */
  readonly after: readonly number[];
  /** Its one node is a map, and each item has jobs of its own. */
  readonly spread: boolean;
  /** The kind of its one node, if that is a wait, a sleep or a node that holds a cut. */
  readonly kind?: NodeKind;
  /** With `kind`, the child plans: the stages of that node's body, or of each of its branches. */
  readonly blocks?: readonly (readonly Stage[])[];
}

/** Whether other tasks run its one node. A spread map in a record of version 1 has no `blocks`. */
export function hasChildren({ spread, blocks }: Pick<Stage, "spread" | "blocks">): boolean {
  return spread || blocks !== undefined;
}

/** Whether some stages, or their child plans, include one of these kinds. */
export function holdsKind(stages: readonly Stage[], kinds: readonly NodeKind[]): boolean {
  return stages.some(
    ({ kind, blocks }) => (kind && kinds.includes(kind)) || blocks?.some((block) => holdsKind(block, kinds)),
  );
}

export function holdsWait(stages: readonly Stage[]): boolean {
  return holdsKind(stages, ["wait"]);
}

/** The lanes of some stages, and of their child plans. */
export function lanesIn(stages: readonly Stage[]): string[] {
  const lanes = stages.map(({ lane }) => lane);
  for (const { blocks } of stages) if (blocks) lanes.push(...blocks.flatMap(lanesIn));
  return [...new Set(lanes)];
}

interface Group extends Omit<Stage, "after"> {
  readonly nodes: string[];
  readonly after: Set<Group>;
  /** The number of stage boundaries (cuts) on the longest path into it. */
  readonly depth: number;
}

interface Placed {
  readonly node: Node;
  readonly group: Group;
}

/** Where a block is. */
interface Site {
  readonly placement: Placement;
  /** Goes before the paths of a called pipeline's nodes. */
  readonly prefix: string;
  /** The path of the node that holds the block, and a slash. */
  readonly owner: string;
  readonly nesting: number;
}

export function cutIntoStages(graph: Graph, fuse: boolean): Stage[] {
  return cutBlock(graph.body, { placement: TOP_LEVEL, prefix: "", owner: "", nesting: 0 }, fuse);
}

/** The plans of a node's blocks, or `undefined` if it holds no cut and so runs in memory. */
function childPlans(node: Node, placement: Placement, { prefix, nesting }: Site): Stage[][] | undefined {
  if (NODE_KINDS[node.kind] !== "container") return NODE_KINDS[node.kind] === "pause" ? [] : undefined;
  const path = prefix + node.path;
  const inside: Site = {
    placement: node.kind === "call" ? placeCall(node.graph, placement) : placement,
    prefix: node.kind === "call" ? `${path}/` : prefix,
    owner: `${path}/`,
    nesting: nesting + 1,
  };
  const blocks = innerBlocks(node);
  const plans = blocks.map((block) => cutBlock(block, inside, true));
  const holdsCut =
    (node.kind === "map" && node.spread) ||
    blocks.some(({ nodes }) => nodes.some(({ options }) => options.checkpoint)) ||
    plans.some((stages) => stages.length > 1 || stages[0]?.lane !== laneAt(placement));
  if (!holdsCut) return undefined;
  if (nesting >= MAX_NESTING) {
    throw definitionError(
      `Step "${path}" holds a cut, and is inside ${nesting} other nodes. The limit is ${MAX_NESTING - 1}, so flatten the pipeline.`,
    );
  }
  return repeats(node)
    ? plans.map(([first, ...rest]) => [{ ...(first as Stage), name: path }, ...rest])
    : plans;
}

function cutBlock({ nodes }: Block, site: Site, fuse: boolean): Stage[] {
  const groups = withEnds(groupNodes(nodes, site, fuse), site);
  const indexes = new Map(groups.map((group, index) => [group, index]));
  const direct = directPredecessors(
    groups.map(({ depth, after }) => ({
      depth,
      after: [...after].flatMap((group) => indexes.get(group) ?? []),
    })),
  );
  return groups.map(({ name, lane, nodes, spread, kind, blocks }, index) => ({
    name,
    lane,
    nodes,
    after: (direct[index] ?? []).sort((a, b) => a - b),
    spread,
    ...(blocks && { kind, blocks }),
  }));
}

/** An edge between two groups always leads deeper, so groups never form a cycle. */
function groupNodes(nodes: readonly Node[], site: Site, fuse: boolean): Group[] {
  const groups: Group[] = [];
  const fusible = new Map<string, Group>();
  const placed = new Map<string, Placed>();
  /** The last guard, which stands for all before it, and the nodes since. */
  let sinceGuard: Placed[] = [];
  for (const node of nodes) {
    const path = site.prefix + node.path;
    const placement = placeNode(node, site.placement);
    const lane = laneAt(placement);
    const blocks = childPlans(node, placement, site);
    const isAlone = !fuse || blocks !== undefined;
    // A guard's stage comes after all that was declared before it, so no earlier work is left if it ends the run.
    const earlier =
      node.kind === "guard"
        ? sinceGuard
        : [node.guard ?? INPUT, ...node.reads.map((slot) => slot.source)].flatMap(
            (path) => placed.get(path) ?? [],
          );
    let depth = 0;
    for (const { node: other, group } of earlier) {
      const cut =
        isAlone || group.blocks !== undefined || other.options.checkpoint === true || group.lane !== lane;
      depth = Math.max(depth, group.depth + (cut ? 1 : 0));
    }
    const key = `${depth} ${lane}`;
    let group = isAlone ? undefined : fusible.get(key);
    if (group === undefined) {
      const { kind } = node;
      const spread = kind === "map" && blocks !== undefined;
      group = { name: path, lane, spread, kind, blocks, nodes: [], after: new Set(), depth };
      groups.push(group);
      if (!isAlone) fusible.set(key, group);
    }
    group.nodes.push(path);
    for (const other of earlier) if (other.group !== group) group.after.add(other.group);
    placed.set(node.path, { node, group });
    if (node.kind === "guard") sinceGuard = [];
    sinceGuard.push({ node, group });
  }
  return groups.sort((a, b) => a.depth - b.depth);
}

/** Adds a stage for the input or the output where no single ordinary stage comes first or last. */
function withEnds(groups: Group[], { owner, placement }: Site): Group[] {
  const isSingleJob = (ends: Group[]): boolean => ends.length === 1 && ends[0]?.blocks === undefined;
  const empty = (name: string, beside: Group[], after: Group[]): Group => {
    return {
      name: owner + name,
      lane: beside[0]?.lane ?? laneAt(placement),
      spread: false,
      nodes: [],
      after: new Set(after),
      depth: 0,
    };
  };
  const roots = groups.filter((group) => group.after.size === 0);
  if (!isSingleJob(roots)) {
    const input = empty(INPUT, roots, []);
    for (const root of roots) root.after.add(input);
    groups.unshift(input);
  }
  const awaited = new Set(groups.flatMap((group) => [...group.after]));
  const sinks = groups.filter((group) => !awaited.has(group));
  return isSingleJob(sinks) ? groups : [...groups, empty(OUTPUT, sinks, sinks)];
}

/** A vertex of a graph that is listed so that each comes after its predecessors. */
export interface Vertex {
  /** Increases along every path that could make an edge redundant. */
  readonly depth: number;
  readonly after: readonly number[];
}

const BITS = 32;

/**
 * The transitive reduction: each vertex's predecessors, without those that another of them leads back to.
 * Only an edge that skips a depth can go. The sources of such edges are followed 32 at a time, as bits, and only as
 * far as those edges reach, so no set of ancestors is kept.
 */
function directPredecessors(vertices: readonly Vertex[]): number[][] {
  /** For each vertex, the last one that it reaches by an edge that skips a depth. */
  const lastSkip = new Int32Array(vertices.length);
  for (const [index, { depth, after }] of vertices.entries()) {
    for (const from of after) if (depth - (vertices[from] as Vertex).depth > 1) lastSkip[from] = index;
  }
  const sources = [...lastSkip.keys()].filter((index) => lastSkip[index] !== 0);

  const direct = vertices.map(({ after }) => [...after]);
  const own = new Int32Array(vertices.length);
  const ancestors = new Int32Array(vertices.length);
  for (let at = 0; at < sources.length; at += BITS) {
    const followed = sources.slice(at, at + BITS);
    const first = followed[0] as number;
    const last = Math.max(...followed.map((source) => lastSkip[source] as number));
    for (const [bit, source] of followed.entries()) own[source] = 1 << bit;
    for (let index = first; index <= last; index++) {
      const after = direct[index] as number[];
      let parents = 0;
      let indirect = 0;
      for (const from of after) {
        parents |= own[from] as number;
        indirect |= ancestors[from] as number;
      }
      ancestors[index] = parents | indirect;
      if (parents & indirect) direct[index] = after.filter((from) => !((own[from] as number) & indirect));
    }
    own.fill(0, first, last + 1);
    ancestors.fill(0, first, last + 1);
  }
  return direct;
}
