/**
 * Works on BullMQ's keys directly: it reads a queue's depth and age, in a time that hardly grows with the depth, finds
 * queues, and deletes those that deploys have left behind.
 */
/** Reads the depth and age of a queue from BullMQ's own keys, in a time that hardly grows with the depth. */
import type { Redis } from "ioredis";
import { sha256Hex } from "../../core/util/hash.js";
import { skipIfNewer } from "../../core/util/version.js";
import type { JobCounts } from "../../engine/ports/backend.js";
import type { RunStore, Ticket } from "../../engine/ports/run-store.js";
import type { Priority } from "../../pipeline/options.js";
import type { Bull } from "./bullmq.js";
import type { ClientPool } from "./client-pool.js";
import { NOW } from "./clock.js";
import type { Keys } from "./keys.js";
import { script } from "./script.js";
import { HEARTBEAT_TTL } from "./worker-registry.js";

/** BullMQ's priority for jobs that continue a run, and for the rest. It serves the lowest first, and equals in order. */
export const PRIORITY = { live: [0, 1], batch: [2, 3] } as const satisfies Record<Priority, unknown>;

/** Lua for `now`, and for whether a worker with a fast clock has delayed a job for too long. A score is the time, times 2^12. */
export const IS_POSTPONED = `${NOW}
local function isPostponed(score, delay) return score / 2^12 > now + (delay or 0) + 1000 end`;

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
local function sampleJob(id)
  local added, priority, options = unpack(redis.call('HMGET', prefix .. id, 'timestamp', 'priority', 'opts'))
  local kind = (tonumber(priority) or 0) < ${PRIORITY.batch[0]} and 'live' or 'batch'
  -- The job of a sleep has waited only since it was due.
  local delay = tonumber(string.match(options or '', '"delay":(%d+)') or 0)
  oldest[kind] = math.min(oldest[kind], (tonumber(added) or now) + delay)
  return kind
end
local function sampleJobs(ids) for _, id in ipairs(ids) do sampleJob(id) end end

sampleJobs(redis.call('LRANGE', wait, 0, ${END_SAMPLE - 1}))
sampleJobs(redis.call('LRANGE', wait, ${-END_SAMPLE}, -1))
for priority = 1, ${PRIORITY.batch[1]} do
  sampleJobs(redis.call('ZRANGEBYSCORE', prioritized, priority * 2^32, '+inf', 'LIMIT', 0, 1))
end

-- Only a worker moves a delayed job on, so with none alive those that are due must count as waiting.
-- Their score is the time that they are due, times 2^12.
local lastDue = string.format('%.0f', (now + 1) * 2^12 - 1)
local due = redis.call('ZCOUNT', delayed, 0, lastDue)
local sample = redis.call('ZRANGEBYSCORE', delayed, 0, lastDue, 'LIMIT', 0, ${DUE_SAMPLE})
for _, id in ipairs(sample) do
  local kind = sampleJob(id)
  count[kind] = count[kind] + 1
end
return {
  count.live, count.batch + due - #sample, redis.call('ZCARD', delayed) - due, redis.call('LLEN', active),
  now - oldest.live, now - oldest.batch,
}`,
);

/**
 * `prefix` begins each key of the queue. Ages come from at most about 600 jobs, so a parked or redelivered job may be
 * missed until it nears the front.
 */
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

const KEYS_PER_SCAN = 5000;
/** No pipeline or lane has it in its name. */
const BUILD_MARK = "@";

const mark = script<Buffer>(
  "markQueue",
  `#!lua flags=allow-oom
return redis.call('SET', KEYS[1], 1, 'PX', ${4 * HEARTBEAT_TTL})`,
);

const STATES = ["wait", "prioritized", "delayed", "active"] as const;
/** The jobs in each state that one sweep looks at. */
const STALE_SAMPLE = 32;
/** A queue is in use while any of these exists. */
const IN_USE_KEYS = ["served", ...STATES, "paused", "builds"];
const OTHER_KEYS = [
  "failed",
  "meta",
  "id",
  "pc",
  "events",
  "marker",
  "stalled",
  "stalled-check",
  "completed",
];

/** In a queue that has workers it makes postponed jobs due, since nothing else does for one whose task is closed. */
const deleteIfUnused = script<Buffer>(
  "deleteQueue",
  `#!lua flags=allow-oom${IS_POSTPONED}
if redis.call('EXISTS', KEYS[1]) == 1 then
  local delayed = ARGV[1] .. 'delayed'
  local last = redis.call('ZRANGE', delayed, ${-STALE_SAMPLE}, -1, 'WITHSCORES')
  for at = 1, #last, 2 do
    local delay = redis.call('HGET', ARGV[1] .. last[at], 'delay')
    if isPostponed(last[at + 1], delay) then redis.call('ZADD', delayed, 0, last[at]) end
  end
  return 'served'
end
if redis.call('EXISTS', unpack(KEYS, 2, ${IN_USE_KEYS.length})) > 0 then return 'has jobs' end
for _, id in ipairs(redis.call('ZRANGE', ARGV[1] .. 'failed', 0, -1)) do redis.call('UNLINK', ARGV[1] .. id) end
redis.call('UNLINK', unpack(KEYS))
return 'deleted'`,
);

/** Where the jobs that only one build may take are forwarded. A build's name may hold any character. */
export function buildQueueName(queue: string, build: string): string {
  return queue + BUILD_MARK + sha256Hex(build).slice(0, 12);
}

export async function markInUse(bull: Bull, queue: string): Promise<void> {
  await bull.withKeys(queue, (client, prefix) => mark(client, [`${prefix}served`], []));
}

/** One step of a scan of the master that has the hash slot `slot`. The names have their braces. */
export async function scanQueues(
  pool: ClientPool,
  keys: Keys,
  slot: number,
  cursor: string,
): Promise<[next: string, names: string[]]> {
  const [next, found] = await pool.callAt(slot, (client) =>
    client.scan(cursor, "MATCH", `${keys.queues}:{*}:meta`, "COUNT", KEYS_PER_SCAN),
  );
  return [next, found.map((key) => key.slice(keys.queues.length + 1, -":meta".length))];
}

/**
 * Deletes a queue that has had no worker for a minute, once it has no job. BullMQ makes the keys again when it needs them. A job that
 * a killed worker held could not be removed with its task, and no worker will drop it, so that is done here.
 */
export async function cleanUpQueue(bull: Bull, runs: RunStore, name: string): Promise<void> {
  const found = await bull.withKeys(name, (client, prefix) =>
    deleteIfUnused(
      client,
      [...IN_USE_KEYS, ...OTHER_KEYS].map((key) => prefix + key),
      [prefix],
    ),
  );
  const [shared = "", build] = name.split(BUILD_MARK);
  if (String(found) === "deleted" && build)
    await bull.withKeys(shared, (client, prefix) => client.srem(`${prefix}builds`, name));
  if (String(found) !== "has jobs") return;
  const jobs = await bull.withQueue(name, (queue) => queue.getJobs([...STATES], 0, STALE_SAMPLE - 1, true));
  const checks = jobs.map(async (job) => {
    const { runId, task, generation } = (job?.data ?? {}) as Partial<Ticket>;
    if (runId === undefined) return;
    const tickets = await runs.tickets(runId);
    if (tickets.some((open) => open.task === task && open.generation === generation)) return;
    // It throws for a newer release's run, whose tickets may be elsewhere.
    await runs.read(runId);
    await bull.withQueue(name, (queue) => queue.remove(job.id as string));
  });
  await Promise.all(checks.map((check) => check.catch(skipIfNewer)));
}
