import { describe, expect, it } from "vitest";
import * as z from "zod";
import { model, pipeline, plan, tensor } from "../../src/index.js";
import { graphOf } from "../../src/pipeline/graph.js";
import { drawMermaid, drawText } from "../../src/plan/drawing.js";

const input = z.object({ n: z.number() });
const one = () => 1;

/** Each stage as "nodes <- the stages it waits for". */
function stagesOf(build, options?) {
  const { stages } = plan(pipeline("test", { input }, build), options);
  return stages.map(({ name, nodes, after }) => `${nodes.join("+") || name} <- ${after.join(",")}`);
}

const diamond = (optionsOf) => (p) => {
  const a = p.step("a", {}, one, optionsOf.a);
  const [b, c] = ["b", "c"].map((name) => p.step(name, { a }, one, optionsOf[name]));
  return p.step("d", { b, c }, one, optionsOf.d);
};

describe("stages", () => {
  it.each([
    ["no cut", {}, ["a+b+c+d <- "]],
    ["a checkpoint", { a: { checkpoint: true } }, ["a <- ", "b+c+d <- 0"]],
    ["a checkpoint on one side", { b: { checkpoint: true } }, ["a+b+c <- ", "d <- 0"]],
    ["a checkpoint on the last node", { d: { checkpoint: true } }, ["a+b+c+d <- "]],
    [
      "a lane that the graph leaves and comes back from",
      { b: { lane: "gpu" } },
      ["a+c <- ", "b <- 0", "d <- 1"],
    ],
    [
      "two lanes side by side",
      { b: { lane: "x" }, c: { lane: "y" } },
      ["a <- ", "b <- 0", "c <- 0", "d <- 1,2"],
    ],
  ])("cuts a diamond with %s", (_, options, expected) =>
    expect(stagesOf(diamond(options))).toEqual(expected),
  );

  it("makes a stage of every top-level node when not fused", () => {
    expect(stagesOf(diamond({}), { fuse: false })).toEqual(["a <- ", "b <- 0", "c <- 0", "d <- 1,2"]);
  });

  it("adds stages for input and output only where no one stage is first or last", () => {
    expect(stagesOf(one)).toEqual(["$input <- "]);
    expect(stagesOf((p) => p.map("m", [1], one, { spread: true }))).toEqual([
      "$input <- ",
      "m <- 0",
      "$output <- 1",
    ]);
    expect(stagesOf((p) => [p.step("a", {}, one), p.step("b", {}, one, { lane: "gpu" })])).toEqual([
      "$input <- ",
      "a <- 0",
      "b <- 0",
      "$output <- 1,2",
    ]);
  });

  it("keeps a called pipeline's own cuts", () => {
    const inner = pipeline("inner", { input }, diamond({ a: { checkpoint: true }, b: { lane: "gpu" } }));
    expect(stagesOf((p, all) => p.call("sub", inner, all))).toEqual([
      "$input <- ",
      "sub <- 0",
      "$output <- 1",
    ]);
  });
});

describe("the fingerprint", () => {
  const net = (name, shape = [1]) => model(name, { inputs: { x: tensor("FP32", shape) }, outputs: {} });
  const fingerprint = ({
    options = {},
    name = "a",
    field = "n",
    run = one,
    node = {},
    called = net("net"),
    scale = 1,
  }) =>
    plan(
      pipeline("test", { input, ...options }, (p, all) =>
        p.infer("b", called, { x: p.step(name, { value: all[field], scale }, run, node) }),
      ),
    ).fingerprint;

  it.each([
    { run: () => 2 },
    { scale: 2 },
    { options: { input: z.object({ n: z.string() }), retention: 5000 } },
    { node: { retry: { attempts: 2 }, timeout: 5, emit: one } },
  ])("ignores %o", (change) => expect(fingerprint(change)).toBe(fingerprint({})));

  it.each([
    { name: "renamed" },
    { field: "other" },
    { options: { version: 2 } },
    { node: { checkpoint: true } },
    { node: { lane: "gpu" } },
    { called: net("other") },
    { called: net("net", [2]) },
  ])("changes with %o", (change) => expect(fingerprint(change)).not.toBe(fingerprint({})));
});

describe("drawings", () => {
  const drawn = pipeline("drawn", { input }, (p, { n }) => {
    const made = p.step('say "<b>"', { n }, () => ({ list: [1], rest: 2 }), { checkpoint: true });
    return p.map("each", made.list, (p) => p.step("work", { n }, one), { lane: "gpu" });
  });

  it("lists stages, nodes and what is stored", () => {
    expect(drawText(graphOf(drawn), plan(drawn)).split("\n").slice(2)).toEqual([
      'stage 1: say "<b>", lane default',
      '  say "<b>" (step, checkpoint)',
      '  stores: say "<b>".list, input.n',
      "",
      "stage 2: each, lane gpu, after 1",
      "  each (map)",
      "    each/work (step)",
    ]);
  });

  it("keeps names as text in Mermaid", () => {
    const lines = drawMermaid(graphOf(drawn), plan(drawn)).split("\n");
    expect(lines).toContain('    n0["say #34;#60;b#62;#34; (step, checkpoint)"]');
    expect(lines.slice(-3)).toEqual(["  input --> n0", "  n0 --> n1", "  input --> n1"]);
  });
});
