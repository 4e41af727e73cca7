import { describe, expect, it, onTestFinished, vi } from "vitest";
import * as z from "zod";
import { createRuntime, model, pipeline, plan, Tensor, TensorlaneError, tensor } from "../../src/index.js";
import { createMetrics } from "../../src/observe/index.js";
import { createTestRuntime, fakeModel } from "../../src/testing/index.js";
import { onnx, writeFiles } from "../models/server/onnx-files.js";
import { aborted, deploy, describeBackends, eventsOf, gate } from "../support/backends.js";
import { scratchDir } from "../support/scratch.js";

const rows = tensor("FP32", [-1, 1]);
const negate = model("negate", { inputs: { x: rows }, outputs: { y: rows } });
const x = (n: number) => ({ x: new Tensor("FP32", [1, 1], Float32Array.of(n)) });
const repository = () =>
  writeFiles(scratchDir(), {
    "negate/3/model.onnx": onnx("Neg", ["FP32", [-1, 1]]),
    "negate/config.pbtxt": "max_batch_size: 8\ndynamic_batching {}",
  });
const asking = (ask, options = {}) =>
  pipeline("asking", { input: z.number() }, (p, n) => p.step("ask", n, ask, options));
const twice = async (n, { infer }) => {
  const first = await infer(negate, x(n));
  return (await infer(negate, x(first.y.data[0] - 1))).y.data[0];
};

describeBackends("ctx.infer", (fresh) => {
  it("calls an undeclared model from a guard and a step, and records every call", async () => {
    const both = pipeline("both", { input: z.number() }, (p, n) =>
      p.step("ask", p.guard("check", n, twice), twice),
    );
    const metrics = createMetrics();
    const run = await (await deploy(fresh(), [both], { models: repository(), metrics })).submit(both, 1);
    expect(await run.result()).toBe(3);
    expect((await run.info()).models).toEqual([{ name: "negate", version: "3" }]);

    const [{ steps }] = (await run.profile()).jobs;
    const call = {
      kind: "infer",
      model: { name: "negate", version: "3", batchSize: 1 },
      bytesIn: 4,
      bytesOut: 4,
    };
    expect(steps).toMatchObject(
      ["check", "ask"].flatMap((step) => [{ step }, ...Array(2).fill({ step: `${step}/negate`, ...call })]),
    );
    expect(await metrics.text()).toContain('tensorlane_model_call_duration_seconds_count{model="negate"} 4');
  });
});

it("merges the calls of a step, and gives each its own rows", async () => {
  const runtime = createRuntime({ models: repository() });
  onTestFinished(() => runtime.close());
  const numbers = Array.from({ length: 24 }, (_, n) => n + 1);
  const many = asking((_, { infer }) =>
    Promise.all(numbers.map(async (n) => (await infer(negate, x(n))).y.data[0])),
  );
  const run = await runtime.submit(many, 0);
  expect(await run.result()).toEqual(numbers.map((n) => -n));
  const [{ steps }] = (await run.profile()).jobs;
  expect(Math.max(...steps.map(({ model }) => model?.batchSize ?? 0))).toBeGreaterThan(1);
});

it("lists a step's models without changing the fingerprint, and checks them at the start", async () => {
  const [listed, unlisted] = [asking(twice, { models: [negate] }), asking(twice)];
  expect([listed.models, unlisted.models]).toEqual([[negate], []]);
  expect(plan(listed).fingerprint).toBe(plan(unlisted).fingerprint);
  expect(() => asking(twice, { models: ["negate"] })).toThrow('Step "ask" needs models to be a list');

  const runtime = createRuntime({ pipelines: [listed], models: scratchDir() });
  onTestFinished(() => runtime.close());
  await expect(runtime.ready()).rejects.toThrow("negate");
});

describe("with a fake", () => {
  const down = () => new TensorlaneError("unavailable", "It is down.");
  function testing(definition, answer?, options = {}) {
    const models = answer ? [fakeModel(negate, answer)] : [];
    const runtime = createTestRuntime({ pipelines: [definition], models, ...options });
    onTestFinished(() => runtime.close({ timeout: 0 }));
    return runtime;
  }

  it("passes on parameters and the sequence", async () => {
    const options = { parameters: { top: 3 }, sequence: { id: 7, start: true } };
    const answer = vi.fn(({ x }) => ({ y: x }));
    const definition = asking((n, { infer }) => infer(negate, x(n), options));
    await testing(definition, answer).run(definition, 1);
    expect(answer).toHaveBeenCalledWith(x(1), expect.objectContaining(options));
  });

  it("fails the run for a model that has none, although the step catches that", async () => {
    const definition = asking((n, { infer }) => infer(negate, x(n)).catch(() => "hidden"));
    await expect(testing(definition).run(definition, 1)).rejects.toMatchObject({
      code: "invalid_config",
      step: "ask",
    });
  });

  it.each([
    [["negate", x(1)], "must give infer a model"],
    [[negate, { x: 1 }], 'Step "ask": model "negate" takes input "x" as FP32'],
    [[negate, x(1), { params: {} }], 'has no option "params"'],
  ])("refuses a wrong call (%#)", async (given, message) => {
    const definition = asking((_, { infer }) => infer(...given));
    await expect(testing(definition, ({ x }) => ({ y: x })).run(definition, 1)).rejects.toThrow(message);
  });

  it.each([
    ["does not await it", () => undefined, {}],
    ["times out", (call) => call, { timeout: 20 }],
  ])("cancels a call when its step %s, and refuses later ones", async (_, finish, options) => {
    const cancelled = gate<unknown>();
    let kept;
    const definition = asking((n, context) => finish((kept = context).infer(negate, x(n))), options);
    const answer = vi.fn((_, { signal }) => new Promise(() => void aborted(signal).then(cancelled.open)));
    const run = await testing(definition, answer).submit(definition, 1);
    await run.result().catch(() => {});
    expect(await cancelled.opened).toBeInstanceOf(TensorlaneError);
    expect((await run.profile()).jobs[0].steps[1]).toMatchObject({ step: "ask/negate", error: "cancelled" });
    await expect(kept.infer(negate, x(1))).rejects.toBeInstanceOf(TensorlaneError);
    expect(answer).toHaveBeenCalledOnce();
  });

  it.each(["live", "batch"])("repeats only the call that met an outage, in a %s run", async (priority) => {
    const seen = [];
    const definition = asking(twice);
    const runtime = testing(definition, ({ x }) => {
      if (seen.push(x.data[0]) === 2) throw down();
      return { y: x };
    });
    const run = await runtime.submit(definition, 5, { priority });
    expect(await run.result()).toBe(4);
    expect(seen).toEqual([5, 4, 4]);
    expect(await eventsOf(run)).toContainEqual(expect.objectContaining({ type: "run.waiting", step: "ask" }));
  });

  it("does not wait for an outage a second time, as a step", async () => {
    const definition = asking(twice);
    const runtime = testing(definition, () => Promise.reject(down()), { outageWait: 150 });
    await expect(runtime.run(definition, 1)).rejects.toMatchObject({ code: "unavailable", step: "ask" });
    expect(runtime.calls("ask")).toHaveLength(1);
  });

  it("parks a batch's job, although the step catches errors", async () => {
    const definition = asking((n, { infer }) =>
      infer(negate, x(n)).then(
        () => "answered",
        () => "hidden",
      ),
    );
    const answer = vi.fn(({ x }) => ({ y: x })).mockRejectedValueOnce(down());
    const runtime = testing(definition, answer);
    expect(await runtime.run(definition, 1, { priority: "batch" })).toBe("answered");
    expect(runtime.calls("ask")).toHaveLength(2);
  });

  it("fails at once in a fallback's first branch", async () => {
    const definition = pipeline("either", { input: z.number() }, (p, n) =>
      p.fallback(
        "either",
        (p) => p.step("ask", n, twice),
        () => "second",
      ),
    );
    const answer = vi.fn(() => Promise.reject(down()));
    expect(await testing(definition, answer).run(definition, 1)).toBe("second");
    expect(answer).toHaveBeenCalledOnce();
  });
});
