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

process.on("disconnect", () => process.exit());
const onError = ({ message }) => void tell({ warning: message });
await createWorker({
  pipelines: [chaos],
  backend: redis(redisUrl, { lockDuration }),
  triton,
  onError,
}).ready();
await tell({ ready: true });
