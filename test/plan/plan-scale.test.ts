import { createHash } from "node:crypto";
import { expect, it } from "vitest";
import * as z from "zod";
import { pipeline, plan } from "../../src/index.js";
import { graphOf } from "../../src/pipeline/graph.js";
import { describePlan } from "../../src/plan/description.js";
import { drawMermaid, drawText } from "../../src/plan/drawing.js";
import { layOut } from "../../src/plan/layout.js";
import { manifestOf } from "../../src/plan/manifest.js";

const one = () => 1;
const define = (build) => pipeline("large", { input: z.any() }, build);

function randomPipeline(seed: number) {
  let state = seed;
  const below = (n: number) => (state = (state * 48271) % 2147483647) % n;
  const [size, reach, cutEvery, guardEvery] = [below(150), 1 + below(80), 2 + below(8), 3 + below(60)];
  return define((p, input) => {
    const refs = [input];
    const pick = () => {
      const ref = refs[Math.max(0, refs.length - 1 - below(reach))];
      return [ref, ref.a, ref.a.b, ref.c][below(4)];
    };
    for (let n = 0; n < size; n++) {
      const args = Array.from({ length: below(4) }, pick);
      const cuts = { checkpoint: below(cutEvery) === 0, lane: ["gpu", "io"][below(cutEvery * 2)] };
      if (below(guardEvery) === 0) refs.push(p.guard(`n${n}`, args, one, cuts));
      else if (below(6) > 0) refs.push(p.step(`n${n}`, args, one, cuts));
      else
        refs.push(
          p.map(`n${n}`, args, (p, item) => p.step("in", [item, pick()], one), {
            ...cuts,
            spread: below(2) === 0,
          }),
        );
    }
    return [pick(), pick()];
  });
}

it("keeps the stages, stored keys, fingerprints and drawings that queued runs and users rely on", () => {
  const hash = createHash("sha256");
  for (let seed = 1; seed <= 40; seed++) {
    const random = randomPipeline(seed * 7919);
    const graph = graphOf(random);
    for (const fuse of [true, false]) {
      const planned = plan(random, { fuse });
      const layout = layOut(graph.body, planned.stages).map(({ nodes, last, loads, stores, successors }) => [
        nodes.map((node) => node.path),
        last,
        loads,
        stores,
        successors,
      ]);
      const shown = [
        describePlan(manifestOf(graph), planned.stages),
        drawText(graph, planned),
        drawMermaid(graph, planned),
      ];
      // Child plans are later than 0.1.0.
      const asReleased = (_, part) =>
        part?.spread === true && part.lane ? { ...part, kind: undefined, blocks: undefined } : part;
      hash.update(JSON.stringify([planned, layout, shown], asReleased));
    }
  }
  // As Tensorlane 0.1.0 gives it.
  expect(hash.digest("hex").slice(0, 16)).toBe("83f52fd98573d398");
});

const chain = (size: number, first, next) =>
  Array.from({ length: size }, (_, n) => `n${n}`).reduce(next, first);
const SHAPES = {
  "a chain": (size) => (p, input) => chain(size, input, (last, name) => p.step(name, last, one)),
  "a wide fan": (size) => (p, input) =>
    Array.from({ length: size }, (_, n) => p.step(`n${n}`, input[n], one)),
  "many guards": (size) => (p, input) => chain(size, input, (last, name) => p.guard(name, last, one)),
  "many checkpoints that share a value": (size) => (p, input) => {
    const shared = p.step("shared", input, one);
    return chain(size, input, (last, name) => p.step(name, [last, shared], one, { checkpoint: true }));
  },
};

/** How often a plan, its layouts and its drawings read a node's path or a stage's predecessors. */
function workFor(build): number {
  let reads = 0;
  const counted = (items, field: string) =>
    items.map((item) => ({
      ...item,
      get [field]() {
        reads++;
        return item[field];
      },
    }));
  const defined = graphOf(define(build));
  const graph = { ...defined, body: { ...defined.body, nodes: counted(defined.body.nodes, "path") } };
  const manifest = manifestOf(graph);
  const body = { ...manifest.graph.body, nodes: counted(manifest.graph.body.nodes, "path") };
  for (const cut of Object.values(manifest.stages)) {
    const stages = counted(cut, "after");
    describePlan({ ...manifest, graph: { ...manifest.graph, body } }, stages);
    for (const draw of [drawText, drawMermaid]) draw(graph, { ...manifest, stages });
  }
  return reads;
}

it.each(Object.entries(SHAPES))("plans %s with work in proportion to its size", (_, shape) => {
  expect(workFor(shape(400)) / workFor(shape(100))).toBeLessThan(4.2);
});
