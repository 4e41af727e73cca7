import { blocksOf, type Graph, type Node } from "../pipeline/graph.js";
import { layOut, type StageLayout, slotLabel } from "./layout.js";
import type { Plan } from "./plan.js";

export function drawText(graph: Graph, { pipeline, fingerprint, stages }: Plan): string {
  const lines = [
    `${pipeline} (plan ${fingerprint}): ${stages.length} ${stages.length === 1 ? "stage" : "stages"}`,
  ];
  for (const stage of layOut(graph, stages)) {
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
  for (const stage of layOut(graph, stages)) {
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
