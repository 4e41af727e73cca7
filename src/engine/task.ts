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

export interface StageTask {
  readonly stage: number;
  readonly part: "whole" | "join" | number;
}

export function stageTaskId({ stage, part }: StageTask): TaskId {
  return part === "whole" ? `${stage}` : `${stage}.${part}`;
}

export function parseStageTask(id: TaskId): StageTask {
  if (!id.includes(".")) return { stage: Number(id), part: "whole" };
  const [stage, part] = id.split(".");
  return { stage: Number(stage), part: part === "join" ? part : Number(part) };
}
