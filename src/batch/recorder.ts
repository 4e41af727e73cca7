/** Records a batch's results: writes their lines, advances the cursor, and keeps the counts. */

import { hideUrlSecrets } from "../core/util/secrets.js";
import type { Provenance } from "./provenance.js";
import type { BatchOptions, BatchProgress, BatchResult, BatchSummary, FailureCause } from "./types.js";

/** The most lines that are ever written while their runs are not yet deleted. */
export const MAX_GROUP = 1024;

export interface Finished {
  readonly key: string;
  readonly result: BatchResult;
  readonly made: Provenance | undefined;
  readonly stat: string | undefined;
  readonly content: string | undefined;
  /** The index of the item's earlier line. */
  readonly replaces: number | undefined;
}

export interface Line extends Finished {
  /** Every item up to here has this line or an earlier one. */
  readonly cursor: string | undefined;
}

export interface RecorderParts extends Pick<BatchOptions, "onResult" | "onCursor"> {
  readonly tally: Tally;
  readonly watermark: Watermark;
  /** Resolves once the lines would survive a power cut. */
  readonly append: ((lines: readonly Line[]) => Promise<void>) | undefined;
  readonly release: (result: BatchResult) => Promise<void>;
  readonly onError: (error: unknown) => void;
}

interface Waiting extends Finished {
  readonly done: () => void;
}

/** Syncs results to disk, and only then deletes their runs. Results that arrive during one write form the next. */
export class Recorder {
  /** Every item up to this cursor is recorded. */
  cursor: string | undefined;
  readonly #parts: RecorderParts;
  readonly #waiting: Waiting[] = [];
  #working: Promise<void> | undefined;

  constructor(parts: RecorderParts) {
    this.#parts = parts;
    this.cursor = parts.watermark.cursor;
  }

  add(item: Finished, done: () => void): void {
    this.#waiting.push({ ...item, done });
    // After an error `#working` stays set, so nothing is written after a line that may be torn.
    this.#working ??= this.#work().catch(this.#parts.onError);
  }

  async idle(): Promise<void> {
    await this.#working;
  }

  async advanceCursor(cursor: string | undefined): Promise<void> {
    if (cursor === undefined || cursor === this.cursor) return;
    this.cursor = cursor;
    await this.#parts.onCursor?.(cursor);
  }

  async #work(): Promise<void> {
    const { tally, watermark, append, release, onResult } = this.#parts;
    while (this.#waiting.length > 0) {
      const group = this.#waiting.splice(0, MAX_GROUP);
      const lines: Line[] = [];
      for (const item of group) {
        if (onResult) await onResult(item.result);
        watermark.close(item.key);
        lines.push({ ...item, cursor: watermark.cursor });
      }
      await append?.(lines);
      for (const { result } of group) tally.add(result);
      await this.advanceCursor(lines.at(-1)?.cursor);
      await Promise.all(group.map(({ result }) => release(result)));
      for (const { done } of group) done();
    }
    this.#working = undefined;
  }
}

/** Tracks the cursor up to which all items have ended, since they end in any order. */
export class Watermark {
  /** The cursor before each unfinished item, in the source's order. */
  readonly #open = new Map<string, string | undefined>();
  #latest: string | undefined;

  constructor(start: string | undefined) {
    this.#latest = start;
  }

  get cursor(): string | undefined {
    if (this.#latest === undefined) return undefined;
    const first = this.#open.values().next();
    return first.done ? this.#latest : first.value;
  }

  open(key: string, cursor: string | undefined): void {
    this.#open.set(key, this.#latest);
    this.#latest = cursor ?? this.#latest;
  }

  close(key: string): void {
    this.#open.delete(key);
  }
}

const RATE_SPAN = 30_000;

/** Counts results, for the progress reports and the summary. */
export class Tally {
  total: number | undefined;
  skipped = 0;
  /** Earlier lines that no input has matched so far. */
  unmatched = 0;
  #added = 0;
  #succeeded = 0;
  #failed = 0;
  readonly #causes = new Map<string, FailureCause>();
  readonly #samples: { time: number; added: number }[] = [];

  /** Counts a result of this call. */
  add(result: BatchResult): void {
    this.#added++;
    this.count(result);
  }

  /** Before the lines of a rewritten file are counted again. */
  resetResults(): void {
    this.#succeeded = this.#failed = 0;
    this.#causes.clear();
  }

  count(result: BatchResult): void {
    if (result.status === "succeeded") {
      this.#succeeded++;
      return;
    }
    this.#failed++;
    const { code, step, message } = result.error;
    const key = `${code} ${step}`;
    const { count = 0, example = { source: hideUrlSecrets(result.source), message } } =
      this.#causes.get(key) ?? {};
    this.#causes.set(key, { code, step, count: count + 1, example });
  }

  progress(waitingFor: readonly string[], waiting = 0): BatchProgress {
    const time = performance.now();
    const added = this.#added;
    this.#samples.push({ time, added });
    while (this.#samples[0]!.time < time - RATE_SPAN) this.#samples.shift();
    const oldest = this.#samples[0]!;
    const rate = time > oldest.time ? ((added - oldest.added) * 1000) / (time - oldest.time) : 0;
    const done = this.skipped + added;
    const total = this.total === undefined ? undefined : Math.max(this.total, done);
    const left = total === undefined ? undefined : total - done - waiting;
    const isUnknown = left === undefined || rate === 0 || (waiting > 0 && left <= 0);
    const timeLeftMs = isUnknown ? undefined : (left * 1000) / rate;
    return { done, failed: this.#failed, waiting, total, rate, timeLeftMs, waitingFor };
  }

  summary(): Omit<BatchSummary, "cursor" | "interrupted"> {
    const causes = [...this.#causes.values()].sort((a, b) => b.count - a.count);
    return { succeeded: this.#succeeded, failed: this.#failed, skipped: this.skipped, causes };
  }
}
