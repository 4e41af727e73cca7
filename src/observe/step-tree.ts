/** How the steps in a job's profile nest. */

import type { JobProfile, StepProfile } from "../engine/profile.js";
import { isLeaf, repeats } from "../pipeline/graph.js";

/** One execution of a node, with those that ran inside it. */
export interface StepTree {
  readonly step: StepProfile;
  /** Its position in the job's `steps`. */
  readonly at: number;
  /** In the order that they started. */
  readonly inside: StepTree[];
}

/** A job's outermost steps, apart from the `durable` ones. A step whose parent is not listed is one of them. */
export function nestSteps({ steps }: JobProfile): StepTree[] {
  const kinds = new Map(steps.filter(({ durable }) => !durable).map(({ step, kind }) => [step, kind]));
  const outermost: StepTree[] = [];
  // A retry repeats what is inside it, so a path and an index name the execution that started last.
  const latest = new Map<string, StepTree>();
  for (const [at, step] of steps.entries()) {
    if (step.durable) continue;
    const tree: StepTree = { step, at, inside: [] };
    const path = enclosingPaths(step.step).find((outer) => kinds.has(outer)) ?? "";
    const index = repeats({ kind: kinds.get(path) }) ? step.index.slice(0, -1) : step.index;
    (latest.get(executionKey(path, index))?.inside ?? outermost).push(tree);
    latest.set(executionKey(step.step, step.index), tree);
  }
  return outermost;
}

/** A time for which a step, guard or model call was running, and no model call inside it was. */
export interface OwnSpan {
  readonly of: StepProfile;
  readonly startedAt: number;
  readonly durationMs: number;
}

export function ownSpans(job: JobProfile): OwnSpan[] {
  const spansOf = ({ step: of, inside }: StepTree): OwnSpan[] => {
    const spans = inside.flatMap(spansOf);
    if (!isLeaf(of)) return spans;
    let startedAt = of.startedAt;
    for (const { step: call } of inside) {
      if (call.startedAt > startedAt) spans.push({ of, startedAt, durationMs: call.startedAt - startedAt });
      startedAt = Math.max(startedAt, endOf(call));
    }
    return [...spans, { of, startedAt, durationMs: Math.max(endOf(of) - startedAt, 0) }];
  };
  return nestSteps(job).flatMap(spansOf);
}

/** The paths that enclose a path, innermost first. Not all are nodes: a split's branch has a name too. */
export function enclosingPaths(path: string): string[] {
  const names = path.split("/");
  return names.slice(1).map((_, up) => names.slice(0, -1 - up).join("/"));
}

export function endOf({ startedAt, durationMs }: Pick<StepProfile, "startedAt" | "durationMs">): number {
  return startedAt + durationMs;
}

export function executionKey(path: string, index: readonly number[]): string {
  return `${index.join()} ${path}`;
}
