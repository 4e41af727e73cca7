import { TensorlaneError } from "../../core/errors.js";
import { REAL_TIME, type Time } from "../../core/util/time.js";
import type { Admission, Backend, Connection, QueueId } from "../../engine/ports/backend.js";
import type { Priority } from "../../pipeline/options.js";
import { checkedDepth, type DepthLimits, tooDeep } from "../queues.js";
import { MemoryJobQueue, type QueueOptions } from "./job-queue.js";
import { type MemoryRunStore, memoryRunStore } from "./run-store.js";
import { MemoryWorkerRegistry } from "./worker-registry.js";

export interface Parts extends QueueOptions {
  /** A run store that is shared with other backends. Its owner must call `onStop`. */
  readonly runs?: MemoryRunStore;
}

/** Keeps runs in this process, where they are lost when it ends. It is the shortest complete example of a backend. */
export class MemoryBackend implements Backend {
  readonly name = "in-process (not durable)";
  readonly runs: MemoryRunStore;
  readonly jobs: MemoryJobQueue;
  readonly #workers = new MemoryWorkerRegistry();
  readonly #time: Time;
  #id: string | undefined;
  readonly #admission: MemoryAdmission;

  constructor(maxDepth?: Partial<DepthLimits>, { runs, ...queueOptions }: Parts = {}) {
    this.#time = queueOptions.time ?? REAL_TIME;
    this.runs = runs ?? memoryRunStore();
    this.jobs = new MemoryJobQueue(queueOptions);
    this.#admission = new MemoryAdmission(this.runs, this.jobs, maxDepth);
    if (runs === undefined) void this.runs.watchStops((runId) => this.onStop(runId));
  }

  /** The parked job of a run that has ended would otherwise delay closing. */
  onStop(runId: string): void {
    queueMicrotask(() => this.jobs.promoteDelayed(runId));
  }

  connect(): Connection {
    return {
      runs: this.runs,
      jobs: this.jobs,
      workers: this.#workers,
      clock: { now: this.#time.now, sync: () => {} },
      admission: this.#admission,
      // Nothing here can die between two writes and leave a run behind.
      sweep: async () => ({ stop: async () => {} }),
      deploymentId: async () => (this.#id ??= crypto.randomUUID()),
      ping: async () => {},
      close: async () => {},
    };
  }
}

const MAX_INPUT_BYTES = 4 * 2 ** 30;

/** Refuses new runs before they could exhaust the process. */
class MemoryAdmission implements Admission {
  readonly #runs: MemoryRunStore;
  readonly #jobs: MemoryJobQueue;
  readonly #maxDepth: DepthLimits;

  constructor(runs: MemoryRunStore, jobs: MemoryJobQueue, maxDepth?: Partial<DepthLimits>) {
    this.#runs = runs;
    this.#jobs = jobs;
    this.#maxDepth = checkedDepth(maxDepth);
  }

  async admit(queues: readonly QueueId[], priority: Priority, bytes: number): Promise<void> {
    const depth = queues.reduce((sum, queue) => sum + this.#jobs.waiting(queue)[priority], 0);
    if (depth >= this.#maxDepth[priority]) throw tooDeep(queues, priority, this.#maxDepth);
    if (this.#runs.inputBytes() + bytes > MAX_INPUT_BYTES) {
      throw new TensorlaneError(
        "overloaded",
        `This process holds its limit of ${MAX_INPUT_BYTES / 2 ** 30} GiB of inputs. Wait, use Redis, or delete failed runs, which keep theirs.`,
      );
    }
  }
}
