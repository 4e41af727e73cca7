/**
 * A task is the work of one job. Its id, which is stored, is one of:
 *
 *     "2"       stage 2; for a spread map, handing out its items
 *     "2.17"    item 17 of that map
 *     "2.join"  gathering its items
 *     "end"     the pipeline's onEnd
 *     "webhook" delivering the run's webhook
 */
export type TaskId = string;

export const FIRST_TASK: TaskId = "0";
export const END_TASK: TaskId = "end";
export const WEBHOOK_TASK: TaskId = "webhook";

export function isStageTask(id: TaskId): boolean {
  return id !== END_TASK && id !== WEBHOOK_TASK;
}

export interface StageTask {
  readonly stage: number;
  readonly part: "whole" | "join" | number;
}

export function stageTaskId({ stage, part }: StageTask): TaskId {
  return part === "whole" ? `${stage}` : `${stage}.${part}`;
}

/** How far a spread map has got. */
export interface SpreadCounts {
  readonly width: number;
  /** The most items that may be open at once. */
  readonly window: number;
  handedOut: number;
  started: number;
  recorded: number;
}

/**
 * How many more items to open. Only a few wait in the queue at a time, so that other runs get their turn between them;
 * each that starts opens the next. More may wait as more run, to keep many workers fed. Redis has this rule in Lua.
 */
export function itemsToOpen({ width, window, handedOut, started, recorded }: SpreadCounts): number {
  const mayWait = Math.ceil(4 * Math.sqrt(Math.max(started - recorded, 1)));
  return Math.max(Math.min(width, recorded + window, started + mayWait) - handedOut, 0);
}

export function parseStageTask(id: TaskId): StageTask {
  if (!id.includes(".")) return { stage: Number(id), part: "whole" };
  const [stage, part] = id.split(".");
  return { stage: Number(stage), part: part === "join" ? part : Number(part) };
}
