import type { Node } from "../../pipeline/graph.js";
import type { Observation } from "../ports/observer.js";
import type { LoopClock } from "./loop-clock.js";
import type { JobProfile, StepProfile, TensorProfile, UnlistedSteps } from "./types.js";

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
}

export type JobFacts = Pick<JobProfile, "stage" | "part" | "lane" | "worker" | "attempt" | "readyAt">;

/** Times one delivery of one job, and its steps. */
export class JobRecorder {
  bytesIn = 0;
  bytesOut = 0;
  /** Set once the job's run is known, if anything observes it. */
  observe: ((observation: Observation) => void) | undefined;
  readonly #startedAt: number;
  /** The wall clock can be set back, and gives only whole milliseconds. */
  readonly #clockOffset: number;
  readonly #steps: StepEntry[] = [];
  readonly #executions = new Map<string, number>();
  readonly #unlisted = new Map<string, Writable<UnlistedSteps>>();
  readonly #kept: boolean;
  readonly #loop: LoopClock | undefined;
  readonly #loopAtStart: number;
  #backendMs = 0;
  #waits = 0;
  #waitingSince = 0;
  #claimMs: number | undefined;

  /** Unless its profile is `kept`, it lists no step, and so none is weighed. */
  constructor(kept: boolean, loop: LoopClock | undefined, startedAt: number) {
    this.#startedAt = startedAt;
    this.#clockOffset = startedAt - performance.now();
    this.#kept = kept;
    this.#loop = kept ? loop : undefined;
    this.#loopAtStart = this.#loop?.mark() ?? 0;
  }

  now(): number {
    return this.#clockOffset + performance.now();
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
      // What the loop did last before the promise settled is most likely the function's last stretch.
      if (result instanceof Promise) result.then(charge, charge);
      return result;
    } finally {
      charge();
    }
  }

  start(step: string, kind: Node["kind"], index: readonly number[], after: string | undefined): StepEntry {
    const earlier = this.#executions.get(step) ?? 0;
    this.#executions.set(step, earlier + 1);
    const early = earlier < MAX_LISTED;
    const entry: StepEntry = {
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
      running: true,
      early,
      listed: early && this.#kept,
    };
    if (entry.listed) this.#steps.push(entry);
    return entry;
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

  close(facts: JobFacts): JobProfile {
    for (const entry of this.#steps) this.end(entry, "cancelled");
    return {
      stage: facts.stage,
      part: facts.part,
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
      steps: this.#steps,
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
