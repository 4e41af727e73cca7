/** Compiled by `npm run typecheck`, never run. Types must flow from input to output with no casts. */
import {
  type BlobInput,
  blob,
  createRuntime,
  type InputOf,
  type ItemResult,
  model,
  type OutputOf,
  type PipelineBuilder,
  pipeline,
  type Ref,
  resource,
  Tensor,
  tensor,
} from "tensorlane";
import { expectTypeOf } from "vitest";
import * as z from "zod";

const embedder = model("embedder", {
  inputs: { data: tensor("FP32", [-1, 3]) },
  outputs: { fc1: tensor("FP32", [-1, 128]), ids: tensor("INT64", [-1]) },
});
const row = () => new Tensor("FP32", [1, 3], new Float32Array(3));

const double = pipeline(
  "double",
  { input: z.object({ n: z.number(), by: z.number().default(2) }) },
  (p, input) => p.step("times", input, ({ n, by }) => n * by),
);

const input = z.object({ image: blob(), grid: tensor("FP32", [-1, 3]), user: z.string().optional() });
const resources = { names: resource<Map<string, string>>(), clock: resource(async () => ({ now: 1 })) };

const everything = pipeline("everything", { input, resources }, (p, { image, grid, user }) => {
  const known = p.guard("known", { user }, ({ user }) => {
    if (user === undefined) throw new Error("Who is it?");
    return user;
  });
  const found = p.step(
    "find",
    { image, known, limit: 5 },
    async ({ image, known, limit }, ctx) => {
      expectTypeOf(await image.bytes()).toEqualTypeOf<Uint8Array>();
      expectTypeOf(known).toEqualTypeOf<string>();
      expectTypeOf(ctx.resources.clock).toEqualTypeOf<{ now: number }>();
      return [{ score: limit + 1, name: ctx.resources.names.get(known) }];
    },
    { emit: (list) => list.map((item) => item.score) },
  );
  const { fc1 } = p.infer(
    "embed",
    embedder,
    { data: grid },
    { parameters: { user: known }, sequence: { id: known, start: true } },
  );
  return {
    fc1,
    first: found[0],
    count: found.length,
    scores: p.map("scores", found, (p, item) => p.step("text", [item.score], ([score]) => score.toFixed())),
    collected: p.map("collected", found, (_, item) => ({ score: item.score }), { onError: "collect" }),
    literal: p.map("literal", [1, 2], (_, n) => n),
    maybe: p.when(
      "maybe",
      { user },
      ({ user }) => user,
      (p, name) => p.step("length", name, (text) => text.length),
    ),
    either: p.when(
      "either",
      {},
      () => true,
      () => known,
      (p) => p.step("zero", {}, () => 0),
    ),
    safe: p.fallback(
      "safe",
      (p) => p.step("a", {}, () => "a"),
      () => fc1,
    ),
    canary: p.split("canary", known, {
      stable: { weight: 9, run: (p) => p.step("a", {}, () => "a") },
      next: { weight: 1, run: (p) => p.step("b", {}, () => 1) },
    }),
    called: p.call("called", double, { n: found.length }),
    replies: p.stream(
      "replies",
      embedder,
      p.step("inputs", {}, () => ({ data: row() })),
    ),
    parts: p.stream("parts", embedder, { data: row() }, { map: ({ ids }) => ids.data[0] }),
    text: p.stream(
      "text",
      embedder,
      { data: grid },
      { map: ({ ids }) => `${ids.data[0]}`, reduce: (parts) => parts.join("") },
    ),
  };
});

pipeline("loose", { input: z.object({ opts: z.object({ k: z.number() }).optional() }) }, (p, { opts }) => {
  p.step("optional", opts.k, (k) => expectTypeOf(k).toEqualTypeOf<number | undefined>());
  p.step("any", p.step("parse", {}, () => JSON.parse("{}")).field, (field) => expectTypeOf(field).toBeAny());
  const parts = p.stream("async", embedder, { data: row() }, { map: async () => "text" });
  p.step("parts", parts, (list) => expectTypeOf(list).toEqualTypeOf<string[]>());
});

type Output = OutputOf<typeof everything>;
type Embedding = Tensor<"FP32", readonly [number, 128]>;
expectTypeOf<Output["fc1"]>().toEqualTypeOf<Embedding>();
expectTypeOf<Output["first"]>().toEqualTypeOf<{ score: number; name: string | undefined } | undefined>();
expectTypeOf<Output["count"]>().toEqualTypeOf<number>();
expectTypeOf<Output["scores"]>().toEqualTypeOf<string[]>();
expectTypeOf<Output["collected"]>().toEqualTypeOf<ItemResult<{ score: number }>[]>();
expectTypeOf<Output["literal"]>().toEqualTypeOf<number[]>();
expectTypeOf<Output["maybe"]>().toEqualTypeOf<number | undefined>();
expectTypeOf<Output["either"]>().toEqualTypeOf<string | number>();
expectTypeOf<Output["safe"]>().toEqualTypeOf<string | Embedding>();
expectTypeOf<Output["canary"]>().toEqualTypeOf<string | number>();
expectTypeOf<Output["called"]>().toEqualTypeOf<number>();
expectTypeOf<Output["replies"][number]["fc1"]>().toEqualTypeOf<Embedding>();
expectTypeOf<Output["parts"]>().toEqualTypeOf<(bigint | undefined)[]>();
expectTypeOf<Output["text"]>().toEqualTypeOf<string>();
expectTypeOf<InputOf<typeof everything>["image"]>().toEqualTypeOf<BlobInput>();

const runtime = createRuntime({
  pipelines: [everything, double],
  resources: { names: async () => new Map() },
});
expectTypeOf(await runtime.run(double, { n: 1 })).toEqualTypeOf<number>();
const run = await runtime.submit<typeof double>("double", { n: 1 });
expectTypeOf(await run.result()).toEqualTypeOf<number>();
for await (const event of run.events())
  if (event.type === "run.succeeded") expectTypeOf(event.output).toEqualTypeOf<number>();

pipeline(
  "declared",
  {
    input: z.null(),
    output: z.object({ total: z.number() }),
    onEnd(outcome) {
      if (outcome.status === "succeeded") expectTypeOf(outcome.output).toEqualTypeOf<{ total: number }>();
    },
  },
  (p) => {
    // A long chain must not exhaust the compiler.
    let total: Ref<number> = p.guard("start", {}, (_, ctx) =>
      Math.random() < 0.5 ? ctx.finish({ total: 0 }) : Math.random(),
    );
    for (let n = 0; n < 50; n++) total = p.step(`add${n}`, { total }, ({ total }) => total + n);
    return { total };
  },
);

const nonEmpty = (p: PipelineBuilder, text: Ref<string>) => p.guard("given", text, (text) => text.length);
const untyped = pipeline("untyped", { input: z.string(), output: z.unknown() }, (p, text) => {
  p.guard("cached", text, (text, ctx) => text || ctx.finish(null));
  return nonEmpty(p, text);
});
expectTypeOf<OutputOf<typeof untyped>>().toBeUnknown();

const flags = pipeline(
  "flags",
  { input: z.object({ text: z.string(), on: z.boolean().optional() }) },
  (p, input) => {
    const ok: Ref<boolean | undefined> = p.step("ok", input.on, (on) => on === true);
    const optional = Math.random() < 0.5 ? ok : undefined;
    if (optional) nonEmpty(p, input.text);
    return {
      on: input.on,
      each: p.map("each", [1], () => ok),
      when: p.when("when", ok, Boolean, (_, value) => value),
    };
  },
);
expectTypeOf<OutputOf<typeof flags>>().toEqualTypeOf<{
  on: boolean | undefined;
  each: (boolean | undefined)[];
  when: true | undefined;
}>();
