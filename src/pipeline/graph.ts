/**
 * The frozen graph that a builder produces, and the public `Pipeline` that stands for it. The graph is untyped, since
 * its types were checked as it was built.
 */

import type * as z from "zod";
import { kindOf } from "../core/util/objects.js";
import type { SourceFrame } from "./call-stack.js";
import { definitionError } from "./checks.js";
import type { EndContext, GuardContext, Outcome, StepContext } from "./context.js";
import type { Model } from "./model.js";
import type { LaneLimits, NodeOptions, Retention } from "./options.js";
import { type Slot, slotsOf, type Template } from "./ref.js";
import type { Resources } from "./resource.js";

/** The source of references to a pipeline's input. No step can have this name. */
export const INPUT = "$input";

export const DEFAULT_LANE = "default";

export interface Graph {
  readonly name: string;
  readonly version: string | undefined;
  readonly replaces: readonly string[];
  readonly input: z.ZodType;
  readonly output: z.ZodType | undefined;
  readonly body: Block;
  readonly resources: Resources;
  readonly retention: Retention;
  readonly limits: Readonly<Record<string, LaneLimits>>;
  readonly onEnd: ((outcome: Outcome, context: EndContext) => unknown) | undefined;
  /** The paths or URLs of the modules whose calls led to `pipeline()`. */
  readonly definedIn: readonly string[];
}

/** What one builder function declared. */
export interface Block {
  /** The source that stands for the function's second parameter: the input, a map's item or a test's result. */
  readonly parameter: string;
  /** In the order declared, so each comes after all that it reads. */
  readonly nodes: readonly Node[];
  readonly result: Template;
}

interface NodeBase {
  /** Unique in the pipeline, such as `recognise/embed`. */
  readonly path: string;
  readonly args: Template;
  /** What it and its blocks read from outside it. */
  readonly reads: readonly Slot[];
  /** The nearest guard declared before it. */
  readonly guard: string | undefined;
  readonly options: NodeSettings;
  readonly declaredAt: readonly SourceFrame[];
}

/** A node's options, with durations in milliseconds. */
interface NodeSettings extends NodeOptions<unknown> {
  readonly retry?: { readonly attempts: number; readonly backoff: number };
  readonly timeout?: number;
}

export interface StepDetail {
  readonly kind: "step";
  readonly run: (args: unknown, context: StepContext) => unknown;
  /** Those that it says it calls. They are no part of the fingerprint. */
  readonly models: readonly Model[];
}

export interface GuardDetail {
  readonly kind: "guard";
  readonly run: (args: unknown, context: GuardContext) => unknown;
  readonly models: readonly Model[];
}

/** Its `args` are `{inputs, parameters, sequence}`, as are a stream's. */
export interface InferDetail {
  readonly kind: "infer";
  readonly model: Model;
  /** The outputs that are read, unless something reads the whole value. */
  readonly outputs?: readonly string[];
}

export interface StreamDetail {
  readonly kind: "stream";
  readonly model: Model;
  readonly map: ((reply: unknown) => unknown) | undefined;
  readonly reduce: ((parts: unknown[]) => unknown) | undefined;
}

export interface MapDetail {
  readonly kind: "map";
  readonly body: Block;
  readonly concurrency: number | undefined;
  readonly spread: boolean;
  readonly collect: boolean;
}

export interface BranchDetail {
  readonly kind: "when" | "split";
  readonly branches: readonly Block[];
  /** The function of a `when`, which `choose` calls. */
  readonly test?: (args: unknown) => unknown;
  /** An index past the last branch takes none. */
  readonly choose: (args: unknown) => Promise<{ index: number; value: unknown }>;
}

export interface FallbackDetail {
  readonly kind: "fallback";
  readonly branches: readonly [Block, Block];
}

export interface CallDetail {
  readonly kind: "call";
  readonly graph: Graph;
}

export interface GroupDetail {
  readonly kind: "group";
  readonly body: Block;
}

/** Its `args` are `{initial, max, args}`, and its body's parameter is `{state, round}`. */
export interface LoopDetail {
  readonly kind: "loop";
  readonly body: Block;
  readonly until: (state: unknown, args: unknown) => unknown;
  readonly returnsAtMax: boolean;
}

/** Its `args` are `{shown, key, timeout, otherwise}`. */
export interface WaitDetail {
  readonly kind: "wait";
  readonly answer: z.ZodType;
  /** Its key if that is a constant, or `true` if it is a reference. */
  readonly key: string | true | undefined;
  readonly hasOtherwise: boolean;
}

/** Its `args` are `{duration, after}`. */
export interface SleepDetail {
  readonly kind: "sleep";
}

/** The call that declared a node. */
export type NodeKind =
  | "step"
  | "guard"
  | "infer"
  | "stream"
  | "map"
  | "when"
  | "split"
  | "fallback"
  | "call"
  | "group"
  | "loop"
  | "wait"
  | "sleep";

/** A leaf does work itself, a container holds other nodes, and a pause holds up what reads it. */
export const NODE_KINDS: Readonly<Record<NodeKind, "leaf" | "container" | "pause">> = {
  step: "leaf",
  guard: "leaf",
  infer: "leaf",
  stream: "leaf",
  map: "container",
  when: "container",
  split: "container",
  fallback: "container",
  call: "container",
  group: "container",
  loop: "container",
  wait: "pause",
  sleep: "pause",
};

export function isLeaf({ kind }: { readonly kind: NodeKind }): boolean {
  return NODE_KINDS[kind] === "leaf";
}

export type NodeDetail =
  | StepDetail
  | GuardDetail
  | InferDetail
  | StreamDetail
  | MapDetail
  | BranchDetail
  | FallbackDetail
  | CallDetail
  | GroupDetail
  | LoopDetail
  | WaitDetail
  | SleepDetail;

export type Node<Detail extends NodeDetail = NodeDetail> = NodeBase & Detail;

/** The blocks of this pipeline inside a node. A called pipeline's body belongs to that pipeline. */
export function blocksOf(node: NodeDetail): readonly Block[] {
  if ("branches" in node) return node.branches;
  return "body" in node ? [node.body] : [];
}

/** As `blocksOf`, but also a called pipeline's body. */
export function innerBlocks(node: NodeDetail): readonly Block[] {
  return node.kind === "call" ? [node.graph.body] : blocksOf(node);
}

/** Whether it runs its block many times, each with a position in the `index` of events. */
export function repeats({ kind }: { readonly kind?: NodeKind }): boolean {
  return kind === "map" || kind === "loop";
}

export function outsideReads({ parameter, nodes, result }: Block): Slot[] {
  const own = new Set([parameter, ...nodes.map((node) => node.path)]);
  return [...nodes.flatMap((node) => node.reads), ...slotsOf(result)].filter((slot) => !own.has(slot.source));
}

/** Some nodes and all those under them, in called pipelines too. `enter` chooses among a node's blocks. */
function allNodes(nodes: readonly Node[], enter = blocksOf): Node[] {
  return nodes.flatMap((node) => {
    const blocks = node.kind === "call" ? [node.graph.body] : enter(node);
    return [node, ...blocks.flatMap((block) => allNodes(block.nodes, enter))];
  });
}

/** Every node under a block, by its path in events: in a called pipeline, that starts with the call's. */
export function nodesByPath({ nodes }: Block, prefix = ""): [string, Node][] {
  return nodes.flatMap((node) => [
    [prefix + node.path, node],
    ...blocksOf(node).flatMap((block) => nodesByPath(block, prefix)),
    ...(node.kind === "call" ? nodesByPath(node.graph.body, `${prefix}${node.path}/`) : []),
  ]);
}

export function modelsOf(nodes: readonly Node[], enter = blocksOf): Model[] {
  const own = (node: Node): readonly Model[] =>
    "model" in node ? [node.model] : "models" in node ? node.models : [];
  return [...new Set(allNodes(nodes, enter).flatMap(own))];
}

/** The models that have no fallback. */
export function essentialModelsOf(nodes: readonly Node[]): Model[] {
  return modelsOf(nodes, (node) => (node.kind === "fallback" ? [node.branches[1]] : blocksOf(node)));
}

/** A graph and every pipeline that it calls. */
export function graphsIn(graph: Graph): Graph[] {
  return [
    ...new Set([
      graph,
      ...allNodes(graph.body.nodes).flatMap((node) => (node.kind === "call" ? [node.graph] : [])),
    ]),
  ];
}

declare const signature: unique symbol;

/** What `pipeline()` returns: a frozen graph, with the types of its input and output. */
export interface Pipeline<Input = unknown, Output = unknown> {
  /** The name that it is submitted and served under. */
  readonly name: string;
  /** The models of its `p.infer` and `p.stream` nodes and of its steps' `models`, through called pipelines too. */
  readonly models: readonly Model[];
  readonly [signature]?: { readonly input: Input; readonly output: Output };
}

/** The input that a pipeline accepts, before its schema parses it: `InputOf<typeof classify>`. */
export type InputOf<P extends Pipeline> = P extends Pipeline<infer Input, unknown> ? Input : never;
/** The output of a pipeline's successful run: `OutputOf<typeof classify>`. */
export type OutputOf<P extends Pipeline> = P extends Pipeline<unknown, infer Output> ? Output : never;

/** Keeps the graph out of the public API. */
export const graphs = new WeakMap<object, Graph>();

export function isPipeline(value: unknown): value is Pipeline {
  return graphs.has(value as object);
}

export function graphOf(pipeline: unknown): Graph {
  const graph = graphs.get(pipeline as object);
  if (graph !== undefined) return graph;
  throw definitionError(
    `Expected a pipeline, but got ${kindOf(pipeline)}. Make it with pipeline(), from the same copy of Tensorlane that runs it.`,
  );
}
