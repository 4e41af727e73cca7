import type { JobsOptions, Queue } from "bullmq";
import type {
  AnyQueue,
  Consumer,
  Job,
  JobCounts,
  JobHandler,
  JobQueue,
  QueueId,
} from "../../engine/ports/backend.js";
import type { Ticket } from "../../engine/ports/run-store.js";
import type { LaneLimits } from "../../pipeline/options.js";
import { unsupportedVersion } from "../../util/version.js";
import { jobId, queueName } from "../naming.js";
import { readBacklog } from "./backlog.js";
import type { Bull } from "./bull.js";
import { keepAlive } from "./heartbeat.js";

const JOB_VERSION = 1;
/** A newer release's job comes back after this long, perhaps to a worker that can read it. */
const NEWER_JOB_DELAY = 1000;

interface JobData extends Ticket {
  readonly version: typeof JOB_VERSION;
}

export class RedisJobQueue implements JobQueue {
  readonly #bull: Bull;
  readonly #onError: (error: Error) => void;

  constructor(bull: Bull, onError: (error: Error) => void) {
    this.#onError = onError;
    this.#bull = bull;
  }

  async add(jobs: readonly Job[]): Promise<void> {
    const added = jobs.map((job) => {
      const data: JobData = { version: JOB_VERSION, ...job.ticket };
      return this.#bull.withQueue(queueName(job.queue), (queue) =>
        queue.add(job.ticket.task, data, optionsFor(job)),
      );
    });
    await Promise.all(added);
  }

  async remove(jobs: readonly Job[]): Promise<void> {
    await Promise.all(
      jobs.map((job) => this.#bull.withQueue(queueName(job.queue), (queue) => queue.remove(jobId(job)))),
    );
  }

  async isDead(job: Job): Promise<boolean> {
    const state = await this.#bull.withQueue(queueName(job.queue), (queue) => queue.getJobState(jobId(job)));
    return state === "failed" || state === "completed";
  }

  count(id: AnyQueue): Promise<JobCounts> {
    return this.#bull.withKeys(queueName(id), readBacklog);
  }

  /** Repeated, so that after a deploy the limits are those of the workers that remain. */
  limit(id: QueueId, { concurrency, rate }: LaneLimits): Promise<Consumer> {
    const apply = (queue: Queue): Promise<unknown> =>
      Promise.all([
        concurrency === undefined ? queue.removeGlobalConcurrency() : queue.setGlobalConcurrency(concurrency),
        rate === undefined ? queue.removeGlobalRateLimit() : queue.setGlobalRateLimit(rate.max, rate.per),
      ]);
    return keepAlive(() => this.#bull.withQueue(queueName(id), apply), this.#onError);
  }

  consume(queue: AnyQueue, concurrency: number, handler: JobHandler): Consumer {
    return this.#bull.work(queueName(queue), concurrency, async (data) => {
      const { version, runId, task, generation } = data as JobData;
      if (version !== JOB_VERSION) {
        this.#onError(unsupportedVersion("job", version, JOB_VERSION));
        return NEWER_JOB_DELAY;
      }
      return handler({ runId, task, generation });
    });
  }
}

/** BullMQ takes jobs with no priority first, then the lowest number. */
function optionsFor(job: Job): JobsOptions {
  const id = jobId(job);
  return job.priority === "live"
    ? { jobId: id, lifo: job.continues }
    : { jobId: id, priority: job.continues ? 1 : 2 };
}
