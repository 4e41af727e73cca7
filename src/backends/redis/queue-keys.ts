/** Finds queues by their keys, and deletes those that deploys have left behind. */
import { sha256Hex } from "../../util/hash.js";
import type { Bull } from "./bull.js";
import { HEARTBEAT_LIFE } from "./heartbeat.js";
import type { Keys } from "./keys.js";
import type { Link } from "./link.js";
import { script } from "./script.js";

const KEYS_PER_SCAN = 5000;
/** No pipeline or lane has it in its name. */
const BUILD_MARK = "@";

const mark = script<Buffer>(
  "markQueue",
  `#!lua flags=allow-oom
return redis.call('SET', KEYS[1], 1, 'PX', ${4 * HEARTBEAT_LIFE})`,
);

/** A queue is in use while any of these exists. */
const SIGNS_OF_USE = ["served", "wait", "prioritized", "delayed", "active", "paused", "builds"];
const LEFTOVERS = ["failed", "meta", "id", "pc", "events", "marker", "stalled", "stalled-check", "completed"];

const deleteIfUnused = script<1 | null>(
  "deleteQueue",
  `#!lua flags=allow-oom
if redis.call('EXISTS', unpack(KEYS, 1, ${SIGNS_OF_USE.length})) > 0 then return false end
for _, id in ipairs(redis.call('ZRANGE', ARGV[1] .. 'failed', 0, -1)) do redis.call('UNLINK', ARGV[1] .. id) end
redis.call('UNLINK', unpack(KEYS))
return 1`,
);

/** Where the jobs that only one build may take are forwarded. A build's name may hold any character. */
export function buildQueueName(queue: string, build: string): string {
  return queue + BUILD_MARK + sha256Hex(build).slice(0, 12);
}

export async function markInUse(bull: Bull, queue: string): Promise<void> {
  await bull.withKeys(queue, (client, prefix) => mark(client, [`${prefix}served`], []));
}

/** One step of a scan of the master that has `slot`. The names have their braces. */
export async function scanQueues(
  link: Link,
  keys: Keys,
  slot: number,
  cursor: string,
): Promise<[next: string, names: string[]]> {
  const [next, found] = await link.callAt(slot, (client) =>
    client.scan(cursor, "MATCH", `${keys.queues}:{*}:meta`, "COUNT", KEYS_PER_SCAN),
  );
  return [next, found.map((key) => key.slice(keys.queues.length + 1, -":meta".length))];
}

/** Does nothing to a queue that has a job, or had a worker in the last minute. BullMQ makes the keys again at need. */
export async function deleteUnusedQueue(bull: Bull, queue: string): Promise<void> {
  const deleted = await bull.withKeys(queue, (client, prefix) =>
    deleteIfUnused(
      client,
      [...SIGNS_OF_USE, ...LEFTOVERS].map((name) => prefix + name),
      [prefix],
    ),
  );
  const [shared = "", build] = queue.split(BUILD_MARK);
  if (deleted && build)
    await bull.withKeys(shared, (client, prefix) => client.srem(`${prefix}builds`, queue));
}
