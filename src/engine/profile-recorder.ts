/** Measures a job and its steps as they run, for the job's profile and for observers. */
import { byteLengthOf } from "../core/tensor/bytes.js";
import { Tensor } from "../core/tensor/tensor.js";
import { isPlainObject } from "../core/util/objects.js";
import { REAL_TIME, type Time } from "../core/util/time.js";
import { BlobValue } from "../core/value/blob.js";
import type { Node } from "../pipeline/graph.js";
import type { Observation } from "./ports/observer.js";
import type { Claim } from "./ports/run-store.js";
import type { JobProfile, StepProfile, TensorProfile, UnlistedSteps } from "./profile.js";

/** A job lists this many executions of each step. Of the rest it keeps the count and the sum. */
const MAX_LISTED = 100;
const NO_TENSORS: readonly TensorProfile[] = [];

type Writable<T> = { -readonly [Key in keyof T]: T[Key] };

/** A step's profile, which the engine fills in as the step goes. */
export interface StepEntry extends Writable<StepProfile> {
  running: boolean;
  /** Whether it is among the first executions of its step, which alone get spans and are listed. */
  readonly early: boolean;
  readonly listed: boolean;
  /** Set if the step calls models. Its success would not otherwise stop those that it did not await. */
  cancelCalls: (() => void) | undefined;
}

export type JobFacts = Pick<
  JobProfile,
  "stage" | "task" | "part" | "index" | "lane" | "worker" | "attempt" | "readyAt"
>;

type DurableFacts = Pick<StepProfile, "step" | "kind" | "index" | "startedAt" | "attempts" | "error">;

/** When a task could first have run. The store learns that a timer is over only when a worker claims its task. */
export function readyTime({ readyAt, timer, spec }: Pick<Claim, "readyAt" | "timer" | "spec">): number {
  return timer === undefined ? readyAt : Math.min(readyAt, Math.max(timer.notBefore, spec.createdAt));
}

/** Times one attempt at one job, and its steps. */
export class JobRecorder {
  bytesIn = 0;
  bytesOut = 0;
  pause: JobProfile["pause"];
  /** Set once the job's run is known, if anything observes it. */
  observe: ((observation: Observation) => void) | undefined;
  readonly #startedAt: number;
  /** The wall clock can be set back, and has only whole milliseconds. */
  readonly #clockOffset: number;
  readonly #time: Time;
  readonly #steps: StepEntry[] = [];
  readonly #durable: StepEntry[] = [];
  readonly #executions = new Map<string, number>();
  readonly #unlisted = new Map<string, Writable<UnlistedSteps>>();
  readonly #kept: boolean;
  readonly #loop: LoopClock | undefined;
  readonly #loopAtStart: number;
  #backendMs = 0;
  #waits = 0;
  #waitingSince = 0;
  #claimMs: number | undefined;

  /** Unless its profile is `kept`, it lists no step, and so none is measured. */
  constructor(kept: boolean, loop: LoopClock | undefined, startedAt: number, time = REAL_TIME) {
    this.#time = time;
    this.#startedAt = startedAt;
    this.#clockOffset = startedAt - time.monotonic();
    this.#kept = kept;
    this.#loop = kept ? loop : undefined;
    this.#loopAtStart = this.#loop?.mark() ?? 0;
  }

  now(): number {
    return this.#clockOffset + this.#time.monotonic();
  }

  /** Waits that overlap count once. */
  async waitForBackend<T>(call: () => Promise<T>): Promise<T> {
    if (this.#waits++ === 0) this.#waitingSince = performance.now();
    try {
      return await call();
    } finally {
      if (--this.#waits === 0) this.#backendMs += performance.now() - this.#waitingSince;
      this.#claimMs ??= this.#backendMs;
      this.#loop?.mark();
    }
  }

  /** Calls a step's function, and times its hold on the event loop. */
  call(entry: StepEntry, run: () => unknown): unknown {
    const loop = this.#loop;
    if (loop === undefined) return run();
    const charge = (): void => void (entry.blockingMs += loop.lap());
    loop.mark();
    try {
      const result = run();
      // What the loop did last before the promise settled is most likely the function's code after its last `await`.
      if (result instanceof Promise) result.then(charge, charge);
      return result;
    } finally {
      charge();
    }
  }

  /** A model call inside a step is early only if that step is. */
  start(
    step: string,
    kind: Node["kind"],
    index: readonly number[],
    after: string | undefined,
    mayBeEarly = true,
  ): StepEntry {
    const earlier = this.#executions.get(step) ?? 0;
    this.#executions.set(step, earlier + 1);
    const early = mayBeEarly && earlier < MAX_LISTED;
    const entry = this.entry(step, kind, index, after, early);
    if (entry.listed) this.#steps.push(entry);
    return entry;
  }

  /** An entry that the profile leaves out, unless `start` made it. */
  entry(
    step: string,
    kind: Node["kind"],
    index: readonly number[],
    after?: string,
    early = false,
  ): StepEntry {
    return {
      step,
      kind,
      index,
      after,
      startedAt: this.now(),
      durationMs: 0,
      blockingMs: 0,
      attempts: 1,
      error: undefined,
      bytesIn: 0,
      bytesOut: 0,
      inputs: NO_TENSORS,
      outputs: NO_TENSORS,
      model: undefined,
      durable: undefined,
      running: true,
      early,
      listed: early && this.#kept,
      cancelCalls: undefined,
    };
  }

  end(entry: StepEntry, error?: StepProfile["error"]): void {
    if (!entry.running) return;
    entry.running = false;
    entry.error = error;
    entry.durationMs = this.now() - entry.startedAt;
    this.observe?.({ type: "step.ended", step: entry });
    // Reading a model's reply is no work of the step that ends next.
    if (entry.model !== undefined) this.#loop?.mark();
    if (entry.listed || !this.#kept) return;
    // What failed a run is the first thing that its profile is read for.
    if (error !== undefined && error !== "cancelled" && this.#listsFailure(entry)) return;
    const sum = this.#unlisted.get(entry.step) ?? { step: entry.step, count: 0, durationMs: 0 };
    sum.count++;
    sum.durationMs += entry.durationMs;
    this.#unlisted.set(entry.step, sum);
  }

  /** Records a node that spans jobs, and that this one ends. */
  endDurable({ step, kind, index, startedAt, attempts, error }: DurableFacts): void {
    const entry = this.entry(step, kind, index);
    const durationMs = Math.max(entry.startedAt - startedAt, 0);
    this.#durable.push(
      Object.assign(entry, { startedAt, durationMs, attempts, error, durable: true, running: false }),
    );
    this.observe?.({ type: "step.ended", step: entry });
  }

  close(facts: JobFacts): JobProfile {
    for (const entry of this.#steps) this.end(entry, "cancelled");
    return {
      stage: facts.stage,
      task: facts.task,
      part: facts.part,
      index: facts.index,
      lane: facts.lane,
      worker: facts.worker,
      attempt: facts.attempt,
      // The backend's clock is known only to within a round trip.
      readyAt: Math.min(facts.readyAt, this.#startedAt),
      startedAt: this.#startedAt,
      durationMs: this.now() - this.#startedAt,
      backendMs: this.#backendMs,
      claimMs: this.#claimMs ?? 0,
      loopMs: this.#loop && this.#loop.mark() - this.#loopAtStart,
      bytesIn: this.bytesIn,
      bytesOut: this.bytesOut,
      pause: this.pause,
      steps: this.#durable.length === 0 ? this.#steps : [...this.#steps, ...this.#durable],
      unlisted: [...this.#unlisted.values()],
    };
  }

  #listsFailure(entry: StepEntry): boolean {
    if (this.#steps.some(({ step, listed }) => !listed && step === entry.step)) return false;
    this.#steps.splice(
      this.#steps.findLastIndex(({ startedAt }) => startedAt <= entry.startedAt) + 1,
      0,
      entry,
    );
    return true;
  }
}

/** A clock that runs only while the event loop is busy. All the jobs of a thread must share one. */
export class LoopClock {
  readonly #idleTime: () => number;
  #marked = 0;

  /** `idleTime` returns the milliseconds for which the loop has ever waited for something to do. */
  constructor(idleTime: () => number) {
    this.#idleTime = idleTime;
  }

  /** Reads it, and starts a lap. */
  mark(): number {
    return (this.#marked = performance.now() - this.#idleTime());
  }

  /** The busy time since anyone last marked it. */
  lap(): number {
    const last = this.#marked;
    return Math.max(0, this.mark() - last);
  }
}

/** This runs twice for every step, so a long list of numbers must not be walked to its end. */
const MAX_VISITS = 2000;
const MAX_DEPTH = 8;
const MAX_TENSORS = 32;

export interface ValueSize {
  bytes: number;
  readonly tensors: TensorProfile[];
}

interface Walk extends ValueSize {
  visits: number;
  readonly path: (string | number)[];
}

/** The binary data, text and tensors in a value. A character counts as a byte, and a blob's URL as nothing. */
export function measureValue(value: unknown): ValueSize {
  const walk: Walk = { bytes: 0, tensors: [], visits: 0, path: [] };
  try {
    add(value, walk);
  } catch {
    // A getter of the user's has thrown, which must not fail a step that never reads it.
  }
  return walk;
}

function add(value: unknown, walk: Walk): void {
  if (typeof value === "string") walk.bytes += value.length;
  else if (typeof value !== "object" || value === null) return;
  else if (ArrayBuffer.isView(value)) walk.bytes += value.byteLength;
  else if (value instanceof Tensor) addTensor(value, walk);
  else if (value instanceof BlobValue) add(value.content, walk);
  else if (walk.path.length === MAX_DEPTH) return;
  else if (Array.isArray(value)) {
    if (typeof value[0] === "number") return;
    for (let at = 0; at < value.length && walk.visits < MAX_VISITS; at++) addPart(at, value[at], walk);
  } else if (isPlainObject(value)) {
    for (const key in value) {
      if (walk.visits >= MAX_VISITS) return;
      addPart(key, value[key], walk);
    }
  }
}

function addPart(key: string | number, part: unknown, walk: Walk): void {
  walk.visits++;
  walk.path.push(key);
  add(part, walk);
  walk.path.pop();
}

function addTensor(tensor: Tensor, walk: Walk): void {
  const { datatype, shape } = tensor;
  if (walk.tensors.length < MAX_TENSORS) walk.tensors.push({ name: walk.path.join("."), datatype, shape });
  walk.bytes += byteLengthOf(tensor);
}
