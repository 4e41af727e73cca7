/** Presents a plan as JSON, for the HTTP API and the dashboard. */

import { INPUT, type Node } from "../pipeline/graph.js";
import type { Manifest } from "./manifest.js";
import type { BlockOutline, NodeOutline } from "./outline.js";
import type { Stage } from "./plan.js";

/** A plan as the HTTP API shows it. Unlike an outline, its form is no part of the fingerprint. */
export interface PlanDescription {
  readonly pipeline: string;
  readonly fingerprint: string;
  readonly version?: string;
  readonly nodes: readonly NodeDescription[];
  readonly stages: readonly Stage[];
}

export interface NodeDescription {
  /** As in events and profiles, also inside a called pipeline. */
  readonly path: string;
  readonly kind: Node["kind"];
  /** The sibling nodes that it waits for: those that it or its blocks read, and the guard before it. */
  readonly after: readonly string[];
  readonly checkpoint?: true;
  readonly spread?: true;
  readonly model?: { readonly name: string; readonly version?: string };
  /** The pipeline that it calls. */
  readonly calls?: string;
  /** The body of a map, loop, group or call, or each branch. */
  readonly blocks?: readonly (readonly NodeDescription[])[];
}

export function describePlan(
  { pipeline, fingerprint, graph }: Manifest,
  stages: readonly Stage[],
): PlanDescription {
  return { pipeline, fingerprint, version: graph.version, nodes: describeBlock(graph.body, ""), stages };
}

function describeBlock({ nodes }: BlockOutline, prefix: string): NodeDescription[] {
  const earlier = new Map<string, number>();
  let guard: string | undefined;
  return nodes.map((node, at) => {
    const { path, kind, checkpoint, spread, model, blocks, calls } = node;
    const awaited = new Set(
      [...sourcesOf(node), guard ?? INPUT].flatMap((source) => earlier.get(source) ?? []),
    );
    earlier.set(path, at);
    if (kind === "guard") guard = path;
    return {
      path: prefix + path,
      kind,
      after: [...awaited].sort((a, b) => a - b).map((index) => prefix + nodes[index]?.path),
      checkpoint,
      spread,
      model: model && { name: model.name, version: model.version },
      calls: calls?.name,
      blocks: calls
        ? [describeBlock(calls.body, `${prefix}${path}/`)]
        : blocks?.map((block) => describeBlock(block, prefix)),
    };
  });
}

function sourcesOf({ reads, blocks = [] }: NodeOutline): string[] {
  return [
    ...[...reads, ...blocks.flatMap(({ returns }) => returns)].map(([source = INPUT]) => source),
    ...blocks.flatMap(({ nodes }) => nodes.flatMap(sourcesOf)),
  ];
}
