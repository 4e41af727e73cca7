import { describe, expect, it, onTestFinished, vi } from "vitest";
import * as z from "zod";
import { createRuntime, pipeline, TensorlaneError } from "../../src/index.js";
import { createTestRuntime } from "../../src/testing/index.js";
import { eventsOf } from "../support/backends.js";

const HOUR = 3_600_000;
const answer = z.boolean();
const same = (value) => value;
const define = (build, options = {}) => pipeline("test", { input: z.any(), ...options }, build);

async function start(build, options = {}, submit = {}) {
  const definition = define(build);
  const runtime = createTestRuntime({ pipelines: [definition], ...options });
  onTestFinished(() => runtime.close({ timeout: 0 }));
  return { runtime, run: await runtime.submit(definition, [1, 2, 3], submit) };
}

const statusOf = async (run) => (await run.info()).status;

/** Each completed step, with the whole hours since the run started. */
async function hoursOf(run) {
  const events = await eventsOf(run);
  return events
    .filter(({ type }) => type === "step.completed")
    .map(({ step, time }) => `${step} ${Math.round((time - events[0].time) / HOUR)}`);
}

describe("advance", () => {
  it("fires each timer at its own time, those opened meanwhile too, and keeps runs that ended", async () => {
    const { runtime, run } = await start((p) => [
      p.sleep("c", "2h", p.sleep("a", "1h")),
      p.wait("b", null, { answer, timeout: "2h", otherwise: false }),
      p.sleep("d", "4h"),
    ]);
    await runtime.advance("2d");
    expect(await hoursOf(run)).toEqual(["a 1", "b 2", "c 3", "d 4"]);
  });

  it("covers exactly the sleeps that add up to it, however long the steps between them take", async () => {
    const slow = (n) => new Promise((resolve) => setTimeout(resolve, 5, n + 1));
    const { runtime, run } = await start((p) =>
      p.loop("poll", 0, (p, n) => p.step("ask", p.sleep("pause", "1h", n), slow), {
        until: (n) => n === 5,
        max: 9,
      }),
    );
    await runtime.advance("3h");
    expect(runtime.calls("poll/ask")).toEqual([0, 1, 2]);
    await Promise.all([runtime.advance("1h"), runtime.advance(HOUR)]);
    expect(await statusOf(run)).toBe("succeeded");
  });

  it("skips backoffs inside a job, but not past a step that runs beside them", async () => {
    const slow = () => new Promise((resolve) => setTimeout(resolve, 30, "done"));
    const { runtime, run } = await start(
      (p) => [
        p.step("flaky", 1, same, { retry: { attempts: 3, backoff: "30s" } }),
        p.step("slow", 1, slow, { timeout: "20s" }),
      ],
      { faults: [{ step: "flaky", error: "step_failed", times: 2 }] },
    );
    await runtime.advance("40s");
    expect(await statusOf(run)).toBe("running");
    await runtime.advance("1m");
    expect(await statusOf(run)).toBe("succeeded");
  });

  it("skips a retryAfter, and the wait for an outage", async () => {
    const error = new TensorlaneError("unavailable", "Busy.", { retryAfter: "3h" });
    const { runtime, run } = await start((p) => p.step("b", p.step("a", 1, same), same), {
      outageWait: 20_000,
      faults: [
        { step: "a", error },
        { step: "b", error: "unavailable", times: 1000 },
      ],
    });
    await runtime.advance("2h");
    expect(runtime.calls("a")).toEqual([]);
    await runtime.advance("2h");
    expect(runtime.calls("a")).toEqual([1]);
    expect((await run.info()).error.code).toBe("unavailable");
  });

  it.each([
    ["a wait", (p) => p.wait("w", null, { answer })],
    [
      "a backoff",
      (p) =>
        p.step("s", 1, () => Promise.reject(new Error("No.")), { retry: { attempts: 9, backoff: "3m" } }),
    ],
  ])("ends %s at a timeout around it, or at the deadline", async (_, body) => {
    for (const checkpoint of [false, true]) {
      const inner = (p) => [p.step("first", 1, same, { checkpoint }), body(p)];
      const timed = await start((p) => p.group("g", inner, { timeout: "2m" }));
      const limited = await start(inner, {}, { deadline: 120_000 });
      for (const { runtime, run } of [timed, limited]) {
        await runtime.advance("1m");
        expect(await statusOf(run)).toBe("running");
        await runtime.advance("1d");
        const { error, createdAt, endedAt } = await run.info();
        expect([error.code, Math.round((endedAt - createdAt) / 60_000)]).toEqual(["deadline_exceeded", 2]);
      }
    }
  });

  it("starts a durable retry's backoff when its try failed", async () => {
    const inner = (p) => p.step("s", p.sleep("z", 0), same, { retry: { attempts: 2, backoff: "2m" } });
    const { runtime, run } = await start(
      (p) => p.group("g", inner, { retry: { attempts: 2, backoff: "2m" } }),
      {
        faults: [{ step: "g/s", error: "step_failed", times: 2 }],
      },
    );
    await runtime.advance("3m");
    expect(await statusOf(run)).toBe("running");
    await runtime.advance("2m");
    expect(await statusOf(run)).toBe("succeeded");
  });

  it("follows a lane's rate, and runs that are still being submitted", async () => {
    const limited = define((p) => p.step("s", 1, same), {
      limits: { default: { rate: { max: 1, per: 400_000 } } },
    });
    const runtime = createTestRuntime({ pipelines: [limited] });
    const results = Promise.allSettled([1, 2, 3].map((n) => runtime.run(limited, n)));
    await runtime.advance("1h");
    expect((await results).map((one) => one.reason?.code)).toEqual([
      undefined,
      undefined,
      "deadline_exceeded",
    ]);
    await runtime.close();
  });

  it("is not needed for a short sleep, and refuses what is no duration", async () => {
    const { runtime, run } = await start((p) => p.sleep("s", 5, "rested"));
    expect(await run.result()).toBe("rested");
    for (const wrong of ["2 days", -1, undefined, Number.POSITIVE_INFINITY])
      await expect(runtime.advance(wrong)).rejects.toThrow("advance needs a duration");
  });
});

describe("answers", () => {
  const asking = (p, list) =>
    p.map("each", list, (p, n) =>
      p.wait("ask", { n }, { answer: z.string().transform(Number), otherwise: 0 }),
    );

  it("come from a function of what is shown, and pass through the schema", async () => {
    const { runtime, run } = await start(asking, { answers: { "each/ask": async ({ n }) => `${n}0` } });
    await runtime.advance("30d");
    expect(await run.result()).toEqual([10, 20, 30]);
    expect(runtime.calls("each/ask")).toEqual([{ n: 1 }, { n: 2 }, { n: 3 }]);
  });

  it("leave other waits open, and reach a called pipeline", async () => {
    const callee = pipeline("callee", { input: z.null() }, (p) => p.wait("w", null, { answer }));
    const { runtime, run } = await start(
      (p) => p.wait("w", p.call("c", callee, null), { answer, key: "k" }),
      {
        answers: { "c/w": false },
      },
    );
    await runtime.settle();
    expect((await run.info()).waits).toMatchObject([{ id: "k", shown: false }]);
    await run.answer("k", true);
    expect(await run.result()).toBe(true);
  });

  it("reach the wait of a retried run", async () => {
    const reply = vi.fn().mockReturnValueOnce("no boolean").mockReturnValue(true);
    const { run } = await start((p) => p.wait("w", null, { answer }), { answers: { w: reply } });
    await expect(run.result()).rejects.toThrow("was refused");
    expect(await (await run.retry()).result()).toBe(true);
  });

  it.each([
    ["of the wrong type", "one", "was refused"],
    ["that only the worker can refuse", 3, "Must be even"],
    ["that is forgotten", () => {}, "was refused"],
    ["that throws", () => Promise.reject(new Error("Oops.")), "threw: Oops."],
  ])("fail the run, past any fallback, with one %s", async (_, given, message) => {
    const even = z.number().refine((n) => n % 2 === 0, "Must be even");
    const { run } = await start(
      (p) =>
        p.fallback(
          "f",
          (p) => p.wait("w", null, { answer: even }),
          () => 0,
        ),
      {
        answers: { "f/w": given },
      },
    );
    await expect(run.result()).rejects.toMatchObject({
      code: "invalid_config",
      step: "f/w",
      message: expect.stringContaining(message),
    });
  });

  it.each([
    [{ answers: { ask: "1" } }, 'There is no wait "ask". The nearest is "each/ask".'],
    [{ answers: { each: "1" } }, 'There is no wait "each".'],
    [{ answers: { "each/ask": undefined } }, "is undefined"],
    [{ answers: { "each/ask": "1" }, steps: { "each/ask": same } }, "would never get its answer"],
  ])("are checked at once: %j", (options, message) => {
    expect(() => createTestRuntime({ pipelines: [define(asking)], ...options })).toThrow(message);
  });
});

it("replaces groups, loops, waits and sleeps", async () => {
  const forever = { until: () => false, max: 1 };
  const { run } = await start(
    (p) => [
      p.group("g", (p) => p.sleep("s", "1d")),
      p.loop("durable", 1, (p, n) => p.sleep("s", "1d", n), forever),
      p.loop("plain", 2, (_, n) => n, forever),
      p.wait("w", "shown", { answer }),
      p.sleep("s", "1d", "after"),
    ],
    { steps: { g: () => "group", durable: same, plain: same, w: same, s: same } },
  );
  expect(await run.result()).toEqual(["group", 1, 2, "shown", { duration: "1d", after: "after" }]);
});

it("injects faults into one round of a loop, and into a wait", async () => {
  const body = (p, n) => p.step("add", n, (n) => n + 1, { checkpoint: true });
  const { runtime, run } = await start(
    (p) => {
      const n = p.loop("l", 0, body, { until: (n) => n === 3, max: 3 });
      return p.wait("w", n, { answer, retry: { attempts: 2 } });
    },
    {
      answers: { w: true },
      faults: [
        { step: "l/add", index: [1], crash: "after" },
        { step: "w", error: "step_failed" },
        { step: "w", crash: "after" },
      ],
    },
  );
  await runtime.settle();
  expect((await run.info()).status).toBe("succeeded");
  expect([runtime.calls("l"), runtime.calls("l/add"), runtime.calls("w")]).toEqual([
    [0],
    [0, 1, 1, 2],
    [3, 3],
  ]);
});

describe.each([
  ["createRuntime", createRuntime],
  ["createTestRuntime", createTestRuntime],
])("the timers of %s", (_, create) => {
  /** Counts the timers that are set from now on, and have neither fired nor been cleared. */
  function watchTimers() {
    const spy = vi.spyOn(globalThis, "setTimeout");
    onTestFinished(() => spy.mockRestore());
    // oxlint-disable-next-line no-underscore-dangle
    return () => spy.mock.results.filter(({ value }) => value.hasRef() && !value._destroyed).length;
  }

  const waiting = define((p, timeout) =>
    p.group("g", (p) => p.wait("w", null, { answer, key: "k", timeout }), { timeout: "1d" }),
  );
  const opened = async (run) => {
    for await (const { type } of run.events()) if (type === "step.waiting") break;
  };
  /** Short ones may still have to fire. `expect.poll` would set timers of its own. */
  async function expectNone(timers) {
    for (const giveUpAt = Date.now() + 2000; timers() > 0 && Date.now() < giveUpAt; )
      await new Promise((resolve) => setImmediate(resolve));
    expect(timers()).toBe(0);
  }

  it.each([
    ["an answer", "1h", (run) => run.answer("k", true)],
    ["a cancel", "1h", (run) => run.cancel()],
    ["a timeout", 5, same],
  ])("are gone after %s", async (_, timeout, act) => {
    const timers = watchTimers();
    const run = await create({ pipelines: [waiting] }).submit(waiting, timeout);
    await opened(run);
    await act(run);
    await run.result().catch(same);
    await expectNone(timers);
  });

  it("are gone after a cancel at any moment while a wait opens", async () => {
    const timers = watchTimers();
    const runtime = create({ pipelines: [waiting] });
    for (let ticks = 0; ticks < 400; ticks += 3) {
      const run = await runtime.submit(waiting, "1h");
      for (let tick = 0; tick < ticks; tick++) await Promise.resolve();
      await run.cancel();
    }
    await expectNone(timers);
  });

  it("are gone after close, which cancels what waits or sleeps without using its time", async () => {
    const timers = watchTimers();
    const sleeping = pipeline("sleeping", { input: z.null() }, (p) => p.sleep("s", "1h"));
    const runtime = create({ pipelines: [waiting, sleeping] });
    const runs = [await runtime.submit(waiting, "1h"), await runtime.submit(sleeping, null)];
    await runtime.close({ timeout: 100 * HOUR });
    expect(await Promise.all(runs.map(statusOf))).toEqual(["cancelled", "cancelled"]);
    await expectNone(timers);
  });
});
