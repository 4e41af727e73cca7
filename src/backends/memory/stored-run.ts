import type { Advance, LogEntry, NewRun, Trace } from "../../engine/ports/run-store.js";
import type { RunRecord } from "../../engine/record.js";
import { stageTaskId, type TaskId } from "../../engine/task.js";

/** A process has less room for ended runs than Redis has. */
const LONGEST_RETENTION = 60 * 60_000;

export interface OpenTask {
  state: "ready" | "running" | "alone" | "parked";
  generation: number;
  epoch: number;
  serial: number;
  crashes: number;
  loneCrashes: number;
  readyAt: number;
  claimedAt: number;
  protection: number;
  /** Whether it was parked before the latest claim. */
  parked: boolean;
  delivery?: string;
}

interface Spread {
  readonly width: number;
  handedOut: number;
  recorded: number;
}

export function isRunning({ state }: OpenTask): boolean {
  return state === "running" || state === "alone";
}

/** All that is kept of one run. */
export class StoredRun {
  record: RunRecord;
  readonly values: Map<string, Uint8Array>;
  readonly doneStages: Set<number>;
  readonly open = new Map<TaskId, OpenTask>();
  readonly log: LogEntry[] = [];
  readonly profile: string[] = [];
  logBytes = 0;
  expiresAt = Number.POSITIVE_INFINITY;
  readonly #spreads = new Map<number, Spread>();
  readonly #marks = new Set<string>();

  constructor({ spec, values, doneStages, ready }: NewRun) {
    // Adding a field to a copy takes V8's slow path, so those that every run gets are here from the start.
    this.record = {
      spec,
      status: "queued",
      models: [],
      startedAt: undefined,
      endedAt: undefined,
      error: undefined,
      waitingFor: undefined,
      erased: false,
    };
    this.values = new Map(values);
    this.doneStages = new Set(doneStages);
    this.makeReady([...ready]);
  }

  makeReady(tasks: TaskId[]): TaskId[] {
    for (const task of tasks) {
      this.open.set(task, {
        state: "ready",
        readyAt: Date.now(),
        parked: false,
        generation: 0,
        epoch: 0,
        serial: 0,
        crashes: 0,
        loneCrashes: 0,
        claimedAt: 0,
        protection: 0,
      });
    }
    return tasks;
  }

  note({ log, models, profile }: Trace): void {
    if (profile !== undefined) this.profile.push(profile);
    for (const { count, bytes, once } of log) {
      if (once !== undefined && !this.#markOnce(once)) continue;
      this.logBytes += bytes.length;
      this.log.push({ lastSeq: (this.log.at(-1)?.lastSeq ?? 0) + count, bytes });
    }
    const added = models.filter((model) => this.#markOnce(JSON.stringify(model)));
    if (added.length > 0) this.record = { ...this.record, models: [...this.record.models, ...added] };
  }

  /** Gives the tasks that became ready. */
  advance(advance: Advance): TaskId[] {
    if (advance.kind === "retire") {
      if (this.open.size === 0) this.expiresAt = Date.now() + Math.min(advance.keepFor, LONGEST_RETENTION);
      return [];
    }
    const { stage } = advance;
    if (advance.kind === "stage") {
      this.doneStages.add(stage);
      const ready = advance.successors.filter(({ after }) =>
        after.every((index) => this.doneStages.has(index)),
      );
      return this.makeReady(ready.map(({ index }) => stageTaskId({ stage: index, part: "whole" })));
    }
    if (advance.kind === "spread")
      this.#spreads.set(stage, { width: advance.width, handedOut: 0, recorded: 0 });
    const spread = this.#spreads.get(stage) as Spread;
    if (advance.kind === "item") spread.recorded++;
    if (spread.recorded === spread.width) return this.makeReady([stageTaskId({ stage, part: "join" })]);
    const count = Math.min(advance.kind === "spread" ? advance.window : 1, spread.width - spread.handedOut);
    return this.makeReady(
      Array.from({ length: count }, () => stageTaskId({ stage, part: spread.handedOut++ })),
    );
  }

  #markOnce(mark: string): boolean {
    return this.#marks.size < this.#marks.add(mark).size;
  }
}
