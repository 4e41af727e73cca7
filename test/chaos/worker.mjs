// One worker of the chaos test. It runs the built package, and tells its parent what its steps are doing.
import { setTimeout } from "node:timers/promises";
import { createWorker, model, pipeline, Tensor, tensor } from "tensorlane";
import { redis } from "tensorlane/redis";
import * as z from "zod";

const { redisUrl, triton, lockDuration, retention, skew } = JSON.parse(process.argv[2]);
const trueNow = Date.now;
Date.now = () => trueNow() + skew;

/** What this build multiplies its stored values by. The second build is a copy of this file with another. */
const UNIT = 1;

/** Resolves once the message is in the pipe, where it outlives this process. */
const tell = (message) => new Promise((resolve) => process.send(message, resolve));

/** A step that lasts long enough for a fault to catch it at work. */
const slowly = (compute) => async (args, ctx) => {
  await tell({ began: ctx.idempotencyKey });
  await setTimeout(40);
  await tell({ finished: ctx.idempotencyKey });
  return compute(args);
};

const negate = ({ item }) => -item / UNIT;

const rows = tensor("FP32", [-1, -1]);
const doubler = model("doubler", { inputs: { x: rows }, outputs: { y: rows } });

const options = {
  input: z.object({ n: z.number(), width: z.number() }),
  retention: { succeeded: retention, failed: retention },
  onEnd: ({ status }, { runId }) => tell({ ended: runId, status }),
};

const chaos = pipeline("chaos", options, (p, { n, width }) => {
  const next = p.step(
    "next",
    { n },
    slowly(({ n }) => (n + 1) * UNIT),
    { checkpoint: true },
  );

  const tripled = p.step(
    "triple",
    { next },
    slowly(({ next }) => next * 3),
  );
  const x = p.step("pack", { next }, ({ next }) => new Tensor("FP32", [1, 1], Float32Array.of(next / UNIT)), {
    lane: "gpu",
  });
  const { y } = p.infer("double", doubler, { x }, { lane: "gpu" });

  const items = p.step("list", { tripled, y, width }, ({ tripled, y, width }) =>
    Array.from({ length: width }, (_, index) => tripled + (y.data[0] + index) * UNIT),
  );
  const negated = p.map(
    "each",
    items,
    (p, item) =>
      p.step(
        "negate",
        { item, width },
        (args, ctx) => (args.width > 4 ? negate(args) : slowly(negate)(args, ctx)),
        { emit: (value) => value },
      ),
    { spread: true, concurrency: 50, emit: (all) => all.length },
  );
  return p.step(
    "report",
    { y, negated },
    slowly(({ y, negated }) => ({ doubled: y.data[0], negated })),
  );
});

const shown = { emit: (value) => value };
const stored = { ...shown, checkpoint: true };

const scale = pipeline(
  "scale",
  { input: z.object({ value: z.number(), bonus: z.number() }), limits: { default: { concurrency: 6 } } },
  (p, { value, bonus }) => {
    const twice = p.step(
      "twice",
      value,
      slowly((value) => 2 * value),
      stored,
    );
    return p.step("add", { twice, bonus }, ({ twice, bonus }) => twice + bonus * UNIT, shown);
  },
);

/** Two rounds, each with a wait and a call. */
function grow(p, value) {
  const body = (p, state, round) => {
    const bonus = p.wait("ask", { round }, { answer: z.number(), ...shown });
    const value = p.call("scale", scale, { value: state.value, bonus });
    return p.step(
      "count",
      { value, round },
      slowly(({ value, round }) => ({ value, rounds: round + 1 })),
      stored,
    );
  };
  return p.loop("grow", { value, rounds: 0 }, body, { until: ({ rounds }) => rounds === 2, max: 2 }).value;
}

/** It reads the true time, which is also Redis's, before and after. */
function rest(p, nap) {
  const dozedAt = p.step("doze", {}, () => trueNow(), shown);
  const ignored = p.wait("ignored", dozedAt, { answer: z.string(), timeout: nap, otherwise: "nobody" });
  return p.step("wake", p.sleep("nap", nap, ignored), (ignored) => ({ ignored, wokeAt: trueNow() }));
}

/** Each try fails after a checkpoint, and beside a wait that the failure has to close. */
function doomed(p, seed) {
  p.wait("abandoned", {}, { answer: z.null() });
  const prepared = p.step(
    "prepare",
    seed,
    slowly((seed) => seed),
    stored,
  );
  return p.step("fail", prepared, () => {
    throw new Error("planned");
  });
}

const nestedInput = z.object({ n: z.number(), width: z.number(), nap: z.number() });
const nested = pipeline("nested", { ...options, input: nestedInput }, (p, { n, width, nap }) => {
  const seeds = p.step("seeds", { n, width }, ({ n, width }) =>
    Array.from({ length: width }, (_, index) => (n + index) * UNIT),
  );
  const grown = p.map("each", seeds, (p, seed) => p.group("item", (p) => grow(p, seed)), { concurrency: 1 });
  const rested = p.group("rest", (p) => rest(p, nap));
  const rescued = p.fallback(
    "rescue",
    (p) => p.group("try", (p) => doomed(p, seeds[0]), { retry: { attempts: 2, backoff: 100 } }),
    (p) =>
      p.step(
        "spare",
        seeds[0],
        slowly((seed) => -seed - UNIT),
      ),
  );
  const early = p.wait("early", grown, { key: "early", answer: z.number() });
  return p.step("report", { grown, rested, rescued, early }, ({ grown, rested, rescued, early }) => ({
    ...rested,
    grown: grown.map((value) => value / UNIT),
    rescued: rescued / UNIT,
    early,
  }));
});

process.on("disconnect", () => process.exit());
const onError = ({ message }) => void tell({ warning: message });
await createWorker({
  pipelines: [chaos, nested],
  backend: redis(redisUrl, { lockDuration }),
  triton,
  onError,
}).ready();
await tell({ ready: true });
