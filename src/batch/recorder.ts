import type { Provenance } from "./provenance.js";
import type { Tally } from "./tally.js";
import type { BatchOptions, BatchResult } from "./types.js";
import type { Watermark } from "./watermark.js";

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
  readonly onFault: (error: unknown) => void;
}

interface Waiting extends Finished {
  readonly done: () => void;
}

/** Makes results safe, and only then lets their runs go. What arrives during one write makes up the next. */
export class Recorder {
  /** Every item up to here is safe. */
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
    // After a fault `#working` stays set, so nothing is written behind a line that may be torn.
    this.#working ??= this.#work().catch(this.#parts.onFault);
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
