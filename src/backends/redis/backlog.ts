/** Reads the depth and age of a queue from BullMQ's own keys, in a time that hardly grows with the depth. */
import type { Redis } from "ioredis";
import type { JobCounts } from "../../engine/ports/backend.js";
import type { Priority } from "../../pipeline/options.js";
import type { Bull } from "./bull.js";
import { script } from "./script.js";

/** BullMQ's priority for jobs that continue a run, and for the rest. It serves the lowest first, and equals in order. */
export const PRIORITY = { live: [0, 1], batch: [2, 3] } as const satisfies Record<Priority, unknown>;

/** Jobs read at each end of the list of priority 0, where one that is delivered again goes back in out of order. */
const END_SAMPLE = 32;
/** Past this many, delayed jobs that are due count as batch jobs, since only those are parked in bulk. */
const DUE_SAMPLE = 500;

type Reply = [
  live: number,
  batch: number,
  delayed: number,
  active: number,
  liveAge: number,
  batchAge: number,
];

/** Priority 0 is a list. The others share a set, in which a score is the priority times 2^32, plus a counter. */
const COUNTING = `#!lua flags=no-writes
local wait, prioritized, delayed, active = unpack(KEYS)
local batch = redis.call('ZCOUNT', prioritized, ${PRIORITY.batch[0]} * 2^32, '+inf')
local count = { live = redis.call('LLEN', wait) + redis.call('ZCARD', prioritized) - batch, batch = batch }
`;

const depth = script<[waiting: number, ofBuilds: Buffer[]]>(
  "depth",
  `${COUNTING}
return { count[ARGV[1]] + (ARGV[1] == 'batch' and redis.call('ZCARD', delayed) or 0), redis.call('SMEMBERS', KEYS[5]) }`,
);

const measure = script<Reply>(
  "backlog",
  `${COUNTING}
local prefix, now = ARGV[1], tonumber(ARGV[2])
local oldest = { live = now, batch = now }
local function see(id)
  local added, priority = unpack(redis.call('HMGET', prefix .. id, 'timestamp', 'priority'))
  local kind = (tonumber(priority) or 0) < ${PRIORITY.batch[0]} and 'live' or 'batch'
  oldest[kind] = math.min(oldest[kind], tonumber(added) or now)
  return kind
end
local function seeAll(ids) for _, id in ipairs(ids) do see(id) end end

seeAll(redis.call('LRANGE', wait, 0, ${END_SAMPLE - 1}))
seeAll(redis.call('LRANGE', wait, ${-END_SAMPLE}, -1))
for priority = 1, ${PRIORITY.batch[1]} do
  seeAll(redis.call('ZRANGEBYSCORE', prioritized, priority * 2^32, '+inf', 'LIMIT', 0, 1))
end

-- Only a worker moves a delayed job on, so with none alive those that are due must count as waiting.
-- Their score is the time that they are due, times 2^12.
local lastDue = string.format('%.0f', (now + 1) * 2^12 - 1)
local due = redis.call('ZCOUNT', delayed, 0, lastDue)
local sample = redis.call('ZRANGEBYSCORE', delayed, 0, lastDue, 'LIMIT', 0, ${DUE_SAMPLE})
for _, id in ipairs(sample) do
  local kind = see(id)
  count[kind] = count[kind] + 1
end
return {
  count.live, count.batch + due - #sample, redis.call('ZCARD', delayed) - due, redis.call('LLEN', active),
  now - oldest.live, now - oldest.batch,
}`,
);

/** `prefix` begins each key of the queue. */
export async function readBacklog(client: Redis, prefix: string, now: number): Promise<JobCounts> {
  const reply = await measure(client, keysOf(prefix), [prefix, now]);
  const [live, batch, delayed, active, liveAgeMs, batchAgeMs] = reply;
  return { live, batch, delayed, active, liveAgeMs, batchAgeMs };
}

/** The jobs of one priority that wait, in a lane's queue and in those of its builds. Parked ones count as batch jobs. */
export async function readDepth(bull: Bull, queue: string, priority: Priority): Promise<number> {
  const [own, ofBuilds] = await bull.withKeys(queue, (client, prefix) =>
    depth(client, keysOf(prefix), [priority]),
  );
  const forwarded = await Promise.all(ofBuilds.map((name) => readDepth(bull, String(name), priority)));
  return forwarded.reduce((a, b) => a + b, own);
}

function keysOf(prefix: string): string[] {
  return ["wait", "prioritized", "delayed", "active", "builds"].map((name) => prefix + name);
}
