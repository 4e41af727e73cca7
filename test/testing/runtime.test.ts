import { expect, it, onTestFinished } from "vitest";
import * as z from "zod";
import { blob, model, pipeline, resource, Tensor, tensor } from "../../src/index.js";
import { createTestRuntime, fakeModel } from "../../src/testing/index.js";
import { eventsOf, outline } from "../support/backends.js";

const vector = tensor("FP32", [-1]);
const doubler = model("doubler", { inputs: { x: vector }, outputs: { y: vector } });
const of = (...values) => new Tensor("FP32", [values.length], Float32Array.from(values));
const doubles = fakeModel(doubler, ({ x }) => ({ y: of(...x.data.map((value) => 2 * value)) }));
const none = { input: z.object({}) };

const doubling = pipeline("doubling", { input: z.array(z.number()) }, (p, numbers) => {
  const list = p.step("list", numbers, (numbers) => numbers, { checkpoint: true });
  return p.map("each", list, (p, number) => {
    const { y } = p.infer("double", doubler, { x: p.step("pack", number, (number) => of(number)) });
    return p.step("read", y, (y) => y.data[0], { retry: { attempts: 2 } });
  });
});

function testing(definition, options = {}) {
  const runtime = createTestRuntime({ pipelines: [definition], ...options });
  onTestFinished(() => runtime.close({ timeout: 0 }));
  return runtime;
}

/** Under a fallback and a retry, neither of which may hide what the runtime finds. */
function shielded(build) {
  return pipeline("shielded", none, (p) =>
    p.fallback("try", build, () => "hidden", { retry: { attempts: 3 } }),
  );
}

it("answers a model's calls with a function, and keeps their inputs", async () => {
  const runtime = testing(doubling, { models: [doubles] });
  expect(await runtime.run(doubling, [1, 2])).toEqual([2, 4]);
  expect(runtime.calls("each/double")).toEqual([{ x: of(1) }, { x: of(2) }]);
});

it("streams the replies of a generator", async () => {
  const streaming = pipeline("streaming", none, (p) =>
    p.stream("count", doubler, { x: of(0) }, { map: ({ y }) => y.data[0] }),
  );
  const counts = fakeModel(doubler, async function* () {
    yield* [{ y: of(1) }, { y: of(2) }];
  });
  expect(await testing(streaming, { models: [counts] }).run(streaming, {})).toEqual([1, 2]);
  await expect(testing(doubling, { models: [counts] }).run(doubling, [1])).rejects.toThrow("only p.stream");
});

it.each([
  [() => ({ y: new Tensor("INT32", [1], Int32Array.of(1)) }), "contract_mismatch"],
  [() => undefined, "contract_mismatch"],
  [() => Promise.reject(new Error("out of memory")), "model_failed"],
])("fails as the real model's call would (%#)", async (answer, code) => {
  const runtime = testing(doubling, { models: [fakeModel(doubler, answer)] });
  await expect(runtime.run(doubling, [1])).rejects.toMatchObject({ code, step: "each/double" });
});

it("fails at once on a model that is not faked, if it is reached", async () => {
  const calling = shielded((p) => p.infer("call", doubler, { x: of(1) }));
  const runtime = testing(calling);
  await expect(runtime.run(calling, {})).rejects.toMatchObject({
    code: "invalid_config",
    step: "try/call",
    message: expect.stringContaining('"doubler" is not faked'),
  });
  expect(runtime.calls("try/call")).toHaveLength(1);
  expect(await testing(doubling).run(doubling, [])).toEqual([]);
});

it("gives resources the fakes and their files", async () => {
  const made = resource(async ({ infer, file }) => [
    ...(await infer(doubler, { x: of(4) })).y.data,
    ...(await file(doubler, "words.txt")),
  ]);
  const using = pipeline("using", { ...none, resources: { made } }, (p) =>
    p.step("use", {}, (_, { resources }) => resources.made),
  );
  const withFile = fakeModel(doubler, () => ({ y: of(8) }), { files: { "words.txt": Uint8Array.of(9) } });
  expect(await testing(using, { models: [withFile] }).run(using, {})).toEqual([8, 9]);
  await expect(testing(using, { models: [doubles] }).run(using, {})).rejects.toThrow('no file "words.txt"');
  await expect(testing(using).run(using, {})).rejects.toThrow("is not faked");
});

it("replaces a step, a model call, a map or a guard, in a called pipeline too", async () => {
  const outer = pipeline("outer", none, (p) => {
    p.guard("check", {}, () => 1);
    return p.call("inner", doubling, [1, 2]);
  });
  const run = (steps) => testing(outer, { steps }).run(outer, {});
  expect(await run({ "inner/each/double": ({ x }) => ({ y: x }), "inner/list": () => [7] })).toEqual([7]);
  expect(await run({ "inner/each": (list) => list.length })).toBe(2);
  expect(await run({ check: (_, { finish }) => finish("early") })).toBe("early");
});

it.each([
  [{ steps: { "each/reed": () => 1 } }, 'The nearest is "each/read"'],
  [{ faults: [{ step: "lst", error: "unavailable" }] }, 'The nearest is "list"'],
  [{ faults: [{ step: "list", crash: true }] }, '"before" or "after"'],
  [{ faults: [{ step: "list", error: "unavailable", times: 0 }] }, "times of 1 or more"],
  [{ steps: { read: () => 1 } }, 'The nearest is "each/read"'],
  [{ steps: { list: [1] } }, "must be a function"],
  [{ fault: [] }, 'no option "fault". The nearest is "faults"'],
  [{ faults: { step: "list", error: "unavailable" } }, "faults must be a list"],
  [{ resources: { db: () => 1 } }, 'There is no resource "db".'],
  [{ models: { double: () => 1 } }, "a list of fakeModel"],
  [{ models: [fakeModel("double", () => 1)] }, "not its name"],
  [{ pipelines: undefined }, "the pipelines under test"],
])("refuses a fake or a fault that could never apply (%#)", (options, message) => {
  expect(() => testing(doubling, options)).toThrow(message);
});

it("injects an error for some tries of one item", async () => {
  const fault = { step: "each/read", index: [1], error: new Error("planned") };
  expect(await testing(doubling, { models: [doubles], faults: [fault] }).run(doubling, [1, 2])).toEqual([
    2, 4,
  ]);

  const runtime = testing(doubling, { models: [doubles], faults: [{ ...fault, times: 2 }] });
  expect(await runtime.run(doubling, [1])).toEqual([2]);
  await expect(runtime.run(doubling, [1, 2])).rejects.toMatchObject({
    code: "step_failed",
    message: "planned",
  });
});

it("injects an outage, which the run waits out", async () => {
  const faults = [{ step: "each/double", error: "unavailable" }];
  const run = await testing(doubling, { models: [doubles], faults }).submit(doubling, [1]);
  expect(await run.result()).toEqual([2]);
  expect(outline(await eventsOf(run))).toContain("run.waiting each/double");
});

it.each([
  ["before", 1],
  ["after", 2],
])("repeats only the stage of a crash %s a step", async (crash, reads) => {
  const runtime = testing(doubling, { models: [doubles], faults: [{ step: "each/read", crash }] });
  const run = await runtime.submit(doubling, [1]);
  expect(await run.result()).toEqual([2]);
  expect(["list", "each/pack", "each/read"].map((step) => runtime.calls(step).length)).toEqual([1, 2, reads]);
  expect(await eventsOf(run)).toContainEqual(expect.objectContaining({ type: "stage.retried", attempt: 2 }));
});

it("gives up a stage that always crashes", async () => {
  const faults = [{ step: "list", crash: "before", times: Number.POSITIVE_INFINITY }];
  await expect(testing(doubling, { faults }).run(doubling, [])).rejects.toMatchObject({
    code: "worker_crashed",
  });
});

it.each([
  ["value.list.0", ({ list }) => list.sort((a, b) => a - b)],
  ["value.list.2", ({ list }) => list.push(3)],
  ["value.tensor.data", ({ tensor }) => tensor.data.fill(0)],
  ["value.buffer", ({ buffer }) => buffer.writeUInt8(9)],
  ["value.date", ({ date }) => date.setTime(5)],
  ["value.absent", (value) => delete value.absent],
  ["value.list.1", ({ list }) => list.pop().throws()],
])("names the argument %s that a step changed", async (field, change) => {
  const make = () => ({
    list: [2, 1],
    tensor: of(1),
    buffer: Buffer.of(1),
    date: new Date(1),
    absent: undefined,
  });
  const changing = shielded((p) => {
    const value = p.step("make", {}, make);
    p.step("innocent", { value }, () => new Promise((resolve) => setImmediate(resolve)));
    return p.step("guilty", { value }, ({ value }) => void change(value));
  });
  await expect(testing(changing).run(changing, {})).rejects.toMatchObject({
    step: "try/guilty",
    message: expect.stringContaining(`changed its argument "${field}"`),
  });
});

it("notices a change to a blob's bytes, and lets a constant be anything", async () => {
  const reading = pipeline("reading", { input: z.object({ file: blob(), fill: z.boolean() }) }, (p, input) =>
    p.step("read", { input, pattern: /a/, nan: Number.NaN }, async ({ input: { file, fill }, pattern }) => {
      const bytes = await file.bytes();
      return pattern.test(new TextDecoder().decode(fill ? bytes.fill(0) : bytes));
    }),
  );
  const runtime = testing(reading);
  expect(await runtime.run(reading, { file: Buffer.from("a"), fill: false })).toBe(true);
  await expect(runtime.run(reading, { file: Buffer.from("a"), fill: true })).rejects.toThrow('"input.file"');
});

it("refuses a value that could not cross a cut, though none follows", async () => {
  const mapping = shielded((p) =>
    p.step(
      "size",
      p.step("make", {}, () => ({ seen: new Map() })),
      () => 1,
    ),
  );
  await expect(testing(mapping).run(mapping, {})).rejects.toMatchObject({
    code: "not_portable",
    step: "try/make",
    message: expect.stringContaining("seen"),
  });
});

it("times out a step that calls a fake model without end", async () => {
  const refine = async (_, { infer }) => {
    for (;;) await infer(doubler, { x: of(1) });
  };
  const endless = pipeline("endless", none, (p) =>
    p.step("refine", {}, refine, { models: [doubler], timeout: 20 }),
  );
  const runtime = createTestRuntime({ pipelines: [endless], models: [doubles] });
  onTestFinished(() => runtime.close());
  await expect(runtime.run(endless, {})).rejects.toMatchObject({ code: "deadline_exceeded" });
});
