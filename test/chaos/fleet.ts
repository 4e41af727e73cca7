import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { Tally } from "./tools.js";

/** By slot, how far each worker's clock is off. */
const SKEWS = [15 * 60_000, 0, -15 * 60_000];
const MAX_STARTS = 1000;
const PARTICULARS = /\S*\d\S*|(one of the steps|step) ".*"/g;

export interface WorkerProcess {
  readonly child: ChildProcess;
  readonly script: string;
  /** The idempotency keys of the steps that it is running. */
  readonly steps: Set<string>;
  /** Resolves once it has gone, and all that it said has been heard. */
  readonly gone: Promise<unknown>;
  ready: boolean;
}

interface Message {
  readonly ready?: true;
  readonly began?: string;
  readonly finished?: string;
  readonly ended?: string;
  readonly status?: string;
  readonly warning?: string;
}

/** The worker processes, and their supervisor. */
export class Fleet {
  readonly workers: WorkerProcess[];
  /** How often each step began, by its idempotency key. */
  readonly executions = new Tally();
  /** The statuses that `onEnd` was called with, by run. */
  readonly endings = new Map<string, string[]>();
  /** By their text, without ids, numbers and the names of steps. */
  readonly warnings = new Tally();
  /** The last words of workers that died unprovoked. */
  readonly accidents: string[] = [];
  /** By slot, what its next process runs. */
  readonly scripts: string[];
  readonly #settings: object;
  #starts = 0;
  #closed = false;

  constructor(script: string, settings: object) {
    this.scripts = SKEWS.map(() => script);
    this.#settings = settings;
    this.workers = SKEWS.map((_, slot) => this.#start(slot));
  }

  get busy(): WorkerProcess[] {
    return this.workers.filter(({ steps }) => steps.size > 0);
  }

  async close(): Promise<void> {
    this.#closed = true;
    for (const { child } of this.workers) child.kill("SIGKILL");
    await Promise.all(this.workers.map(({ gone }) => gone));
  }

  #start(slot: number): WorkerProcess {
    const script = this.scripts[slot] as string;
    const child = fork(script, [JSON.stringify({ ...this.#settings, skew: SKEWS[slot] })], {
      execArgv: [],
      stdio: ["ignore", "ignore", "pipe", "ipc"],
    });
    const worker = { child, script, steps: new Set<string>(), gone: once(child, "close"), ready: false };
    let stderr = "";
    child.stderr?.on("data", (chunk) => (stderr += chunk));
    child.on("message", (message: Message) => this.#hear(worker, message));
    child.on("close", (_, signal) => {
      // A worker that starts while Redis is down is meant to exit.
      const excused = signal === "SIGKILL" || (!worker.ready && stderr.includes("is unavailable"));
      if (!excused) this.accidents.push(stderr);
      if (!this.#closed && ++this.#starts < MAX_STARTS) this.workers[slot] = this.#start(slot);
    });
    return worker;
  }

  #hear(worker: WorkerProcess, { ready, began, finished, ended, status, warning }: Message): void {
    if (ready) worker.ready = true;
    if (began) {
      worker.steps.add(began);
      this.executions.add(began);
    }
    if (finished) worker.steps.delete(finished);
    if (ended && status) this.endings.set(ended, [...(this.endings.get(ended) ?? []), status]);
    if (warning) this.warnings.add(warning.replace(PARTICULARS, "#"));
  }
}
