import { Queue } from "bullmq";
import { expect, it, vi } from "vitest";
import * as z from "zod";
import { redis } from "../../src/backends/redis/index.js";
import { createWorker, pipeline, plan } from "../../src/index.js";
import { eventsOf, outline, runtimeOn, workerOn } from "../support/backends.js";
import { describeWith } from "../support/needs.js";
import { redisServer } from "../support/redis.js";
import { ownRedis } from "./own-redis.js";

const quiet = { onError() {}, logger: { debug() {}, info() {}, warn() {}, error() {} } };
const named = (name, step = "echo", lane?) =>
  pipeline(name, { input: z.number() }, (p, n) =>
    p.step(
      "last",
      p.step(step, n, (n) => n),
      (n) => n,
      { lane },
    ),
  );

/** Gives every entry of the sorted sets that match `pattern` this score. */
async function rescore(client, pattern, score) {
  for (const key of await client.keys(pattern))
    await client.zadd(key, ...(await client.zrange(key, 0, -1)).flatMap((member) => [score, member]));
}

describeWith([redisServer], "the sweeper", () => {
  it("forgets a run whose record is gone, in a shard where others have ended", async () => {
    const { url, client } = await ownRedis();
    await client.zadd("tensorlane:{0}:due", 0, "00000000-0000-4000-8000-000000000000");
    await client.hset("tensorlane:{0}:ended", "echo succeeded", 1);
    const onError = vi.fn();
    const pipelines = [pipeline("echo", { input: z.number() }, (_, input) => input)];
    const worker = createWorker({ pipelines, backend: redis(url), onError });
    await expect.poll(() => client.zcard("tensorlane:{0}:due"), { timeout: 30_000 }).toBe(0);
    await worker.close();
    expect(onError).not.toHaveBeenCalled();
  });

  it("finds a live run's lost job first, however many batch runs are due", async () => {
    const { url, client } = await ownRedis();
    const echo = named("echo");
    const run = await runtimeOn(redis(url)).submit(echo, 1);
    const queue = new Queue(`{echo.${plan(echo).fingerprint}.default}`, {
      connection: client,
      prefix: "tensorlane:queue",
    });
    await queue.drain();
    await queue.close();
    const [index] = await client
      .keys("*:urgent")
      .then((keys) => (keys.length > 0 ? keys : client.keys("*:due")));
    await client.zadd(index, 1, run.id);
    const due = index.replace("urgent", "due");
    const fill =
      "for n = 1, 100000 do redis.call('ZADD', KEYS[1], 0, string.format('%034d', n) .. ARGV[1]) end";
    await client.eval(fill, 1, due, run.id.slice(-2));
    await workerOn(redis(url), [echo]);
    expect(await run.result()).toBe(1);
    expect(await client.zcard(due)).toBeGreaterThan(50_000);
  });

  it("moves a run as soon as its plan has been gone for a minute, and deletes that plan's queues", async () => {
    const { url, client } = await ownRedis();
    const [old, next] = [named("service", "old", "gpu"), named("service", "new", "gpu")];
    await (await workerOn(redis(url), [old], quiet)).close();
    const run = await runtimeOn(redis(url)).submit("service", 7, { priority: "batch" });
    await rescore(client, "*:due", Date.now() + 3_600_000);
    await workerOn(redis(url), [next], quiet);
    const ofOldPlan = `*:queue:*${plan(old).fingerprint}*`;
    await rescore(client, "*:gone", Date.now() - 60_000);
    await client.del(await client.keys(`${ofOldPlan}:served`));

    expect(await run.result()).toBe(7);
    expect(outline(await eventsOf(run)).slice(0, 3)).toEqual([
      "run.started",
      "run.restarted",
      "step.started new",
    ]);
    await expect.poll(() => client.keys(ofOldPlan), { timeout: 30_000 }).toEqual([]);
    expect(await client.keys(`*:queue:*${plan(next).fingerprint}*:meta`)).toHaveLength(2);
  });

  it("counts the jobs that wait for a build against maxDepth, and removes those whose task is over", async () => {
    const { url, client } = await ownRedis();
    const code = named("service", "first", "gpu");
    const backend = redis(url, { maxDepth: { live: 3 } });
    await workerOn(backend, [code], { ...quiet, build: "a", lanes: ["default"] });
    await workerOn(backend, [code], { ...quiet, build: "b", lanes: ["gpu"] });
    const runs = await Promise.all([1, 2, 3].map((n) => runtimeOn(backend).submit(code, n)));
    await expect.poll(() => client.keys("*@*.g0"), { timeout: 20_000 }).toHaveLength(3);
    await expect(runtimeOn(backend).submit(code, 4)).rejects.toMatchObject({ code: "overloaded" });

    // As if a killed worker had held them when their runs were cancelled.
    const locks = (await client.keys("*@*.g0")).map((key) => `${key}:lock`);
    await client.mset(locks.flatMap((key) => [key, "held"]));
    await Promise.all(runs.map((run) => run.cancel()));
    await client.del(locks);
    expect(await client.keys("*@*.g0")).toHaveLength(3);
    await expect.poll(() => client.keys("*@*"), { timeout: 30_000 }).toEqual([]);
  });
});
