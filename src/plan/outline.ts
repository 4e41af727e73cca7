/** The outline of a graph, and the fingerprint that is its hash. */

import { sha256Hex } from "../core/util/hash.js";
import { type Block, blocksOf, type Graph, type Node } from "../pipeline/graph.js";
import type { Model, TensorSpecs } from "../pipeline/model.js";
import { slotsOf, type Template, uniqueSlots } from "../pipeline/ref.js";

/**
 * What the user declared, as plain data: no code, constants or schemas.
 * It is hashed into the fingerprint, so any change to its form strands queued runs.
 */
export interface GraphOutline {
  readonly name: string;
  readonly version?: string;
  readonly body: BlockOutline;
}

export interface BlockOutline {
  readonly nodes: readonly NodeOutline[];
  readonly returns: readonly Edge[];
}

export interface NodeOutline {
  readonly path: string;
  readonly kind: Node["kind"];
  readonly reads: readonly Edge[];
  readonly lane?: string;
  readonly checkpoint?: true;
  readonly spread?: true;
  readonly collect?: true;
  readonly model?: ModelOutline;
  readonly blocks?: readonly BlockOutline[];
  readonly calls?: GraphOutline;
}

export interface ModelOutline {
  readonly name: string;
  readonly version?: string;
  readonly inputs: TensorSpecs;
  readonly optionalInputs?: TensorSpecs;
  readonly outputs: TensorSpecs;
  readonly optionalOutputs?: TensorSpecs;
}

/** A node's path, then the fields that are read from its value. */
type Edge = readonly string[];

export function outlineOf(graph: Graph): GraphOutline {
  return { name: graph.name, version: graph.version, body: outlineBlock(graph.body) };
}

export function fingerprintOf(outline: GraphOutline): string {
  return sha256Hex(JSON.stringify(outline)).slice(0, 16);
}

function outlineBlock({ nodes, result }: Block): BlockOutline {
  return { nodes: nodes.map(outlineNode), returns: edgesOf(result) };
}

function outlineNode(node: Node): NodeOutline {
  const blocks = blocksOf(node);
  return {
    path: node.path,
    kind: node.kind,
    reads: edgesOf(node.args),
    lane: node.options.lane,
    checkpoint: node.options.checkpoint || undefined,
    spread: (node.kind === "map" && node.spread) || undefined,
    collect: (node.kind === "map" && node.collect) || undefined,
    model: "model" in node ? outlineModel(node.model) : undefined,
    blocks: blocks.length > 0 ? blocks.map(outlineBlock) : undefined,
    calls: node.kind === "call" ? outlineOf(node.graph) : undefined,
  };
}

export function outlineModel({
  name,
  version,
  inputs,
  optionalInputs,
  outputs,
  optionalOutputs,
}: Model): ModelOutline {
  const sorted = (specs: TensorSpecs): TensorSpecs =>
    Object.fromEntries(Object.entries(specs).sort(([a], [b]) => (a < b ? -1 : 1)));
  return {
    name,
    version,
    inputs: sorted(inputs),
    optionalInputs: optionalInputs && sorted(optionalInputs),
    outputs: sorted(outputs),
    optionalOutputs: optionalOutputs && sorted(optionalOutputs),
  };
}

function edgesOf(template: Template): Edge[] {
  return uniqueSlots(slotsOf(template))
    .sort((a, b) => (a.key < b.key ? -1 : 1))
    .map(({ source, path }) => [source, ...path]);
}
