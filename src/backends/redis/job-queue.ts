/**
 * Every job goes to its lane's queue, so the lane has one order and one set of limits. A worker that gets a job of another
 * build forwards it to a queue of that build, which its workers serve beside the lane's.
 */
import type { Job as BullJob, Queue } from "bullmq";
import { unsupportedVersion } from "../../core/util/version.js";
import type {
  AnyQueue,
  Clock,
  ConsumeOptions,
  Consumer,
  Job,
  JobConsumer,
  JobCounts,
  JobHandler,
  JobQueue,
} from "../../engine/ports/backend.js";
import { TIMER_HORIZON } from "../../engine/ports/backend.js";
import type { Ticket } from "../../engine/ports/run-store.js";
import type { LaneLimits } from "../../pipeline/options.js";
import { jobId, queueName } from "../queues.js";
import type { Bull } from "./bullmq.js";
import { JobAdder } from "./job-adder.js";
import type { Keys } from "./keys.js";
import { LocalLaneLimiter, SharedLaneLimiter } from "./lane-limits.js";
import { buildQueueName, IS_POSTPONED, markInUse, PRIORITY, readBacklog } from "./queue-keys.js";
import { script } from "./script.js";
import type { Subscriber } from "./subscriber.js";
import { startHeartbeat } from "./worker-registry.js";

/** Version 1 has no `build`, and other priorities: none for a live job, and 1 or 2 for a batch job. */
const JOB_VERSION = 2;
/** A job that cannot be handled just now is delivered again after this long, perhaps to a worker that can. */
const RETRY_DELAY = 1000;

interface JobData extends Ticket {
  readonly version: 1 | typeof JOB_VERSION;
  readonly build?: string;
  /** It had been delivered before it was forwarded. */
  readonly redelivered?: boolean;
}

/**
 * BullMQ's own call searches the whole queue. BullMQ also times a delay by workers' clocks, so one that is fast as it sets
 * the delay, or slow as it waits, postpones the job. Such a job is made due here, by any clock. A score is the time, times 2^12.
 */
const readState = script<Buffer>(
  "jobState",
  `#!lua flags=allow-oom${IS_POSTPONED}
local job, delayed = unpack(KEYS)
local added, finished, delay = unpack(redis.call('HMGET', job, 'timestamp', 'finishedOn', 'delay'))
if not added then return 'absent' end
if finished then return 'dead' end
local score = redis.call('ZSCORE', delayed, ARGV[1])
if score and (score / 2^12 < now or isPostponed(score, delay)) then redis.call('ZADD', delayed, 0, ARGV[1]) end
return 'queued'`,
);

export interface JobQueueParts {
  readonly bull: Bull;
  readonly keys: Keys;
  readonly clock: Clock;
  readonly subscriber: Subscriber;
  readonly lockDuration: number;
  readonly onError: (error: Error) => void;
}

export class RedisJobQueue implements JobQueue {
  readonly #parts: JobQueueParts;
  readonly #adder: JobAdder;

  constructor(parts: JobQueueParts) {
    this.#parts = parts;
    this.#adder = new JobAdder(parts.bull);
  }

  async add(jobs: readonly Job[]): Promise<void> {
    const { bull, clock } = this.#parts;
    const timestamp = clock.now();
    const added = jobs.flatMap((job) => {
      const delay = (job.notBefore ?? 0) - timestamp;
      if (delay > TIMER_HORIZON) return [];
      const data: JobData = { version: JOB_VERSION, ...job.ticket, build: job.build };
      const priority = PRIORITY[job.priority][job.continues ? 0 : 1];
      const [queue, name, id] = [queueName(job.queue), job.ticket.task, jobId(job)];
      if (delay <= 0) return this.#adder.add(queue, { id, name, data, priority, timestamp });
      return bull.withQueue(queue, (one) => one.add(name, data, { jobId: id, priority, timestamp, delay }));
    });
    await Promise.all(added);
  }

  async remove(jobs: readonly Job[]): Promise<void> {
    const remove = async (job: Job): Promise<void> => {
      // Such a task has no job, unless `retryAfter` put it off. That one is dropped when it is due, or with its queue.
      if ((job.notBefore ?? 0) - this.#parts.clock.now() > TIMER_HORIZON) return;
      // Opening a queue makes its keys, and most builds never have one.
      for (const name of queuesOf(job))
        if ((await this.#stateIn(name, job)) !== "absent")
          await this.#parts.bull.withQueue(name, (queue) => queue.remove(jobId(job)));
    };
    await Promise.all(jobs.map(remove));
  }

  async stateOf(job: Job): Promise<"queued" | "dead" | "absent"> {
    for (const name of queuesOf(job)) {
      const state = await this.#stateIn(name, job);
      if (state !== "absent") return state;
    }
    return "absent";
  }

  async count(id: AnyQueue): Promise<JobCounts> {
    const { bull, clock } = this.#parts;
    const name = queueName(id);
    await clock.sync();
    const ofBuilds = await bull.withKeys(name, (client, prefix) => client.smembers(`${prefix}builds`));
    const counts = await Promise.all(
      [name, ...ofBuilds].map((one) =>
        bull.withKeys(one, (client, prefix) => readBacklog(client, prefix, clock.now())),
      ),
    );
    return counts.reduce((a, b) => ({
      live: a.live + b.live,
      batch: a.batch + b.batch,
      delayed: a.delayed + b.delayed,
      active: a.active + b.active,
      liveAgeMs: Math.max(a.liveAgeMs, b.liveAgeMs),
      batchAgeMs: Math.max(a.batchAgeMs, b.batchAgeMs),
    }));
  }

  async consume(id: AnyQueue, options: ConsumeOptions, handler: JobHandler): Promise<JobConsumer> {
    const { bull, keys, subscriber, lockDuration, onError } = this.#parts;
    const { concurrency, build, limits = {}, limitsOf = id, isPaused = () => false } = options;
    const name = queueName(id);
    const own = build === undefined ? undefined : buildQueueName(name, build);
    const local = new LocalLaneLimiter(concurrency);
    const workers = new Map<string, Consumer>();
    let shared: SharedLaneLimiter | undefined;
    let stopped = false;

    const handle = async (queue: string, job: BullJob<JobData>): Promise<number | undefined> => {
      const { version, runId, task, generation, build: wanted = build } = job.data;
      if (version !== 1 && version !== JOB_VERSION) {
        onError(unsupportedVersion("job", version, JOB_VERSION));
        return RETRY_DELAY;
      }
      // A batch job of version 1 that has a live job's place.
      if (version === 1 && job.priority === PRIORITY.live[1])
        return job.changePriority({ priority: PRIORITY.batch[0] }).then(() => 0);
      const redelivered = job.attemptsStarted > 1 || job.data.redelivered === true;
      if (wanted !== undefined && wanted !== build) return this.#forward(name, wanted, job, redelivered);
      const run = (): Promise<number | undefined> => handler({ runId, task, generation }, redelivered);
      return local.run(queue, job.priority < PRIORITY.batch[0] ? "live" : "batch", () =>
        shared ? shared.run(run, () => stopped) : run(),
      );
    };
    const serve = async (queue: string): Promise<void> => {
      // Repeated, so that after a deploy the limits are those of the workers that remain.
      await Promise.all([bull.withQueue(queue, (one) => setLimits(one, limits)), markInUse(bull, queue)]);
      if (stopped || workers.has(queue)) return;
      const hasRoom = (): boolean => !isPaused() && local.hasRoom(queue);
      const capacity = { concurrency, hasRoom, waitForRoom: () => local.wait(queue) };
      workers.set(
        queue,
        bull.work<JobData>(queue, capacity, (job) => handle(queue, job)),
      );
    };
    // A build's queue costs two connections, so it is served only once a job has been forwarded there.
    const serveOwn = async (): Promise<void> => {
      if (own && (await bull.withKeys(own, (client, prefix) => client.exists(`${prefix}meta`))))
        await serve(own);
    };
    const stopListening =
      own === undefined
        ? undefined
        : await subscriber.listen(
            keys.forwardChannel(own),
            () => void (workers.has(own) || serveOwn().catch(() => {})),
          );
    const stopWorkers = async (): Promise<void> => {
      stopped = true;
      stopListening?.();
      await Promise.all(Array.from(workers.values(), (worker) => worker.stop()));
      await shared?.stop();
    };
    if (limits.concurrency ?? limits.rate)
      shared = new SharedLaneLimiter(bull, queueName(limitsOf), limits, lockDuration);
    const heartbeat = await startHeartbeat(() => Promise.all([serve(name), serveOwn()]), onError).catch(
      async (error: unknown) => {
        await stopWorkers();
        throw error;
      },
    );
    return {
      takeOnlyPinned() {
        const stopping = workers.get(name)?.stop();
        workers.set(name, { stop: async () => stopping });
      },
      stop: () => heartbeat.stop().then(stopWorkers),
    };
  }

  async #forward(
    from: string,
    build: string,
    job: BullJob<JobData>,
    redelivered: boolean,
  ): Promise<number | undefined> {
    const { bull, keys, onError } = this.#parts;
    const name = buildQueueName(from, build);
    const { id: jobId, priority, timestamp } = job;
    try {
      await bull.withQueue(name, (queue) =>
        queue.add(job.name, { ...job.data, redelivered }, { jobId, priority, timestamp }),
      );
      await bull.withKeys(from, (client, prefix) =>
        Promise.all([client.sadd(`${prefix}builds`, name), client.publish(keys.forwardChannel(name), "")]),
      );
      return undefined;
    } catch (error) {
      onError(error as Error);
      return RETRY_DELAY;
    }
  }

  async #stateIn(queue: string, job: Job): Promise<"queued" | "dead" | "absent"> {
    const id = jobId(job);
    const state = await this.#parts.bull.withKeys(queue, (client, prefix) =>
      readState(client, [prefix + id, `${prefix}delayed`], [id]),
    );
    return String(state) as "queued" | "dead" | "absent";
  }
}

/** Where a job may be, in the order that it passes through them, so that looking in turn never misses it. */
function queuesOf({ queue, build }: Job): string[] {
  const name = queueName(queue);
  return build === undefined ? [name] : [name, buildQueueName(name, build)];
}

function setLimits(queue: Queue, { concurrency, rate }: LaneLimits): Promise<unknown> {
  return Promise.all([
    concurrency === undefined ? queue.removeGlobalConcurrency() : queue.setGlobalConcurrency(concurrency),
    rate === undefined ? queue.removeGlobalRateLimit() : queue.setGlobalRateLimit(rate.max, rate.per),
  ]);
}
