import { expect, it } from "vitest";
import * as z from "zod";
import { delayAskedBy } from "../../src/engine/errors.js";
import { pipeline, TensorlaneError } from "../../src/index.js";
import { deploy, describeBackends, eventsOf } from "../support/backends.js";

const input = z.string();

it.each([
  [1500, 1500],
  ["10s", 10_000],
  ["10", 10_000],
  ["9999d", 7 * 86_400_000],
  ["soon", undefined],
  [-1, undefined],
  [null, undefined],
])("reads a retryAfter of %j as %j ms", (retryAfter, delay) => {
  expect(delayAskedBy(new TensorlaneError("unavailable", "busy", { retryAfter }))).toBe(delay);
});

describeBackends("retryAfter", (fresh) => {
  it("is waited for past outageWait, and a long one frees the worker and keeps the count of tries", async () => {
    const calls = { outage: [], short: [], failure: [], other: [] };
    const limited = pipeline("limited", { input }, (p, kind) =>
      p.step(
        "call",
        kind,
        (kind, { attempt }) => {
          const isFirst = calls[kind].push(Date.now()) === 1;
          if (kind === "failure") throw Object.assign(new Error("429"), { retryAfter: 1100 });
          if (kind !== "other" && isFirst)
            throw new TensorlaneError("unavailable", "429", { retryAfter: kind === "short" ? 300 : "1.1s" });
          return attempt;
        },
        { retry: { attempts: 2 } },
      ),
    );
    const runtime = await deploy(fresh(), [limited], { concurrency: 1, outageWait: 50 });
    const [outage, failure] = [
      await runtime.submit(limited, "outage"),
      await runtime.submit(limited, "failure"),
    ];
    await runtime.run(limited, "other");
    expect([await runtime.run(limited, "short"), await outage.result()]).toEqual([1, 1]);
    await expect(failure.result()).rejects.toMatchObject({ code: "step_failed", message: "429" });
    for (const [kind, pause] of [
      ["outage", 1100],
      ["failure", 1100],
      ["short", 300],
    ]) {
      expect(calls[kind]).toHaveLength(2);
      expect(calls[kind][1] - calls[kind][0]).toBeGreaterThanOrEqual(pause - 2);
    }
    for (const run of [outage, failure])
      expect((await eventsOf(run)).map(({ type }) => type)).toContain("stage.retried");
  });

  it("waits in place when repeating the stage would use up the quota again, or restart a timeout", async () => {
    let nextAt = 0;
    const call = (value) => {
      if (Date.now() < nextAt) throw new TensorlaneError("unavailable", "429", { retryAfter: 1050 });
      nextAt = Date.now() + 1000;
      return value;
    };
    const twice = pipeline("twice", { input }, (p, text) =>
      p.step("second", p.step("first", text, call), call),
    );
    const busy = () => Promise.reject(new TensorlaneError("unavailable", "429", { retryAfter: "1h" }));
    const timed = pipeline("timed", { input }, (p) =>
      p.group("g", (p) => p.step("call", {}, busy), { timeout: 50 }),
    );
    const runtime = await deploy(fresh(), [twice, timed]);
    await expect(runtime.run(timed, "")).rejects.toMatchObject({ code: "deadline_exceeded", step: "g" });
    expect(await runtime.run(twice, "done")).toBe("done");
  });
});
