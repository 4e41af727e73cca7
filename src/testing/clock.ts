import { after } from "../core/util/async.js";
import { yieldToEventLoop } from "../core/util/slices.js";
import type { Time } from "../core/util/time.js";

interface Timer {
  readonly dueAt: number;
  readonly action: () => void;
}

/** Real time, plus what a test has skipped. Its timers also fire by themselves. */
export class TestClock implements Time {
  #skipped = 0;
  /** Soonest first. */
  readonly #timers: Timer[] = [];
  #cancelAlarm: (() => void) | undefined;

  readonly now = (): number => Date.now() + this.#skipped;

  readonly monotonic = (): number => performance.now() + this.#skipped;

  readonly after = (delay: number, action: () => void): (() => void) => {
    const timers = this.#timers;
    const timer = { dueAt: this.now() + Math.ceil(delay), action };
    timers.splice(timers.findLastIndex(({ dueAt }) => dueAt <= timer.dueAt) + 1, 0, timer);
    if (timers[0] === timer) this.#setAlarm();
    return () => {
      const at = timers.indexOf(timer);
      if (at >= 0) timers.splice(at, 1);
      if (at === 0) this.#setAlarm();
    };
  };

  get nextDueAt(): number {
    return this.#timers[0]?.dueAt ?? Number.POSITIVE_INFINITY;
  }

  skip(duration: number): void {
    this.#skipped += duration;
    this.#setAlarm();
  }

  /** Fires the first timer if it is due, and returns whether it was. */
  fireNext(): boolean {
    const timer = this.nextDueAt <= this.now() ? this.#timers.shift() : undefined;
    this.#setAlarm();
    timer?.action();
    return timer !== undefined;
  }

  #setAlarm(): void {
    this.#cancelAlarm?.();
    this.#cancelAlarm =
      this.#timers.length === 0 ? undefined : after(this.nextDueAt - this.now(), () => void this.#ring());
  }

  /** Between two timers, as between real ones, what the first has resolved goes on. */
  async #ring(): Promise<void> {
    const now = this.now();
    while (this.fireNext() && this.nextDueAt <= now) await yieldToEventLoop();
  }
}
