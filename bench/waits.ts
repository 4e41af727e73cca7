/**
 * What waiting runs cost. An argument sets their number, which is 100,000 by default. Two worker processes serve them.
 *
 * It counts Redis's commands for 30 s with no run, and again from the moment that all runs wait. It answers 300 of them, one
 * at a time, and times each from the call of `answer` to the start of the step after the wait. It then kills Redis and both
 * workers with SIGKILL, starts them again, lists the open waits, and answers 300 more.
 */
import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { createRuntime } from "tensorlane";
import { redis } from "tensorlane/redis";
import { readServerUse, startDurableRedis } from "./support/redis.js";
import { median, quantile, rounded } from "./support/statistics.js";

const RUNS = Number(process.argv[3] ?? 100_000);
const ANSWERS = 300;
const SUBMITTERS = 32;
const WINDOW = 30_000;
/** The append-only file is synced each second. */
const SYNC_TIME = 2000;

const server = await startDurableRedis();
const backend = redis(server.url);
const runtime = createRuntime({ backend, onError() {} });
const connection = backend.connect(() => {});

function startWorkers(): Promise<ChildProcess[]> {
  const started = [0, 1].map(async () => {
    const child = fork(new URL("waits/worker.mjs", import.meta.url), [server.url], { execArgv: [] });
    await once(child, "message");
    return child;
  });
  return Promise.all(started);
}

async function commandsPerSecond(): Promise<number> {
  const before = await readServerUse(server);
  await setTimeout(WINDOW);
  return rounded((((await readServerUse(server)).commands - before.commands) * 1000) / WINDOW);
}

async function countJobs(): Promise<number> {
  const [manifest] = (await connection.workers.list()).flatMap(({ plans }) => plans);
  const { live, batch, delayed, active } = await connection.jobs.count({
    pipeline: "approval",
    fingerprint: manifest?.fingerprint ?? "",
    lane: "default",
  });
  return live + batch + delayed + active;
}

/** Returns the milliseconds that each run took to resume. */
async function answerSome(first: number): Promise<number[]> {
  const times: number[] = [];
  for (let count = 0; count < ANSWERS; count++) {
    const n = first + count * Math.floor(RUNS / ANSWERS);
    const run = await runtime.get(ids[n] as string);
    const askedAt = performance.timeOrigin + performance.now();
    await run.answer("approve", 1);
    const { sum, resumedAt } = (await run.result()) as { sum: number; resumedAt: number };
    if (sum !== n + 1) throw new Error(`Run ${n} gave ${sum}.`);
    times.push(resumedAt - askedAt);
  }
  return times;
}

const describe = (times: number[]): string =>
  `p50 ${rounded(median(times))} ms, p99 ${rounded(quantile(times, 0.99))} ms`;

let workers = await startWorkers();
console.log(`Redis commands a second, with no run: ${await commandsPerSecond()}`);

const empty = await readServerUse(server);
const ids: string[] = [];
let next = 0;
const submit = async (): Promise<void> => {
  for (let n = next++; n < RUNS; n = next++) ids[n] = (await runtime.submit("approval", n)).id;
};
await Promise.all(Array.from({ length: SUBMITTERS }, submit));
// Between two of a run's jobs the queue can be empty for a moment.
for (let quiet = 0; quiet < 5; quiet = (await countJobs()) === 0 ? quiet + 1 : 0) await setTimeout(200);
console.log(`Redis commands a second, with ${RUNS} runs waiting: ${await commandsPerSecond()}`);
console.log(`Jobs queued, delayed or active: ${await countJobs()}`);
console.log(
  `Redis's memory for each run: ${Math.round(((await readServerUse(server)).bytes - empty.bytes) / RUNS)} bytes`,
);
console.log(`From an answer to the next step: ${describe(await answerSome(0))}`);

await setTimeout(SYNC_TIME);
for (const worker of workers) worker.kill("SIGKILL");
await server.kill();
await server.revive();
while ((await runtime.ready().catch((error: Error) => error)) !== undefined) await setTimeout(200);
workers = await startWorkers();
const open = new Set<string>();
for await (const { runId, shown } of runtime.waits())
  if (ids[(shown as { n: number }).n] === runId) open.add(runId);
console.log(`Open waits after killing Redis and every worker: ${open.size} of ${RUNS - ANSWERS}`);
console.log(`From an answer to the next step: ${describe(await answerSome(1))}`);
if (open.size !== RUNS - ANSWERS) process.exitCode = 1;

for (const worker of workers) worker.kill();
await Promise.all([runtime.close(), connection.close()]);
await server.stop();
