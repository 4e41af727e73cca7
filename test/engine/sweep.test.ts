import { expect, it, vi } from "vitest";
import * as z from "zod";
import { redis } from "../../src/backends/redis/index.js";
import { createWorker, pipeline } from "../../src/index.js";
import { describeWith } from "../support/needs.js";
import { redisServer } from "../support/redis.js";
import { ownRedis } from "./own-redis.js";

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
});
