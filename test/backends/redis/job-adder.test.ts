import { Queue } from "bullmq";
import { expect, it, onTestFinished } from "vitest";
import { redis } from "../../../src/backends/redis/index.js";
import { ownRedis } from "../../engine/own-redis.js";
import { describeWith } from "../../support/needs.js";
import { redisServer } from "../../support/redis.js";

describeWith([redisServer], "the jobs that are added in batches", () => {
  it("are stored and ordered as BullMQ's own add would have them", async () => {
    const { url, client } = await ownRedis();
    const connection = redis(url).connect(() => {});
    const own = new Queue("{own}", { connection: client });
    onTestFinished(() => Promise.all([connection.close(), own.close()]));
    const kinds = [
      ["batch", false],
      ["live", true],
      ["live", false],
      ["batch", true],
      ["live", true],
      ["live", false],
    ];
    const jobs = kinds.map(([priority, continues], at) => ({
      queue: { pipeline: "p", fingerprint: "f", lane: "l" },
      ticket: { runId: "r", task: String(at), generation: 0 },
      priority,
      continues,
    }));
    await connection.jobs.add([...jobs, jobs[0], jobs[1]]);

    const [ours, theirs] = ["tensorlane:queue:{p.f.l}:", "bull:{own}:"];
    for (const at of kinds.keys()) {
      const jobId = `r.${at}.g0`;
      const { opts: _, ...stored } = await client.hgetall(ours + jobId);
      await own.add(stored.name, JSON.parse(stored.data), {
        jobId,
        priority: Number(stored.priority),
        timestamp: Number(stored.timestamp),
      });
      expect(await client.hgetall(theirs + jobId)).toEqual({ ...stored, opts: expect.any(String) });
    }
    const order = (prefix) =>
      Promise.all([
        client.lrange(`${prefix}wait`, 0, -1),
        ...["prioritized", "marker"].map((key) => client.zrange(prefix + key, 0, -1, "WITHSCORES")),
      ]);
    expect(await order(ours)).toEqual(await order(theirs));
  });
});
