import { expect, it } from "vitest";
import { redis } from "../../src/backends/redis/index.js";
import { eventsOf, runtimeOn } from "../support/backends.js";
import { describeWith } from "../support/needs.js";
import { redisServer } from "../support/redis.js";
import { ownRedis } from "./own-redis.js";
import { troubledWorker } from "./troubled.js";

const FOR_EVER = 3_600_000;

describeWith([redisServer], "an input that crashes its worker", () => {
  it("fails alone, and no run waits for a neighbour that never returns", { timeout: 180_000 }, async () => {
    const { url } = await ownRedis();
    const worker = await troubledWorker({ url }, { supervised: true });
    const runtime = runtimeOn(redis(url));
    const submit = (input) => runtime.submit("troubled", input);
    const endless = [await submit({ wait: FOR_EVER }), await submit({ wait: FOR_EVER })];
    const slow = await Promise.all([1, 2, 3].map(() => submit({ wait: 1500 })));
    const guilty = await submit({ wait: 200, crash: true });
    await expect.poll(() => worker.deaths, { timeout: 60_000 }).toBeGreaterThanOrEqual(2);
    const later = await Promise.all(Array.from({ length: 30 }, () => submit({ wait: 50 })));

    await expect(guilty.result()).rejects.toMatchObject({ code: "worker_crashed" });
    for (const run of [...slow, ...later, await submit({})]) expect(await run.result()).toBeTypeOf("number");
    for (const run of endless) expect(await run.info()).toMatchObject({ status: "running" });
  });
});

describeWith([redisServer], "a worker that is killed in a checkpointed loop", () => {
  it("repeats only that round", async () => {
    const { url } = await ownRedis();
    const worker = await troubledWorker({ url, name: "looping" }, { supervised: true });
    const run = await runtimeOn(redis(url)).submit("looping", 2);
    expect([await run.result(), worker.deaths]).toEqual([10, 1]);
    expect((await eventsOf(run)).flatMap(({ value }) => value ?? [])).toEqual([0, 1, 2, 2, 3, 4]);
  });
});
