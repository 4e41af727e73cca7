/**
 * Adds jobs that are due, many in one call. BullMQ's `add` costs more than the rest of a short task, for options and events
 * that nothing here uses. This writes the same keys as its addStandardJob and addPrioritizedJob scripts.
 */
import { getOrCreate } from "../../core/util/objects.js";
import { Batcher } from "./batcher.js";
import type { Bull } from "./bullmq.js";
import { script } from "./script.js";

/** So that one call does not hold Redis up. */
const MAX_JOBS = 500;

export interface DueJob {
  readonly id: string;
  readonly name: string;
  readonly data: object;
  readonly priority: number;
  readonly timestamp: number;
}

/** The marker wakes a worker, which finds out by itself if the queue is paused or at its limit. */
const addJobs = script<null>(
  "addJobs",
  `local meta, wait, prioritized, counter, marker = unpack(KEYS)
for _, job in ipairs(cjson.decode(ARGV[2])) do
  local id, name, data, priority, timestamp = unpack(job)
  if redis.call('EXISTS', ARGV[1] .. id) == 0 then
    redis.call('HSET', ARGV[1] .. id, 'name', name, 'data', data, 'timestamp', timestamp, 'delay', 0, 'priority', priority,
      'opts', '{"attempts":0,"priority":' .. priority .. '}')
    if priority == 0 then redis.call('LPUSH', wait, id)
    else redis.call('ZADD', prioritized, priority * 2^32 + redis.call('INCR', counter) % 2^32, id) end
  end
end
redis.call('HSETNX', meta, 'opts.maxLenEvents', 10000)
redis.call('ZADD', marker, 0, '0')
return false`,
);

export class JobAdder {
  readonly #bull: Bull;
  readonly #byQueue = new Map<string, Batcher<DueJob, null>>();

  constructor(bull: Bull) {
    this.#bull = bull;
  }

  /** Skips a job whose id is taken. */
  add(queue: string, job: DueJob): Promise<null> {
    const batcher = getOrCreate(
      this.#byQueue,
      queue,
      () => new Batcher(MAX_JOBS, (jobs) => this.#send(queue, jobs)),
    );
    return batcher.add(job)[0];
  }

  #send(queue: string, jobs: readonly DueJob[]): Promise<null> {
    const rows = jobs.map(({ id, name, data, priority, timestamp }) => [
      id,
      name,
      JSON.stringify(data),
      priority,
      timestamp,
    ]);
    return this.#bull.withKeys(queue, (client, prefix) => {
      const keys = ["meta", "wait", "prioritized", "pc", "marker"].map((key) => prefix + key);
      return addJobs(client, keys, [prefix, JSON.stringify(rows)]);
    });
  }
}
