import { setTimeout } from "node:timers/promises";
import { expect, it, onTestFinished } from "vitest";
import * as z from "zod";
import { pipeline, TensorlaneError } from "../../src/index.js";
import {
  aborted,
  deploy,
  describeBackends,
  eventsOf,
  gate,
  outline,
  runtimeOn,
  workerOn,
} from "../support/backends.js";

const input = z.unknown();
const range = (length) => Array.from({ length }, (_, index) => index);
const checkpoint = true;

describeBackends("child plans", (fresh) => {
  it("repeat only the round that lost its worker, and keep no earlier round's values", async () => {
    const [backend, rounds, reached] = [fresh(), [], gate()];
    const code = (hangs) =>
      pipeline("refine", { input, version: 1 }, (p) =>
        p.loop(
          "again",
          0,
          (p, sum, round) => {
            const next = p.step(
              "add",
              { sum, round },
              ({ sum, round }, { signal }) => {
                rounds.push(round);
                return hangs && round === 2 ? (reached.open(), aborted(signal)) : sum + round;
              },
              { checkpoint },
            );
            return p.step("same", next, (next) => next);
          },
          { until: (sum, goal) => sum >= goal, args: 10, max: 9 },
        ),
      );
    const first = await workerOn(backend, [code(true)]);
    const run = await runtimeOn(backend).submit("refine", null);
    await reached.opened;
    await first.close({ timeout: 0 });
    const connection = backend.connect(() => {});
    onTestFinished(() => connection.close());
    const { values, counts } = await connection.runs.readCheckpoints(run.id);
    expect([[...values.keys()].sort(), [...counts.keys()]]).toEqual([
      ["$input", "1.2", "1.state"],
      ["done:0"],
    ]);
    await workerOn(backend, [code(false)]);
    expect(await run.result()).toBe(10);
    expect(rounds).toEqual([0, 1, 2, 2, 3, 4]);
    expect(await eventsOf(run)).toContainEqual(
      expect.objectContaining({ type: "stage.retried", stage: "again", index: [2] }),
    );
  });

  it("fail a loop that uses up its rounds, or whose max is no count", async () => {
    const code = pipeline("endless", { input }, (p, max) =>
      p.loop("again", 0, (p, n) => p.step("add", n, (n) => n + 1, { checkpoint }), {
        until: () => false,
        max,
      }),
    );
    const runtime = await deploy(fresh(), [code]);
    await expect(runtime.run(code, 3)).rejects.toMatchObject({
      step: "again",
      message: expect.stringContaining("its 3 rounds"),
    });
    await expect(runtime.run(code, "3")).rejects.toThrow("needs max");
  });

  it("wait for an outage in a loop's until, and repeat no round for it", async () => {
    let [rounds, tests] = [0, 0];
    const until = () => {
      if (++tests === 1) throw new TensorlaneError("unavailable", "The judge is down.");
      return true;
    };
    const code = pipeline("judged", { input }, (p) =>
      p.loop("again", 0, (p) => p.step("add", {}, () => ++rounds, { checkpoint }), { until, max: 3 }),
    );
    expect([await (await deploy(fresh(), [code])).run(code, null), tests]).toEqual([1, 2]);
  });

  it("are retried from what had not finished, at any depth", async () => {
    const calls = [];
    let isBroken = true;
    const code = pipeline("video", { input }, (p) =>
      p.when(
        "long",
        {},
        () => true,
        (p) =>
          p.map(
            "each",
            range(100),
            (p, n) => {
              const kept = p.step("first", n, (n) => (calls.push(`first ${n}`), n), { checkpoint });
              return p.step("second", kept, (n) => {
                if (isBroken && n === 97) throw new Error("planned");
                calls.push(`second ${n}`);
                return n;
              });
            },
            { spread: true, concurrency: 1 },
          ),
      ),
    );
    const run = await (await deploy(fresh(), [code])).submit(code, null);
    await expect(run.result()).rejects.toMatchObject({
      step: "long/each/second",
      cause: { message: "planned" },
    });
    expect(outline(await eventsOf(run)).slice(-4)).toEqual([
      "step.failed long/each/second",
      "step.failed long/each",
      "step.failed long",
      "run.failed",
    ]);
    [isBroken, calls.length] = [false, 0];
    expect(await (await run.retry()).result()).toEqual(range(100));
    expect(calls).toEqual(["second 97", "first 98", "second 98", "first 99", "second 99"]);
  });

  it("time out as a whole, even when they fill every slot, and stop their children", async () => {
    const stopped = gate();
    const code = pipeline("slow", { input }, (p) =>
      p.fallback(
        "try",
        (p) =>
          p.map(
            "each",
            range(3),
            (p, n) => p.step("hang", n, (_, ctx) => aborted(ctx.signal).then(stopped.open)),
            { spread: true, timeout: "1s" },
          ),
        () => "second",
      ),
    );
    const run = await (await deploy(fresh(), [code], { concurrency: 1 })).submit(code, null);
    expect(await run.result()).toBe("second");
    expect(await stopped.opened).toMatchObject({ code: "deadline_exceeded" });
    expect((await eventsOf(run)).filter(({ type }) => type === "step.failed")).toMatchObject([
      { step: "try/each", error: { code: "deadline_exceeded" } },
    ]);
  });

  it("time out while a child waits for a lane that has no worker", async () => {
    const code = pipeline("queued", { input }, (p) =>
      p.group("g", (p) => p.step("far", {}, () => 1, { lane: "gpu" }), { timeout: 50 }),
    );
    const runtime = await deploy(fresh(), [code], { lanes: ["default"], onError() {} });
    await expect(runtime.run(code, null)).rejects.toMatchObject({ code: "deadline_exceeded", step: "g" });
  });

  it("open again on a retry, and refuse what the first try commits late", async () => {
    const [started, signalled, late] = [gate(), gate(), gate()];
    let tries = 0;
    const code = pipeline("twice", { input }, (p) =>
      p.map(
        "each",
        range(2),
        (p, n) =>
          p.step("work", n, async (n, { signal }) => {
            if (++tries === 1) return started.opened.then(() => Promise.reject(new Error("once")));
            if (tries > 2) return n;
            started.open();
            signalled.open(await aborted(signal));
            return late.opened;
          }),
        { spread: true, retry: { attempts: 2, backoff: 20 } },
      ),
    );
    const run = await (await deploy(fresh(), [code])).submit(code, null);
    await signalled.opened;
    late.open("late");
    expect(await run.result()).toEqual([0, 1]);
    expect((await eventsOf(run)).filter(({ step }) => step === "each")).toMatchObject([
      { type: "step.started" },
      { type: "step.retried", attempt: 2 },
      { type: "step.completed", attempt: 2 },
    ]);
  });

  it("fail fast in a fallback's first branch, which catches no value that cannot be stored", async () => {
    const code = pipeline("fast", { input }, (p, isDown) =>
      p.fallback(
        "try",
        (p) =>
          p.group("g", (p) => {
            const made = p.step(
              "make",
              isDown,
              (isDown) => (isDown ? Promise.reject(new TensorlaneError("unavailable", "down")) : new Map()),
              { checkpoint },
            );
            return p.step("read", made, (map) => map.size);
          }),
        () => "second",
      ),
    );
    const runtime = await deploy(fresh(), [code], { outageWait: 3_600_000 });
    expect(await runtime.run(code, true, { priority: "batch" })).toBe("second");
    await expect(runtime.run(code, false)).rejects.toMatchObject({
      code: "not_portable",
      step: "try/g/make",
    });
  });

  it("share a called pipeline's limits among its callers and its own runs, and hold up nothing else", async () => {
    let [running, most] = [0, 0];
    const release = gate();
    const callee = pipeline("scarce", { input, limits: { default: { concurrency: 2 } } }, (p, n) =>
      p.step("use", n, async (n) => {
        most = Math.max(most, ++running);
        await release.opened.then(() => setTimeout(5));
        running--;
        return n;
      }),
    );
    const callers = ["a", "b"].map((name) =>
      pipeline(name, { input }, (p, list) => p.map("each", list, (p, n) => p.call("call", callee, n))),
    );
    const runtime = await deploy(fresh(), [callee, ...callers], { concurrency: 3 });
    const results = [
      ...callers.map((caller) => runtime.run(caller, range(5))),
      runtime.run(callee, 7),
      runtime.run(callee, 8),
    ];
    await expect.poll(() => running, { timeout: 20_000 }).toBe(2);
    expect(await runtime.run(callers[0], [])).toEqual([]);
    release.open();
    expect(await Promise.all(results)).toEqual([range(5), range(5), 7, 8]);
    expect(most).toBe(2);
  });
});
