import { setTimeout } from "node:timers/promises";
import { hasCode } from "../../src/core/errors.js";
import type { RunEvent, RunHandle, Runtime } from "../../src/index.js";
import { comesTrue, type Dice, Tally } from "./tools.js";

const CANCEL_ONE_IN = 25;
const WIDE_ONE_IN = 250;
const NESTED_ONE_IN = 10;
const MAX_TRIES = 1000;
const RETRY_PAUSE = 200;
/** A worker that was replaced may try to write well after the run's end. */
const REPLAY_AFTER = 4000;

/** The wait that is answered when it opens, and the key of the one that is answered before. */
export const ASK = "each/item/grow/ask";
export const EARLY = "early";

/** All that the submitter knows of one acknowledged run. */
export interface Story {
  readonly id: string;
  /** Only a run of the pipeline "nested" has a `nap`. */
  readonly input: { readonly n: number; readonly width: number; readonly nap?: number };
  /** The answers that were acknowledged, by the id of their wait. */
  readonly answers: Map<string, number>;
  /** The lane of each job of a nested run that succeeded. */
  lanes?: string[];
  /** As they arrived. */
  readonly followed: RunEvent[];
  /** Read again from the start, a while after the last. */
  replayed?: RunEvent[];
  /** What `cancel()` gave, if it was called. */
  cancelled?: boolean;
}

/** Submits and follows runs as a careful user would. */
export class Load {
  /** The events that it has seen, by type. */
  readonly events = new Tally();
  /** Calls that were made again, by name and error code. */
  readonly repeats = new Tally();
  readonly #runtime: Runtime;
  readonly #timeUp: AbortSignal;
  readonly #retention: number;
  readonly #goesOn: () => boolean;
  /** One answer at a time is held back, for a fault to release. */
  #held: Story | undefined;

  constructor(runtime: Runtime, retention: number, timeUp: AbortSignal, goesOn: () => boolean) {
    this.#goesOn = goesOn;
    this.#runtime = runtime;
    this.#retention = retention;
    this.#timeUp = timeUp;
  }

  get holdsAnswer(): boolean {
    return this.#held !== undefined;
  }

  releaseAnswer(): void {
    this.#held = undefined;
  }

  /** Resolves when run number `n` has ended. */
  async follow(n: number, dice: Dice): Promise<Story> {
    const isNested = n % NESTED_ONE_IN === 1;
    const input = isNested
      ? { n, width: dice(1, 3), nap: dice(500, 1500) }
      : { n, width: n % WIDE_ONE_IN === 20 ? dice(2000, 3000) : dice(0, 4) };
    const cancelsWait = n % (5 * NESTED_ONE_IN) === 31;
    const cancelAt = dice(1, CANCEL_ONE_IN) === 1 && input.width <= 4 ? dice(1, 12) : undefined;
    const options = { priority: "batch", idempotencyKey: `run ${n}` } as const;
    const name = isNested ? "nested" : "chaos";
    const run = await this.#insist("submit", () => this.#runtime.submit(name, input, options));
    const story: Story = { id: run.id, input, followed: [], answers: new Map() };
    if (isNested) await this.#answer(run, story, EARLY, dice(1, 1000));
    await this.#insist("events", async () => {
      for await (const event of run.events({ after: story.followed.at(-1)?.seq })) {
        story.followed.push(event);
        this.events.add(event.type);
        if (story.cancelled !== undefined) continue;
        const wait = event.type === "step.waiting" && event.step === ASK && event.wait;
        if (event.seq === cancelAt || (wait && cancelsWait))
          story.cancelled = await this.#insist("cancel", () => run.cancel());
        else if (wait) await this.#settle(run, story, wait, dice(1, 1000));
      }
    }).catch((error: Error) => {
      throw new Error(`${run.id}, after ${JSON.stringify(story.followed.at(-1))}: ${error.message}`);
    });
    if (isNested && story.followed.at(-1)?.type === "run.succeeded")
      story.lanes = (await this.#insist("profile", () => run.profile())).jobs.map(({ lane }) => lane);
    return story;
  }

  /** A run that has moved logs again each wait that was open, which gets no second answer. */
  async #settle(run: RunHandle, story: Story, wait: string, value: number): Promise<void> {
    if (!story.answers.has(wait)) {
      if (!this.holdsAnswer) {
        this.#held = story;
        await comesTrue(() => this.#held !== story || !this.#goesOn(), Number.POSITIVE_INFINITY);
      }
      await this.#answer(run, story, wait, value);
    }
    const { waits } = await this.#insist("info", () => run.info());
    const again = waits.find(({ id }) => story.answers.has(id));
    if (again) throw new Error(`wait ${again.id} is open, though its answer was acknowledged`);
  }

  async #answer(run: RunHandle, story: Story, wait: string, value: number): Promise<void> {
    await this.#insist("answer", () => run.answer(wait, value));
    story.answers.set(wait, value);
  }

  async replay(story: Story): Promise<void> {
    await setTimeout(REPLAY_AFTER);
    try {
      story.replayed = await this.#insist("events", async () => {
        const events = [];
        for await (const event of (await this.#runtime.get(story.id)).events()) events.push(event);
        return events;
      });
    } catch (error) {
      const expired = Date.now() >= (story.followed.at(-1)?.time ?? 0) + this.#retention;
      if (!(hasCode(error, "not_found") && expired)) throw error;
    }
  }

  async #insist<T>(name: string, call: () => Promise<T>): Promise<T> {
    for (let tries = 1; ; tries++) {
      try {
        return await call();
      } catch (error) {
        if (this.#timeUp.aborted) throw new Error("time ran out");
        if (!(hasCode(error, "unavailable") || hasCode(error, "overloaded")) || tries === MAX_TRIES)
          throw error;
        this.repeats.add(`${name} ${error.code}`);
        await setTimeout(RETRY_PAUSE);
      }
    }
  }
}
