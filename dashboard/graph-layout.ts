/**
 * Stages run down the page, and nodes across it where there is room. Each block is laid out alone, and is one box to
 * the level above.
 */
import { type EdgeLabel, Graph, layout, type NodeLabel, type Point } from "@dagrejs/dagre";
import type { NodeDescription, PlanDescription } from "../src/plan/description.js";
import type { Stage } from "../src/plan/plan.js";

/** These agree with styles/graph.css. */
const SIZES = {
  leaf: 52,
  head: 34,
  branchHead: 22,
  padding: 12,
  stageHead: 76,
  letter: 7.6,
  smallLetter: 0.82,
  note: 58,
  kind: 54,
  sign: 22,
  narrowest: 124,
  widest: 260,
};

/** Where the room beside a caption is not `SIZES.note`. A step's note replaces its caption. */
const NOTE_WIDTHS: Partial<Record<NodeDescription["kind"], number>> = {
  step: 0,
  loop: 140,
  wait: 100,
  sleep: 100,
};

export interface Size {
  readonly width: number;
  readonly height: number;
}

export interface Drawing<Item> extends Size {
  readonly boxes: readonly (Item & Size & Point)[];
  /** SVG paths, each with its arrowhead. */
  readonly edges: readonly string[];
}

export interface NodeBox {
  readonly node: NodeDescription;
  /** Absent for a node that has none, or is folded. A block that is a child plan is drawn as stages. */
  readonly blocks?: readonly { readonly name: string | undefined; readonly drawing: Drawing<Box> }[];
}

/** A stage with its nodes. The `number` of one in a child plan starts with that of the stage around it, as in 2.1. */
export interface NumberedStage {
  readonly stage: Stage;
  readonly number: string;
  readonly nodes: readonly NodeDescription[];
}

export interface StageBox {
  readonly stage: Stage;
  readonly title: string;
  readonly drawing: Drawing<NodeBox>;
}

export type Box = NodeBox | StageBox;

export interface View {
  /** The width to stay within, if it can. */
  readonly maxWidth: number;
  /** The paths of the nodes whose blocks are not drawn. */
  readonly folded: readonly string[];
  /** Whether each node also shows a run's state. */
  readonly hasStates: boolean;
}

export function drawPlan({ nodes, stages }: PlanDescription, view: View): Drawing<StageBox> {
  return drawStages(numberStages(nodes, stages), view);
}

export function numberStages(
  nodes: readonly NodeDescription[],
  stages: readonly Stage[],
  prefix = "",
): NumberedStage[] {
  return stages.map((stage, at) => ({
    stage,
    number: `${prefix}${at + 1}`,
    nodes: nodes.filter(({ path }) => stage.nodes.includes(path)),
  }));
}

/** The stages of one block of a stage's node, unless that block runs in memory. */
export function childPlan(
  { stage, number, nodes }: NumberedStage,
  block: number,
): NumberedStage[] | undefined {
  const stages = stage.blocks?.[block];
  return stages && numberStages(nodes[0]?.blocks?.[block] ?? [], stages, `${number}.`);
}

function drawStages(stages: readonly NumberedStage[], view: View): Drawing<StageBox> {
  const boxes = stages.map((numbered, at) => {
    const { stage, number, nodes } = numbered;
    const title = nodes.length > 0 ? `Stage ${number}` : at === 0 ? "Input" : "Output";
    const drawing = drawBlock(nodes, inside(view), numbered);
    const width = Math.max(drawing.width + 2 * SIZES.padding, SIZES.stageHead + widthOf(title + stage.lane));
    const height = SIZES.head + (drawing.height && drawing.height + SIZES.padding);
    return { stage, title, drawing, width, height };
  });
  const dependencies = stages.map(({ stage }) => stage.after);
  // A child plan runs across the page where there is room, as the nodes around it do.
  return stages[0]?.number.includes(".")
    ? fit(boxes, dependencies, view)
    : arrange(boxes, dependencies, "TB");
}

function inside(view: View): View {
  return { ...view, maxWidth: view.maxWidth - 2 * SIZES.padding };
}

function drawBlock(nodes: readonly NodeDescription[], view: View, stage?: NumberedStage): Drawing<NodeBox> {
  const paths = nodes.map(({ path }) => path);
  const dependencies = withoutImplied(
    nodes.map(({ after }) => after.map((path) => paths.indexOf(path)).filter((at) => at >= 0)),
  );
  const boxes = nodes.map((node) => measure(node, view, stage));
  return fit(boxes, dependencies, view);
}

function fit<Item extends Size>(
  boxes: readonly Item[],
  dependencies: readonly (readonly number[])[],
  view: View,
): Drawing<Item> {
  const wide = arrange(boxes, dependencies, "LR");
  if (wide.width <= view.maxWidth) return wide;
  const tall = arrange(boxes, dependencies, "TB");
  return tall.width < wide.width ? tall : wide;
}

function measure(node: NodeDescription, view: View, stage: NumberedStage | undefined): NodeBox & Size {
  const name = widthOf(nameOf(node.path));
  const caption =
    widthOf(captionOf(node)) * SIZES.smallLetter +
    (view.hasStates ? (NOTE_WIDTHS[node.kind] ?? SIZES.note) : 0);
  const signs = [view.hasStates, node.checkpoint, node.blocks].filter(Boolean).length;
  const icons = SIZES.kind + signs * SIZES.sign;
  if (node.blocks === undefined || view.folded.includes(node.path)) {
    const width = Math.min(Math.max(SIZES.narrowest, Math.max(name, caption) + icons), SIZES.widest);
    return { node, width, height: SIZES.leaf };
  }
  const blocks = node.blocks.flatMap((block, at) => {
    if (block.length === 0) return [];
    const stages = stage && childPlan(stage, at);
    const drawing: Drawing<Box> = stages ? drawStages(stages, inside(view)) : drawBlock(block, inside(view));
    return [{ name: branchName(node, at), drawing }];
  });
  const widths = blocks.map(({ drawing }) => drawing.width + 2 * SIZES.padding);
  const heights = blocks.map(
    ({ name, drawing }) => (name ? SIZES.branchHead : 0) + drawing.height + SIZES.padding,
  );
  return {
    node,
    blocks,
    width: Math.max(...widths, name + caption + icons),
    height: heights.reduce((sum, height) => sum + height, SIZES.head),
  };
}

function widthOf(text: string): number {
  return Math.ceil(text.length * SIZES.letter);
}

/** Transitive reduction: drops each dependency that follows from the others. The items are in topological order. */
function withoutImplied(dependencies: readonly (readonly number[])[]): number[][] {
  const ancestors: Set<number>[] = [];
  return dependencies.map((direct) => {
    const implied = new Set(direct.flatMap((at) => [...(ancestors[at] ?? [])]));
    ancestors.push(new Set([...implied, ...direct]));
    return direct.filter((at) => !implied.has(at));
  });
}

function arrange<Item extends Size>(
  items: readonly Item[],
  dependencies: readonly (readonly number[])[],
  rankdir: "TB" | "LR",
): Drawing<Item> {
  if (items.length === 0) return { width: 0, height: 0, boxes: [], edges: [] };
  const graph = new Graph().setGraph({ rankdir, nodesep: rankdir === "TB" ? 24 : 12, ranksep: 28 });
  for (const [at, { width, height }] of items.entries()) {
    graph.setNode(String(at), { width, height });
    for (const earlier of dependencies[at] ?? []) graph.setEdge(String(earlier), String(at), {});
  }
  layout(graph);
  const placed = (id: string): Size & Point => graph.node(id) as NodeLabel & Point;
  const edges = graph.edges().map((edge) => {
    const [from, to] = [placed(edge.v), placed(edge.w)];
    const between = ((graph.edge(edge) as EdgeLabel).points ?? []).slice(2, -2);
    return rankdir === "LR"
      ? across([{ x: from.x + from.width / 2, y: from.y }, ...between, { x: to.x - to.width / 2, y: to.y }])
      : down([{ x: from.x, y: from.y + from.height / 2 }, ...between, { x: to.x, y: to.y - to.height / 2 }]);
  });
  const boxes = items.map((item, at) => {
    const { x, y } = placed(String(at));
    return { ...item, x: x - item.width / 2, y: y - item.height / 2 };
  });
  const { width, height } = graph.graph() as Size;
  return { width, height, boxes, edges };
}

function across(points: readonly Point[]): string {
  return `${curve(points, (a, b) => [(a.x + b.x) / 2, a.y, (a.x + b.x) / 2, b.y])}m-5-4 5 4-5 4`;
}

function down(points: readonly Point[]): string {
  return `${curve(points, (a, b) => [a.x, (a.y + b.y) / 2, b.x, (a.y + b.y) / 2])}m-4-5 4 5 4-5`;
}

function curve(points: readonly Point[], controls: (from: Point, to: Point) => number[]): string {
  const pieces = points.map((to, at) => {
    const from = points[at - 1];
    return from ? `C${[...controls(from, to), to.x, to.y].join(" ")}` : `M${to.x} ${to.y}`;
  });
  return pieces.join("");
}

/** Each node, followed by those inside it. */
export function allNodes(nodes: readonly NodeDescription[]): NodeDescription[] {
  return nodes.flatMap((node) => [node, ...allNodes(node.blocks?.flat() ?? [])]);
}

export function nameOf(path: string): string {
  return path.slice(path.lastIndexOf("/") + 1);
}

export function captionOf({ kind, model, calls, spread }: NodeDescription): string {
  if (model) return model.version ? `${model.name} v${model.version}` : model.name;
  return calls ? `calls ${calls}` : spread ? "map, a job for each item" : kind;
}

function branchName({ kind, blocks = [] }: NodeDescription, at: number): string | undefined {
  if (kind === "when") return at === 0 ? "then" : "otherwise";
  if (kind === "fallback") return at === 0 ? "first" : "if that fails";
  // A split's branch is named in the paths of its nodes.
  if (kind === "split") return blocks[at]?.[0]?.path.split("/").at(-2) ?? `branch ${at + 1}`;
  return undefined;
}
