/**
 * Decides each node's lane. The jobs of a called pipeline that has `limits` get a lane of their own, `LANE+PIPELINE.LANE`:
 * the same workers serve it, from a separate queue, so that jobs which wait for those limits hold up no others.
 */

import { DEFAULT_LANE, type Graph, innerBlocks, type Node } from "../pipeline/graph.js";

/** A called pipeline, and one of its lanes. */
export interface CalleeLane {
  readonly graph: Graph;
  readonly lane: string;
}

/** What a node inherits from those around it. */
export interface Placement {
  readonly lane: string;
  /** The pipelines that it is called through, outermost first, each with the lane that it has in that pipeline's own runs. */
  readonly callees: readonly CalleeLane[];
}

export const TOP_LEVEL: Placement = { lane: DEFAULT_LANE, callees: [] };

export function placeNode({ options: { lane } }: Node, outer: Placement): Placement {
  return lane === undefined ? outer : { lane, callees: outer.callees.map(({ graph }) => ({ graph, lane })) };
}

export function placeCall(graph: Graph, { lane, callees }: Placement): Placement {
  return { lane, callees: [...callees, { graph, lane: DEFAULT_LANE }] };
}

export function laneAt(placement: Placement): string {
  const callee = limitingCallee(placement);
  return callee === undefined ? placement.lane : `${placement.lane}+${callee.graph.name}.${callee.lane}`;
}

/** The name by which a worker chooses a lane. */
export function poolOf(lane: string): string {
  return lane.split("+")[0] as string;
}

/** For each lane that a called pipeline limits, whose limits those are. */
export function calleeLanes({ body }: Graph): Map<string, CalleeLane> {
  const found = new Map<string, CalleeLane>();
  const note = (placement: Placement): Placement => {
    const callee = limitingCallee(placement);
    if (callee !== undefined) found.set(laneAt(placement), callee);
    return placement;
  };
  const visit = (node: Node, outer: Placement): void => {
    const own = note(placeNode(node, outer));
    const inside = node.kind === "call" ? note(placeCall(node.graph, own)) : own;
    for (const { nodes } of innerBlocks(node)) for (const inner of nodes) visit(inner, inside);
  };
  for (const node of body.nodes) visit(node, TOP_LEVEL);
  return found;
}

function limitingCallee({ callees }: Placement): CalleeLane | undefined {
  return callees.findLast(({ graph, lane }) => Object.hasOwn(graph.limits, lane));
}
