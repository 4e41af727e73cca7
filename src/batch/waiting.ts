/** Finds a batch's runs that wait for an answer. They may do so for days, so they leave the window. */
import type { Connection } from "../engine/ports/backend.js";
import { holdsWait } from "../plan/plan.js";
import type { ActiveRun } from "./dispatcher.js";
import type { Window } from "./window.js";

/** Runs that wait soon become the oldest of the rest, so the others are read only if one of these does. */
const SAMPLE_SIZE = 16;
/** How many are read again at each call, to see whether they were answered. */
const RECHECKED = 128;

export class WaitingRuns {
  readonly #connection: Connection;
  readonly #active: ReadonlySet<ActiveRun>;
  readonly #window: Window;
  /** In the order in which they were last read. */
  readonly #waiting = new Set<ActiveRun>();

  constructor(connection: Connection, active: ReadonlySet<ActiveRun>, window: Window) {
    this.#connection = connection;
    this.#active = active;
    this.#window = window;
  }

  get count(): number {
    this.#forgetEnded();
    return this.#waiting.size;
  }

  /** The active runs that are not known to wait, oldest first. */
  others(): ActiveRun[] {
    return [...this.#active].filter((run) => !this.#waiting.has(run));
  }

  async update(): Promise<void> {
    this.#forgetEnded();
    const others = this.others().filter(({ spec }) => holdsWait(spec.stages));
    await this.#read([...this.#waiting].slice(0, RECHECKED));
    const oldest = await this.#read(others.slice(0, SAMPLE_SIZE));
    if (oldest.includes(true)) await this.#read(others.slice(SAMPLE_SIZE));
  }

  #read(runs: readonly ActiveRun[]): Promise<boolean[]> {
    return Promise.all(
      runs.map(async (run) => {
        const waits = Boolean((await this.#connection.runs.read(run.spec.id))?.waits);
        this.#waiting.delete(run);
        if (!this.#active.has(run)) return waits;
        if (waits) this.#waiting.add(run);
        this.#window.setWaiting(run.key, waits);
        if (waits && run.dropInput()) this.#window.releaseBytes(run.key);
        return waits;
      }),
    );
  }

  #forgetEnded(): void {
    for (const run of this.#waiting) {
      if (this.#active.has(run)) continue;
      this.#waiting.delete(run);
      this.#window.setWaiting(run.key, false);
    }
  }
}
