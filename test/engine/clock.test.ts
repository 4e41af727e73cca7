import { expect, it, onTestFinished, vi } from "vitest";
import * as z from "zod";
import { redis } from "../../src/backends/redis/index.js";
import { pipeline } from "../../src/index.js";
import { deploy, eventsOf, runtimeOn } from "../support/backends.js";
import { describeWith } from "../support/needs.js";
import { redisServer } from "../support/redis.js";
import { ownRedis } from "./own-redis.js";
import { troubledWorker } from "./troubled.js";

const SKEW = 15 * 60_000;
const echo = pipeline("echo", { input: z.number() }, (p, n) => p.step("echo", n, (n) => n));

/** Every time that a run shows lies between two readings of the true clock, give or take a minute. */
async function expectTrueTimes(run, now = Date.now) {
  const { createdAt, startedAt, endedAt } = await run.info();
  const [job] = (await run.profile()).jobs;
  const times = [
    createdAt,
    startedAt,
    endedAt,
    job.startedAt,
    ...(await eventsOf(run)).map(({ time }) => time),
  ];
  expect(times.filter((time) => !(Math.abs(time - now()) < 60_000))).toEqual([]);
}

describeWith([redisServer], "a wrong clock", () => {
  it("on a worker fails no run, and puts off no sweep or parked job", async () => {
    const { url, client } = await ownRedis();
    const runtime = runtimeOn(redis(url));
    const waiting = await runtime.submit(echo, 1);
    const { child } = await troubledWorker({ url, skew: SKEW });
    const own = await runtime.submit("troubled", {});
    expect(await own.result()).toBe(child.pid);
    await expectTrueTimes(own);

    const parked = await runtime.submit("troubled", { park: child.pid }, { priority: "batch" });
    await expect.poll(() => client.keys("*:delayed"), { timeout: 20_000 }).not.toEqual([]);
    child.kill("SIGKILL");
    const heir = await troubledWorker({ url });
    expect(await parked.result()).toBe(heir.child.pid);
    expect(await waiting.info()).toMatchObject({ status: "queued" });
  });

  it("that is slow, on the only worker left, puts off no parked job", async () => {
    const { url, client } = await ownRedis();
    const { child } = await troubledWorker({ url });
    const parked = await runtimeOn(redis(url)).submit("troubled", { park: child.pid }, { priority: "batch" });
    await expect.poll(() => client.keys("*:delayed"), { timeout: 20_000 }).not.toEqual([]);
    child.kill("SIGKILL");
    const heir = await troubledWorker({ url, skew: -SKEW });
    expect(await parked.result()).toBe(heir.child.pid);
  });

  it.each([SKEW, -SKEW])("on a submitter (%i ms) changes no deadline", async (skew) => {
    const { url } = await ownRedis();
    await troubledWorker({ url });
    const trueNow = Date.now;
    vi.spyOn(Date, "now").mockImplementation(() => trueNow() + skew);
    onTestFinished(() => vi.restoreAllMocks());
    const { id } = await runtimeOn(redis(url)).submit("troubled", { wait: 200 });
    const run = await runtimeOn(redis(url)).get(id);
    expect(await run.result()).toBeTypeOf("number");
    await expectTrueTimes(run, trueNow);
  });

  it("that is set forward during a run does not end it", async () => {
    const { url } = await ownRedis();
    const trueNow = Date.now;
    onTestFinished(() => vi.restoreAllMocks());
    const jump = () => void vi.spyOn(Date, "now").mockImplementation(() => trueNow() + SKEW);
    const jumps = pipeline("jumps", { input: z.null() }, (p) => [p.step("jump", {}, jump)].length);
    expect(await (await deploy(redis(url), [jumps])).run(jumps, null)).toBe(1);
  });
});
