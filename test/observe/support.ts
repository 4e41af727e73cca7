import fc from "fast-check";
import { MemoryBackend } from "../../src/backends/memory/backend.js";
import {
  createRuntime,
  createWorker,
  type Pipeline,
  type RunProfile,
  type SubmitOptions,
} from "../../src/index.js";
import { digest, inputs, programs, toPipeline } from "../engine/random-graphs.js";
import { altered } from "../support/backends.js";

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

async function answerAll(run) {
  for await (const { wait } of run.events()) {
    const { shown } = (wait && (await run.info()).waits.find(({ id }) => id === wait)) ?? {};
    // A failure beside the wait may close it first. One that shows null is there to time out.
    if (shown !== undefined && shown !== null) await run.answer(wait, digest(shown)).catch(() => {});
  }
}

/** Notes the task whose commit opened each task. */
function noting(openers: Map<string, string>) {
  return altered(new MemoryBackend(), ({ runs }) => ({
    runs: {
      ...runs,
      async commit(lease, commit) {
        const changes = await runs.commit(lease, commit);
        for (const { task } of changes?.opened ?? []) if (!openers.has(task)) openers.set(task, lease.task);
        return changes;
      },
    },
  }));
}

/** Checks the profiles of real runs of seeded random graphs, fused and not. */
export function forRandomProfiles(
  numRuns: number,
  check: (profile: RunProfile, definition: Pipeline, openers: Map<string, string>) => void,
) {
  const property = fc.asyncProperty(
    programs,
    fc.boolean(),
    fc.nat(2),
    fc.boolean(),
    async (program, cut, at, fuse) => {
      const definition = toPipeline("random", program, cut);
      const openers = new Map();
      const backend = noting(openers);
      const [worker, runtime] = [
        createWorker({ backend, pipelines: [definition] }),
        createRuntime({ backend }),
      ];
      try {
        const run = await runtime.submit(definition, inputs[at], { fuse });
        await answerAll(run);
        check(await run.profile(), definition, openers);
      } finally {
        await Promise.all([worker.close({ timeout: 0 }), runtime.close()]);
      }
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
