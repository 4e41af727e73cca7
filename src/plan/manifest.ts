import * as z from "zod";
import { isPlainObject } from "../core/util/objects.js";
import { checkFormatVersion } from "../core/util/version.js";
import type { SourceFrame } from "../pipeline/call-stack.js";
import { type Graph, graphsIn, nodesByPath } from "../pipeline/graph.js";
import type { Retention } from "../pipeline/options.js";
import { SCHEMA_KIND } from "../pipeline/schemas.js";
import { inputJsonSchema, type JsonSchema } from "./input-schema.js";
import {
  type BlockOutline,
  fingerprintOf,
  type GraphOutline,
  type ModelOutline,
  outlineModel,
  outlineOf,
} from "./outline.js";
import { cutIntoStages, type Stage } from "./plan.js";

const MANIFEST_VERSION = 1;

/** All that a submitter needs of a pipeline. Workers publish it, so a submitter needs no pipeline code. */
export interface Manifest {
  readonly version: typeof MANIFEST_VERSION;
  readonly pipeline: string;
  readonly fingerprint: string;
  /** The plans whose runs may move to this one, however they were submitted. */
  readonly replaces?: readonly string[];
  readonly graph: GraphOutline;
  readonly input: JsonSchema;
  /** Present if the pipeline declares one. It is only for documentation. */
  readonly output?: JsonSchema;
  readonly stages: { readonly fused: readonly Stage[]; readonly unfused: readonly Stage[] };
  readonly retention: Retention;
  readonly hasEndHook: boolean;
  /** The names of its resources, and of those of the pipelines that it calls, if there are any. */
  readonly resources?: readonly string[];
  /** The models in its steps' option `models`, which `graph` leaves out, if there are any. */
  readonly stepModels?: readonly ModelOutline[];
  /** Its waits that have a key, which can be answered before they open. With no `key` here, the run computes it. */
  readonly keyedWaits?: readonly {
    readonly step: string;
    readonly key?: string;
    readonly answer: JsonSchema;
  }[];
  /** Where each node was declared, by its path in events. Moving code changes no fingerprint. */
  readonly sources?: Readonly<Record<string, readonly SourceFrame[]>>;
  /** It was read from a backend, rather than made from code in this process. Never stored. */
  readonly published?: true;
}

const manifests = new WeakMap<Graph, Manifest>();

export function manifestOf(graph: Graph): Manifest {
  let manifest = manifests.get(graph);
  if (manifest === undefined) {
    const outline = outlineOf(graph);
    const resources = new Set([...graphsIn(graph)].flatMap((each) => Object.keys(each.resources)));
    const nodes = nodesByPath(graph.body);
    const keyedWaits = nodes.flatMap(([step, node]) =>
      node.kind === "wait" && node.key !== undefined
        ? [{ step, key: node.key === true ? undefined : node.key, answer: inputJsonSchema(node.answer) }]
        : [],
    );
    const stepModels = new Set(nodes.flatMap(([, node]) => ("models" in node ? node.models : [])));
    manifest = {
      version: MANIFEST_VERSION,
      pipeline: graph.name,
      fingerprint: fingerprintOf(outline),
      replaces: graph.replaces.length > 0 ? graph.replaces : undefined,
      graph: outline,
      input: inputJsonSchema(graph.input),
      output: graph.output && z.toJSONSchema(graph.output, { unrepresentable: "any" }),
      stages: { fused: cutIntoStages(graph, true), unfused: cutIntoStages(graph, false) },
      retention: graph.retention,
      hasEndHook: graph.onEnd !== undefined,
      resources: resources.size > 0 ? [...resources] : undefined,
      stepModels: stepModels.size > 0 ? Array.from(stepModels, outlineModel) : undefined,
      keyedWaits: keyedWaits.length > 0 ? keyedWaits : undefined,
      sources: Object.fromEntries(nodes.map(([path, node]) => [path, node.declaredAt])),
    };
    manifests.set(graph, manifest);
  }
  return manifest;
}

/** The models that a pipeline declares. One may be listed several times. */
export function modelsIn({ graph, stepModels = [] }: Manifest): ModelOutline[] {
  const inBlock = ({ nodes }: BlockOutline): ModelOutline[] =>
    nodes.flatMap(({ model, blocks = [], calls }) => [
      ...(model ? [model] : []),
      ...[...blocks, ...(calls ? [calls.body] : [])].flatMap(inBlock),
    ]);
  return [...inBlock(graph.body), ...stepModels];
}

/**
 * Whether a run must stay on the build that began it. Declaring a `version` says that any build can read its
 * checkpoints.
 */
export function pinsRuns({ graph }: Manifest): true | undefined {
  return graph.version === undefined || undefined;
}

export function parseManifest(json: string): Manifest {
  const manifest = JSON.parse(json) as Manifest;
  checkFormatVersion("pipeline manifest", manifest.version, MANIFEST_VERSION);
  return { ...manifest, published: true };
}

export interface Enrolment {
  /** The schema's default, for a run whose input has no namespace. */
  readonly namespace?: string;
}

/**
 * Detects a pipeline whose input names the person that it enrols, so that removing the person can erase their runs.
 * That is `enrol`, or a copy or caller of it whose input is also just a photo, `name` and `namespace`.
 */
export function enrolmentOf({ graph, input, resources }: Manifest): Enrolment | undefined {
  const { name, namespace, ...rest } = input.properties ?? {};
  const [photo, ...others] = Object.values(rest);
  const isPhoto = isPlainObject(photo) && photo[SCHEMA_KIND] === "blob";
  if (!name || !isPlainObject(namespace) || !isPhoto || others.length > 0) return undefined;
  // A search for a claimed name has the same input, but not enrol's step.
  const adds = ({ nodes }: BlockOutline): boolean =>
    nodes.some(
      ({ kind, path, blocks = [], calls }) =>
        (kind === "step" && /(^|\/)add$/.test(path) && resources?.includes("gallery")) ||
        blocks.some(adds) ||
        (calls && (calls.name === "enrol" || adds(calls.body))),
    );
  if (graph.name !== "enrol" && !adds(graph.body)) return undefined;
  return typeof namespace.default === "string" ? { namespace: namespace.default } : {};
}
