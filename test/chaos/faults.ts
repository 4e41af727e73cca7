import { setTimeout } from "node:timers/promises";
import type { Deployment } from "./deployment.js";
import type { WorkerProcess } from "./fleet.js";
import type { Load } from "./load.js";
import { comesTrue, type Dice } from "./tools.js";

/** How long a fault waits for a sign that it has struck. */
const PATIENCE = 10_000;

export interface Target extends Deployment {
  readonly load: Load;
  /** Whether a deploy replaces every worker, so that runs have to move. That takes a minute. */
  readonly wholeDeploys: boolean;
}

/** Does harm and undoes it. Gives whether there is proof that it struck work in flight. */
type Fault = (target: Target, dice: Dice) => Promise<boolean>;

const killWorker: Fault = async (target, dice) => {
  const { child, gone, steps } = victim(target, dice);
  child.kill("SIGKILL");
  await gone;
  return steps.size > 0;
};

/** The worker wakes to find that another has taken its step over. */
const freezeWorker: Fault = async (target, dice) => {
  const { child, steps } = victim(target, dice);
  const { executions } = target.fleet;
  child.kill("SIGSTOP");
  await setTimeout(100);
  const held = Array.from(steps, (step) => ({ step, count: executions.of(step) }));
  const isReplaced = (): boolean => held.some(({ step, count }) => executions.of(step) > count);
  const replaced = held.length > 0 && (await comesTrue(isReplaced, PATIENCE));
  await setTimeout(dice(0, 500));
  child.kill("SIGCONT");
  return replaced;
};

/** It counts only if an answer is sent while Redis is down. */
const killRedis: Fault = async ({ redis, fleet, load }, dice) => {
  const struck = await comesTrue(() => load.holdsAnswer && fleet.busy.length > 0, PATIENCE);
  await redis.kill();
  load.releaseAnswer();
  // Sometimes for longer than a lock lasts, and than a submit waits.
  await setTimeout(dice(0, 4000));
  await redis.revive();
  return struck;
};

const fillRedis: Fault = async ({ redis: { client } }, dice) => {
  const read = async (section: string, pattern: RegExp): Promise<number> =>
    Number(pattern.exec(await client.info(section))?.[1] ?? 0);
  const refusals = (): Promise<number> => read("errorstats", /errorstat_OOM:count=(\d+)/);
  const before = await refusals();
  await client.config("SET", "maxmemory", Math.floor(0.9 * (await read("memory", /used_memory:(\d+)/))));
  await setTimeout(dice(1000, 3000));
  const struck = (await refusals()) > before;
  await client.config("SET", "maxmemory", 0);
  return struck;
};

const cutConnections: Fault = async ({ cables }) => {
  const lost = await Promise.all([cables.redis.cut(), cables.triton.cut()]);
  return lost.some((bytes) => bytes > 0);
};

const killTriton: Fault = (target) => {
  const before = target.load.events.of("run.waiting");
  return target.withoutTriton(() => comesTrue(() => target.load.events.of("run.waiting") > before, PATIENCE));
};

/** Replaces the workers one by one with those of the other build. */
const rollOut: Fault = async ({ fleet, builds, load: { events }, wholeDeploys }, dice) => {
  const next = builds.find((script) => script !== fleet.scripts[0]) as string;
  const movedBefore = events.of("run.restarted");
  const areMixed = (): boolean => new Set(fleet.busy.map(({ script }) => script)).size > 1;
  let mixed = false;
  for (const slot of wholeDeploys ? [0, 1, 2] : [0, 1]) {
    fleet.scripts[slot] = next;
    fleet.workers[slot]?.child.kill("SIGKILL");
    mixed ||= await comesTrue(areMixed, 2 * PATIENCE);
    await setTimeout(dice(1000, 3000));
  }
  if (!wholeDeploys) return mixed;
  return (await comesTrue(() => events.of("run.restarted") > movedBefore, 12 * PATIENCE)) && mixed;
};

function victim({ fleet: { busy } }: Target, dice: Dice): WorkerProcess {
  return busy[dice(0, busy.length - 1)] as WorkerProcess;
}

export interface Track {
  readonly faults: Readonly<Record<string, Fault>>;
  /** The longest rest after a fault, in milliseconds. */
  readonly rest: number;
}

/** The faults of one track take turns. Tracks run side by side, so their faults overlap. */
export const TRACKS: Readonly<Record<string, Track>> = {
  workers: { faults: { "worker killed": killWorker, "worker frozen": freezeWorker }, rest: 6000 },
  redis: { faults: { "Redis killed": killRedis, "Redis full": fillRedis }, rest: 15_000 },
  network: { faults: { "connections cut": cutConnections }, rest: 10_000 },
  deploys: { faults: { "rolling deploy": rollOut }, rest: 90_000 },
  triton: { faults: { "Triton killed": killTriton }, rest: 60_000 },
};

export const FAULT_KINDS = Object.values(TRACKS).flatMap(({ faults }) => Object.keys(faults));
