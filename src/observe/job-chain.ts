/** Finds the jobs that a run waited for, from the places of their tasks in its plan. */

import type { JobProfile } from "../engine/profile.js";
import { parseStageTask, placeOf, type StageTask, stagePath } from "../engine/task-id.js";
import type { Stage } from "../plan/plan.js";
import { endOf } from "./step-tree.js";

interface PlacedJob extends StageTask {
  readonly job: JobProfile;
  readonly id: string;
  /** The paths of its child plan, and of its stage's try. */
  readonly frame: string;
  readonly path: string;
}

/**
 * The indexes of the jobs, first to last. `jobs` are in the order that they were recorded, which does not depend on the
 * workers' clocks. A run that `outlasted` them may have been stopped in a wait or a sleep.
 */
export function jobChain(
  stages: readonly Stage[],
  jobs: readonly JobProfile[],
  outlasted: boolean,
): number[] {
  const placed = jobs.map((job) => place(job, stages));
  const paused = outlasted ? openPause(placed, placed.length, "") : -1;
  const chain: number[] = [];
  for (let at = paused === -1 ? jobs.length - 1 : paused; at >= 0; at = precedingJob(at, placed, stages))
    chain.push(at);
  return chain.reverse();
}

function place(job: JobProfile, stages: readonly Stage[]): PlacedJob {
  // A profile with no `task` is from before child plans, and has only top-level stages and their items.
  const id =
    job.task ??
    stages.findIndex(({ name }) => name === job.stage) + (job.part === undefined ? "" : `.${job.part}`);
  const task = parseStageTask(id);
  const frame = task.outer.reduce(
    (outer, { stage, tries, child }) => `${stagePath(outer, stage, tries)}.${child}`,
    "",
  );
  return { ...task, job, id, frame, path: stagePath(frame, task.stage, task.tries) };
}

/** The index of the job that this one waited for, or -1 for the first. */
function precedingJob(at: number, jobs: readonly PlacedJob[], stages: readonly Stage[]): number {
  const { id, outer, frame, path, stage, tries, part } = jobs[at] as PlacedJob;
  const lastWhere = (test: (other: PlacedJob) => boolean): number => {
    let found = at - 1;
    while (found >= 0 && !test(jobs[found] as PlacedJob)) found--;
    return found;
  };
  const lastUnder = (under: string): number => lastWhere((other) => isUnder(other, under));
  if (part === "timeout") {
    const paused = openPause(jobs, at, path);
    return paused === -1 ? lastUnder(path) : paused;
  }
  if (part === "join") return lastUnder(path);
  if (tries > 1) return lastUnder(stagePath(frame, stage, tries - 1));

  // A stage that is awaited directly may have kept no profile.
  const { stage: own, earlier, parent } = placeOf({ stages }, id);
  for (let awaited = new Set(own?.after); awaited.size > 0; ) {
    const found = lastWhere(
      (other) => isUnder(other, frame) && awaited.has((other.outer[outer.length] ?? other).stage),
    );
    if (found !== -1) return found;
    awaited = new Set([...awaited].flatMap((index) => earlier[index]?.after ?? []));
  }
  if (parent === undefined) return -1;
  const owner = frame.slice(0, frame.lastIndexOf("."));
  return (parent.kind ?? "map") === "map" ? jobBeforeItem(at, jobs, owner) : lastUnder(owner);
}

/**
 * An item is queued with the first ones, which share their `readyAt`, or when another has ended or paused. Then its
 * `readyAt` is just after the end of the job that queued it.
 */
function jobBeforeItem(at: number, jobs: readonly PlacedJob[], map: string): number {
  const { readyAt } = (jobs[at] as PlacedJob).job;
  let [entered, freed, freedAt, isFirst] = [-1, -1, Number.NEGATIVE_INFINITY, true];
  for (const [index, other] of jobs.entries()) {
    if (!isUnder(other, map)) continue;
    if (other.id === map) entered = index;
    else isFirst &&= readyAt <= other.job.readyAt;
    const end = endOf(other.job);
    if (index < at && end <= readyAt + 1 && end >= freedAt) [freed, freedAt] = [index, end];
  }
  return freed === -1 || (isFirst && entered !== -1) ? entered : freed;
}

/** The last job before `end` that began a wait or a sleep, under a path, which is still open. Any failure may have closed it. */
function openPause(jobs: readonly PlacedJob[], end: number, under: string): number {
  const over = new Set<string>();
  for (let at = end - 1; at >= 0; at--) {
    const placed = jobs[at] as PlacedJob;
    const { job, path, part } = placed;
    if (!isUnder(placed, under)) continue;
    if ((job.pause === "wait" || job.pause === "sleep") && !over.has(path)) return at;
    if (part === "timeout" || job.steps.some(({ error }) => error !== undefined)) break;
    over.add(path);
  }
  return -1;
}

function isUnder({ id }: PlacedJob, path: string): boolean {
  return path === "" || (id.startsWith(path) && [undefined, ".", "/"].includes(id[path.length]));
}
