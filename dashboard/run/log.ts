import { getOrCreate } from "../../src/core/util/objects.js";
import type { RunEvent } from "../../src/engine/events.js";

export const RECENT_EVENTS = 1000;
/** How many partial results and events inside maps are kept. Only the log's size bounds their number. */
const DETAILED_EVENTS = 20_000;

export type StepEvent = Extract<RunEvent, { readonly step: string; readonly stage: string }>;

/** What a page keeps of a run's events. */
export class RunLog {
  count = 0;
  /** The last event, once the run has ended. */
  ending: Extract<RunEvent, { type: "run.succeeded" | "run.failed" | "run.cancelled" }> | undefined;
  /** Values are missing: the log was full, or had more than is kept here. */
  isPartial = false;
  #recent: RunEvent[] = [];
  readonly #ofSteps: StepEvent[] = [];
  #detailed = 0;
  /** The `seq` of the last retry of each step, stage or item. */
  readonly #retries = new Map<string, number>();
  /** The `seq` at which the run last started again, or 0. */
  restartedAt = 0;

  add(event: RunEvent): void {
    this.count = event.seq;
    if (this.#recent.push(event) === 2 * RECENT_EVENTS) this.#recent = this.recent();
    if (event.type === "run.succeeded" || event.type === "run.failed" || event.type === "run.cancelled") {
      this.ending = event;
    }
    if (event.type === "log.truncated") this.isPartial = true;
    if (event.type === "run.restarted") this.restartedAt = event.seq;
    if (!("stage" in event)) return;
    if (event.type === "stage.retried") {
      this.#retries.set(keyOf(`stage ${event.stage}`, event.index), event.seq);
      return;
    }
    if (event.type === "step.retried") this.#retries.set(keyOf(event.step, event.index), event.seq);
    const isDetail = event.index !== undefined || event.type === "step.partial";
    if (isDetail && ++this.#detailed > DETAILED_EVENTS) this.isPartial = true;
    else this.#ofSteps.push(event);
  }

  recent(): RunEvent[] {
    return this.#recent.slice(-RECENT_EVENTS);
  }

  /** The steps' events that no retry has superseded. */
  stepEvents(): StepEvent[] {
    return this.#ofSteps.filter((event) => !this.isSuperseded(event));
  }

  isSuperseded(event: RunEvent): boolean {
    if (!("stage" in event) || !("step" in event)) return false;
    const { stage, step, index = [], seq } = event;
    if (seq < this.restartedAt) return true;
    if (this.#retries.size === 0) return false;
    const retried = [...keysAround([`stage ${stage}`], index), ...keysHolding(step, index)];
    return retried.some((key) => (this.#retries.get(key) ?? 0) > seq);
  }
}

/** One step, at one position in the maps and loops around it. */
export interface Execution {
  readonly first: StepEvent;
  readonly last: StepEvent;
  /** When a node around it ended, or a step beside it failed, if it had logged no end of its own. It then never will. */
  readonly stoppedAt?: number;
}

/** `events` are those that no retry has superseded. */
export function executionsOf(events: readonly StepEvent[]): Execution[] {
  /** For each node and position, the events that end whatever is under way inside it. */
  const endings = new Map<string, StepEvent[]>();
  const grouped = new Map<string, StepEvent[]>();
  for (const event of events) {
    const { step, index } = event;
    getOrCreate(grouped, keyOf(step, index), () => []).push(event);
    if (event.type !== "step.completed" && event.type !== "step.failed") continue;
    // A failure ends its whole block, though a fallback, or a map that collects errors, goes on.
    const isCause = event.type === "step.failed" && event.error.code !== "cancelled";
    for (const path of [step, ...(isCause ? enclosingPaths(step).slice(-1) : [])])
      getOrCreate(endings, keyOf(path, index), () => []).push(event);
  }
  return Array.from(grouped.values(), (own) => {
    const [first, last] = [own[0] as StepEvent, own.at(-1) as StepEvent];
    if (["step.completed", "step.failed", "step.skipped"].includes(last.type)) return { first, last };
    const times = keysAround(enclosingPaths(last.step), last.index ?? []).flatMap(
      (key) => endings.get(key)?.find(({ seq }) => seq > last.seq)?.time ?? [],
    );
    return { first, last, stoppedAt: times.length > 0 ? Math.min(...times) : undefined };
  });
}

/** Outermost first. */
function enclosingPaths(step: string): string[] {
  const names = step.split("/");
  return names.slice(1).map((_, depth) => names.slice(0, depth + 1).join("/"));
}

/** The key of an execution, and of each that it may be inside. */
export function keysHolding(step: string, index: readonly number[] = []): string[] {
  return keysAround([...enclosingPaths(step), step], index);
}

/** Each name, with each start of the index. */
function keysAround(names: readonly string[], index: readonly number[]): string[] {
  const starts = [[], ...index.map((_, depth) => index.slice(0, depth + 1))];
  return names.flatMap((name) => starts.map((start) => keyOf(name, start)));
}

export function keyOf(name: string, index: readonly number[] = []): string {
  return `${name}[${index.join()}]`;
}
