/** A pipeline in a process that has its code: its queues, its models, and its stages joined to their nodes. */
import { getOrCreate } from "../../core/util/objects.js";
import {
  type Block,
  essentialModelsOf,
  type Graph,
  innerBlocks,
  modelsOf,
  type Node,
} from "../../pipeline/graph.js";
import type { Model } from "../../pipeline/model.js";
import { slotsOf } from "../../pipeline/ref.js";
import { type CalleeLane, calleeLanes, poolOf } from "../../plan/lanes.js";
import { layOut, type StageLayout } from "../../plan/layout.js";
import { type Manifest, manifestOf } from "../../plan/manifest.js";
import { hasChildren, type Stage } from "../../plan/plan.js";
import { lanesOf } from "../deployment.js";
import type { ConsumeOptions, QueueId } from "../ports/backend.js";
import type { RunSpec } from "../record.js";
import { layOutKept } from "../run/move.js";
import { FIRST_TASK, isStageTask, parseStageTask, type TaskId } from "../task-id.js";
import { keysToLoad, locate } from "./frames.js";
import { Schedule } from "./values.js";

const MAX_LIKELY_KEYS = 16;

/** The stages of a pipeline's body, or of a child plan. */
export interface BlockPlan {
  readonly graph: Graph;
  readonly block: Block;
  /** Goes before the paths of a called pipeline's nodes. */
  readonly prefix: string;
  /** The sources of the values that the block itself has. It reads others from the blocks around it. */
  readonly sources: ReadonlySet<string>;
  readonly readsParameter: boolean;
  readonly stages: readonly StagePlan[];
}

export interface StagePlan extends StageLayout {
  readonly schedule: Schedule;
  /** Present if its one node is a wait or a sleep, or holds a cut. */
  readonly children: readonly BlockPlan[] | undefined;
}

export class LoadedPlan {
  readonly graph: Graph;
  readonly manifest: Manifest;
  /** A worker sets it before it takes a job. In-process there is only one build, and this is its name in a run's record. */
  build = "in-process";
  readonly #callees: ReadonlyMap<string, CalleeLane>;
  readonly #plans = new Map<string, BlockPlan>();
  readonly #byStages = new WeakMap<RunSpec["stages"], BlockPlan>();
  #latest: BlockPlan | undefined;

  constructor(graph: Graph) {
    this.graph = graph;
    this.manifest = manifestOf(graph);
    this.#callees = calleeLanes(graph);
  }

  /** The names by which a worker can choose among its lanes. */
  get lanes(): string[] {
    return [...new Set(lanesOf(this.manifest).map(poolOf))];
  }

  /** Its queues among some lanes; by default, all. */
  queuesIn(lanes: readonly string[] = this.lanes): QueueId[] {
    const { pipeline, fingerprint } = this.manifest;
    const chosen = lanesOf(this.manifest).filter((lane) => lanes.includes(poolOf(lane)));
    return chosen.map((lane) => ({ pipeline, fingerprint, lane }));
  }

  limitsOn(queue: QueueId): Pick<ConsumeOptions, "limits" | "limitsOf"> {
    const callee = this.#callees.get(queue.lane);
    if (callee === undefined) return { limits: this.graph.limits[queue.lane] };
    const { graph, lane } = callee;
    const { pipeline, fingerprint } = manifestOf(graph);
    return { limits: graph.limits[lane], limitsOf: { pipeline, fingerprint, lane } };
  }

  /** The models that some lanes call, by default all, and whether each has no fallback. */
  modelsIn(lanes: readonly string[] = this.lanes): Map<Model, boolean> {
    const models = new Map<Model, boolean>();
    const visit = ({ stages }: BlockPlan, hasFallback: boolean): void => {
      for (const { children, kind, lane, nodes } of stages) {
        for (const [at, child] of children?.entries() ?? [])
          visit(child, hasFallback || (kind === "fallback" && at === 0));
        if (children !== undefined || !lanes.includes(poolOf(lane))) continue;
        for (const model of modelsOf(nodes)) models.set(model, models.get(model) ?? false);
        for (const model of hasFallback ? [] : essentialModelsOf(nodes)) models.set(model, true);
      }
    };
    visit(this.planFor({ stages: this.manifest.stages.fused }), false);
    return models;
  }

  /** A run is split into the stages that its record lists, even if this release would split it otherwise. */
  planFor({ stages, kept }: Pick<RunSpec, "stages" | "kept">): BlockPlan {
    const { graph } = this;
    const find = (): BlockPlan =>
      getOrCreate(this.#plans, JSON.stringify([stages, kept]), () =>
        blockPlan(graph, graph.body, "", kept ? layOutKept(graph, stages, kept) : layOut(graph.body, stages)),
      );
    // A run of one stage would only fill the weak map.
    if (stages.length === 1 && stages !== this.manifest.stages.fused) return find();
    return (this.#latest = kept ? find() : getOrCreate(this.#byStages, stages, find));
  }

  /** Guesses the values that a task will load, before its claim says how its run is split: most are split as the last was. */
  likelyKeys(task: TaskId): string[] | undefined {
    if (task === FIRST_TASK || !isStageTask(task) || this.#latest === undefined) return undefined;
    const id = parseStageTask(task);
    const position = locate(this.#latest, id);
    if (position === undefined || (id.part !== "whole" && position.stage.children === undefined))
      return undefined;
    return keysToLoad(position, id).slice(0, MAX_LIKELY_KEYS);
  }
}

function blockPlan(graph: Graph, block: Block, prefix: string, layouts: readonly StageLayout[]): BlockPlan {
  const { parameter, nodes, result } = block;
  const reads = [...nodes.flatMap((node) => node.reads), ...slotsOf(result)];
  return {
    graph,
    block,
    prefix,
    sources: new Set([parameter, ...nodes.map(({ path }) => path)]),
    // A called pipeline's schema reads all of it.
    readsParameter: block === graph.body || reads.some(({ source }) => source === parameter),
    stages: layouts.map((layout) => ({
      ...layout,
      schedule: new Schedule(layout.nodes, layout.last ? slotsOf(result) : layout.stores),
      children: hasChildren(layout) ? childPlans(graph, prefix, layout) : undefined,
    })),
  };
}

function childPlans(graph: Graph, prefix: string, { nodes, blocks, name, lane }: StageLayout): BlockPlan[] {
  const node = nodes[0] as Node;
  const [inner, innerPrefix] =
    node.kind === "call" ? [node.graph, `${prefix}${node.path}/`] : [graph, prefix];
  return innerBlocks(node).map((block, at) => {
    // In a record of version 1, an item of a spread map is one stage.
    const whole: Stage = { name, lane, nodes: block.nodes.map(({ path }) => path), after: [], spread: false };
    return blockPlan(inner, block, innerPrefix, layOut(block, blocks?.[at] ?? [whole], innerPrefix));
  });
}
