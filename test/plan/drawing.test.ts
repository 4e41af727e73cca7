import { expect, it } from "vitest";
import * as z from "zod";
import { pipeline, plan } from "../../src/index.js";
import { graphOf } from "../../src/pipeline/graph.js";
import { drawMermaid, drawText } from "../../src/plan/drawing.js";

const one = () => 1;
const input = z.any();
const callee = pipeline("callee", { input, limits: { default: { concurrency: 1 } } }, (p, { n }) =>
  p.step("use", [n, p.step("get", n, one, { checkpoint: true })], one),
);
const nested = pipeline("nested", { input }, (p, { n }) => {
  const round = (p, state) =>
    p.wait("<ok>", [n, p.sleep("rest", "1h", state)], { answer: input, timeout: 500 });
  const state = p.loop("refine", n, round, { until: one, max: 5 });
  return p.when("if", state, one, (p) => p.call("call", callee, { n }), one);
});
const textOf = (drawn) => drawText(graphOf(drawn), plan(drawn)).split("\n").slice(2).join("\n");

it("lists child plans, with their lanes and what they store", () => {
  expect(textOf(nested)).toMatchInlineSnapshot(`
    "stage 1: $input, lane default
      stores: input.n

    stage 2: refine, lane default, after 1
      refine (loop, max 5)
        each round:
          stage 2.1: refine, lane default
            stores: refine/$round.state
          stage 2.2: refine/rest, lane default, holds no worker, after 2.1
            refine/rest (sleep 1h)
            stores: refine/rest
          stage 2.3: refine/<ok>, lane default, holds no worker, after 2.2
            refine/<ok> (wait, up to 500ms)
            stores: refine/<ok>
          stage 2.4: refine/$output, lane default, after 2.3
      stores: refine

    stage 3: if, lane default, after 2
      if (when)
        then:
          stage 3.1: if/$input, lane default
          stage 3.2: if/call, lane default, after 3.1
            if/call (call callee)
              inside:
                stage 3.2.1: if/call/get, lane default+callee.default
                  if/call/get (step, checkpoint)
                  stores: if/call/input.n, if/call/get
                stage 3.2.2: if/call/use, lane default+callee.default, after 3.2.1
                  if/call/use (step)
            stores: if/call
          stage 3.3: if/$output, lane default, after 3.2
        otherwise:
          stage 3.1: if/$input, lane default
      stores: if

    stage 4: $output, lane default, after 3"
  `);
});

it("names items and branches, and keeps a loop or group with no cut in its stage", () => {
  const gpu = (p) => p.step("run", {}, one, { lane: "gpu" });
  const plain = (p) => p.group("group", (p) => p.step("run", {}, one));
  const drawn = pipeline("drawn", { input }, (p, { n }) => {
    const list = p.loop("plain", 0, plain, { until: one, max: n });
    return p.map("each", list, (p, item) =>
      p.split("trial", item, { next: { weight: 1, run: (p) => p.fallback("try", gpu, one) } }),
    );
  });
  expect(textOf(drawn)).toMatchInlineSnapshot(`
    "stage 1: plain, lane default
      plain (loop)
        plain/group (group)
          plain/group/run (step)
      stores: plain

    stage 2: each, lane default, after 1
      each (map)
        each item:
          stage 2.1: each, lane default
            stores: each/$item
          stage 2.2: each/trial, lane default, after 2.1
            each/trial (split)
              branch next:
                stage 2.2.1: each/trial/$input, lane default
                stage 2.2.2: each/trial/next/try, lane default, after 2.2.1
                  each/trial/next/try (fallback)
                    first:
                      stage 2.2.2.1: each/trial/next/try/run, lane gpu
                        each/trial/next/try/run (step)
                    if that fails:
                      stage 2.2.2.1: each/trial/next/try/$input, lane default
                  stores: each/trial/next/try
                stage 2.2.3: each/trial/$output, lane default, after 2.2.2
            stores: each/trial
          stage 2.3: each/$output, lane default, after 2.2
      stores: each

    stage 3: $output, lane default, after 2"
  `);
});

it("nests subgraphs in Mermaid", () => {
  expect(drawMermaid(graphOf(nested), plan(nested))).toMatchInlineSnapshot(`
    "flowchart TD
      input([input])
      subgraph s1 ["stage 2: refine, lane default"]
        n0["refine (loop, max 5)"]
        subgraph s1b0 ["each round"]
          subgraph s1b0s1 ["stage 2.2: refine/rest, lane default, holds no worker"]
            s1b0n0{{"refine/rest (sleep 1h)"}}
            s1b0s1v[("stores: refine/rest")]
          end
          subgraph s1b0s2 ["stage 2.3: refine/#60;ok#62;, lane default, holds no worker"]
            s1b0n1{{"refine/#60;ok#62; (wait, up to 500ms)"}}
            s1b0s2v[("stores: refine/#60;ok#62;")]
          end
        end
        s1v[("stores: refine")]
      end
      subgraph s2 ["stage 3: if, lane default"]
        n1["if (when)"]
        subgraph s2b0 ["then"]
          subgraph s2b0s1 ["stage 3.2: if/call, lane default"]
            s2b0n0["if/call (call callee)"]
            subgraph s2b0s1b0 ["inside"]
              subgraph s2b0s1b0s0 ["stage 3.2.1: if/call/get, lane default+callee.default"]
                s2b0s1b0n0["if/call/get (step, checkpoint)"]
                s2b0s1b0s0v[("stores: if/call/input.n, if/call/get")]
              end
              subgraph s2b0s1b0s1 ["stage 3.2.2: if/call/use, lane default+callee.default"]
                s2b0s1b0n1["if/call/use (step)"]
              end
            end
            s2b0s1v[("stores: if/call")]
          end
        end
        subgraph s2b1 ["otherwise"]
          s2b1s0["stage 3.1: if/$input, lane default"]
        end
        s2v[("stores: if")]
      end
      input --> n0
      n0 --> n1
      input --> n1
      n0 --> s1b0n0
      input --> s1b0n1
      s1b0n0 --> s1b0n1
      s1b0n1 -. next round .-> n0
      input --> s2b0n0
      s2b0n0 --> s2b0s1b0n0
      s2b0n0 --> s2b0s1b0n1
      s2b0s1b0n0 --> s2b0s1b0n1"
  `);
});
