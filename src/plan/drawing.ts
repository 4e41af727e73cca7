/** Draws a plan for the command line: as text, and as a Mermaid chart. */

import { type Block, blocksOf, type Graph, innerBlocks, type Node } from "../pipeline/graph.js";
import { project, slotsOf } from "../pipeline/ref.js";
import { layOut, type StageLayout, slotLabel } from "./layout.js";
import type { Plan, Stage } from "./plan.js";

/** A pipeline's body, or a child plan. */
interface DrawnPlan {
  readonly block: Block;
  /** Goes before the paths of a called pipeline's nodes. */
  readonly prefix: string;
  /** Goes before the numbers of its stages. */
  readonly number: string;
  readonly stages: readonly StageLayout[];
}

function drawn(block: Block, stages: readonly Stage[], prefix = "", number = ""): DrawnPlan {
  return { block, prefix, number, stages: layOut(block, stages, prefix) };
}

/** None for a map whose items are one job in its own lane, which the stage's title says in full. */
function childPlans({ prefix, number }: DrawnPlan, stage: StageLayout): [title: string, plan: DrawnPlan][] {
  const { blocks, spread, lane, index, nodes } = stage;
  if (blocks === undefined || (spread && isOneJob(blocks[0] ?? [], lane))) return [];
  const node = nodes[0] as Node;
  const inner = node.kind === "call" ? `${prefix}${node.path}/` : prefix;
  return innerBlocks(node).map((block, at) => [
    blockTitle(node, block, at),
    drawn(block, blocks[at] ?? [], inner, `${number}${index + 1}.`),
  ]);
}

function isOneJob(stages: readonly Stage[], lane: string): boolean {
  return stages.length === 1 && stages[0]?.lane === lane;
}

export function drawText(graph: Graph, { pipeline, fingerprint, stages }: Plan): string {
  const lines = [
    `${pipeline} (plan ${fingerprint}): ${stages.length} ${stages.length === 1 ? "stage" : "stages"}`,
  ];
  const addNode = (node: Node, prefix: string, indent: string): void => {
    lines.push(indent + nodeLabel(node, prefix));
    for (const { nodes } of blocksOf(node)) for (const inner of nodes) addNode(inner, prefix, `${indent}  `);
  };
  const addPlan = (plan: DrawnPlan, indent: string): void => {
    for (const stage of plan.stages) {
      const after = stage.after.map((index) => `${plan.number}${index + 1}`).join(" and ");
      if (indent === "") lines.push("");
      lines.push(`${indent}${stageTitle(plan, stage)}${after && `, after ${after}`}`);
      const children = childPlans(plan, stage);
      for (const node of stage.nodes) {
        if (children.length === 0) addNode(node, plan.prefix, `${indent}  `);
        else lines.push(`${indent}  ${nodeLabel(node, plan.prefix)}`);
      }
      for (const [title, child] of children) {
        lines.push(`${indent}    ${title}:`);
        addPlan(child, `${indent}      `);
      }
      if (stage.stores.length > 0) lines.push(`${indent}  ${storesLabel(plan, stage)}`);
    }
  };
  addPlan(drawn(graph.body, stages), "");
  return lines.join("\n");
}

export function drawMermaid(graph: Graph, { stages }: Plan): string {
  const lines = ["flowchart TD", "  input([input])"];
  const edges: string[] = [];
  /** By path in events. */
  const ids = new Map<string, string>();
  const top = drawn(graph.body, stages);
  // In a flat plan, the edges between stages show what is stored.
  const showsStores = top.stages.some((stage) => childPlans(top, stage).length > 0);

  /** `scope` starts its ids, and `owner` is the id of the node that its parameter comes from. */
  const addPlan = (plan: DrawnPlan, scope: string, owner: string, indent: string): void => {
    const { block, prefix } = plan;
    const idOf = (source: string): string | undefined => ids.get(prefix + source);
    ids.set(prefix + block.parameter, owner);
    for (const [index, { path }] of block.nodes.entries()) ids.set(prefix + path, `${scope}n${index}`);
    for (const node of block.nodes) {
      const id = idOf(node.path);
      const sources = new Set(node.reads.map((slot) => slot.source));
      for (const source of sources) edges.push(`  ${idOf(source)} --> ${id}`);
      if (node.guard !== undefined && !sources.has(node.guard))
        edges.push(`  ${idOf(node.guard)} -.-> ${id}`);
    }
    for (const stage of plan.stages) {
      // An empty branch still has a job, and its subgraph needs something to show.
      if (stage.nodes.length === 0 && (plan === top || block.nodes.length > 0)) continue;
      const id = `${scope}s${stage.index}`;
      const title = mermaidText(stageTitle(plan, stage));
      if (stage.nodes.length === 0) {
        lines.push(`${indent}${id}[${title}]`);
        continue;
      }
      lines.push(`${indent}subgraph ${id} [${title}]`);
      for (const node of stage.nodes) {
        const label = mermaidText(nodeLabel(node, prefix));
        lines.push(`${indent}  ${idOf(node.path)}${isPause(node) ? `{{${label}}}` : `[${label}]`}`);
      }
      for (const [at, [name, child]] of childPlans(plan, stage).entries()) {
        const node = stage.nodes[0] as Node;
        const own = idOf(node.path) as string;
        lines.push(`${indent}  subgraph ${id}b${at} [${mermaidText(name)}]`);
        addPlan(child, `${id}b${at}`, own, `${indent}    `);
        lines.push(`${indent}  end`);
        if (node.kind !== "loop") continue;
        for (const source of new Set(slotsOf(child.block.result).map((slot) => slot.source)))
          edges.push(`  ${idOf(source)} -. next round .-> ${own}`);
      }
      if (showsStores && stage.stores.length > 0)
        lines.push(`${indent}  ${id}v[(${mermaidText(storesLabel(plan, stage))})]`);
      lines.push(`${indent}end`);
    }
  };
  addPlan(top, "", "input", "  ");
  return [...lines, ...edges].join("\n");
}

function isPause({ kind }: Pick<Stage, "kind">): boolean {
  return kind === "wait" || kind === "sleep";
}

function stageTitle({ number }: DrawnPlan, stage: StageLayout): string {
  const { index, name, lane, spread, blocks } = stage;
  const jobs = spread && isOneJob(blocks?.[0] ?? [], lane) ? ", a job for each item" : "";
  return `stage ${number}${index + 1}: ${name}, lane ${lane}${isPause(stage) ? ", holds no worker" : jobs}`;
}

function storesLabel({ prefix }: DrawnPlan, { stores }: StageLayout): string {
  return `stores: ${stores.map((slot) => prefix + slotLabel(slot)).join(", ")}`;
}

function blockTitle(node: Node, { parameter }: Block, at: number): string {
  switch (node.kind) {
    case "map":
      return "each item";
    case "loop":
      return "each round";
    case "when":
      return at === 0 ? "then" : "otherwise";
    case "fallback":
      return at === 0 ? "first" : "if that fails";
    case "split":
      return `branch ${parameter.split("/").at(-2)}`;
    default:
      return "inside";
  }
}

function nodeLabel(node: Node, prefix: string): string {
  return `${prefix}${node.path} (${node.kind}${detailOf(node)}${node.options.checkpoint ? ", checkpoint" : ""})`;
}

function detailOf(node: Node): string {
  if ("model" in node) return ` ${node.model.name}`;
  if (node.kind === "call") return ` ${node.graph.name}`;
  if (node.kind === "loop") return constantText(node, "max", (max) => `, max ${max}`);
  if (node.kind === "wait") return constantText(node, "timeout", (time) => `, up to ${durationText(time)}`);
  return node.kind === "sleep" ? constantText(node, "duration", (time) => ` ${durationText(time)}`) : "";
}

/** Empty for a setting that is left out, or is a reference. */
function constantText({ args }: Node, name: string, show: (value: number | string) => string): string {
  const field = args.kind === "record" ? args.entries.find(([key]) => key === name)?.[1] : args;
  const value = field?.kind === "constant" ? project(field.value, field === args ? [name] : []) : undefined;
  return typeof value === "number" || typeof value === "string" ? show(value) : "";
}

function durationText(duration: number | string): string {
  return typeof duration === "number" ? `${duration}ms` : duration;
}

/** Mermaid reads `#35;` as the character with that code, which keeps a name from being read as markup. */
function mermaidText(text: string): string {
  return `"${text.replace(/["#&<>`\n]/g, (character) => `#${character.charCodeAt(0)};`)}"`;
}
