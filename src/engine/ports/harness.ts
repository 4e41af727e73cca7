import type { Time } from "../../core/util/time.js";
import type { Node } from "../../pipeline/graph.js";
import type { Inference } from "./inference.js";

/** One attempt of one node. */
export interface Interception {
  readonly node: Node;
  readonly step: string;
  readonly index: readonly number[];
  readonly args: unknown;
  /** Runs this node, or another in its place. */
  proceed(node: Node, args: unknown): unknown;
  /** Ends the whole job, past every retry and fallback. */
  abort(this: void, reason: Error): void;
}

/** The test runtime's hook around every node and model call. */
export interface Harness {
  readonly inference: Inference;
  /** What runs, their queues and their pauses go by. */
  readonly time: Time;
  intercept(interception: Interception): unknown;
  /** Called when a run has opened the wait with this id. */
  onWait(runId: string, id: string): void;
}
