import { Deployment } from "../../engine/deployment.js";
import type { Clock, Consumer, RunCheck, WorkerRegistry } from "../../engine/ports/backend.js";
import type { RunStore } from "../../engine/ports/run-store.js";
import type { Bull } from "./bullmq.js";
import type { ClientPool } from "./client-pool.js";
import { NOW } from "./clock.js";
import { type Keys, SHARDS } from "./keys.js";
import { cleanUpQueue, scanQueues } from "./queue-keys.js";
import { script } from "./script.js";

const SWEEP_INTERVAL = 5000;
/** The milliseconds that a sweep may spend on urgent runs, and then on the others. What is left stays due for the next. */
const TIME_BUDGET = { urgent: 3000, due: 500 } as const;
/** Few enough that the worker's own jobs get their turns between rounds. */
const RUNS_PER_SHARD = 4;
const EXPIRED_PER_SHARD = 2000;
const RECHECK_AFTER_ERROR = 60_000;
const ALL_SHARDS = Array.from({ length: SHARDS }, (_, shard) => shard);

/** Grants a sweep to the first worker that asks once it is due, and returns the state that the last sweep saved. */
const takeTurn = script<Buffer[] | null>(
  "takeSweep",
  `#!lua flags=allow-oom${NOW}
local since = now - tonumber(redis.call('HGET', KEYS[1], 'at') or 0)
if since >= 0 and since < ${SWEEP_INTERVAL * 0.9} then return false end
redis.call('HSET', KEYS[1], 'at', now)
return redis.call('HGETALL', KEYS[1])`,
);

const saveState = script<number>(
  "saveSweepState",
  `#!lua flags=allow-oom\nreturn redis.call('HSET', KEYS[1], unpack(ARGV))`,
);

/** Takes expired runs out of the indexes. If 0.1.0 ended one, its counts and paths have no expiry of their own. */
const pruneShard = script<null>(
  "pruneShard",
  `#!lua flags=allow-oom${NOW}
local _, _, expiring, all, _, stopped = unpack(KEYS)
local expired = redis.call('ZRANGEBYSCORE', expiring, '-inf', now, 'LIMIT', 0, ${EXPIRED_PER_SHARD})
if #expired > 0 then
  for _, index in ipairs({ expiring, all, stopped }) do redis.call('ZREM', index, unpack(expired)) end
  local names = {}
  for at, id in ipairs(expired) do names[2 * at - 1], names[2 * at] = ARGV[1] .. id .. ':counts', ARGV[1] .. id .. ':paths' end
  redis.call('UNLINK', unpack(names))
end
return false`,
);

/** Takes each run's id, the score that it had, and the next. One that has been retired or woken meanwhile is left as it is. */
const postpone = script<null>(
  "postponeCheck",
  `#!lua flags=allow-oom
for at = 1, #ARGV, 3 do
  if tonumber(redis.call('ZSCORE', KEYS[1], ARGV[at])) == tonumber(ARGV[at + 1]) then redis.call('ZADD', KEYS[1], ARGV[at + 2], ARGV[at]) end
end
return false`,
);

/** One step of a scan that makes due each unfinished run whose plan, or pinned build, is not among those given, unless all its tasks sleep. */
const markUnsettledDue = script<Buffer>(
  "markUnsettledDue",
  `#!lua flags=allow-oom${NOW}
local due, urgent, _, _, active = unpack(KEYS)
local settled = {}
for at = 3, #ARGV do settled[ARGV[at]] = true end
local cursor, found = unpack(redis.call('ZSCAN', active, ARGV[1], 'COUNT', 500))
for at = 1, #found, 2 do
  local spec, build, asleep = unpack(redis.call('HMGET', ARGV[2] .. found[at], 'spec', 'build', 'asleep'))
  local name = spec and string.match(spec, '"fingerprint":"(%x+)"')
  if name and build and string.find(spec, '"pins":true', 1, true) then name = name .. ' ' .. build end
  if name and not settled[name] and not (asleep and tonumber(asleep) == redis.call('HLEN', ARGV[2] .. found[at] .. ':open')) then
    for _, index in ipairs({ due, urgent }) do redis.call('ZADD', index, 'XX', 'LT', now, found[at]) end
  end
end
return cursor`,
);

export interface SweeperParts {
  readonly bull: Bull;
  readonly pool: ClientPool;
  readonly keys: Keys;
  readonly clock: Clock;
  readonly runs: RunStore;
  readonly workers: WorkerRegistry;
  readonly onError: (error: Error) => void;
}

/** What sweeps pass on to each other: `settled`, and the cursor of a scan of each master, by its address. */
type SweepState = ReadonlyMap<string, string>;

/** Checks the unfinished runs that are due, and cleans up indexes and queues. Every worker tries, and one wins each turn. */
export class Sweeper implements Consumer {
  readonly #parts: SweeperParts;
  readonly #newCheck: () => RunCheck;
  readonly #timer = setInterval(() => this.#trySweep(), SWEEP_INTERVAL);
  #sweeping: Promise<void> | undefined;
  #stopped = false;

  constructor(parts: SweeperParts, newCheck: () => RunCheck) {
    this.#parts = parts;
    this.#newCheck = newCheck;
    this.#trySweep();
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    clearInterval(this.#timer);
    await this.#sweeping;
  }

  #trySweep(): void {
    this.#sweeping ??= this.#sweep()
      .catch((error: Error) => (this.#stopped ? undefined : this.#parts.onError(error)))
      .finally(() => (this.#sweeping = undefined));
  }

  async #sweep(): Promise<void> {
    const { pool, keys } = this.#parts;
    const fields = (await pool.call((client) => takeTurn(client, [keys.sweep], [])))?.map(String);
    if (fields === undefined) return;
    const state = new Map(
      fields.flatMap((name, at) => (at % 2 === 0 ? [[name, fields[at + 1] as string]] : [])),
    );
    await this.#detectDeploy(state);
    const check = this.#newCheck();
    await this.#checkDue("urgent", check);
    await this.#checkDue("due", check);
    if (this.#stopped) return;
    await Promise.all(
      ALL_SHARDS.map((shard) =>
        pool.call((client) => pruneShard(client, keys.indexes(shard), [keys.records(shard)])),
      ),
    );
    await this.#cleanUpQueues(state);
  }

  /** A run that has waited long is checked seldom, but should move as soon as its workers have been gone long enough. */
  async #detectDeploy(state: SweepState): Promise<void> {
    const { pool, keys } = this.#parts;
    const settled = (await Deployment.read(this.#parts)).settledBuilds();
    if (state.get("settled") === JSON.stringify(settled)) return;
    // First, so that the next sweeps do not start the same scan. Should it be cut short, the usual checks remain.
    await this.#saveState("settled", JSON.stringify(settled));
    const scans = ALL_SHARDS.map(async (shard) => {
      let cursor = "0";
      do {
        const args = [cursor, keys.records(shard), ...settled];
        cursor = String(await pool.call((client) => markUnsettledDue(client, keys.indexes(shard), args)));
      } while (cursor !== "0" && !this.#stopped);
    });
    await Promise.all(scans);
  }

  async #checkDue(index: keyof typeof TIME_BUDGET, check: RunCheck): Promise<void> {
    const until = performance.now() + TIME_BUDGET[index];
    for (let shards = ALL_SHARDS; shards.length > 0 && performance.now() < until && !this.#stopped; ) {
      const checked = await Promise.all(shards.map((shard) => this.#checkShard(index, shard, check)));
      shards = shards.filter((_, at) => checked[at] === RUNS_PER_SHARD);
    }
  }

  /** Returns how many runs it checked. */
  async #checkShard(name: keyof typeof TIME_BUDGET, shard: number, check: RunCheck): Promise<number> {
    const { pool, keys, clock, onError } = this.#parts;
    const index = keys.index(name, shard);
    const found = await pool.call((client) =>
      client.zrangebyscore(index, "-inf", clock.now(), "WITHSCORES", "LIMIT", 0, RUNS_PER_SHARD),
    );
    const due = found.filter((_, at) => at % 2 === 0);
    const checks = due.map(async (runId, at) => {
      // One run that cannot be read must not keep the others waiting behind it.
      const next = await check(runId).catch((error: unknown) => {
        onError(error as Error);
        return clock.now() + RECHECK_AFTER_ERROR;
      });
      if (next !== undefined) return [runId, found[2 * at + 1] as string, next];
      await pool.call((client) => Promise.all(keys.indexes(shard).map((key) => client.zrem(key, runId))));
      return [];
    });
    const times = (await Promise.all(checks)).flat();
    if (times.length > 0) await pool.call((client) => postpone(client, [index], times));
    return due.length;
  }

  async #cleanUpQueues(state: SweepState): Promise<void> {
    const { pool, keys, bull, runs } = this.#parts;
    for (const [address, slot] of await pool.masters()) {
      const [cursor, names] = await scanQueues(pool, keys, slot, state.get(address) ?? "0");
      await Promise.all(names.map((name) => cleanUpQueue(bull, runs, name.slice(1, -1))));
      await this.#saveState(address, cursor);
    }
  }

  async #saveState(name: string, value: string): Promise<void> {
    await this.#parts.pool.call((client) => saveState(client, [this.#parts.keys.sweep], [name, value]));
  }
}
