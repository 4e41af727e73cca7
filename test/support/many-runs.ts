import { encodeBatch } from "../../src/engine/events.js";
import type { RunStore } from "../../src/engine/ports/run-store.js";
import type { RunSpec } from "../../src/engine/record.js";
import { derivedRunId } from "../../src/engine/run/submit.js";

const HOUR = 3_600_000;
const AT_ONCE = 500;

/**
 * Stores ended runs, three to a millisecond and oldest first, without running them. One in 100 has failed, one in
 * 1,000 is of the pipeline `rare`, and each has the labels `n` (its number) and `tenant` (that, modulo 10).
 */
export async function storeRuns(store: RunStore, count: number): Promise<RunSpec[]> {
  const now = Date.now();
  const specs = Array.from(
    { length: count },
    (_, n): RunSpec => ({
      version: 1,
      id: derivedRunId(["stored", n]),
      pipeline: n % 1000 === 0 ? "rare" : "common",
      fingerprint: "0123456789abcdef",
      stages: [
        {
          name: "preprocess",
          lane: "default",
          nodes: ["preprocess", "detect", "locate"],
          after: [],
          spread: false,
        },
        { name: "recognise", lane: "default", nodes: ["recognise"], after: [0], spread: false },
      ],
      priority: "batch",
      labels: { n: `${n}`, tenant: `${n % 10}` },
      createdAt: now - count + Math.floor(n / 3),
      deadline: now + HOUR,
      retention: { succeeded: HOUR, failed: HOUR },
      hasEndHook: false,
    }),
  );
  const log = [encodeBatch([{ type: "run.succeeded", output: null, time: now }])];
  const error = { code: "step_failed", message: "It broke." } as const;
  const failedLog = [encodeBatch([{ type: "run.failed", error, time: now }])];
  for (let first = 0; first < count; first += AT_ONCE) {
    const stored = specs.slice(first, first + AT_ONCE).map(async (spec, at) => {
      await store.create({ spec, values: new Map(), open: [] });
      const outcome =
        at % 100 === 1
          ? ({ status: "failed", error, log: failedLog } as const)
          : ({ status: "succeeded", log } as const);
      await store.end(spec.id, {
        ...outcome,
        models: [],
        pipeline: spec.pipeline,
        frees: outcome.status === "succeeded",
        closing: [],
        keepFor: HOUR,
      });
    });
    await Promise.all(stored);
  }
  return specs;
}
