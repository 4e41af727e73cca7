import fc from "fast-check";
import { expect, it } from "vitest";
import { Interruption } from "../../src/engine/errors.js";
import { createWorker, plan } from "../../src/index.js";
import { altered, describeBackends, runtimeOn } from "../support/backends.js";
import { digest, inputs, interpret, programs, toPipeline, withoutErrors } from "./random-graphs.js";

function expectedOf(program, input) {
  try {
    return { type: "run.succeeded", output: withoutErrors(interpret(program, [input])) };
  } catch {
    return { type: "run.failed", isPlanned: true };
  }
}

/** Its worker dies once in about every fourth task of a run labelled `crashes`: just before the commit, or just after. */
function crashing(backend, seen) {
  return altered(backend, ({ runs }) => {
    const doomed = new Set();
    return {
      runs: {
        ...runs,
        async claim(ticket, claimId) {
          const claim = await runs.claim(ticket, claimId);
          const { crashes } = claim?.spec?.labels ?? {};
          if (crashes && claim.lease.epoch === 1 && digest([crashes, ticket.task]) % 4 === 0)
            doomed.add(claimId);
          return claim;
        },
        async commit(lease, commit) {
          if (!doomed.delete(lease.claimId)) return runs.commit(lease, commit);
          if (++seen.crashes % 2 === 0) await runs.commit(lease, commit);
          throw new Interruption("crash", "The test crashed the worker.");
        },
      },
    };
  });
}

/** Follows a run to its end, and answers each wait with a digest of what it shows. */
async function eventsAnswering(run, seen) {
  const events = [];
  for await (const event of run.events()) {
    events.push(event);
    if (event.wait === undefined) continue;
    const wait = (await run.info()).waits.find(({ id, shown }) => id === event.wait && shown !== null);
    if (wait === undefined) continue;
    seen.answers++;
    // A failure beside the wait may close it first.
    await run.answer(wait.id, digest(wait.shown)).catch((error) => expect(error.code).toBe("conflict"));
  }
  return events;
}

const stagesIn = (stages, depth = 0) =>
  stages.flatMap((stage) => [
    { ...stage, depth },
    ...(stage.blocks ?? []).flatMap((block) => stagesIn(block, depth + 1)),
  ]);

describeBackends("the law of cuts", (fresh) => {
  it("returns a plain interpreter's result for every cut of a random graph, through crashes", {
    timeout: 1_200_000,
  }, async () => {
    const backend = fresh();
    const numRuns = import.meta.env.MODE === "full" && backend.name !== "redis" ? 1000 : 80;
    const runtime = runtimeOn(backend);
    const seen = { succeeded: 0, failed: 0, joins: 0, skips: 0, crashes: 0, answers: 0, limits: 0 };
    for (const kind of ["map", "when", "fallback", "call", "group", "loop", "wait", "sleep"])
      seen[`nested ${kind}`] = 0;
    let count = 0;

    const law = fc.asyncProperty(programs, async (program) => {
      const whole = toPipeline(`whole${++count}`, program);
      const cut = toPipeline(`cut${count}`, program, true);
      const worker = createWorker({ backend: crashing(backend, seen), pipelines: [whole, cut] });
      const variants = [
        [whole, {}],
        [cut, {}],
        [cut, { fuse: false, labels: { crashes: String(count) } }],
      ];
      const checks = variants.flatMap(([variant, options]) =>
        inputs.map(async (input) => {
          const events = await eventsAnswering(await runtime.submit(variant, input, options), seen);
          const { type, output, error } = events.at(-1);
          const got =
            type === "run.succeeded"
              ? { type, output: withoutErrors(output) }
              : { type, isPlanned: /^planned$|until is still false/.test(error.message) || error };
          expect(got).toStrictEqual(expectedOf(program, input));
          expect(events.map((event) => event.seq)).toEqual(events.map((_, index) => index + 1));
          expect(events.filter((event) => event.type.startsWith("run."))).toHaveLength(2);
          seen[type.slice(4)]++;
          if (events.some((event) => event.type === "step.skipped")) seen.skips++;
        }),
      );
      await Promise.all(checks).finally(() => worker.close());
      for (const { after, kind, depth, lane } of stagesIn(plan(cut).stages)) {
        if (after.length > 1) seen.joins++;
        if (kind !== undefined && depth > 0) seen[`nested ${kind}`]++;
        if (lane.includes("+")) seen.limits++;
      }
    });
    await fc.assert(law, { seed: 20261225, numRuns, endOnFailure: true });

    // The law says little unless the graphs did cover these.
    for (const [what, times] of Object.entries(seen)) expect(times, what).toBeGreaterThan(numRuns / 10);
  });
});
