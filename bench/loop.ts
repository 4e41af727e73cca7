/**
 * Whether a durable loop's rounds get dearer as it goes on. One run does 10,000 checkpointed rounds on Redis, after another has
 * warmed the process up. Caller and worker share this process. Each row is a thousand rounds.
 */
import { createRuntime, createWorker, pipeline } from "tensorlane";
import { redis } from "tensorlane/redis";
import * as z from "zod";
import { readServerUse, startDurableRedis } from "./support/redis.js";
import { rounded } from "./support/statistics.js";

const ROUNDS = 10_000;
const SPAN = 1000;

const server = await startDurableRedis();
const read = async (): Promise<Record<"time" | "cpu" | "commands" | "redisMs" | "bytes", number>> => {
  const { user, system } = process.cpuUsage();
  const { commands, cpuMs } = await readServerUse(server);
  const keys = await server.client.keys("*:run:*");
  const sizes = await Promise.all(keys.map((key) => server.client.memory("USAGE", key, "SAMPLES", 0)));
  const bytes = sizes.reduce<number>((sum, size) => sum + (size ?? 0), 0);
  return { time: performance.now(), cpu: (user + system) / 1000, commands, redisMs: cpuMs, bytes };
};
let readings: Awaited<ReturnType<typeof read>>[] = [];

const count = pipeline("count", { input: z.number() }, (p, goal) =>
  p.loop(
    "rounds",
    0,
    (p, n) =>
      p.step(
        "add",
        n,
        async (n) => {
          if (n % SPAN === 0) readings.push(await read());
          return n + 1;
        },
        { checkpoint: true },
      ),
    { until: (n, goal) => n > goal, args: goal, max: ROUNDS + 1 },
  ),
);

const backend = redis(server.url);
const worker = createWorker({ pipelines: [count], backend });
const runtime = createRuntime({ backend });
const warmUp = await runtime.submit(count, 3 * SPAN);
await warmUp.result();
await warmUp.delete();
readings = [];
if ((await runtime.run(count, ROUNDS)) !== ROUNDS + 1) throw new Error("The loop gave a wrong result.");
await Promise.all([worker.close(), runtime.close()]);
await server.stop();

const rows = readings.slice(1).map((after, at) => {
  const each = (name: keyof typeof after): number =>
    rounded((after[name] - (readings[at]?.[name] ?? 0)) / SPAN);
  const row = {
    "ms a round": each("time"),
    "Node's CPU ms": each("cpu"),
    "Redis's CPU ms": each("redisMs"),
    "Redis commands": each("commands"),
    "KB stored": rounded(after.bytes / 1000),
  };
  return [`to ${(at + 1) * SPAN}`, row];
});
console.table(Object.fromEntries(rows));
