import { Queue } from "bullmq";
import { expect, it, onTestFinished } from "vitest";
import * as z from "zod";
import { redis } from "../../../src/backends/redis/index.js";
import { pipeline, plan } from "../../../src/index.js";
import { ownRedis } from "../../engine/own-redis.js";
import { workerOn } from "../../support/backends.js";
import { describeWith } from "../../support/needs.js";
import { redisServer } from "../../support/redis.js";

describeWith([redisServer], "a closed task's job, which a worker with a fast clock has delayed", () => {
  it("is dropped, though its queue has other workers", async () => {
    const { url, client } = await ownRedis();
    const code = pipeline("p", { input: z.null() }, () => 1);
    const queue = new Queue(`{p.${plan(code).fingerprint}.default}`, {
      connection: client,
      prefix: "tensorlane:queue",
    });
    onTestFinished(() => queue.close());
    const data = { version: 2, runId: crypto.randomUUID(), task: "1.join", generation: 0 };
    await queue.add("stale", data, { delay: 100, timestamp: Date.now() + 900_000 });
    await queue.add("on time", data, { delay: 900_000 });
    await workerOn(redis(url), [code]);
    await expect
      .poll(async () => (await queue.getJobs()).map((job) => job?.name), { timeout: 30_000 })
      .toEqual(["on time"]);
  });
});
