/** The pipeline that the stored fixtures were made with. Its declaration must never change. */
import * as z from "zod";
import { BlobValue, blob, model, pipeline, Tensor, tensor } from "../../src/index.js";

export const everyKindOfValue = {
  json: [null, true, 1.5, "text \ud83d", { nested: [] }],
  missing: undefined,
  odd: [-0, Number.NaN, Number.POSITIVE_INFINITY, 2n ** 70n, new Date(86_400_000), { $: "not a tag" }],
  arrays: [Uint8Array.of(1), Buffer.of(2), Int16Array.of(-3), Float32Array.of(0.5), BigUint64Array.of(4n)],
  tensors: [new Tensor("FP32", [1, 2], Float32Array.of(1, 2)), Tensor.fromStrings(["é", ""])],
  blobs: [new BlobValue(Uint8Array.of(5), "five.bin"), new BlobValue(new URL("https://example.com/a.jpg"))],
};

const idle = model("idle", { inputs: { x: tensor("FP32", [-1]) }, outputs: { y: tensor("FP32", [-1]) } });
/** Lets a fixture's writer stop a run between the items of its spread map. */
export const hooks = {
  beforeSum: (_item: number, _signal: AbortSignal): unknown => undefined,
  onItem: (_name: string, _index: number, _signal: AbortSignal): unknown => undefined,
};

const add = pipeline("add", { input: z.array(z.number()) }, (p, list) =>
  p.step("sum", list, async ([a, b], { signal }) => {
    await hooks.beforeSum(a, signal);
    return a + b;
  }),
);

/** `fetch` refuses port 1 without connecting, so an attempt fails and sends nothing. */
export const WEBHOOK = "http://127.0.0.1:1/hook";

export const ended = [];

export const stored = pipeline(
  "stored",
  {
    input: z.object({ file: blob(), fail: z.boolean().default(false) }),
    version: 1,
    retention: 100 * 365 * 86_400_000,
    onEnd: (outcome, ctx) => ended.push(`${ctx.labels.name} ${outcome.status}`),
  },
  (p, { file, fail }) => {
    const size = p.guard("size", { file, fail }, async ({ file, fail }) => {
      if (fail) throw Object.assign(new Error("planned"), { stack: "Error: planned\n    at size" });
      return (await file.bytes()).length;
    });
    const made = p.step("make", {}, () => ({ list: [1, 2, 3], values: everyKindOfValue }), {
      checkpoint: true,
      emit: () => 7n,
    });
    const sums = p.map("each", made.list, (p, n) => p.call("add", add, [n, size]), {
      spread: true,
      concurrency: 1,
      lane: "wide",
    });
    const unused = p.when(
      "never",
      {},
      () => false,
      (p) =>
        p.fallback(
          "try",
          (p) => p.infer("idle", idle, { x: new Tensor("FP32", [0], new Float32Array()) }),
          () => 0,
        ),
    );
    return { sums, unused, values: made.values };
  },
);

/** It declares no version, so that its runs are pinned where the format allows. */
export const unversioned = pipeline(
  "unversioned",
  { input: z.object({ name: z.string(), width: z.number() }), retention: 100 * 365 * 86_400_000 },
  (p, { name, width }) => {
    const list = p.step("list", width, (length) => Array.from({ length }, (_, index) => index));
    const each = p.map(
      "each",
      list,
      (p, index) =>
        p.step("item", { name, index }, ({ name, index }, { signal }) => hooks.onItem(name, index, signal)),
      { spread: true, concurrency: 10 },
    );
    return each.length;
  },
);
