import fc from "fast-check";
import { createRuntime, type Pipeline, type RunProfile, type SubmitOptions } from "../../src/index.js";
import { inputs, programs, toPipeline } from "../engine/random-graphs.js";

export async function profileOf(
  definition: Pipeline,
  input = {},
  options: SubmitOptions = {},
): Promise<RunProfile> {
  const runtime = createRuntime();
  const run = await runtime.submit(definition, input, options);
  await run.result().catch(() => {});
  return run.profile().finally(() => runtime.close({ timeout: 0 }));
}

/** Checks the profiles of real runs of seeded random graphs, fused and not. */
export function forRandomProfiles(
  numRuns: number,
  check: (profile: RunProfile, definition: Pipeline) => void,
) {
  const property = fc.asyncProperty(
    programs,
    fc.boolean(),
    fc.nat(2),
    fc.boolean(),
    async (program, cut, at, fuse) => {
      const definition = toPipeline("random", program, cut);
      check(await profileOf(definition, inputs[at], { fuse }), definition);
    },
  );
  return fc.assert(property, { seed: 20261225, numRuns, endOnFailure: true });
}

/** A job made by hand, for times that a test cannot bring about. */
export function job(stage: string, startedAt: number, durationMs: number, rest = {}) {
  const facts = { lane: "default", worker: "host:1", attempt: 1, backendMs: 0, bytesIn: 0, bytesOut: 0 };
  return { stage, readyAt: startedAt, startedAt, durationMs, steps: [], unlisted: [], ...facts, ...rest };
}

export function step(path: string, startedAt: number, durationMs: number, rest = {}) {
  const facts = {
    kind: "step",
    index: [],
    attempts: 1,
    blockingMs: 0,
    bytesIn: 0,
    bytesOut: 0,
    inputs: [],
    outputs: [],
  };
  return { step: path, startedAt, durationMs, ...facts, ...rest };
}
