/** The in-memory run store's data: one run, and the sorted list of all of them. */
import type { Time } from "../../core/util/time.js";
import {
  fitsQuery,
  type Listed,
  type LogEntry,
  type NewRun,
  type Restart,
  type RunQuery,
  type TaskReport,
} from "../../engine/ports/run-store.js";
import { type ListPosition, newestFirst, type RunRecord } from "../../engine/record.js";
import { FIRST_TASK } from "../../engine/task-id.js";
import { OpenTasks } from "./open-tasks.js";

/** A process has less room for ended runs than Redis has. */
const LONGEST_RETENTION = 60 * 60_000;

/** All that is kept of one run. */
export class StoredRun {
  record: RunRecord;
  readonly open: OpenTasks;
  readonly log: LogEntry[] = [];
  readonly profile: string[] = [];
  logBytes = 0;
  /** In real time, so that a test which skips days can still read the runs that ended meanwhile. */
  expiresAt = Number.POSITIVE_INFINITY;
  readonly #marks = new Set<string>();

  constructor(run: NewRun, time: Time) {
    const { spec, build, log = [] } = run;
    this.open = new OpenTasks(spec.id, run, time);
    // Adding a field to a copy takes V8's slow path, so those that every run gets are here from the start.
    this.record = {
      spec,
      status: log.length > 0 ? "running" : "queued",
      models: [],
      build,
      startedAt: log.length > 0 ? spec.createdAt : undefined,
      endedAt: undefined,
      error: undefined,
      waitingFor: undefined,
      progressAt: undefined,
      asleep: this.open.asleep,
      waits: this.open.waits,
      erased: false,
    };
    this.addReport({ log, models: [] });
  }

  /** Changes the record, and brings its counts up to date. */
  update(fields: Partial<RunRecord>): void {
    this.record = { ...this.record, ...fields, asleep: this.open.asleep, waits: this.open.waits };
  }

  restart({ spec, build, keep, values }: Restart, progressAt: number): void {
    this.open.restart(spec.generation ?? 0, keep, FIRST_TASK);
    if (values !== undefined) this.open.store(values);
    this.profile.length = 0;
    this.update({
      spec,
      build,
      models: spec.kept ? this.record.models : [],
      waitingFor: undefined,
      progressAt,
    });
  }

  addReport({ log, models, profile, build }: TaskReport): void {
    if (build !== undefined && this.record.build === undefined) this.record = { ...this.record, build };
    if (profile !== undefined) this.profile.push(profile);
    for (const { count, bytes, once } of log) {
      if (once !== undefined && !this.#markOnce(once)) continue;
      this.logBytes += bytes.length;
      this.log.push({ lastSeq: (this.log.at(-1)?.lastSeq ?? 0) + count, bytes });
    }
    const added = models.filter(
      ([name, version]) => !this.record.models.some((m) => m[0] === name && m[1] === version),
    );
    if (added.length > 0) this.record = { ...this.record, models: [...this.record.models, ...added] };
  }

  /** Starts its retention, unless a task is still open. */
  retire(keepFor: number): void {
    if (this.open.tasks.size === 0) this.expiresAt = Date.now() + Math.min(keepFor, LONGEST_RETENTION);
  }

  #markOnce(mark: string): boolean {
    return this.#marks.size < this.#marks.add(mark).size;
  }
}

/** How many runs a search skips before it yields, so that its caller can stop. */
const SEARCH_STEP = 10_000;

/** Keeps runs in the order that they are listed, so that a page costs no more than the runs it looks at. */
export class RunOrder {
  /** A new run goes at or near the end. */
  #oldestFirst: StoredRun[] = [];

  add(run: StoredRun): void {
    this.#oldestFirst.splice(this.#countOlder(run.record.spec), 0, run);
  }

  delete(run: StoredRun): void {
    const at = this.#countOlder(run.record.spec);
    if (this.#oldestFirst[at] === run) this.#oldestFirst.splice(at, 1);
  }

  /** Cheaper than deleting them one by one. */
  dropExpired(now: number): void {
    this.#oldestFirst = this.#oldestFirst.filter(({ expiresAt }) => expiresAt > now);
  }

  *list(query: RunQuery, after?: ListPosition): Generator<Listed, void> {
    // Runs are added and removed between yields, so each search finds its position again.
    for (let next = this.#search(query, after); next !== undefined; next = this.#search(query, next.position))
      yield next;
  }

  #search(query: RunQuery, after: ListPosition | undefined): Listed | undefined {
    const now = Date.now();
    const start = after === undefined ? this.#oldestFirst.length : this.#countOlder(after);
    for (let at = start - 1; at >= 0; at--) {
      const { record, expiresAt } = this.#oldestFirst[at] as StoredRun;
      const position = record.spec;
      if (expiresAt > now && fitsQuery(record, query)) return { position, record, passed: start - at - 1 };
      if (start - at === SEARCH_STEP) return { position, passed: SEARCH_STEP };
    }
    return undefined;
  }

  #countOlder(position: ListPosition): number {
    let [low, high] = [0, this.#oldestFirst.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (newestFirst(position, (this.#oldestFirst[middle] as StoredRun).record.spec) < 0) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
