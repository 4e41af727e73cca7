import { expect, it, onTestFinished, vi } from "vitest";
import type { Backend } from "../../../src/index.js";
import { describeBackends, gate } from "../../support/backends.js";

const queue = { pipeline: "p", fingerprint: "f", lane: "default" };

/** Its clock moves only when told to. */
function queueOn(backend: Backend) {
  const connection = backend.connect(() => {});
  let now = Date.now();
  for (const clock of [Date, connection.clock]) vi.spyOn(clock, "now").mockImplementation(() => now);
  onTestFinished(() => {
    vi.restoreAllMocks();
    return connection.close();
  });
  const { jobs } = connection;
  const add = (priority: "live" | "batch", continues: boolean, count = 1) =>
    jobs.add(
      Array.from({ length: count }, () => {
        const ticket = { runId: crypto.randomUUID(), task: "0", generation: 0 };
        return { queue, ticket, priority, continues };
      }),
    );
  return { jobs, add, pass: (time: number) => (now += time) };
}

describeBackends("a queue with no worker", (fresh) => {
  it.each([false, true])(
    "finds its oldest job among later ones (it continues a run: %s)",
    async (continues) => {
      const { jobs, add, pass } = queueOn(fresh());
      const empty = { live: 0, batch: 0, delayed: 0, active: 0, liveAgeMs: 0, batchAgeMs: 0 };
      expect(await jobs.count(queue)).toEqual(empty);
      await add("batch", continues);
      pass(2000);
      await add("live", continues);
      pass(4000);
      await Promise.all([
        add("live", true, 70),
        add("live", false, 131),
        add("batch", true),
        add("batch", false),
      ]);
      pass(1000);
      expect(await jobs.count(queue)).toEqual({
        ...empty,
        live: 202,
        batch: 3,
        liveAgeMs: 5000,
        batchAgeMs: 7000,
      });
    },
  );

  it("takes the age of a sleep's job from when it was due", async ({ skip }) => {
    const backend = fresh();
    skip(backend.name !== "redis");
    const { jobs, pass } = queueOn(backend);
    const ticket = { runId: crypto.randomUUID(), task: "1.join", generation: 0 };
    await jobs.add([{ queue, ticket, priority: "live", continues: true, notBefore: pass(0) + 40_000 }]);
    pass(41_000);
    expect(await jobs.count(queue)).toMatchObject({ live: 1, liveAgeMs: 1000 });
  });

  // In memory a timer moves such a job on.
  it("counts a job that its last worker gave back as waiting, once it is due", async ({ skip }) => {
    const backend = fresh();
    skip(backend.name !== "redis");
    const { jobs, add, pass } = queueOn(backend);
    await Promise.all([add("live", false), add("batch", false)]);
    const [both, taken] = [gate(), new Set()];
    const worker = await jobs.consume(queue, { concurrency: 2 }, async ({ runId }) => {
      if (taken.add(runId).size === 2) both.open();
      return 60_000;
    });
    await both.opened;
    await worker.stop();
    expect(await jobs.count(queue)).toMatchObject({ live: 0, batch: 0, delayed: 2, liveAgeMs: 0 });
    pass(61_000);
    expect(await jobs.count(queue)).toMatchObject({ live: 1, batch: 1, delayed: 0, liveAgeMs: 61_000 });
  });
});
