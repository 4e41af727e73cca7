import type { Retry } from "../backends/s3/bucket.js";
import { invalidConfig } from "../core/errors.js";
import type { Clock } from "../engine/ports/backend.js";
import type { Baseline, Current } from "./baseline.js";
import { type EarlierLine, Ledger } from "./ledger.js";
import {
  changedParts,
  checkStale,
  describeChange,
  type Provenance,
  type StaleCheck,
  valuesOf,
} from "./provenance.js";
import { type Line, MAX_GROUP, Tally } from "./recorder.js";
import type { ResultFile } from "./result-file.js";
import type { BatchFields, StoredLine } from "./result-format.js";
import type { BatchOptions } from "./types.js";

/** A line of version 1 cannot say which of the two differs. */
const OF_ANOTHER_TASK = "another pipeline, or of another shared input";

/** What one reading of the earlier lines found. */
class Review {
  /** Whether a line is to be dropped, or to record another choice. */
  changesFile = false;
  /** Whether an input that has a line is to be done again, which invalidates the stored cursors. */
  reopensInputs = false;
  refused = 0;
  kept = 0;
  /** Lines of version 1. */
  unlabelled = 0;
  /** A description for each part that was refused. */
  readonly changes = new Map<string, string>();
  /** Why some line could not be checked in full. */
  unknown: string | undefined;
}

/**
 * Resumes from the lines that a result file had before this call: decides which still count, and which are redone. A
 * redone line stays until its replacement is on disk, so an input's last line is the valid one.
 *
 * With no worker, or a model down, it checks what it can, and the rest before the first new success is recorded. If
 * it never can, the batch warns. `redoStale` waits instead.
 */
export class Resume {
  readonly file: ResultFile;
  ledger = new Ledger();
  tally = new Tally();
  /** The cursor that the earlier lines reached. */
  cursor: string | undefined;
  /** The last succeeded runs of the earlier lines. */
  lastRuns: string[] = [];
  /** When the file's first call began, by the backend's clock. */
  began: number;
  readonly #clock: Clock;
  readonly #baseline: Baseline;
  readonly #options: BatchOptions;
  #now: Current | undefined;
  #review = new Review();
  #recheck: Promise<void> | undefined;
  #lineCount = 0;
  #replaced = new IndexSet();
  #hasNewStats = false;

  constructor(file: ResultFile, baseline: Baseline, options: BatchOptions, clock: Clock) {
    this.file = file;
    this.began = clock.now();
    this.#clock = clock;
    this.#baseline = baseline;
    this.#options = options;
  }

  /** Why the earlier lines have not been checked in full, if they have not. */
  get unknown(): string | undefined {
    return this.#review.unknown;
  }

  /** Nothing is changed until every line is known to be this batch's, and none is refused. */
  async start(): Promise<void> {
    await this.#load();
    // A file with no lines keeps the batch's start time as its mtime.
    const clockOffset = this.#clock.now() - Date.now();
    if (this.#lineCount === 0 && this.file.changedAt !== undefined)
      this.began = Math.min(this.began, Math.floor(this.file.changedAt + clockOffset));
    // The last call died before removing the lines that it replaced. Load again, so that they are not checked.
    if (this.#replaced.size > 0) await this.#load();
    this.#refuseStale();
    const { changesFile, reopensInputs } = this.#review;
    if (changesFile || this.#replaced.size > 0) {
      await this.file.rewrite((line, index) => {
        if (this.#replaced.has(index) || this.#isRetried(line)) return undefined;
        return { ...this.#withChoice(line.batch), ...(reopensInputs && { cursor: undefined }) };
      });
      this.#replaced = new IndexSet();
      await this.#load();
    }
    await this.file.repair();
    if (this.#lineCount === 0) await this.file.backdate(this.began - clockOffset);
    const { kept, unlabelled } = this.#review;
    if (kept > 0) this.#options.onWarning?.(`${this.file.name} has ${kept} stale line(s), which are kept.`);
    if (unlabelled > 0 && this.#options.redoStale)
      this.#options.onWarning?.(
        `${this.file.name} has ${unlabelled} line(s) that do not record what made them, and count as done. Delete them to have them done again.`,
      );
  }

  /** Finishes a check that needed a worker or a model. It is called once a run has shown that they are there. */
  async recheck(retry: Retry): Promise<void> {
    if (this.unknown !== undefined) this.#recheck ??= this.#reviewAgain(retry);
    await this.#recheck;
  }

  async append(lines: readonly Line[]): Promise<void> {
    await this.file.append(lines, this.began);
    for (const { replaces } of lines) if (replaces !== undefined) this.#replaced.add(replaces);
  }

  /** For files that were only copied or touched, so that the next call need not read them. */
  updateStat(key: string, stat: string): void {
    this.ledger.setStat(key, stat);
    this.#hasNewStats = true;
  }

  /** Removes the lines that were replaced. */
  async finish(): Promise<void> {
    if (this.#replaced.size === 0 && !this.#hasNewStats) return;
    this.tally.resetResults();
    await this.file.rewrite((line, index) => {
      const { batch } = line;
      if (this.#replaced.has(index)) return undefined;
      if (!batch.redo) this.tally.count(line);
      return index < this.#lineCount ? { ...batch, stat: this.ledger.lineOf(batch.item)?.stat } : batch;
    });
  }

  async #load(): Promise<void> {
    this.ledger = new Ledger();
    this.tally = new Tally();
    this.lastRuns = [];
    this.#review = new Review();
    this.#lineCount = 0;
    for await (const line of this.file.lines()) {
      const index = this.#lineCount++;
      if (this.#replaced.has(index)) continue;
      // A line with no `began` may be of any age.
      const { item, stat, content, made, cursor, began = 0 } = line.batch;
      this.began = Math.min(this.began, began);
      if (this.#isRetried(line)) this.#review.changesFile = this.#review.reopensInputs = true;
      else await this.#check(line, this.#review);
      const redo = line.batch.redo === true;
      const earlier: EarlierLine = { index, stat, content, redo, anyContent: made === undefined };
      const replaced = this.ledger.addLine(item, earlier);
      if (replaced !== undefined) this.#replaced.add(replaced);
      this.tally.unmatched++;
      if (!redo) this.tally.count(line);
      this.cursor = cursor;
      if (line.status === "succeeded" && this.lastRuns.push(line.runId!) > MAX_GROUP) this.lastRuns.shift();
    }
  }

  async #reviewAgain(retry: Retry): Promise<void> {
    this.#now = await retry(() => this.#baseline.refresh());
    const review = new Review();
    // A line that is already being redone stays so, whatever this check finds.
    const isOpen = ({ batch }: StoredLine, index: number): boolean => index < this.#lineCount && !batch.redo;
    let index = 0;
    for await (const line of this.file.lines()) {
      if (isOpen(line, index++)) await this.#check(line, review);
      if (index === this.#lineCount) break;
    }
    this.#review = review;
    this.#refuseStale();
    if (review.changesFile)
      await this.file.rewrite((line, at) => (isOpen(line, at) ? this.#withChoice(line.batch) : line.batch));
  }

  async #check({ status, batch }: StoredLine, review: Review): Promise<void> {
    const { made, task } = batch;
    const { manifest, shared } = this.#baseline;
    if (made === undefined ? task !== shared.task : made.pipeline !== manifest.pipeline) {
      const what = made ? `another pipeline, "${valuesOf(made.pipeline).join()}"` : OF_ANOTHER_TASK;
      const fix = status === "succeeded" ? "" : ", or retry its failures";
      throw invalidConfig(`${this.file.path} holds results of ${what}. Choose another output file${fix}.`);
    }
    if (made === undefined) {
      review.unlabelled++;
      return;
    }
    let now = (this.#now ??= await this.#baseline.current());
    // Which lines to redo cannot be settled later, since a source may be read only once.
    if (
      this.#options.redoStale &&
      now.whyUnknown(made) &&
      changedParts(made, now.partsBeside(made)).length === 0
    )
      now = this.#now = await this.#baseline.waitUntilKnown(made);
    const { refused = [], kept, redo } = this.#staleCheck(batch, made);
    if (!redo) review.unknown ??= now.whyUnknown(made);
    if (refused.length > 0) review.refused++;
    for (const part of refused)
      if (!review.changes.has(part))
        review.changes.set(part, describeChange(part, made, now.partsBeside(made)));
    if (kept !== undefined && changedParts(made, now.partsBeside(made)).length > 0) review.kept++;
    review.changesFile ||= kept !== batch.kept || redo !== batch.redo;
    review.reopensInputs ||= redo === true && !batch.redo;
  }

  #staleCheck(batch: BatchFields, made: Provenance): StaleCheck {
    const now = this.#now!;
    return checkStale(
      { ...batch, made },
      now.partsBeside(made),
      now.whyUnknown(made) === undefined,
      this.#options,
    );
  }

  #withChoice(batch: BatchFields): BatchFields {
    if (batch.made === undefined) return batch;
    const { kept, redo } = this.#staleCheck(batch, batch.made);
    return { ...batch, kept, redo };
  }

  #isRetried({ status }: StoredLine): boolean {
    return this.#options.retryFailed === true && status !== "succeeded";
  }

  #refuseStale(): void {
    const { refused, changes } = this.#review;
    if (refused === 0) return;
    throw invalidConfig(
      `${this.file.path} has ${refused} stale line(s), made before a change to ${new Intl.ListFormat("en").format(changes.values())}. ` +
        "Add --redo-stale to do them again, or --keep-stale to keep them (in code, redoStale or keepStale).",
    );
  }
}

/** One bit for each number up to the largest. */
class IndexSet {
  size = 0;
  #bits = new Uint8Array(0);

  has(index: number): boolean {
    return ((this.#bits[index >>> 3] ?? 0) & (1 << (index & 7))) !== 0;
  }

  add(index: number): void {
    if (this.has(index)) return;
    if (index >>> 3 >= this.#bits.length) {
      const grown = new Uint8Array((index >>> 2) + 1);
      grown.set(this.#bits);
      this.#bits = grown;
    }
    this.#bits[index >>> 3]! |= 1 << (index & 7);
    this.size++;
  }
}
