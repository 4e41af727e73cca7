/**
 * BullMQ applies limits to one queue, but during a deploy a lane also has a queue for each build. These two limiters
 * apply them across a lane's queues: a worker's own concurrency, and the limits that all workers share.
 */

import { Notifier, sleep } from "../../core/util/async.js";
import { getOrCreate } from "../../core/util/objects.js";
import { Semaphore } from "../../core/util/semaphore.js";
import type { Consumer } from "../../engine/ports/backend.js";
import type { LaneLimits, Priority } from "../../pipeline/options.js";
import type { Bull } from "./bullmq.js";
import { NOW } from "./clock.js";
import { script } from "./script.js";

const ROOM_POLL = 50;

/** One worker's concurrency in a lane. When it is used up, one job of each queue may wait, and a live one goes first. */
export class LocalLaneLimiter {
  readonly #semaphore: Semaphore;
  /** The queue of each waiting job. */
  readonly #waiting: string[] = [];
  readonly #notifiers = new Map<string, Notifier>();

  constructor(concurrency: number) {
    this.#semaphore = new Semaphore(concurrency);
  }

  hasRoom(queue: string): boolean {
    return !this.#waiting.includes(queue);
  }

  /** Resolves when the queue may have room, and soon in any case. */
  wait(queue: string): Promise<void> {
    return getOrCreate(this.#notifiers, queue, () => new Notifier()).wait(ROOM_POLL);
  }

  async run<T>(queue: string, priority: Priority, work: () => Promise<T>): Promise<T> {
    let release = this.#semaphore.tryAcquire(1);
    if (release === undefined) {
      this.#waiting.push(queue);
      release = await this.#semaphore.acquire(1, priority);
      this.#waiting.splice(this.#waiting.indexOf(queue), 1);
      this.#notifiers.get(queue)?.notify();
    }
    try {
      return await work();
    } finally {
      release();
    }
  }
}

const POLL = 20;
/** A waiting job wakes at least this often, to see whether its worker is closing. */
const LONGEST_WAIT = 500;

const PRELUDE = `#!lua flags=allow-oom${NOW}
local order, expiry, starts = unpack(KEYS)
local ttl = ARGV[1]
local function extend() for _, key in ipairs({ order, expiry }) do redis.call('PEXPIRE', key, ttl) end end
`;

/** Permits are granted first come, first served. Returns 0 once the job may start, else the milliseconds to wait. */
const acquire = script<number>(
  "enterLane",
  `${PRELUDE}
local id, concurrency, max, per = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5]
if concurrency > 0 then
  for _, expired in ipairs(redis.call('ZRANGEBYSCORE', expiry, '-inf', now)) do
    redis.call('ZREM', expiry, expired)
    redis.call('ZREM', order, expired)
  end
  local last = redis.call('ZRANGE', order, -1, -1, 'WITHSCORES')[2]
  redis.call('ZADD', order, 'NX', (last or 0) + 1, id)
  redis.call('ZADD', expiry, now + ttl, id)
  extend()
  if redis.call('ZRANK', order, id) >= concurrency then return ${POLL} end
end
if max == 0 then return 0 end
if tonumber(redis.call('GET', starts) or 0) >= max then return math.max(redis.call('PTTL', starts), 1) end
if redis.call('INCR', starts) == 1 then redis.call('PEXPIRE', starts, per) end
return 0`,
);

const renew = script<null>(
  "renewLane",
  `${PRELUDE}
for at = 2, #ARGV do redis.call('ZADD', expiry, 'XX', now + ttl, ARGV[at]) end
extend()
return false`,
);

const releasePermit = script<number>(
  "leaveLane",
  `${PRELUDE} redis.call('ZREM', order, ARGV[2]) return redis.call('ZREM', expiry, ARGV[2])`,
);

/** A lane's `limits`, as permits in Redis that a job takes before it starts. With one build and no callers, no job waits for one. */
export class SharedLaneLimiter implements Consumer {
  readonly #limits: LaneLimits;
  readonly #call: (lua: typeof acquire | typeof renew, args: (string | number)[]) => Promise<number | null>;
  readonly #held = new Set<string>();
  readonly #renewal: ReturnType<typeof setInterval>;

  constructor(bull: Bull, queue: string, limits: LaneLimits, lockDuration: number) {
    this.#limits = limits;
    this.#call = (lua, args) =>
      bull.withKeys<number | null>(queue, (client, prefix) => {
        const keys = ["order", "expiry", "starts"].map((name) => `${prefix}gate:${name}`);
        return lua(client, keys, [lockDuration, ...args]);
      });
    this.#renewal = setInterval(() => {
      // A permit expires with the job's lock, whose renewal reports an outage.
      if (this.#held.size > 0) this.#call(renew, [...this.#held]).catch(() => {});
    }, lockDuration / 4);
  }

  /** Runs `work` once the limits allow. Returns 0, for the job to be delivered again, if `isStopped` returns true first. */
  async run(work: () => Promise<number | undefined>, isStopped: () => boolean): Promise<number | undefined> {
    const { concurrency = 0, rate: { max, per } = { max: 0, per: 0 } } = this.#limits;
    const id = crypto.randomUUID();
    if (concurrency > 0) this.#held.add(id);
    try {
      while (!isStopped()) {
        const wait = await this.#call(acquire, [id, concurrency, max, per]).catch(() => LONGEST_WAIT);
        if (!wait) return await work();
        await sleep(Math.min(wait, LONGEST_WAIT));
      }
      return 0;
    } finally {
      if (this.#held.delete(id)) await this.#call(releasePermit, [id]).catch(() => {});
    }
  }

  async stop(): Promise<void> {
    clearInterval(this.#renewal);
  }
}
