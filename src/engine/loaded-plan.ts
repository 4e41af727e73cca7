import { DEFAULT_LANE, type Graph, type Node } from "../pipeline/graph.js";
import { layOut } from "../plan/layout.js";
import { type Manifest, manifestOf } from "../plan/manifest.js";
import { lanesOf } from "./deployment.js";
import type { QueueId } from "./ports/backend.js";
import type { RunSpec } from "./record.js";
import { layOutKept } from "./reuse.js";
import { StageRunner } from "./stage-runner.js";

/** A pipeline in a process that has its code. */
export class LoadedPlan {
  readonly graph: Graph;
  readonly manifest: Manifest;
  /** A worker sets it before it takes a job. In-process there is no other build to tell it from. */
  build = "in-process";
  readonly #runners = new Map<string, StageRunner[]>();

  constructor(graph: Graph) {
    this.graph = graph;
    this.manifest = manifestOf(graph);
  }

  get lanes(): string[] {
    return lanesOf(this.manifest);
  }

  /** Its queues among some lanes; by default, all. */
  queuesIn(lanes: readonly string[] = this.lanes): QueueId[] {
    const { pipeline, fingerprint } = this.manifest;
    return this.lanes.filter((lane) => lanes.includes(lane)).map((lane) => ({ pipeline, fingerprint, lane }));
  }

  /** The top-level nodes of some lanes; by default, of all. */
  nodesIn(lanes: readonly string[] = this.lanes): Node[] {
    return this.graph.body.nodes.filter((node) => lanes.includes(node.options.lane ?? DEFAULT_LANE));
  }

  /** A run is cut as its record says, even if this release would cut it otherwise. */
  runner({ stages, kept }: RunSpec, index: number): StageRunner {
    const key = stages === this.manifest.stages.fused && !kept ? "fused" : JSON.stringify([stages, kept]);
    let runners = this.#runners.get(key);
    if (runners === undefined) {
      const layouts = kept ? layOutKept(this.graph, stages, kept) : layOut(this.graph, stages);
      runners = layouts.map((layout) => new StageRunner(this.graph, layout));
      this.#runners.set(key, runners);
    }
    return runners[index] as StageRunner;
  }
}
