import { Queue } from "bullmq";
import { expect, it, onTestFinished, vi } from "vitest";
import { redis } from "../../src/backends/redis/index.js";
import { Keys } from "../../src/backends/redis/keys.js";
import { decodeValue } from "../../src/core/value/codec.js";
import { plan } from "../../src/index.js";
import { parseManifest } from "../../src/plan/manifest.js";
import { ownRedis } from "../engine/own-redis.js";
import { fateful, secret, verified, webhookOf } from "../runtime/webhooks/support.js";
import {
  altered,
  deploy,
  eventsOf,
  outline,
  runtimeOn,
  withoutSweeper,
  workerOn,
} from "../support/backends.js";
import { describeWith } from "../support/needs.js";
import { redisServer } from "../support/redis.js";
import { answerRounds, nested, nestedHooks } from "./nested-pipeline.js";
import { describeStored, fixture } from "./stored.js";
import { ended, everyKindOfValue, hooks, stored, unversioned, WEBHOOK } from "./stored-pipeline.js";

const output = { sums: [5, 6, 7], unused: undefined, values: everyKindOfValue };

it("opens a value of version 1", () => {
  expect(decodeValue(fixture("value-v1.bin"))).toStrictEqual(everyKindOfValue);
});

it("keeps a pipeline's fingerprint, and so its queued runs, from release to release", () => {
  expect(plan(stored).fingerprint).toBe("3d450d3cf098c8ac");
});

it("refuses a newer format rather than misreading it", () => {
  expect(() => decodeValue(Uint8Array.of(2, 0, 0, 0, 0))).toThrow("format version 2");
  expect(() => parseManifest('{"version":2}')).toThrow("format version 2");
});

describeStored(
  "records, events, values, jobs and manifests",
  ["redis-v1.json", "redis-v2.json"],
  (server) => {
    /** A repeated submit, by name: it needs the stored manifest, and the same run id and input digest as then. */
    const find = (runtime, name, input = {}) =>
      runtime.submit("stored", { file: Uint8Array.of(1, 2, 3, 4), ...input }, { idempotencyKey: name });

    it("gives the results and events of ended runs", async () => {
      const runtime = runtimeOn(redis(server.url));
      const succeeded = await find(runtime, "succeeded");
      expect(await succeeded.info()).toMatchObject({ status: "succeeded", labels: { name: "succeeded" } });
      expect(await succeeded.result()).toStrictEqual(output);
      const events = await eventsOf(succeeded);
      expect(events.map((event) => event.seq)).toEqual(Array.from({ length: 11 }, (_, index) => index + 1));
      expect(events).toContainEqual(
        expect.objectContaining({ type: "step.completed", step: "make", value: 7n }),
      );
      const { jobs } = await succeeded.profile();
      expect(jobs.map(({ part }) => part)).toEqual(expect.arrayContaining([0, 1, 2, "join"]));

      const failed = await find(runtime, "failed", { fail: true });
      await expect(failed.result()).rejects.toMatchObject({
        code: "step_failed",
        step: "size",
        cause: { message: "planned" },
      });
      expect(outline(await eventsOf(await find(runtime, "cancelled")))).toEqual(["run.cancelled"]);
    });

    it("has a pending webhook, which today's worker delivers", async () => {
      const run = await find(runtimeOn(redis(server.url)), "hooked");
      const { endedAt, webhook } = await run.info();
      expect(webhook).toMatchObject({ url: WEBHOOK, status: "pending", attempts: 1 });

      // A stored URL cannot name a port of this test's, and by now the delivery is long overdue.
      const post = vi.spyOn(globalThis, "fetch").mockResolvedValue(new Response());
      vi.useFakeTimers({ now: webhook.nextAttemptAt + 1000, toFake: ["Date"], shouldAdvanceTime: true });
      onTestFinished(() => void vi.useRealTimers().restoreAllMocks());
      const then = altered(redis(server.url), () => ({ clock: { now: () => Date.now(), sync() {} } }));
      await deploy(withoutSweeper(then), [fateful()], {
        webhooks: { secret, allow: [WEBHOOK] },
        onError: () => {},
      });
      await webhookOf(run, { status: "delivered", attempts: 2 });
      expect(verified(post.mock.calls[0][1])).toMatchObject({
        timestamp: new Date(endedAt).toISOString(),
        data: { id: run.id, output: { sums: output.sums } },
      });
    });

    it("has its queued jobs finished by today's worker", async () => {
      const sums = vi.spyOn(hooks, "beforeSum").mockClear();
      ended.length = 0;
      const runtime = await deploy(redis(server.url), [stored], { onError: () => {} });
      await expect
        .poll(() => ended.toSorted((a, b) => a.localeCompare(b)), { timeout: 30_000 })
        .toEqual(["cancelled cancelled", "checkpointed succeeded", "halfway succeeded", "queued succeeded"]);
      for (const name of ["checkpointed", "halfway", "queued"])
        expect(await (await find(runtime, name)).result()).toStrictEqual(output);
      // The first item of "halfway" was recorded, and is not done again.
      expect(sums.mock.calls.map(([item]) => item).sort((a, b) => a - b)).toEqual([1, 1, 2, 2, 2, 3, 3, 3]);
    });
  },
);

describeStored("runs with child plans", ["redis-v2.json"], (server) => {
  const finished = { totals: [12, 22], approved: true };
  const find = (runtime, name, nap = 0) => runtime.submit("nested", { name, nap }, { idempotencyKey: name });
  const spyOnAdds = (of) => {
    const { mock } = vi.spyOn(nestedHooks, "beforeAdd").mockClear();
    return () => mock.calls.flatMap(([name, total]) => (name === of ? [total] : [])).sort((a, b) => a - b);
  };

  it("list their waits, and go on from a loop inside a map, with the answer that came early", async () => {
    const adds = spyOnAdds("waiting");
    const runtime = runtimeOn(redis(server.url));
    const run = await find(runtime, "waiting");
    const waits = [];
    for await (const { runId, step, index, shown } of runtime.waits())
      waits.push({ runId, step, index, shown });
    expect(waits.sort((a, b) => a.shown - b.shown)).toEqual([
      { runId: run.id, step: "each/rounds/ask", index: [0, 1], shown: 11 },
      { runId: run.id, step: "each/rounds/ask", index: [1, 0], shown: 20 },
    ]);
    await workerOn(redis(server.url), [nested], { onError() {} });
    await answerRounds(run, [11, 20, 21]);
    expect(await run.result()).toEqual(finished);
    expect(adds()).toEqual([11, 20, 21]);
  });

  it("wake from a sleep that is over, and not from one that is not", async () => {
    const runtime = await deploy(redis(server.url), [nested], { onError() {} });
    const napping = await find(runtime, "napping", 10_000);
    await answerRounds(napping, [10, 11, 20, 21]);
    expect(await napping.result()).toEqual(finished);
    const hibernating = await find(runtime, "hibernating", 3650 * 86_400_000);
    expect(await hibernating.info()).toMatchObject({ status: "running" });
    await hibernating.cancel();
    expect(outline(await eventsOf(hibernating)).slice(-2)).toEqual(["step.waiting nap", "run.cancelled"]);
  });

  it("are retried from the round that failed, and ask nothing again", async () => {
    const adds = spyOnAdds("failed");
    const failed = await find(await deploy(redis(server.url), [nested], { onError() {} }), "failed");
    await expect(failed.result()).rejects.toMatchObject({ code: "step_failed", step: "each/rounds/add" });
    expect(await (await failed.retry()).result()).toEqual(finished);
    expect(adds()).toEqual([21]);
  });
});

describeStored("runs of a pipeline with no version", ["redis-v1-unversioned.json"], (server) => {
  const find = (runtime, name, width) =>
    runtime.submit("unversioned", { name, width }, { idempotencyKey: name });

  it("go on from a half-done map under any build, behind live runs", async () => {
    const items = vi.spyOn(hooks, "onItem");
    const runtime = runtimeOn(redis(server.url));
    const halfway = await find(runtime, "halfway", 40);
    // Its jobs were given back at shutdown. Here they wait, as most do.
    const queue = new Queue(`{unversioned.${plan(unversioned).fingerprint}.default}`, {
      connection: server.client,
      prefix: "tensorlane:queue",
    });
    await queue.promoteJobs();
    await queue.close();
    const live = await runtime.submit("unversioned", { name: "live", width: 1 });
    await workerOn(redis(server.url), [unversioned], { build: "first", concurrency: 1, onError() {} });
    await live.result();
    await workerOn(redis(server.url), [unversioned], { build: "second", concurrency: 1, onError() {} });
    expect(await halfway.result()).toBe(40);
    expect(items.mock.calls[0][0]).toBe("live");
    const done = items.mock.calls.slice(1).map(([, index]) => index);
    expect(done.sort((a, b) => a - b)).toEqual(Array.from({ length: 25 }, (_, index) => 15 + index));
  });

  it("are retried from their input, since no build is known to have stored their values", async () => {
    const runtime = await deploy(redis(server.url), [unversioned], { onError() {} });
    const retried = await (await find(runtime, "failed", 1)).retry();
    expect(await retried.result()).toBe(1);
    expect(outline(await eventsOf(retried))).toContain("step.completed list");
  });
});

describeWith([redisServer], "runs that today's workers continued, and 0.1.0 ended", () => {
  it("leave no key after their retention", async () => {
    const { url, client } = await ownRedis();
    const keys = new Keys("tensorlane");
    // As many as one sweep takes from a shard. 0.1.0 lists them as expiring, but knows neither of these keys.
    const ids = Array.from({ length: 2000 }, (_, index) => `${index}-00`);
    const writes = ids.flatMap((id) => [
      client.zadd(keys.index("expiring", 0), 1, id),
      client.hset(`${keys.record(id)}:counts`, "awake:1.17", 1),
      client.zadd(`${keys.record(id)}:paths`, 0, "1.17"),
    ]);
    await Promise.all(writes);
    await workerOn(redis(url), [unversioned]);
    await expect
      .poll(async () => (await client.keys(`${keys.records(0)}*`)).length, { timeout: 30_000 })
      .toBe(0);
  });
});

describeWith([redisServer], "the id that version 1 gave a deployment's objects in S3", () => {
  it("stays", async () => {
    const { url, client } = await ownRedis();
    await client.zadd("tensorlane:plans:{$s3}:registered", 1, "lost a race", 2, "the id");
    const connection = redis(url).connect(() => {});
    onTestFinished(() => connection.close());
    expect(await connection.deploymentId()).toBe("the id");
  });
});
