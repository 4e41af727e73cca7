import { setTimeout } from "node:timers/promises";
import { onTestFinished } from "vitest";
import { redis } from "../../src/backends/redis/index.js";
import { createRuntime } from "../../src/index.js";
import { auditRun, leftovers } from "./audit.js";
import { copyPackage, deploy } from "./deployment.js";
import { FAULT_KINDS, type Target, TRACKS, type Track } from "./faults.js";
import { Load, type Story } from "./load.js";
import { PARTS, partsOf } from "./nested.js";
import { comesTrue, type Dice, diceFor, Tally } from "./tools.js";

/** Runs beyond `runs` that may be submitted to give a fault that missed another chance. */
const SPARE_RUNS = 20_000;
const MAX_FAULTS_PER_TRACK = 10_000;
/** For the sweeper to do what is left, even on a slow machine. */
const SWEEP_LIMIT = 60_000;

export interface ChaosOptions {
  readonly seed: number;
  /** More follow if some kind of fault has not yet struck. */
  readonly runs: number;
  /** Runs under way at once. */
  readonly window: number;
  readonly retention: number;
  /** Milliseconds after which an unfinished run counts as stuck. */
  readonly timeLimit: number;
  readonly wholeDeploys: boolean;
  /** From `copyPackage`. */
  readonly packageDir?: string;
}

export const SHORT_FORM: ChaosOptions = {
  seed: 1,
  runs: 120,
  window: 40,
  retention: 15_000,
  timeLimit: 240_000,
  wholeDeploys: false,
};

/** A test's timeout, within which the harness gives its own verdict. */
export function timeoutFor({ timeLimit, retention }: ChaosOptions): number {
  return timeLimit + retention + 5 * SWEEP_LIMIT;
}

/** Pushes runs through a deployment that keeps breaking, prints a summary, and gives every problem that it finds. */
export async function runChaos(options: ChaosOptions): Promise<string[]> {
  const { seed, runs, window, retention, timeLimit, wholeDeploys, packageDir = copyPackage() } = options;
  const deployment = await deploy(packageDir, retention);
  const { fleet } = deployment;
  const runtime = createRuntime({ backend: redis(deployment.cables.redis.address) });
  onTestFinished(() => runtime.close());
  const timeUp = AbortSignal.timeout(timeLimit);
  timeUp.addEventListener("abort", () => void runtime.close());
  const startedAt = Date.now();

  const problems: string[] = [];
  const stories: Story[] = [];
  const replays: Promise<unknown>[] = [];
  const struck = new Tally();
  const missing = (): string[] => FAULT_KINDS.filter((kind) => struck.of(kind) === 0);
  let submitted = 0;
  const goesOn = (): boolean => !timeUp.aborted && submitted < runs + (missing().length > 0 ? SPARE_RUNS : 0);
  const load = new Load(runtime, retention, timeUp, goesOn);
  const lost = (error: Error): void => void problems.push(`a run was lost or stuck: ${error.message}`);
  const submitter = async (): Promise<void> => {
    while (goesOn()) {
      const n = submitted++;
      await load.follow(n, diceFor(seed, `run ${n}`)).then((story) => {
        stories.push(story);
        replays.push(load.replay(story).catch(lost));
      }, lost);
    }
  };
  const target = { ...deployment, load, wholeDeploys };
  await Promise.all([
    ...Array.from({ length: window }, submitter),
    ...Object.entries(TRACKS).map(([name, track]) =>
      playTrack(track, target, diceFor(seed, name), struck, goesOn),
    ),
  ]);
  const endedAt = Date.now();

  await Promise.all([
    ...replays,
    comesTrue(() => stories.every(({ id }) => fleet.endings.has(id)), SWEEP_LIMIT, 100),
  ]);
  const { client } = deployment.redis;
  await comesTrue(async () => (await leftovers(client)).length === 0, retention + SWEEP_LIMIT, 500);
  const parts = new Tally();
  for (const part of stories.flatMap(partsOf)) parts.add(part);
  problems.push(
    ...PARTS.filter((part) => parts.of(part) === 0).map((part) => `no run had this: ${part}`),
    ...missing().map((kind) => `"${kind}" never struck work in flight`),
    ...(load.events.of("run.cancelled") === 0 ? ["no run was cancelled"] : []),
    ...fleet.accidents.map((stderr) => `a worker died by itself: ${stderr}`),
    ...stories.flatMap((story) =>
      Array.from(auditRun(story, fleet.endings.get(story.id)), (problem) => `run ${story.id}: ${problem}`),
    ),
    ...(await leftovers(client)).map((name) => `outlived retention: ${name}`),
  );

  const seconds = (time: number): string => `${((time - startedAt) / 1000).toFixed(0)} s`;
  const extra = (counts: Iterable<number>): number => [...counts].reduce((sum, count) => sum + count - 1, 0);
  const endings = ["succeeded", "cancelled", "failed"].map(
    (status) => `${load.events.of(`run.${status}`)} ${status}`,
  );
  const summary = [
    `Chaos, seed ${seed}: ${submitted} runs (${endings.join(", ")}), ${problems.length} problems`,
    `Faults that struck: ${struck.toString()}`,
    `Runs that had each part: ${parts.toString()}`,
    `Run again: runs ${load.events.of("run.restarted")}, stages ${load.events.of("stage.retried")}, steps ${extra(fleet.executions.values())}, onEnd ${extra(Array.from(fleet.endings.values(), (all) => all.length))}`,
    `Calls repeated: ${load.repeats.toString()}`,
    `Time: ${seconds(endedAt)} until the last run ended, ${seconds(Date.now())} in all`,
    ...Array.from(fleet.warnings, ([text, count]) => `Workers warned ${count} times: ${text}`),
  ];
  process.stderr.write(`${summary.join("\n")}\n`);
  return problems;
}

async function playTrack(
  { faults, rest }: Track,
  target: Target,
  dice: Dice,
  struck: Tally,
  goesOn: () => boolean,
): Promise<void> {
  const turns = Object.entries(faults);
  await setTimeout(dice(1000, 4000));
  for (let turn = 0; turn < MAX_FAULTS_PER_TRACK && goesOn(); turn++) {
    const [kind, fault] = turns[turn % turns.length] as (typeof turns)[number];
    await comesTrue(() => target.fleet.busy.length > 0 || !goesOn(), 30_000);
    if (target.fleet.busy.length > 0 && (await fault(target, dice))) struck.add(kind);
    // Until each of its faults has struck, a track hardly rests.
    const longest = turns.every(([name]) => struck.of(name) > 0) ? rest : 2000;
    await comesTrue(() => !goesOn(), dice(longest / 2, longest), 100);
  }
}
