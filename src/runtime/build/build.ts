import { TensorlaneError } from "../../core/errors.js";
import { host } from "../../core/host/index.js";
import { sha256Hex } from "../../core/util/hash.js";
import { kindOf } from "../../core/util/objects.js";
import { sourceOf } from "../../pipeline/conditions/syntax.js";
import { type Graph, graphsIn, type Node, nodesByPath } from "../../pipeline/graph.js";
import type { ResourceFactory } from "../../pipeline/resource.js";

const digests = new WeakMap<Graph, Promise<string>>();

/**
 * Names the code that runs a pipeline: `given`, else `TENSORLANE_BUILD`, else a digest of the source. The digest covers the
 * pipeline's functions, the project's modules that it imports, and the versions of the packages that those import. It does
 * not cover settings, variables, files that steps read, or a worker's `resources`.
 */
export async function buildOf(graph: Graph, given?: string): Promise<string> {
  if (given !== undefined && (typeof given !== "string" || given === "")) {
    throw new TensorlaneError(
      "invalid_config",
      `The option "build" must be text, such as a commit's hash, but is ${given === "" ? "empty" : kindOf(given)}. Leave it out to use a digest of the code.`,
    );
  }
  const named = given ?? globalThis.process?.env?.TENSORLANE_BUILD;
  if (named) return named;
  const digest = digests.get(graph) ?? digestOf(graph);
  digests.set(graph, digest);
  return digest;
}

async function digestOf(graph: Graph): Promise<string> {
  const graphs = graphsIn(graph);
  const functions = [
    ...nodesByPath(graph.body).flatMap(([, node]) => [...functionsOf(node), node.options.emit]),
    ...graphs.flatMap(({ onEnd, resources }) => [
      onEnd,
      ...Object.values(resources).flatMap((resource) => factoryFunctions(resource?.defaultFactory)),
    ]),
  ];
  const texts = functions.map((each) =>
    typeof each === "function" ? sourceOf(each).replaceAll("\r\n", "\n") : "",
  );
  const modules = graphs.flatMap((each) => each.definedIn);
  // Without the files, the functions still tell most builds apart, and a worker must start.
  const digest = host.isNode
    ? await import("#node/runtime/build/digest.js")
        .then(({ digestSources }) => digestSources(modules, texts))
        .catch(() => undefined)
    : undefined;
  return (digest ?? sha256Hex(JSON.stringify(texts))).slice(0, 12);
}

/** The user's functions on a node, apart from those in its blocks. */
function functionsOf(node: Node): unknown[] {
  switch (node.kind) {
    case "step":
    case "guard":
      return [node.run];
    case "stream":
      return [node.map, node.reduce];
    case "when":
      return [node.test];
    case "loop":
      return [node.until];
    case "group":
    case "wait":
    case "sleep":
    case "infer":
    case "map":
    case "split":
    case "fallback":
    case "call":
      return [];
  }
}

function factoryFunctions(factory: ResourceFactory | undefined): unknown[] {
  return typeof factory === "object" ? Object.values(factory) : [factory];
}
