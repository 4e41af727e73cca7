/** Finds a run's critical path: first the chain of jobs, then the chain of steps inside each job. */

import type { JobProfile, StepProfile } from "../engine/profile.js";
import { isLeaf, repeats } from "../pipeline/graph.js";
import type { Stage } from "../plan/plan.js";
import { jobChain } from "./job-chain.js";
import { endOf, nestSteps, type StepTree } from "./step-tree.js";

/** A job's start, and the time at which it was ready, are whole milliseconds. */
const SHORTEST_GAP_MS = 2;

/** One span of a run's critical path. */
export interface PathSegment {
  /**
   * What the time was spent on:
   * - `queue`: from when a job was ready until a worker took it.
   * - `backend`: the job's calls to the backend.
   * - `step`: one step, or one model call inside a step.
   * - `wait`, `sleep`, `backoff`: the `pause` that the job began, until the next job was ready.
   * - `other`: the rest of the job, mostly parsing the input, encoding values, and waiting for the event loop.
   * - `unrecorded`: time next to the job that no profile covers, such as that of a job which was cancelled.
   */
  readonly kind: "queue" | "backend" | "step" | "wait" | "sleep" | "backoff" | "other" | "unrecorded";
  /** An index into the profile's `jobs`. */
  readonly job: number;
  /** An index into that job's `steps`. */
  readonly step?: number;
  /** The span's length in milliseconds. */
  readonly durationMs: number;
}

interface RunTimes {
  readonly createdAt: number;
  readonly endedAt?: number;
}

/** Walks back from the job that ended last, through whatever each job waited for longest. */
export function criticalPath(
  stages: readonly Stage[],
  jobs: readonly JobProfile[],
  { createdAt, endedAt }: RunTimes,
): PathSegment[] {
  const last = jobs.at(-1);
  if (last === undefined) return [];
  const chain = jobChain(stages, jobs, endedAt !== undefined && endedAt - endOf(last) > SHORTEST_GAP_MS);

  const path: PathSegment[] = [];
  let reached = createdAt;
  let previous = -1;
  const addGap = (until: number, next: number, pause: JobProfile["pause"]): void => {
    const durationMs = until - reached;
    if (durationMs > SHORTEST_GAP_MS)
      path.push({ kind: pause ?? "unrecorded", job: pause ? previous : next, durationMs });
  };
  for (const at of chain) {
    const job = jobs[at] as JobProfile;
    // An item that takes the place of one that has paused does not wait for that pause.
    addGap(job.readyAt, at, typeof job.part === "number" ? undefined : jobs[previous]?.pause);
    // A short sleep is over before the job that began it has ended.
    const queueMs = Math.max(job.startedAt - Math.max(job.readyAt, reached), 0);
    path.push({ kind: "queue", job: at, durationMs: queueMs }, ...segmentsOf(job, at));
    [reached, previous] = [endOf(job), at];
  }
  if (endedAt !== undefined) addGap(endedAt, previous, jobs[previous]?.pause);
  return path;
}

function segmentsOf(job: JobProfile, at: number): PathSegment[] {
  const chain = stepChain(job);
  const rest = Math.max(0, job.durationMs - totalOf(chain));
  // A step that was cut short is timed through the job's last wait for the backend.
  const backendMs = Math.min(job.backendMs, rest);
  return [
    { kind: "backend", job: at, durationMs: backendMs },
    ...chain.map((segment): PathSegment => ({ kind: "step", job: at, ...segment })),
    { kind: "other", job: at, durationMs: rest - backendMs },
  ];
}

/** Stored times are rounded to microseconds. */
const ROUNDING_MS = 0.002;

export interface StepSegment {
  /** The position in the job's `steps`. */
  readonly step: number;
  readonly durationMs: number;
}

/** The chain of steps that led to the job's end. A node that holds others is replaced by them. */
function stepChain(job: JobProfile): StepSegment[] {
  // A wait that nobody answered, or a loop that ran out of rounds, has no step inside it to show the failure.
  const endingAt = (failed: number, segments: StepSegment[]): StepSegment[] =>
    job.steps[failed]?.error === undefined || job.steps[segments.at(-1)?.step ?? -1]?.error !== undefined
      ? segments
      : [...segments, { step: failed, durationMs: 0 }];
  const expand = ({ step, at, inside }: StepTree, limit: number): StepSegment[] => {
    // A step that was cut short is recorded as ending after what cut it short.
    const end = Math.min(endOf(step), limit);
    const whole = { step: at, durationMs: Math.max(0, end - step.startedAt) };
    if (inside.length === 0 || job.unlisted.some((sum) => sum.step.startsWith(`${step.step}/`)))
      return [whole];
    const segments = chainAmong(inside, step).flatMap((inner) => expand(inner, end));
    if (isLeaf(step))
      return [...segments, { step: at, durationMs: Math.max(0, whole.durationMs - totalOf(segments)) }];
    // Where a branch's test or a pause between tries took most of the time, the parent says more than its steps do.
    return totalOf(segments) >= whole.durationMs / 2 ? endingAt(at, segments) : [whole];
  };
  return endingAt(
    job.steps.findIndex(({ durable, error }) => durable && error !== undefined),
    chainAmong(nestSteps(job), undefined).flatMap((tree) => expand(tree, endOf(job))),
  );
}

export function totalOf(parts: readonly { readonly durationMs: number }[]): number {
  return parts.reduce((sum, { durationMs }) => sum + durationMs, 0);
}

function chainAmong(siblings: readonly StepTree[], parent: StepProfile | undefined): StepTree[] {
  const triggers = parent === undefined ? [] : triggersAmong(siblings, parent);
  const chain: StepTree[] = [];
  for (
    let tree = finalStep(siblings, parent);
    tree !== undefined;
    tree = precedingStep(tree, siblings, triggers)
  ) {
    chain.push(tree);
  }
  return chain.reverse();
}

/**
 * The steps whose end may start a step that reads none of its siblings. An item beyond a map's concurrency starts
 * when another has ended, as do a loop's round and a step's next model call. A fallback's second branch, and a retry, start at a failure.
 */
function triggersAmong(siblings: readonly StepTree[], parent: StepProfile): StepTree[] {
  const byEnd = siblings.toSorted((a, b) => endOf(a.step) - endOf(b.step));
  if (isLeaf(parent)) return byEnd;
  const lastOfItem = new Map(repeats(parent) ? byEnd.map((tree) => [itemOf(tree), tree]) : []);
  return byEnd.filter((tree) => lastOfItem.get(itemOf(tree)) === tree || tree.step.error !== undefined);
}

/** The step whose end was its parent's end, or its job's. */
function finalStep(siblings: readonly StepTree[], parent: StepProfile | undefined): StepTree | undefined {
  const finished = siblings.filter(({ step }) => step.error !== "cancelled");
  if (parent !== undefined && parent.error === undefined) return lastToEnd(finished);
  const failed = finished.filter(({ step: { error } }) => error && error === (parent?.error ?? error));
  // With no failure, a deadline or a timeout may have come, and then the step that it cut short is the cause.
  const cutShort = siblings.filter(({ step }) => step.error === "cancelled");
  return lastToEnd(failed) ?? lastToEnd(cutShort) ?? lastToEnd(finished);
}

function precedingStep(
  tree: StepTree,
  siblings: readonly StepTree[],
  triggers: readonly StepTree[],
): StepTree | undefined {
  const { after, startedAt } = tree.step;
  const isOver = ({ at, step }: StepTree): boolean => at < tree.at && endOf(step) <= startedAt + ROUNDING_MS;
  if (after === undefined) return triggers.findLast(isOver);
  return siblings.findLast(
    (other) => isOver(other) && other.step.step === after && itemOf(other) === itemOf(tree),
  );
}

function itemOf({ step }: StepTree): number | undefined {
  return step.index.at(-1);
}

function lastToEnd(trees: readonly StepTree[]): StepTree | undefined {
  return trees.reduce<StepTree | undefined>(
    (last, tree) => (last === undefined || endOf(tree.step) >= endOf(last.step) ? tree : last),
    undefined,
  );
}
