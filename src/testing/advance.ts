/** Lets a test runtime's runs come to rest, and moves its clock from each thing that is due to the next. */
import { invalidConfig } from "../core/errors.js";
import { sleep } from "../core/util/async.js";
import { A_DURATION, type Duration, toMilliseconds } from "../core/util/duration.js";
import { yieldToEventLoop } from "../core/util/slices.js";
import { deadlineOf } from "../engine/record.js";
import { expireIfOverdue, readState } from "../engine/run/lifecycle.js";
import type { InProcess } from "../runtime/in-process.js";
import type { RuntimeImpl } from "../runtime/runtime.js";
import type { TestHarness } from "./harness.js";

export class Advancer {
  readonly #runtime: RuntimeImpl;
  readonly #local: InProcess;
  readonly #harness: TestHarness;
  #last: Promise<unknown> = Promise.resolve();

  constructor(runtime: RuntimeImpl, harness: TestHarness) {
    this.#runtime = runtime;
    this.#local = runtime.local as InProcess;
    this.#harness = harness;
  }

  /** Calls that overlap take turns. */
  async advance(duration: Duration): Promise<void> {
    const span = Math.ceil(toMilliseconds(duration));
    if (!(span >= 0 && Number.isFinite(span)))
      throw invalidConfig(`advance needs a duration of 0 or more: ${A_DURATION}.`);
    const advancing = this.#last.then(() => this.#skip(span));
    this.#last = advancing.catch(() => {});
    await advancing;
  }

  /** Only what is skipped counts, so that two hours cover two sleeps of one, whatever ran between them. */
  async #skip(span: number): Promise<void> {
    const { time } = this.#harness;
    for (let left = span; ; ) {
      await this.#rest();
      const dueAt = await this.#checkDeadlines(time.nextDueAt);
      const gap = Math.max(dueAt - time.now(), 0);
      time.skip(Math.min(gap, left));
      if (gap > left) return;
      left -= gap;
    }
  }

  /** Fails the runs that are overdue, and then returns 0. Otherwise returns the first deadline, or `limit`. */
  async #checkDeadlines(limit: number): Promise<number> {
    const { connection } = this.#runtime;
    let first = limit;
    for (const { spec, progressAt } of this.#local.unfinished()) {
      if (deadlineOf(spec, progressAt) > first) continue;
      first = Math.min(first, (await expireIfOverdue(connection, await readState(connection, spec.id))) ?? 0);
    }
    return first;
  }

  async #rest(): Promise<void> {
    const harness = this.#harness;
    for (let seen: number | undefined; ; ) {
      await yieldToEventLoop();
      const isBusy = this.#runtime.hasPendingCalls || harness.answers.isBusy;
      const activity = isBusy ? "working" : this.#local.activity();
      // A step that is ready may be giving way to the event loop, beside one that pauses.
      const isAtRest = activity === "none" || (activity === "paused" && seen === harness.attempts);
      seen = activity === "paused" ? harness.attempts : undefined;
      if (!isAtRest) await sleep(1);
      else if (harness.time.fireNext()) seen = undefined;
      else return;
    }
  }
}
