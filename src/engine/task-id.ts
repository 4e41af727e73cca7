/** The ids of a run's tasks, and where each leads in the run's plan. */
import { DEFAULT_LANE, repeats } from "../pipeline/graph.js";
import type { Stage } from "../plan/plan.js";
import type { RunSpec } from "./record.js";

/**
 * A task is the work of one job. Its id, which is stored, is a path:
 *
 *     "2"          stage 2. If that has child plans, or is a wait or a sleep, this task only opens others
 *     "2r3"        the same, on its third try. Its other tasks then start with "2r3" too
 *     "2.17"       the first stage of child 17: an item, a round or a branch
 *     "2.17/1"     stage 1 of that child, which may have children in turn, such as "2.17/1.0"
 *     "2.join"     gathering a map's items, or ending a wait or a sleep
 *     "2.timeout"  failing stage 2 when its time is up
 *     "end"        the pipeline's onEnd
 *     "webhook"    delivering the run's webhook
 *
 * The values and counters of a child plan are named under the same paths.
 */
export type TaskId = string;

export const FIRST_TASK: TaskId = "0";
export const END_TASK: TaskId = "end";
export const WEBHOOK_TASK: TaskId = "webhook";

export function isStageTask(id: TaskId): boolean {
  return id !== END_TASK && id !== WEBHOOK_TASK;
}

/** One try of a stage. */
interface StageTry {
  readonly stage: number;
  readonly tries: number;
}

export interface StageTask extends StageTry {
  /** The stages that it is inside, outermost first, and which child of each. */
  readonly outer: readonly (StageTry & { readonly child: number })[];
  readonly part: "whole" | "join" | "timeout";
}

const SEGMENT = /(\d+)(?:r(\d+))?(?:\.(\w+))?/g;

export function parseStageTask(id: TaskId): StageTask {
  const outer: StageTask["outer"][number][] = [];
  SEGMENT.lastIndex = 0;
  for (let match = SEGMENT.exec(id); match !== null; match = SEGMENT.exec(id)) {
    const [stage, tries, part] = [Number(match[1]), Number(match[2] ?? 1), match[3] ?? "whole"];
    if (part === "whole" || part === "join" || part === "timeout") return { outer, stage, tries, part };
    outer.push({ stage, tries, child: Number(part) });
  }
  return { outer, stage: 0, tries: 1, part: "whole" };
}

/** The path of one try of a stage, in the child plan at `frame`, or at the top level if that is empty. */
export function stagePath(frame: string, stage: number, tries = 1): string {
  return `${frame === "" ? "" : `${frame}/`}${stage}${tries === 1 ? "" : `r${tries}`}`;
}

/** The counter that is 1 once a stage is recorded. */
export function doneCounter(frame: string, stage: number): string {
  return `done:${stagePath(frame, stage)}`;
}

/** What can be told of a task without the pipeline's code. */
export interface TaskPlace {
  readonly stage: Stage | undefined;
  /** The stages of its block that come before it. */
  readonly earlier: readonly Stage[];
  /** The stage whose child it is. */
  readonly parent: Stage | undefined;
  /** Its position in each enclosing map and loop, outermost first. */
  readonly index: readonly number[];
  readonly part: StageTask["part"];
  /** Whether it starts an item or a round. */
  readonly startsRepeat: boolean;
}

export function placeOf(spec: Pick<RunSpec, "stages">, id: TaskId): TaskPlace {
  const { outer, stage, part } = parseStageTask(isStageTask(id) ? id : FIRST_TASK);
  const index: number[] = [];
  let { stages } = spec;
  let parent: Stage | undefined;
  let isRepeat = false;
  for (const { stage: at, child } of outer) {
    parent = stages[at] as Stage;
    isRepeat = parent.spread || repeats(parent);
    if (isRepeat) index.push(child);
    // In a record of version 1, an item has the name and lane of its map.
    stages = parent.blocks?.[isRepeat ? 0 : child] ?? [parent];
  }
  const startsRepeat = isRepeat && stage === 0;
  return { stage: stages[stage], earlier: stages.slice(0, stage), parent, index, part, startsRepeat };
}

export function laneOf(spec: RunSpec, task: TaskId): string {
  return placeOf(spec, task).stage?.lane ?? DEFAULT_LANE;
}

/** Whether a task is among about the first `count` of a map or loop. Of nested ones it admits a few times as many. */
export function isAmongFirst({ index }: Pick<TaskPlace, "index">, count: number): boolean {
  return index.reduce((product, at) => product * (at + 1), 1) <= count;
}
