/** One run's tasks, values and counters, and what a commit does to them. redis/task-scripts.ts has the same rules in Lua. */
import { getOrCreate } from "../../core/util/objects.js";
import type { Time } from "../../core/util/time.js";
import {
  type Advance,
  ANSWER_PREFIX,
  type Answer,
  type AnswerOutcome,
  MAX_EARLY_ANSWERS,
  type Opening,
  type OpenTicket,
  type Progress,
  type RangeCounts,
  type Route,
  roomIn,
  type TaskChanges,
  type Timer,
} from "../../engine/ports/run-store.js";
import { isStageTask, type TaskId } from "../../engine/task-id.js";

export interface OpenTask {
  /** `alone` is running as its worker's only suspect, so that a crash counts against it. `held` is as in `OpenTicket`. */
  state: "asleep" | "held" | "ready" | "running" | "alone" | "parked";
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
  afterCrash: boolean;
  timer: Timer | undefined;
  /** Set while it cannot be claimed. */
  wakeAt: number | undefined;
  memo?: string;
  claimId?: string;
  route?: Route;
  /** The tasks that its first claim opened. */
  opened: readonly OpenTicket[];
}

export function isRunning({ state }: OpenTask): boolean {
  return state === "running" || state === "alone";
}

interface OpenRange extends RangeCounts {
  readonly path: string;
  /** How many tasks are awake under each of its items that has any. */
  readonly awake: Map<string, number>;
  readonly held: Set<TaskId>;
}

export class OpenTasks {
  readonly tasks = new Map<TaskId, OpenTask>();
  readonly values = new Map<string, Uint8Array>();
  /** These two are as in `RunRecord`. */
  asleep = 0;
  waits = 0;
  /** The generation at which new tickets start. */
  generation = 0;
  /** Whether the latest write closed a task that was running. */
  hasInterrupted = false;
  readonly #runId: string;
  readonly #time: Time;
  /** Most runs need none of it. */
  #nested: Nested | undefined;
  #changes: { opened: OpenTicket[]; closed: OpenTicket[] } = { opened: [], closed: [] };

  constructor(runId: string, { values, counts, answers, open }: Progress, time: Time) {
    this.#time = time;
    this.#runId = runId;
    this.store(values);
    for (const [id, digest] of answers ?? []) this.#state.answers.set(id, digest);
    for (const [name, count] of counts ?? []) this.#add(name, count);
    for (const [name, width] of counts ?? []) {
      const [kind, path = ""] = name.split(":");
      const read = (field: string): number => counts?.get(`${field}:${path}`) ?? 0;
      if (kind === "width")
        Object.assign(this.#addRange(path, width, read("window")), {
          handedOut: read("handedOut"),
          started: read("started"),
        });
    }
    for (const opening of open) {
      this.#open(opening);
      // A range may have room, even if all its open tasks sleep.
      for (const [range] of this.#itemsOf(opening.task)) this.#state.touched.add(range);
    }
    this.settle();
  }

  get #state(): Nested {
    return (this.#nested ??= new Nested());
  }

  ticket(task: TaskId): OpenTicket | undefined {
    const open = this.tasks.get(task);
    if (open === undefined) return undefined;
    const { generation, route, timer, wakeAt, state } = open;
    return {
      runId: this.#runId,
      task,
      generation,
      route,
      timer,
      wakeAt,
      held: state === "held" || undefined,
    };
  }

  progress(): Required<Progress> {
    const { counts, ranges, answers, unfinished } = this.#state;
    const ofRanges = [...ranges.values()].flatMap((range) =>
      (["window", "handedOut", "started"] as const).map(
        (field) => [`${field}:${range.path}`, range[field]] as const,
      ),
    );
    const open = unfinished ?? Array.from(this.tasks, ([task, { timer }]) => ({ task, timer }));
    return {
      values: new Map(this.values),
      counts: new Map([...counts, ...ofRanges]),
      answers: new Map(answers),
      open,
    };
  }

  namesUnder(path: string): string[] {
    return [...(this.#nested?.under.get(path) ?? [])];
  }

  /** Records a task. */
  commit(
    task: TaskId,
    values: Progress["values"],
    { close, withdraw, count, open = [], range }: Advance,
  ): TaskChanges {
    const { generation } = this.tasks.get(task) as OpenTask;
    this.#close(task);
    this.hasInterrupted = false;
    if (close !== undefined) this.#closeUnder(close);
    if (withdraw !== undefined) {
      this.#state.answers.delete(withdraw);
      this.values.delete(ANSWER_PREFIX + withdraw);
    }
    this.store(values);
    if (count !== undefined) this.#add(count, 1);
    const read = (counter: string | number): number | undefined =>
      typeof counter === "number" ? counter : this.#state.counts.get(counter);
    for (const opening of open) {
      if (opening.when?.some(([counter, equals]) => read(counter) !== read(equals))) continue;
      // Its job has not ended yet, and would be taken for the new one.
      this.#open(opening, opening.task === task ? generation + 1 : undefined);
    }
    if (range !== undefined) {
      this.#add(`width:${range.path}`, range.width);
      this.#state.touched.add(this.#addRange(range.path, range.width, range.window));
    }
    return this.settle();
  }

  store(values: Progress["values"]): void {
    for (const [key, bytes] of values) {
      this.values.set(key, bytes);
      this.#index(key);
    }
  }

  answer({ id, bytes, digest, early }: Answer, hasEnded: boolean): AnswerOutcome {
    const state = this.#state;
    const first = state.answers.get(id);
    if (first !== undefined) return { status: "answered", digest: first };
    const task = state.waiters.get(id);
    const open = task === undefined ? undefined : this.tasks.get(task);
    const isOpen =
      open?.state === "asleep" && open.timer?.answer === id && this.#time.now() < open.timer.notBefore;
    if (hasEnded || !(task === undefined ? early : isOpen)) return { status: "closed" };
    if (task === undefined && ++state.earlyAnswers > MAX_EARLY_ANSWERS) return { status: "full" };
    state.answers.set(id, digest);
    this.values.set(ANSWER_PREFIX + id, bytes);
    if (task !== undefined && open !== undefined) {
      this.#changes.closed.push(this.ticket(task) as OpenTicket);
      open.generation++;
      this.wake(task, open);
    }
    return { status: "stored", ...this.settle() };
  }

  /** Makes a task that slept ready, or holds it until the ranges around it have room. Call `settle` after it. */
  wake(task: TaskId, open: OpenTask): void {
    if (open.state === "asleep") this.#countAsleep(open, -1);
    open.wakeAt = undefined;
    const full = this.#itemsOf(task).find(
      ([range, item]) => range.busy >= range.window && !range.awake.has(item),
    );
    open.state = full ? "held" : "ready";
    if (full) return void full[0].held.add(task);
    open.readyAt = this.#time.now();
    this.#countAwake(task, 1);
    this.#changes.opened.push(this.ticket(task) as OpenTicket);
  }

  /** Notes a task's first claim. Call `settle` after it. */
  start(task: TaskId): void {
    const [range, item] = this.#itemsOf(task).at(-1) ?? [];
    if (range === undefined || item !== task) return;
    range.started = Math.min(range.started + 1, range.handedOut);
    this.#state.touched.add(range);
  }

  /** Fills the ranges that have room, and returns what the write has changed. */
  settle(): TaskChanges {
    // Innermost first, so that an item which still has work keeps its place in the range around it.
    for (const range of [...(this.#nested?.touched ?? [])].sort((a, b) => b.path.length - a.path.length)) {
      if (this.#state.ranges.get(range.path) !== range) continue;
      for (const task of range.held) {
        if (range.busy >= range.window) break;
        range.held.delete(task);
        const open = this.tasks.get(task);
        if (open?.state === "held") this.wake(task, open);
      }
      for (let room = roomIn(range); room > 0; room--)
        this.#open({ task: `${range.path}.${range.handedOut++}` });
    }
    this.#nested?.touched.clear();
    const changes = this.#changes;
    this.#changes = { opened: [], closed: [] };
    return changes;
  }

  /** Closes every task, and opens `closing`. A retry can go on from the ones that it closes. */
  end(closing: readonly TaskId[], frees: boolean): TaskChanges {
    const nested = this.#nested;
    if (nested !== undefined) {
      nested.unfinished = frees || nested.under.size === 0 ? [] : this.progress().open;
      nested.under.clear();
    }
    return this.#reset(closing);
  }

  restart(generation: number, keep: readonly string[], first: TaskId): void {
    const kept = new Set(keep);
    for (const key of this.values.keys()) if (!kept.has(key) && !key.startsWith("$")) this.values.delete(key);
    this.#nested &&= Object.assign(new Nested(), { answers: this.#nested.answers });
    this.generation = generation;
    this.#reset([first]);
  }

  #reset(tasks: readonly TaskId[]): TaskChanges {
    this.tasks.clear();
    this.asleep = this.waits = 0;
    for (const task of tasks) this.#open({ task });
    return this.settle();
  }

  #open({ task, timer }: Opening, generation = isStageTask(task) ? this.generation : 0): void {
    const open: OpenTask = {
      state: "ready",
      readyAt: this.#time.now(),
      parked: false,
      afterCrash: false,
      opened: [],
      generation,
      timer,
      wakeAt: undefined,
      epoch: 0,
      serial: 0,
      crashes: 0,
      loneCrashes: 0,
      claimedAt: 0,
      protection: 0,
    };
    this.tasks.set(task, open);
    this.#index(task);
    if (timer === undefined) this.#countAwake(task, 1);
    else if (!this.#registerTimer(task, timer)) return this.wake(task, open);
    else {
      Object.assign(open, { state: "asleep", wakeAt: timer.notBefore });
      this.#countAsleep(open, 1);
    }
    this.#changes.opened.push(this.ticket(task) as OpenTicket);
  }

  /** Returns whether the task has to sleep. Only one task at a time can wait for an answer. */
  #registerTimer(task: TaskId, { notBefore, answer }: Timer): boolean {
    if (answer !== undefined) {
      const { waiters, answers } = this.#state;
      const other = waiters.get(answer) ?? task;
      if (other !== task && this.tasks.has(other)) return false;
      waiters.set(answer, task);
      if (answers.has(answer)) return false;
    }
    return this.#time.now() < notBefore;
  }

  #close(task: TaskId): void {
    const open = this.tasks.get(task);
    if (open === undefined) return;
    if (open.wakeAt !== undefined) this.#changes.closed.push(this.ticket(task) as OpenTicket);
    if (open.state === "asleep") this.#countAsleep(open, -1);
    else if (open.state !== "held") this.#countAwake(task, -1);
    this.hasInterrupted ||= isRunning(open);
    this.tasks.delete(task);
  }

  #closeUnder(path: string): void {
    const { under, counts, ranges } = this.#state;
    const names = this.namesUnder(path);
    for (const name of names) this.#close(name);
    for (const name of names) {
      this.values.delete(name);
      counts.delete(name);
      if (name.startsWith("width:")) ranges.delete(name.slice("width:".length));
      for (const outer of pathsOver(name)) {
        const set = under.get(outer);
        if (set?.delete(name) && set.size === 0) under.delete(outer);
      }
    }
    ranges.delete(path);
  }

  #index(name: string): void {
    for (const path of pathsOver(name)) getOrCreate(this.#state.under, path, () => new Set()).add(name);
  }

  #add(counter: string, amount: number): void {
    const { counts } = this.#state;
    counts.set(counter, (counts.get(counter) ?? 0) + amount);
    this.#index(counter);
  }

  #addRange(path: string, width: number, window: number): OpenRange {
    const range: OpenRange = {
      path,
      width,
      window,
      handedOut: 0,
      started: 0,
      busy: 0,
      awake: new Map(),
      held: new Set(),
    };
    this.#state.ranges.set(path, range);
    return range;
  }

  #countAsleep({ timer }: OpenTask, change: number): void {
    this.asleep += change;
    if (timer?.answer !== undefined) this.waits += change;
  }

  #countAwake(task: TaskId, change: number): void {
    for (const [range, item] of this.#itemsOf(task)) {
      const count = (range.awake.get(item) ?? 0) + change;
      if (count > 0) range.awake.set(item, count);
      else range.awake.delete(item);
      range.busy = range.awake.size;
      this.#state.touched.add(range);
    }
  }

  /** Each range that a task is in, outermost first, with the path of the item that holds it. */
  #itemsOf(task: TaskId): [OpenRange, string][] {
    if (!this.#nested?.ranges.size) return [];
    return [...task.matchAll(/\.\d+/g)].flatMap(({ index, 0: part }): [OpenRange, string][] => {
      const range = this.#state.ranges.get(task.slice(0, index));
      return range === undefined ? [] : [[range, task.slice(0, index + part.length)]];
    });
  }
}

/** What only a run of several stages has. */
class Nested {
  readonly counts = new Map<string, number>();
  readonly ranges = new Map<string, OpenRange>();
  /** The ranges that the current write has changed. */
  readonly touched = new Set<OpenRange>();
  /** For each path, the names of the tasks, values and counters under it. */
  readonly under = new Map<string, Set<string>>();
  /** By the id of an answer: its digest, and the task that last waited for it. */
  answers = new Map<string, string>();
  readonly waiters = new Map<string, TaskId>();
  earlyAnswers = 0;
  /** The tasks that were open when the run ended. */
  unfinished: readonly Opening[] | undefined;
}

/** The paths that a task, value or counter is under. What belongs to the top level is under none, since nothing closes it. */
function pathsOver(name: string): string[] {
  const path = /^(?:[a-zA-Z]+:)?(\d+[.r][\dr./]*)/.exec(name)?.[1];
  return path === undefined
    ? []
    : Array.from(path.matchAll(/\d(?=[./]|$)/g), ({ index }) => path.slice(0, index + 1));
}
