/** Compiled by `npm run typecheck`, never run. Groups, loops, waits and sleeps need no annotation beyond `initial`. */
import { type Builder, type OutputOf, pipeline, type Ref, Tensor } from "tensorlane";
import { createTestRuntime } from "tensorlane/testing";
import { expectTypeOf } from "vitest";
import * as z from "zod";
import type { RefTo } from "../../src/pipeline/ref.js";

const valueOf = <T>(_: RefTo<T>) => expectTypeOf<T>();
const input = z.object({ text: z.string(), n: z.number(), mood: z.enum(["calm", "cross"]) });
const Verdict = z.object({
  approved: z.boolean(),
  note: z.string().optional(),
  at: z.string().transform(Number),
});
type Verdict = z.output<typeof Verdict>;
type Job = { kind: "running"; id: string } | { kind: "done"; url: string };
declare function poll(job: Job): Promise<Job>;

const upper = (p: Builder, text: Ref<string>) => p.step("upper", text, (text) => text.toUpperCase());

pipeline("groups", { input }, (p, { text, n }) => {
  valueOf(p.group("one", (p) => upper(p, text), { emit: (loud) => loud.trim() })).toEqualTypeOf<string>();
  const mixed = p.group("mixed", (p) => ({ loud: upper(p, text), n, fixed: 1 }));
  valueOf(mixed).toEqualTypeOf<{ loud: string; n: number; fixed: number }>();
});

pipeline("loops", { input }, (p, { text, n, mood }) => {
  const draft = p.loop(
    "literal",
    { text: "", done: false, notes: [] as string[] },
    (p, state, round) =>
      p.step("revise", { state, round }, async ({ state, round }) => ({
        text: round.toFixed(),
        done: true,
        notes: [...state.notes, state.text],
      })),
    { until: (state) => state.done, max: 5, emit: ({ notes }) => notes.join() },
  );
  valueOf(draft).toEqualTypeOf<{ text: string; done: boolean; notes: string[] }>();

  const mixed = p.loop(
    "mixed",
    { text, score: 0 },
    (p, state) => ({ text: upper(p, state.text), score: 1 }),
    {
      args: { n, unit: "ms" },
      until: async (state, args) => {
        expectTypeOf(args).toEqualTypeOf<{ n: number; unit: "ms" }>();
        return state.score > args.n;
      },
      max: n,
      onMax: "return",
    },
  );
  valueOf(mixed).toEqualTypeOf<{ text: string; score: number }>();

  const thrice = { until: () => false, max: 3 };
  valueOf(p.loop("reference", text, upper, thrice)).toEqualTypeOf<string>();
  valueOf(p.loop("number", 0, (_p, _n, round) => round, thrice)).toEqualTypeOf<number>();
  valueOf(p.loop("flag", false, (p) => p.step("s", n, (n) => n > 1), thrice)).toEqualTypeOf<boolean>();
  valueOf(p.loop("enum", mood, () => "calm", thrice)).toEqualTypeOf<"calm" | "cross">();
  valueOf(
    p.loop("enum step", mood, (p) => p.step("s", n, (n) => (n ? "calm" : "cross")), thrice),
  ).toEqualTypeOf<"calm" | "cross">();
  valueOf(p.loop("null", null as string | null, (p) => upper(p, text), thrice)).toEqualTypeOf<
    string | null
  >();
  valueOf(p.loop<string | null>("given", null, () => text, thrice)).toEqualTypeOf<string | null>();
  valueOf(p.loop("list", [n], (_, list, round) => [list.length, round], thrice)).toEqualTypeOf<number[]>();
  const zeros = new Tensor("FP32", [1], new Float32Array(1));
  valueOf(p.loop("tensor", { zeros }, (_, state) => state, thrice).zeros).toEqualTypeOf<typeof zeros>();

  const job = p.loop(
    "union",
    { kind: "running", id: "1" } as Job,
    (p, job) => p.step("poll", p.sleep("pause", "5s", job), poll),
    { until: (job) => job.kind === "done" && job.url !== "", max: 100 },
  );
  valueOf(job).toEqualTypeOf<Job>();
  p.loop("tagged", job, (p) => p.step("end", text, (url) => ({ kind: "done", url })), thrice);
  p.loop("tagged later", job, (p) => p.step("end", text, async (url) => ({ kind: "done", url })), thrice);
  p.loop("tagged literal", job, () => ({ kind: "done", url: text }), thrice);
  p.loop(
    "branches",
    job,
    (p, job) =>
      p.when(
        "if",
        n,
        Boolean,
        () => job,
        (p) => p.step("poll", job, poll),
      ),
    thrice,
  );
});

const waits = pipeline("waits", { input }, (p, { text, n }) => {
  const plain = p.wait(
    "plain",
    { text },
    { answer: Verdict, key: n, timeout: n, emit: ({ at }) => at.toFixed() },
  );
  valueOf(plain).toEqualTypeOf<Verdict>();
  const fits = p.wait("fits", text, { answer: Verdict, otherwise: { approved: false, at: n } });
  valueOf(fits.note).toEqualTypeOf<string | undefined>();
  valueOf(p.wait("list", text, { answer: z.array(z.string()), otherwise: [] })).toEqualTypeOf<string[]>();
  valueOf(p.wait("word", text, { answer: z.enum(["yes", "no"]), otherwise: "late" })).toEqualTypeOf<
    "yes" | "no" | "late"
  >();
  valueOf(p.wait("reference", text, { answer: z.number(), otherwise: text })).toEqualTypeOf<
    number | string
  >();
  valueOf(p.sleep("bare", 100)).toEqualTypeOf<undefined>();
  valueOf(p.sleep("after", n, { text, plain }, { emit: ({ text }) => text.trim() })).toEqualTypeOf<{
    text: string;
    plain: Verdict;
  }>();
  return p.wait("null", null, {
    answer: Verdict,
    timeout: "2d",
    otherwise: null,
    emit: (verdict) => expectTypeOf(verdict).toEqualTypeOf<Verdict | null>(),
  });
});
expectTypeOf<OutputOf<typeof waits>>().toEqualTypeOf<Verdict | null>();

pipeline("declared", { input, output: z.string() }, (p, { text }) =>
  p.loop("returned", text, upper, { until: (text) => text.length > 3, max: 3 }),
);

createTestRuntime({
  pipelines: [waits],
  answers: { word: "yes", list: [], null: null, plain: ({ text }: { text: string }) => ({ at: text }) },
});
