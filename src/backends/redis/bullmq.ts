/**
 * All use of BullMQ's classes. BullMQ and ioredis are pinned to exact versions, since this folder overrides parts of them
 * and reads BullMQ's keys. BullMQ is handed our clients and loads no ioredis itself, so an app can have other versions.
 */
import { setImmediate } from "node:timers/promises";
import { DelayedError, type Job, type Processor, Queue, Worker, type WorkerOptions } from "bullmq";
import slotOf from "cluster-key-slot";
import type { Redis, RedisOptions } from "ioredis";
import { settlesWithin } from "../../core/util/async.js";
import type { Consumer } from "../../engine/ports/backend.js";
import type { ClientFactory } from "./client-factory.js";
import type { ClientPool } from "./client-pool.js";
import type { Keys } from "./keys.js";
import { parseInfo } from "./server-info.js";

/** BullMQ's own connection is replaced when it receives nothing for this long. It monitors the blocking one itself. */
const SOCKET_TIMEOUT = 10_000;
/** With its jobs done, a worker only has a few writes left, unless Redis is down. */
const CLOSE_TIME_LIMIT = 2000;
/** A job fails only when Redis or a worker misbehaves. It is kept for an operator to see, and replaced. */
const KEEP_FAILED = { age: 24 * 60 * 60, count: 1000 };

export interface Capacity {
  readonly concurrency: number;
  /** While this returns false, the worker takes no job. */
  readonly hasRoom: () => boolean;
  /** Resolves when it is worth asking again. */
  readonly waitForRoom: () => Promise<void>;
}

/** BullMQ's own pause is not enough: a worker that was waiting for a job would still take one. */
class GatedWorker<Data> extends Worker<Data> {
  readonly #capacity: Capacity;

  constructor(name: string, processor: Processor<Data>, options: WorkerOptions, capacity: Capacity) {
    super(name, processor, options);
    this.#capacity = capacity;
  }

  protected override async moveToActive(token: string, name?: string): Promise<Job<Data>> {
    const mayTake = (): boolean => !this.isPaused() && this.#capacity.hasRoom();
    if (!mayTake() && !this.isPaused()) await this.#capacity.waitForRoom();
    // BullMQ itself returns undefined for an empty queue, whatever its types say.
    return mayTake() ? super.moveToActive(token, name) : (undefined as unknown as Job<Data>);
  }

  /** BullMQ fetches the next job in the call that completes this one. */
  override processJob(
    job: Job<Data>,
    token: string,
    mayFetch = (): boolean => true,
  ): Promise<void | Job<Data>> {
    return super.processJob(job, token, () => mayFetch() && this.#capacity.hasRoom());
  }
}

export interface BullSettings {
  readonly factory: ClientFactory;
  readonly pool: ClientPool;
  readonly keys: Keys;
  readonly lockDuration: number;
  readonly onError: (error: Error) => void;
}

/** BullMQ's queues and workers, made to fail fast and to close even when Redis is down. */
export class Bull {
  readonly #settings: BullSettings;
  /** By client, then name: a queue's hash slot can move to another master of a cluster. */
  readonly #queues = new Map<Redis, Map<string, Queue>>();

  constructor(settings: BullSettings) {
    this.#settings = settings;
  }

  withQueue<T>(name: string, use: (queue: Queue) => Promise<T>): Promise<T> {
    return this.#settings.pool.callAt(slotOf(tagged(name)), (client) => use(this.#queue(name, client)));
  }

  /** For what BullMQ has no call for. `prefix` begins each key of the queue. */
  withKeys<T>(name: string, use: (client: Redis, prefix: string) => Promise<T>): Promise<T> {
    const { pool, keys } = this.#settings;
    return pool.callAt(slotOf(tagged(name)), (client) => use(client, `${keys.queues}:${tagged(name)}:`));
  }

  /** `handle` returns the milliseconds after which its job should be delivered again, or `undefined` to complete it. */
  work<Data>(
    name: string,
    capacity: Capacity,
    handle: (job: Job<Data>) => Promise<number | undefined>,
  ): Consumer {
    const { factory, pool, keys, lockDuration, onError } = this.#settings;
    const { connection, disconnectAll } = workerConnection(factory, slotOf(tagged(name)));
    const inProgress = new Set<Promise<unknown>>();
    const processor: Processor<Data> = async (job, token) => {
      const work = handle(job).finally(() => inProgress.delete(work));
      inProgress.add(work);
      const delay = await work;
      if (delay === undefined) return;
      await job.moveToDelayed(Date.now() + delay, token);
      throw new DelayedError();
    };
    const options: WorkerOptions = {
      connection,
      prefix: keys.queues,
      concurrency: capacity.concurrency,
      removeOnComplete: { count: 0 },
      removeOnFail: KEEP_FAILED,
      // A killed worker's job runs elsewhere after the lock's time and up to two checks.
      lockDuration,
      lockRenewTime: lockDuration / 4,
      stalledInterval: Math.ceil(lockDuration / 4),
      // The run's record counts crashes. BullMQ would fail the job without telling it.
      maxStalledCount: Number.MAX_SAFE_INTEGER,
      runRetryDelay: 1000,
      // A frozen worker can consume the wake-up for a job. The others then find it within this many seconds.
      drainDelay: 1,
    };
    const worker = new GatedWorker(tagged(name), processor, options, capacity);
    let stopping = false;
    worker.on("error", (error) => {
      // The run's record decides who may finish a job whose lock was lost, and the engine says why it was.
      if (!stopping && !/\block\b|Missing key for job/i.test(error.message))
        onError(pool.toRedisError(error));
    });
    return {
      async stop() {
        stopping = true;
        // BullMQ's own graceful close never returns while Redis is down.
        await worker.pause(true);
        do {
          await Promise.allSettled(inProgress);
          await setImmediate();
          // Replies come in order, so after this one BullMQ's last writes have landed.
          await settlesWithin(CLOSE_TIME_LIMIT, connection.ping());
          await setImmediate();
        } while (inProgress.size > 0);
        await worker.close(true);
        disconnectAll();
      },
    };
  }

  async close(): Promise<void> {
    const queues = [...this.#queues.values()].flatMap((byName) => [...byName.values()]);
    await settlesWithin(CLOSE_TIME_LIMIT, Promise.allSettled(queues.map((queue) => queue.close())));
  }

  #queue(name: string, connection: Redis): Queue {
    const byName = this.#queues.get(connection) ?? new Map<string, Queue>();
    let queue = byName.get(name);
    if (queue === undefined) {
      // With no handshake of its own, a queue can neither fail one nor delay a command for one.
      const noHandshake = { skipVersionCheck: true, skipWaitingForReady: true };
      queue = new Queue(tagged(name), { connection, prefix: this.#settings.keys.queues, ...noHandshake });
      // The pool reports errors to the calls that they affect.
      queue.on("error", () => {});
      this.#queues.set(connection, byName.set(name, queue));
    }
    return queue;
  }
}

/** BullMQ duplicates a worker's connection, and after an outage may reconnect the copy even once closed. */
function workerConnection(
  factory: ClientFactory,
  slot: number,
): { connection: Redis; disconnectAll: () => void } {
  const clients: Redis[] = [];
  const open = (options?: RedisOptions): Redis => {
    const client = factory.open(slot, options).on("error", () => {});
    clients.push(client);
    return Object.assign(client, { duplicate: open, info: infoForBullMQ(client) });
  };
  const disconnectAll = (): void => {
    for (const client of clients) {
      client.connect = () => Promise.reject(new Error("Connection is closed."));
      client.disconnect();
    }
  };
  return { connection: open({ socketTimeout: SOCKET_TIMEOUT }), disconnectAll };
}

/**
 * BullMQ would treat a server that hides its version as too old. It also prints a warning of any policy
 * that evicts, so it is shown the policy only where no maxmemory lets us judge that ourselves.
 */
function infoForBullMQ(client: Redis): (callback?: () => void) => Promise<string> {
  const info = client.info.bind(client);
  const edit = (text: string): string => {
    const { redis_version: version = "7.0.0", maxmemory, maxmemory_policy: policy } = parseInfo(text);
    const isUnjudged = policy !== undefined && !(Number(maxmemory) > 0);
    return `redis_version:${version}\r\n${isUnjudged ? `maxmemory_policy:${policy}` : ""}`;
  };
  // Only ioredis itself passes a callback.
  return (callback) => (callback ? info(callback) : info().then(edit));
}

/** All of a queue's keys must lie in one hash slot of a cluster. */
function tagged(name: string): string {
  return `{${name}}`;
}
