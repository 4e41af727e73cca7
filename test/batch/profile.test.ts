import { setTimeout } from "node:timers/promises";
import { expect, it, onTestFinished } from "vitest";
import * as z from "zod";
import { redis } from "../../src/backends/redis/index.js";
import { difference, modelUsage, Sample } from "../../src/batch/profile/profiler.js";
import { ownTimes, Totals } from "../../src/batch/profile/totals.js";
import { createWorker, model, pipeline, Tensor, tensor } from "../../src/index.js";
import { describeWith } from "../support/needs.js";
import { redisServer, startRedis } from "../support/redis.js";
import { freePort } from "../support/scratch.js";
import { realTriton, startTriton, testModels } from "../support/triton.js";
import { all, numbers, numeric, open } from "./support.js";

const call = (step, startedAt, durationMs, more = {}) => ({
  step,
  kind: "step",
  index: [],
  startedAt,
  durationMs,
  blockingMs: 0,
  inputs: [],
  ...more,
});
const job = (steps, more = {}) => ({
  lane: "default",
  worker: "a",
  readyAt: 0,
  startedAt: 0,
  durationMs: 100,
  backendMs: 0,
  claimMs: 0,
  steps,
  unlisted: [],
  ...more,
});

it("counts the time of a map's items once, however they overlap", () => {
  const items = [0, 1, 2].map(() => call("each/item", 40, 60));
  const steps = [call("first", 0, 60), call("each", 40, 60, { kind: "map" }), ...items];
  expect(Object.fromEntries(ownTimes(job(steps)))).toEqual({
    first: expect.closeTo(45),
    "each/item": expect.closeTo(55),
  });
});

it("gives a long map's unlisted items the time that is left", () => {
  const unlisted = [{ step: "each/item", count: 900, durationMs: 2000 }];
  expect(ownTimes(job([call("each/item", 10, 10)], { unlisted, backendMs: 10 })).get("each/item")).toBe(90);
});

it("adds the round trips that a job cannot record, and counts merged calls as one request", () => {
  const merged = { kind: "infer", inputs: [{ shape: [1] }], model: { name: "m", batchSize: 4, waitMs: 5 } };
  const calls = [0, 1, 2, 3].map(() => call("embed", 10, 25, merged));
  const totals = new Totals();
  totals.add([job([], { claimMs: 10, backendMs: 10 }), job(calls, { claimMs: 10, backendMs: 10 })]);
  expect(totals.usage(0.001).lanes).toMatchObject([{ jobsPerRun: 2, slotMs: 125, backendMs: 35 }]);
  expect(totals.models.get("m")).toMatchObject({ count: 1, wait: 5, duration: 20 });
});

it("samples a bounded number of runs, from all of a batch", async () => {
  const sample = new Sample();
  let reads = 0;
  for (let n = 0; n < 50_000; n++) await sample.offer(async () => (reads++, [`${n}`]));
  expect(sample.runs).toHaveLength(256);
  expect(reads).toBeLessThan(2500);
  expect(new Set(sample.runs.map(([n]) => Math.floor(Number(n) / 10_000))).size).toBe(5);

  const [large, long] = [new Sample(), "x".repeat(2 ** 20)];
  for (let n = 0; n < 100; n++) await large.offer(async () => [long]);
  expect(large.runs).toHaveLength(32);
});

it("takes the difference of each replica's counters, and says when they are not only the batch's", () => {
  const counted = (replica, requests) => ({
    name: "m",
    version: "1",
    replica,
    requests,
    totalMs: 8 * requests,
    queueMs: 2 * requests,
    computeMs: 5 * requests,
    busyMs: 5 * requests,
  });
  const statistics = difference(
    { models: [counted("a", 100), counted("reloaded", 500)], failures: new Map([["late", "Down."]]) },
    { models: [counted("a", 130), counted("reloaded", 10), counted("late", 9000)], failures: new Map() },
  );
  const ours = { versions: new Set(["1"]), listed: 4, count: 4, wait: 4, duration: 44, rows: 4 };
  const at = (runsPerSample) =>
    modelUsage("m", ours, statistics, { runsPerSample, elapsedMs: 300, tolerance: 1.5 });
  expect(at(10).usage).toMatchObject({
    waitMs: 1,
    wireMs: 3,
    queueMs: 2,
    computeMs: 5,
    replicas: [{ replica: "a", requests: 30, busy: 0.5 }, { requests: 10 }],
  });
  expect(at(10).note).toBeUndefined();
  expect(at(2).note).toContain("other clients' calls");
  expect(at(100).note).toContain("a replica's figures are missing");
});

it("profiles failed runs too, and only when asked", async () => {
  const odd = numeric((n) => (n % 2 ? Promise.reject(new Error("odd")) : n));
  const runtime = open();
  expect((await runtime.batch(odd, numbers(300), { profile: true })).profile).toMatchObject({
    runs: 300,
    sampled: 256,
    models: [],
    notes: [],
    steps: [{ step: "work", callsPerRun: 1 }],
  });
  expect(await runtime.batch(odd, numbers(1))).not.toHaveProperty("profile");
});

it.each([
  [{}, 0, "no run ended"],
  [{ profiles: false }, 2, "no run has a profile"],
])("says that it cannot tell, with %o and %i inputs", async (options, count, why) => {
  const { profile } = await open(options).batch(numeric(String), numbers(count), { profile: true });
  expect(profile.bottleneck).toEqual({ kind: "unknown", message: expect.stringContaining(why) });
});

it.each(["rate", "window", "source", "onResult"])("times the submitter's wait for its %s", async (wait) => {
  const pause = (at) => (wait === at ? setTimeout(100) : undefined);
  async function* source() {
    for (const item of numbers(4)) yield (await pause("source"), item);
  }
  const options = {
    rate: { rate: 3 },
    window: { window: 1 },
    onResult: { onResult: () => pause("onResult") },
  };
  const work = numeric(() => pause("window"));
  const began = performance.now();
  const { submitter } = (await open().batch(work, source(), { ...options[wait], profile: true })).profile;
  expect(submitter[wait] * (performance.now() - began)).toBeGreaterThan(90);
});

describeWith([redisServer, realTriton], "a batch's profile on Redis", () => {
  it("has Triton's statistics if the submitter is told where it is, and otherwise says so", async () => {
    const [server, triton] = await Promise.all([
      startRedis(),
      startTriton({ repositories: [testModels], models: ["doubler"] }),
    ]);
    onTestFinished(() => Promise.all([server.stop(), triton.stop()]).then(() => {}));
    const row = tensor("FP32", [-1, -1]);
    const doubler = model("doubler", { inputs: { x: row }, outputs: { y: row } });
    const x = new Tensor("FP32", [1, 1], Float32Array.of(1));
    const doubles = pipeline("doubles", { input: z.object({ n: z.number() }) }, (p, { n }) =>
      p.infer("double", doubler, { x }, { parameters: { delay: 20, n } }),
    );
    const backend = redis(server.url);
    const worker = createWorker({ pipelines: [doubles], backend, triton: triton.address });
    onTestFinished(() => worker.close());
    await worker.ready();
    const profileWith = async (address) =>
      (await open({ backend, triton: address }).batch("doubles", numbers(5), { profile: true })).profile;

    const blind = await profileWith(undefined);
    expect(blind.notes).toEqual([expect.stringContaining("Triton's statistics are missing")]);
    expect(blind.models[0].computeMs).toBeUndefined();

    const down = `127.0.0.1:${await freePort()}`;
    const { models, notes } = await profileWith([triton.address, down]);
    expect(notes).toEqual([expect.stringContaining(`The statistics of ${down} are missing`)]);
    // Triton may count a request just after its reply.
    expect(models[0].replicas).toMatchObject([
      { replica: triton.address, requests: expect.closeTo(5, -0.5) },
    ]);
    expect(models[0].computeMs).toBeGreaterThanOrEqual(20);
    expect(await all(open({ backend }).list())).toEqual([]);
  });
});
