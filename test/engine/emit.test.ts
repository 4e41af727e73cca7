import { expect, it } from "vitest";
import * as z from "zod";
import { model, pipeline, Tensor, TensorlaneError, tensor } from "../../src/index.js";
import { createTestRuntime, fakeModel } from "../../src/testing/index.js";
import { deploy, describeBackends, eventsOf, outline } from "../support/backends.js";

const none = { input: z.unknown() };
const retry = { attempts: 3 };
const thrower = (error: Error) => () => {
  throw error;
};
const EMITS = [
  ["throws", thrower(new Error("no such field")), "step_failed", "failed: no such field"],
  ["rejects", () => Promise.reject(new Error("too late")), "step_failed", "failed: too late"],
  ["throws unavailable", thrower(new TensorlaneError("unavailable", "down")), "step_failed", "failed: down"],
  ["gives a Map", () => new Map(), "not_portable", "has a Map at value"],
];

describeBackends("an emit that fails", (fresh) => {
  it.each(EMITS)("ends the run, and repeats nothing, if it %s", async (_, emit, code, words) => {
    const calls = [];
    const charge = (p, options) => p.step("charge", {}, (_, { runId }) => calls.push(runId), options);
    const inner = pipeline("inner", none, (p) => charge(p, { emit }));
    const shapes = {
      charge: (p) => charge(p, { emit, retry }),
      "try/charge": (p) =>
        p.fallback(
          "try",
          (p) => charge(p, { emit }),
          (p) => p.step("again", {}, (_, { runId }) => calls.push(runId)),
        ),
      "each/charge": (p) => p.map("each", [1], (p) => charge(p, { emit }), { retry, onError: "collect" }),
      "spread/charge": (p) =>
        p.map("spread", [1], (p) => charge(p, { emit }), { spread: true, onError: "collect" }),
      "call/charge": (p) => p.call("call", inner, {}, { retry }),
      map: (p) => p.map("map", [1], (p) => charge(p), { emit, retry }),
      join: (p) => p.map("join", [1], (p) => charge(p), { emit, spread: true }),
    };
    const pipelines = Object.values(shapes).map((shape, index) => pipeline(`shape${index}`, none, shape));
    const runtime = await deploy(fresh(), pipelines);
    for (const [index, step] of Object.keys(shapes).entries()) {
      for (const priority of ["live", "batch"]) {
        const run = await runtime.submit(pipelines[index], {}, { priority });
        const events = await eventsOf(run);
        const error = { code, step, message: expect.stringContaining(words) };
        expect(events.at(-1)).toMatchObject({ type: "run.failed", error });
        expect(outline(events).filter((line) => line === `step.failed ${step}`)).toHaveLength(1);
        expect(calls.filter((id) => id === run.id)).toHaveLength(1);
      }
    }
  });

  it("is not hidden by a fallback when ctx.emit is given a Map", async () => {
    const hiding = pipeline("hiding", none, (p) =>
      p.fallback(
        "try",
        (p) => p.step("show", {}, (_, { emit }) => emit(new Map())),
        () => "hidden",
      ),
    );
    await expect((await deploy(fresh(), [hiding])).run(hiding, {})).rejects.toMatchObject({
      code: "not_portable",
      step: "try/show",
    });
  });
});

it("calls a model once when its emit throws, or a streamed part cannot be logged", async () => {
  const echo = model("echo", { inputs: { x: tensor("FP32", [1]) }, outputs: { x: tensor("FP32", [1]) } });
  const x = new Tensor("FP32", [1], Float32Array.of(1));
  const guarded = (name, call) =>
    pipeline(name, none, (p) => p.fallback("try", call, () => "hidden", { retry }));
  const emit = thrower(new Error("no such field"));
  const inferring = guarded("inferring", (p) => p.infer("ask", echo, { x }, { emit, retry }));
  const streaming = guarded("streaming", (p) =>
    p.stream("listen", echo, { x }, { map: () => new Map(), reduce: () => 1, retry }),
  );
  const runtime = createTestRuntime({
    pipelines: [inferring, streaming],
    models: [fakeModel(echo, (inputs) => inputs)],
  });
  await expect(runtime.run(inferring, {})).rejects.toMatchObject({ code: "step_failed", step: "try/ask" });
  await expect(runtime.run(streaming, {})).rejects.toMatchObject({
    code: "not_portable",
    step: "try/listen",
  });
  expect([runtime.calls("try/ask").length, runtime.calls("try/listen").length]).toEqual([1, 1]);
  await runtime.close();
});
