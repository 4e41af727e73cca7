import { expect, it, vi } from "vitest";
import * as z from "zod";
import { BlobValue, blob, pipeline, Tensor, TensorlaneError, tensor } from "../../src/index.js";
import { aborted, deploy, describeBackends, eventsOf, gate, outline } from "../support/backends.js";

const numberInput = { input: z.object({ n: z.number() }) };
const listInput = { input: z.object({ list: z.array(z.number()) }) };
const fail = (code) => () => {
  throw new TensorlaneError(code, `planned ${code}`);
};

describeBackends("the language", (fresh) => {
  it.each([true, false])("runs independent steps at once and joins them (fuse: %s)", async (fuse) => {
    const [left, right] = [gate(), gate()];
    const diamond = pipeline("diamond", numberInput, (p, { n }) => {
      const a = p.step("a", { n }, async ({ n }) => (left.open(), await right.opened, n + 1));
      const b = p.step("b", { n }, async ({ n }) => (right.open(), await left.opened, n * 2));
      return { sum: p.step("sum", [a, b], ([a, b]) => a + b), nested: [{ a }, "constant"] };
    });
    const runtime = await deploy(fresh(), [diamond]);
    expect(await runtime.run(diamond, { n: 5 }, { fuse })).toEqual({
      sum: 16,
      nested: [{ a: 6 }, "constant"],
    });
  });

  it.each([true, false])("awaits a step that nothing reads (fuse: %s)", async (fuse) => {
    const unread = pipeline("unread", numberInput, (p, { n }) => {
      p.step("audit", {}, () => new Promise((_, reject) => setTimeout(reject, 30, new Error("no audit"))));
      return n;
    });
    const runtime = await deploy(fresh(), [unread]);
    await expect(runtime.run(unread, { n: 1 }, { fuse })).rejects.toMatchObject({ step: "audit" });
  });

  it("carries every serialisable value across a cut, and out", async () => {
    const value = {
      numbers: [0, -0, Number.NaN, Number.NEGATIVE_INFINITY, 2n ** 70n],
      missing: undefined,
      when: new Date(5),
      text: "half an emoji: \ud83d, and \0",
      arrays: [Uint8Array.of(1), Buffer.from("hi"), Float64Array.of(0.1)],
      tensor: new Tensor("INT64", [1, 2], BigInt64Array.of(-1n, 2n ** 62n)),
      file: new BlobValue(Uint8Array.of(7), "seven.bin"),
    };
    const carry = pipeline("carry", numberInput, (p) => {
      const made = p.step("make", {}, () => value, { checkpoint: true });
      return p.step("pass", { made }, ({ made }) => made);
    });
    const runtime = await deploy(fresh(), [carry]);
    expect(await runtime.run(carry, { n: 0 })).toStrictEqual(value);
  });

  it("stores only the fields that a later stage reads", async () => {
    const partly = pipeline("partly", numberInput, (p) => {
      const made = p.step("make", {}, () => ({ size: 3, scratch: new Map() }), { checkpoint: true });
      return p.step("read", { size: made.size }, ({ size }) => size);
    });
    const wholly = pipeline("wholly", numberInput, (p) => {
      const made = p.step("make", {}, () => ({ size: 3, scratch: new Map() }), { checkpoint: true });
      return p.step("read", { made }, ({ made }) => made.size);
    });
    const runtime = await deploy(fresh(), [partly, wholly]);
    expect(await runtime.run(partly, { n: 0 })).toBe(3);
    await expect(runtime.run(wholly, { n: 0 })).rejects.toMatchObject({
      code: "not_portable",
      step: "make",
      message: expect.stringContaining("has a Map at scratch"),
    });
  });

  it("parses the input once, with its defaults and transforms", async () => {
    const transform = vi.fn((text) => text.length);
    const input = z.object({ text: z.string().transform(transform), top: z.number().default(3) });
    const parsed = pipeline("parsed", { input }, (p, { text, top }) => [
      p.step("a", { text }, ({ text }) => text),
      p.step("b", { text, top }, ({ text, top }) => text * top),
    ]);
    const runtime = await deploy(fresh(), [parsed]);
    expect(await runtime.run(parsed, { text: "four" }, { fuse: false })).toEqual([4, 12]);
    expect(transform).toHaveBeenCalledOnce();
  });

  it("takes a file in each form, and a tensor as nested data", async () => {
    const input = z.object({ files: z.array(blob()), grid: tensor("INT32", [-1, 2]) });
    const read = pipeline("read", { input }, (p, { files, grid }) => ({
      grid,
      files: p.map("each", files, (p, file) =>
        p.step(
          "read",
          { file },
          async ({ file }) => `${file.source} ${new TextDecoder().decode(await file.bytes())}`,
        ),
      ),
    }));
    const runtime = await deploy(fresh(), [read]);
    const files = [Buffer.from("a"), Uint8Array.of(98).buffer, new File(["c"], "c.txt"), { base64: "ZA==" }];
    expect(await runtime.run(read, { files, grid: [[1, 2]] })).toEqual({
      files: ["undefined a", "undefined b", "c.txt c", "undefined d"],
      grid: new Tensor("INT32", [1, 2], Int32Array.of(1, 2)),
    });
  });

  it.each([false, true])("maps in order, within its concurrency (spread: %s)", async (spread) => {
    let running = 0;
    let most = 0;
    const three = gate();
    const mapped = pipeline("mapped", listInput, (p, { list }) =>
      p.map(
        "each",
        list,
        (p, item) =>
          p.step("slow", { item, count: list.length }, async ({ item, count }) => {
            most = Math.max(most, ++running);
            if (running === 3) three.open();
            await three.opened;
            await new Promise((resolve) => setTimeout(resolve, item));
            running--;
            return item + count;
          }),
        { concurrency: 3, spread },
      ),
    );
    const runtime = await deploy(fresh(), [mapped]);
    expect(await runtime.run(mapped, { list: [30, 1, 20, 2, 10, 3, 0] })).toEqual([37, 8, 27, 9, 17, 10, 7]);
    expect(most).toBe(3);
    expect(await runtime.run(mapped, { list: [] })).toEqual([]);
  });

  it.each([false, true])("collects a map's failures, or fails on the first (spread: %s)", async (spread) => {
    const make = (onError) =>
      pipeline(onError, listInput, (p, { list }) =>
        p.map("each", list, (p, n) => p.step("check", { n }, ({ n }) => n || fail("invalid_input")()), {
          onError,
          spread,
        }),
      );
    const [collecting, failing] = [make("collect"), make("fail")];
    const runtime = await deploy(fresh(), [collecting, failing]);
    const error = { code: "invalid_input", message: "planned invalid_input", step: "each/check" };
    expect(await runtime.run(collecting, { list: [1, 0] })).toEqual([
      { ok: true, value: 1 },
      { ok: false, error },
    ]);
    await expect(runtime.run(failing, { list: [1, 0] })).rejects.toMatchObject(error);
  });

  it("takes one branch of a when, and logs the other as skipped", async () => {
    const branch = pipeline("branch", numberInput, (p, { n }) =>
      p.when(
        "big",
        { n },
        ({ n }) => n > 9 && { tens: Math.floor(n / 10) },
        (p, value) => p.step("tens", { tens: value.tens }, ({ tens }) => `${tens} tens`),
        (p) => p.step("small", {}, () => "small"),
      ),
    );
    const runtime = await deploy(fresh(), [branch]);
    expect(await runtime.run(branch, { n: 42 })).toBe("4 tens");
    const run = await runtime.submit(branch, { n: 1 });
    expect(await run.result()).toBe("small");
    expect(outline(await eventsOf(run))).toContain("step.skipped big/tens");
  });

  it("ends early at a guard, after earlier steps and with no worker for later lanes", async () => {
    const earlier = vi.fn();
    const guarded = pipeline("guarded", numberInput, (p, { n }) => {
      p.step(
        "earlier",
        {},
        async () => void earlier(await new Promise((resolve) => setTimeout(resolve, 20))),
      );
      p.guard("cached", { n }, ({ n }, ctx) => (n === 0 ? ctx.finish("from the cache") : n));
      return p.step("costly", {}, () => "computed", { lane: "gpu" });
    });
    const runtime = await deploy(fresh(), [guarded], { lanes: ["default"] });
    const run = await runtime.submit(guarded, { n: 0 });
    expect(await run.result()).toBe("from the cache");
    expect(earlier).toHaveBeenCalledOnce();
    expect(outline(await eventsOf(run))).toContain("step.skipped costly");
  });

  it("runs a called pipeline in its own lanes, and its guard ends only the call", async () => {
    const inner = pipeline(
      "inner",
      { input: z.object({ n: z.number(), by: z.number().default(10) }) },
      (p, input) => {
        const n = p.guard("zero", { n: input.n }, ({ n }, ctx) => n || ctx.finish(-1), { checkpoint: true });
        return p.step("scale", { n, by: input.by }, ({ n, by }) => (n < 0 ? fail("step_failed")() : n * by), {
          lane: "gpu",
        });
      },
    );
    const outer = pipeline("outer", listInput, (p, { list }) =>
      p.map("each", list, (p, n) => p.call("sub", inner, { n })),
    );
    const runtime = await deploy(fresh(), [outer], { lanes: ["default", "gpu"] });
    expect(await runtime.run(outer, { list: [2, 0] })).toEqual([20, -1]);
    await expect(runtime.run(outer, { list: [-5] })).rejects.toMatchObject({ step: "each/sub/scale" });
  });

  it("falls back on a failure, and stops the rest of the first branch", async () => {
    const stopped = gate<unknown>();
    const safe = pipeline("safe", { input: z.object({ code: z.string() }) }, (p, { code }) =>
      p.fallback(
        "try",
        (p) => {
          p.step("beside", {}, (_, ctx) => aborted(ctx.signal).then(stopped.open));
          return p.step("first", { code }, ({ code }) => fail(code)());
        },
        (p) => p.step("second", {}, () => "second"),
      ),
    );
    const runtime = await deploy(fresh(), [safe], { outageWait: 3_600_000 });
    for (const code of [
      "step_failed",
      "model_failed",
      "contract_mismatch",
      "deadline_exceeded",
      "unavailable",
    ]) {
      expect(await runtime.run(safe, { code })).toBe("second");
    }
    expect(await stopped.opened).toMatchObject({ code: "cancelled" });
    expect(await runtime.run(safe, { code: "unavailable" }, { priority: "batch" })).toBe("second");
    await expect(runtime.run(safe, { code: "invalid_input" })).rejects.toMatchObject({
      code: "invalid_input",
    });
  });

  it("splits keys by weight, the same way every time", async () => {
    const canary = pipeline("canary", listInput, (p, { list }) =>
      p.map("each", list, (p, key) =>
        p.split("model", key, {
          stable: { weight: 9, run: (p) => p.step("name", {}, () => "stable") },
          off: { weight: 0, run: () => "off" },
          canary: { weight: 1, run: (p) => p.step("name", {}, () => "canary") },
        }),
      ),
    );
    const runtime = await deploy(fresh(), [canary]);
    const list = Array.from({ length: 2000 }, (_, key) => key);
    const taken = await runtime.run(canary, { list });
    expect(new Set(taken)).toEqual(new Set(["stable", "canary"]));
    expect(taken.filter((name) => name === "canary").length / 2000).toBeCloseTo(0.1, 1.5);
    expect(await runtime.run(canary, { list })).toEqual(taken);
  });

  it("holds the result, and a guard's, to the output schema", async () => {
    const checked = pipeline("checked", { ...numberInput, output: z.number().positive() }, (p, { n }) =>
      p.guard("small", { n }, ({ n }, ctx) => (n < 5 ? ctx.finish(n) : n)),
    );
    const runtime = await deploy(fresh(), [checked]);
    expect(await runtime.run(checked, { n: 2 })).toBe(2);
    await expect(runtime.run(checked, { n: -2 })).rejects.toMatchObject({ code: "contract_mismatch" });
  });
});
