import { expect, it } from "vitest";
import * as z from "zod";
import { createRuntime, model, pipeline, plan, tensor } from "../../src/index.js";

const input = z.object({ list: z.array(z.number()), n: z.number() });
const define = (build) => () => pipeline("test", { input }, build);
const one = () => 1;

it.each([
  [
    "arithmetic on a reference",
    (_, { n }) => n + 1,
    "input.n is a reference to a value that does not exist yet",
  ],
  ["a reference in a string", (_, { n }) => `${n}`, "cannot be used as a string or number"],
  ["spreading a reference", (_, all) => ({ ...all }), "cannot be enumerated or spread"],
  ["looping over a reference", (_, { list }) => [...list], "loop over it with p.map"],
  ["JSON of a reference", (_, all) => JSON.stringify(all), "cannot be enumerated"],
  ["an async builder", async () => 1, "must not be async"],
  ["a repeated name", (p) => [p.step("a", {}, one), p.step("a", {}, one)], 'Two steps are named "a"'],
  ["a slash in a name", (p) => p.step("a/b", {}, one), "cannot name a step"],
  ["a missing function", (p) => p.step("a", one), "lacks a function"],
  ["a misspelt option", (p) => p.step("a", {}, one, { checkPoint: true }), 'has no option "checkPoint"'],
  ["zero attempts", (p) => p.step("a", {}, one, { retry: { attempts: 0 } }), "needs retry to be"],
  [
    "a misspelt backoff",
    (p) => p.step("a", {}, one, { retry: { attempts: 2, delay: 5 } }),
    'has no option "delay"',
  ],
  ["an emit that is no function", (p) => p.step("a", {}, one, { emit: true }), "needs emit to be a function"],
  [
    "a lane on a branch",
    (p, { n }) => p.split("s", n, { a: { weight: 1, run: one, lane: "gpu" } }),
    'has no option "lane"',
  ],
  [
    "a misspelt sequence",
    (p, { n }) => p.infer("i", undefined, {}, { sequence: { id: n, first: true } }),
    'has no option "first"',
  ],
  ["a lane with a space", (p) => p.step("a", {}, one, { lane: "big gpu" }), "cannot name a lane"],
  ["weights of zero", (p, { n }) => p.split("s", n, { a: { weight: 0, run: one } }), "at least one above 0"],
  ["a call of something else", (p) => p.call("c", one, {}), "Expected a pipeline, but got a function"],
  [
    "a misspelt output",
    (p) =>
      p.infer(
        "i",
        model("m", { inputs: { x: tensor("FP32", [1]) }, outputs: { colour: tensor("FP32", [3]) } }),
        {},
      ).color,
    'Step "i" has no output "color". Its model gives "colour".',
  ],
  ["a model by name", (p) => p.infer("i", "resnet", {}), "needs a model declared with model("],
  [
    "the outer builder in a map",
    (p, { list }) => p.map("m", list, () => p.step("a", {}, one)),
    "not the current one",
  ],
  [
    "a nested guard",
    (p, { list }) => p.map("m", list, (p) => p.guard("g", {}, one)),
    'Guard "m/g" is not at the top level',
  ],
  [
    "a reference that escapes its map",
    (p, { list }) => {
      let escaped;
      p.map("m", list, (_, item) => (escaped = item));
      return p.step("a", { escaped }, one);
    },
    "m's item is used outside the builder function",
  ],
])("explains %s", (_, build, message) => {
  expect(define(build)).toThrow(
    expect.objectContaining({ code: "invalid_definition", message: expect.stringContaining(message) }),
  );
});

const same = (_, state) => state;
const rounds = { until: one, max: 3 };
const answer = z.boolean();

it.each([
  [(p) => p.loop("l", 0, same), 'Step "l" needs max, the most rounds'],
  [
    (p) => p.loop("l", 0, same, { until: one, max: Number.POSITIVE_INFINITY }),
    "to 1,000,000, but got Infinity",
  ],
  [(p) => p.loop("l", 0, same, { until: one, max: 0 }), "but got 0"],
  [(p) => p.loop("l", 0, same, { max: 3 }), "needs until, such as"],
  [(p, { n }) => p.loop("l", 0, same, { max: 3, until: n }), "needs until, such as"],
  [(p) => p.loop("l", 0, same, { ...rounds, onMax: "stop" }), 'needs onMax to be "fail" or "return"'],
  [(p) => p.loop("l", 0, same, { ...rounds, while: one }), 'has no option "while"'],
  [(p) => p.loop("l", 0, undefined, rounds), "lacks a function"],
  [(p) => p.loop("l", 0, (_p, _state, round) => round + 1, rounds), "l's round is a reference"],
  [(p) => p.loop("l", 0, () => p.step("a", {}, one), rounds), "not the current one"],
  [(p) => p.loop("l", 0, (p) => p.guard("g", {}, one), rounds), 'Guard "l/g" is not at the top level'],
  [(p) => p.group("g", (p) => p.guard("g", {}, one)), 'Guard "g/g" is not at the top level'],
  [(p) => p.group("g", one, { spread: true }), 'has no option "spread"'],
  [(p) => p.wait("w", {}), 'Step "w" needs a zod schema for its answer'],
  [(p) => p.wait("w", {}, { answer: { type: "boolean" } }), "needs a zod schema for its answer"],
  [(p) => p.wait("w", {}, { answer, timeout: "2 days" }), 'but got "2 days". Give a number of milliseconds'],
  [(p) => p.wait("w", {}, { answer, timeout: 0 }), "needs a timeout above 0"],
  [(p) => p.wait("w", {}, { answer, key: "" }), "needs a key of 1 to 200"],
  [(p) => p.wait("w", {}, { answer, default: false }), 'has no option "default"'],
  [(p, { list }) => p.map("m", list, (p) => p.wait("w", {}, { answer, key: "k" })), 'Step "m/w" repeats'],
  [
    (p) => p.loop("l", 0, (p) => p.group("g", (p) => p.wait("w", {}, { answer, key: 1 })), rounds),
    "constant key",
  ],
  [(p) => p.sleep("s"), 'Step "s" needs a duration'],
  [(p) => p.sleep("s", "30"), 'but got "30"'],
  [(p) => p.sleep("s", "4000d"), "up to 10 years"],
  [(p) => p.sleep("s", 1, 0, { timeout: 5 }), 'has no option "timeout"'],
  [(p) => p.step("a", {}, one, { timeout: "soon" }), "needs a timeout above 0"],
  [(p) => p.step("a", {}, one, { retry: { attempts: 2, backoff: "1w" } }), "needs retry to be"],
])("explains a wrong group, loop, wait or sleep: %#", (build, message) => {
  expect(define(build)).toThrow(
    expect.objectContaining({ code: "invalid_definition", message: expect.stringContaining(message) }),
  );
});

it("refuses a cut inside more than 32 nodes", () => {
  const nest = (p, depth) => (depth === 0 ? p.sleep("s", 1) : p.group("g", (p) => nest(p, depth - 1)));
  expect(plan(define((p) => nest(p, 32))()).stages[1].kind).toBe("group");
  expect(() => plan(define((p) => nest(p, 33))())).toThrow("flatten the pipeline");
});

it("explains a reference that a step closes over", async () => {
  const runtime = createRuntime();
  for (const use of [(all) => all.n, (all) => all]) {
    const leaky = pipeline(`leaky${String(use).length}`, { input }, (p, all) =>
      p.step("a", {}, () => use(all)),
    );
    await expect(runtime.run(leaky, { list: [], n: 1 })).rejects.toThrow(
      "A step gets its values through its arguments",
    );
  }
  await runtime.close();
});

it("hands out references that are neither callable nor thenable", () => {
  pipeline("test", { input }, (_, all) => {
    expect(() => all.list.map(one)).toThrow("is not a function");
    expect(all.then).toBeUndefined();
  });
  expect.assertions(2);
});

it.each([
  [() => pipeline("a:b", { input }, one), "cannot name a pipeline"],
  [() => pipeline("a", {}, one), "needs a zod schema"],
  [() => pipeline("a", { input, retention: { success: 5000 } as never }, one), 'has no option "success"'],
  [
    () => pipeline("a", { input, limits: { default: { rate: { max: 1, per: 1, burst: 5 } as never } } }, one),
    'has no option "burst"',
  ],
  [() => pipeline("a", { input, onEnd: {} as never }, one), "must be a function"],
  [() => pipeline("a", { input, retention: 60 }, one), "at least 1000"],
  [() => pipeline("a", { input, onend: one }, one), 'has no option "onend"'],
  [() => pipeline("a", { input, limits: { concurrency: 2 } }, one), "takes limits by lane"],
  [() => pipeline("a", { input, limits: { default: { rate: 5 } } }, one), "whole numbers above 0"],
  [() => model("../a", { inputs: {}, outputs: {} }), "cannot name a model"],
  [() => model("a", { inputs: { x: "FP32" }, outputs: {} }), "with tensor(datatype, shape)"],
  [() => model("a", { inputs: {}, outputs: {}, transport: "rest" }), 'transport to be "stream" or "unary"'],
  [() => tensor("float32", [1]), "needs one of"],
])("refuses %s", (declare, message) => expect(declare).toThrow(message));

it("explains a reference that a step takes from its closure", async () => {
  const closed = pipeline("closed", { input: z.object({}) }, (p, all) => p.step("a", {}, () => "n" in all));
  const runtime = createRuntime();
  await expect(runtime.run(closed, {})).rejects.toThrow("A step gets its values through its arguments");
  await runtime.close();
});

it("refuses the config file's redis, with which it would quietly not be durable", () => {
  expect(() => createRuntime({ redis: "localhost:6379" })).toThrow("backend: redis(url)");
});
