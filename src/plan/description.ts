/** Presents a plan: as JSON for the HTTP API and the dashboard, as text, and as a Mermaid chart. */

import { blocksOf, type Graph, INPUT, type Node } from "../pipeline/graph.js";
import { layOut, type StageLayout, slotLabel } from "./layout.js";
import type { Manifest } from "./manifest.js";
import type { BlockOutline, NodeOutline } from "./outline.js";
import type { Plan, Stage } from "./plan.js";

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
  /** The body of a map or call, or each branch. */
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

export function drawText(graph: Graph, { pipeline, fingerprint, stages }: Plan): string {
  const lines = [
    `${pipeline} (plan ${fingerprint}): ${stages.length} ${stages.length === 1 ? "stage" : "stages"}`,
  ];
  for (const stage of layOut(graph.body, stages)) {
    const after =
      stage.after.length > 0 ? `, after ${stage.after.map((index) => index + 1).join(" and ")}` : "";
    lines.push("", `${stageTitle(stage)}${after}`);
    for (const line of stage.nodes.flatMap((node) => nodeLines(node, "  "))) lines.push(line);
    if (stage.stores.length > 0) lines.push(`  stores: ${stage.stores.map(slotLabel).join(", ")}`);
  }
  return lines.join("\n");
}

export function drawMermaid(graph: Graph, { stages }: Plan): string {
  const ids = new Map(graph.body.nodes.map((node, index) => [node.path, `n${index}`]));
  const lines = ["flowchart TD", "  input([input])"];
  for (const stage of layOut(graph.body, stages)) {
    if (stage.nodes.length === 0) continue;
    lines.push(`  subgraph s${stage.index} [${mermaidText(stageTitle(stage))}]`);
    for (const node of stage.nodes) lines.push(`    ${ids.get(node.path)}[${mermaidText(nodeLabel(node))}]`);
    lines.push("  end");
  }
  for (const node of graph.body.nodes) {
    const sources = new Set(node.reads.map((slot) => slot.source));
    for (const source of sources) lines.push(`  ${ids.get(source) ?? "input"} --> ${ids.get(node.path)}`);
    if (node.guard !== undefined && !sources.has(node.guard)) {
      lines.push(`  ${ids.get(node.guard)} -.-> ${ids.get(node.path)}`);
    }
  }
  return lines.join("\n");
}

function stageTitle({ index, name, lane, spread }: StageLayout): string {
  return `stage ${index + 1}: ${name}, lane ${lane}${spread ? ", a job for each item" : ""}`;
}

function nodeLines(node: Node, indent: string): string[] {
  const inner = blocksOf(node).flatMap((block) => block.nodes);
  return [indent + nodeLabel(node), ...inner.flatMap((child) => nodeLines(child, `${indent}  `))];
}

function nodeLabel(node: Node): string {
  const target = "model" in node ? ` ${node.model.name}` : node.kind === "call" ? ` ${node.graph.name}` : "";
  return `${node.path} (${node.kind}${target}${node.options.checkpoint ? ", checkpoint" : ""})`;
}

/** Mermaid reads `#35;` as the character with that code, which keeps a name from being read as markup. */
function mermaidText(text: string): string {
  return `"${text.replace(/["#&<>`\n]/g, (character) => `#${character.charCodeAt(0)};`)}"`;
}
