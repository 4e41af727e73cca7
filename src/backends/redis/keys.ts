import type { RunIndex } from "../../engine/ports/run-store.js";

/** Runs are spread over this many sets of indexes, each in one hash slot of a cluster. */
export const SHARDS = 64;

export type RunKeys = [
  record: string,
  open: string,
  values: string,
  log: string,
  profile: string,
  counts: string,
  paths: string,
];
export type IndexKeys = [
  due: string,
  urgent: string,
  expiring: string,
  all: string,
  active: string,
  stopped: string,
  waiting: string,
];

/**
 * Lua whose `useRun` names a run's other keys, and the indexes of its shard, given its record. Each key that is sent costs
 * ioredis more than this does.
 */
export const RUN_KEYS = `
local record, open, values, log, profile, counts, paths, shard, due, urgent, expiring, all, active, stopped, waiting, ended
local function useRun(key)
  if key == record then return end
  record, open, values, log, profile = key, key .. ':open', key .. ':values', key .. ':log', key .. ':profile'
  counts, paths, shard = key .. ':counts', key .. ':paths', string.match(key, '^[^}]*}:')
  due, urgent, expiring, all = shard .. 'due', shard .. 'urgent', shard .. 'expiring', shard .. 'all'
  active, stopped, waiting, ended = shard .. 'active', shard .. 'stopped', shard .. 'waiting', shard .. 'ended'
end`;

/** Names in Redis. A run's keys share a hash tag with its shard's indexes, so one script can write them all. */
export class Keys {
  readonly prefix: string;

  constructor(prefix: string) {
    this.prefix = prefix;
  }

  run(runId: string): RunKeys {
    const record = this.record(runId);
    return [
      record,
      `${record}:open`,
      `${record}:values`,
      `${record}:log`,
      `${record}:profile`,
      `${record}:counts`,
      `${record}:paths`,
    ];
  }

  record(runId: string): string {
    return this.records(shardOf(runId)) + runId;
  }

  /** What comes before the id, in the name of each record of a shard. */
  records(shard: number): string {
    return `${this.prefix}:{${shard}}:run:`;
  }

  /**
   * Sorted sets of run ids. `urgent` has unfinished runs that are live, or soon overdue, by when the sweeper should next look at them, and `due` the
   * other unfinished runs. `expiring` has ended runs by when their retention passes, and the others are by when a run
   * was created. `ended` is a hash instead, which counts runs by `PIPELINE STATUS`.
   */
  index(name: RunIndex | "due" | "urgent" | "expiring" | "ended", shard: number): string {
    return `${this.prefix}:{${shard}}:${name}`;
  }

  /** The sorted sets. */
  indexes(shard: number): IndexKeys {
    const names = ["due", "urgent", "expiring", "all", "active", "stopped", "waiting"] as const;
    return names.map((name) => this.index(name, shard)) as IndexKeys;
  }

  /** Every key that `RUN_KEYS` names, the record first. */
  touchedBy(runId: string): string[] {
    const shard = shardOf(runId);
    return [...this.run(runId), ...this.indexes(shard), this.index("ended", shard)];
  }

  plans(pipeline: string): [manifests: string, registered: string, served: string] {
    const base = `${this.prefix}:plans:{${pipeline}}`;
    return [`${base}:manifests`, `${base}:registered`, `${base}:served`];
  }

  /** The set of their names. */
  get pipelines(): string {
    return `${this.prefix}:pipelines`;
  }

  get workers(): string[] {
    return ["records", "live", "gone", "stamp"].map((name) => `${this.prefix}:{workers}:${name}`);
  }

  /** A hash with the time of the last sweep, and what it saved for the next. */
  get sweep(): string {
    return `${this.prefix}:sweep`;
  }

  /** A hash that says whether this Redis was accepted for the deployment. */
  get durability(): string {
    return `${this.prefix}:durability`;
  }

  /** BullMQ's prefix. */
  get queues(): string {
    return `${this.prefix}:queue`;
  }

  logChannel(runId: string): string {
    return `${this.prefix}:log:${runId}`;
  }

  /** Announces the ends of the runs that one connection submitted. */
  runEndChannel(connectionId: string): string {
    return `${this.prefix}:inbox:${connectionId}`;
  }

  /** Tells the workers of a build that its queue has a job. */
  forwardChannel(queue: string): string {
    return `${this.prefix}:forwarded:${queue}`;
  }

  get stopChannel(): string {
    return `${this.prefix}:stopped`;
  }
}

export function shardOf(runId: string): number {
  return Number.parseInt(runId.slice(-2), 16) % SHARDS;
}
