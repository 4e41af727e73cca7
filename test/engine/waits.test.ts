import { setTimeout } from "node:timers/promises";
import { expect, it, onTestFinished, vi } from "vitest";
import * as z from "zod";
import { BlobValue, blob, pipeline } from "../../src/index.js";
import {
  altered,
  deploy,
  describeBackends,
  eventsOf,
  gate,
  outline,
  runtimeOn,
  withoutSweeper,
  workerOn,
} from "../support/backends.js";
import { sweep } from "./sweep-once.js";

const input = z.unknown();
const answer = z.boolean();
const quiet = { onError() {}, logger: { debug() {}, info() {}, warn() {}, error() {} } };
const range = (length) => Array.from({ length }, (_, index) => index);
const code = (code) => expect.objectContaining({ code });

/** The run's waits, once it has `count` of them, by step and index. */
function waitsOf(run, count = 1) {
  return vi.waitFor(
    async () => {
      const { waits } = await run.info();
      expect(waits).toHaveLength(count);
      return waits.toSorted((a, b) => `${a.step} ${a.index}`.localeCompare(`${b.step} ${b.index}`));
    },
    { timeout: 20_000, interval: 10 },
  );
}

/** As the backend is a minute after a deploy, when the workers that have gone are forgotten. */
function afterDeploy(backend) {
  return altered(backend, ({ workers }) => ({
    workers: new Proxy(workers, {
      get: (_, name) =>
        name === "list"
          ? async () => (await workers.list()).filter(({ live }) => live)
          : workers[name].bind(workers),
    }),
  }));
}

describeBackends("a wait", (fresh) => {
  it("holds no slot, shows its photo, and takes the first answer that fits", async () => {
    const verdict = z
      .object({ score: z.number() })
      .refine(({ score }) => score % 2 === 0, "Give an even score");
    const review = pipeline(
      "review",
      { input: blob() },
      (p, photo) => p.wait("ask", { photo }, { answer: verdict }).score,
    );
    const runtime = await deploy(fresh(), [review], { concurrency: 1 });
    const runs = [];
    for (const n of range(3))
      runs.push(await runtime.submit("review", Uint8Array.of(n), { labels: { n: `${n}` } }));
    const [, [wait]] = await Promise.all(runs.map((run) => waitsOf(run)));
    const run = runs[1];
    expect(wait).toMatchObject({
      step: "ask",
      index: [],
      shown: { photo: expect.any(BlobValue) },
      schema: { required: ["score"] },
    });
    expect([[...(await wait.shown.photo.bytes())], wait.until - wait.since]).toEqual([[1], 7 * 86_400_000]);
    const info = await run.info();
    expect(info).toMatchObject({ status: "running", stranded: false, openWaits: 1 });
    expect(info.deadline).toBeGreaterThan(wait.until);
    const listed = async (filter) => {
      const ids = [];
      for await (const { runId } of runtime.waits(filter)) ids.push(runId);
      return ids;
    };
    expect([(await listed()).length, await listed({ labels: { n: "1" } })]).toEqual([3, [run.id]]);

    await expect(run.answer(wait.id, { score: "2" })).rejects.toEqual(code("invalid_input"));
    await expect(run.answer(wait.id, { score: 1 })).rejects.toMatchObject({
      code: "invalid_input",
      message: expect.stringContaining("even score"),
    });
    await expect(runs[0].answer(wait.id, { score: 2 })).rejects.toEqual(code("not_found"));
    expect(await waitsOf(run)).toEqual([wait]);
    const outcomes = await Promise.allSettled([2, 4].map((score) => run.answer(wait.id, { score })));
    const first = outcomes[0].status === "fulfilled" ? 2 : 4;
    expect(outcomes.flatMap(({ reason }) => reason?.code ?? [])).toEqual(["conflict"]);
    expect(await run.result()).toBe(first);
    await run.answer(wait.id, { score: first });
    await expect(run.answer(wait.id, { score: 6 })).rejects.toEqual(code("conflict"));
    expect(outline(await eventsOf(run))).toEqual([
      "run.started",
      "step.started ask",
      "step.waiting ask",
      "step.waiting ask",
      "step.completed ask",
      "run.succeeded",
    ]);
    await runs[0].cancel();
    expect(await listed()).toEqual([runs[2].id]);
  });

  it("ends with otherwise, or fails, when its time is up, and a retry asks again", async () => {
    const timed = pipeline("timed", { input }, (p, timeout) => {
      const first = p.wait("first", null, { answer, key: "first", timeout: 20, otherwise: "nobody" });
      return [first, p.wait("second", first, { answer, timeout })];
    });
    const runtime = await deploy(fresh(), [timed]);
    const run = await runtime.submit(timed, "1.5s");
    await expect.poll(async () => (await run.info()).waits[0]?.shown, { timeout: 20_000 }).toBe("nobody");
    await expect(run.answer("first", true)).rejects.toEqual(code("conflict"));
    await expect(run.result()).rejects.toMatchObject({ code: "deadline_exceeded", step: "second" });
    const retry = await run.retry();
    await retry.answer((await waitsOf(retry))[0].id, true);
    expect(await retry.result()).toEqual(["nobody", true]);
  });

  it("is logged again by a retry, and leaves its place there to the map's next item", async () => {
    const backend = withoutSweeper(fresh());
    const wide = pipeline("wide", { input }, (p) =>
      p.map("each", range(2), (p, n) => p.wait("ask", n, { answer }), { concurrency: 1 }),
    );
    const run = await (await deploy(backend, [wide])).submit(wide, null);
    const [first] = await waitsOf(run, 2);
    await run.cancel();
    // As the run would be had it ended while the first item was awake, before the second began.
    const earlier = altered(backend, ({ runs }) => ({
      runs: {
        ...runs,
        async readCheckpoints(id) {
          const { counts, open, values, answers } = await runs.readCheckpoints(id);
          return {
            values: new Map([...values, ["1.1", values.get("$input")]]),
            counts: new Map(
              [...counts, ["handedOut:1", 1], ["started:1", 1]].filter(([name]) => !name.includes(":1.1")),
            ),
            open: open.filter(({ task }) => task.startsWith("1.0")),
            answers,
          };
        },
      },
    }));
    const retry = await (await runtimeOn(earlier).get(run.id)).retry();
    expect(await retry.info()).toMatchObject({ status: "running" });
    await waitsOf(retry, 2);
    await retry.cancel();
    expect((await eventsOf(retry)).slice(0, 2)).toMatchObject([
      { type: "run.started" },
      { type: "step.waiting", step: "each/ask", index: [0], wait: first.id },
    ]);
  });

  it("is ended by the timeout and tries of a node around it, which a move does not start again", async () => {
    const backend = withoutSweeper(fresh());
    let calls = 0;
    const before = () => {
      if (++calls === 1) throw new Error("planned");
    };
    const bounded = pipeline("bounded", { input }, (p) =>
      p.group("g", (p) => p.wait("ask", p.step("before", {}, before), { answer }), {
        timeout: "1h",
        retry: { attempts: 2 },
      }),
    );
    const old = await workerOn(backend, [bounded], { ...quiet, build: "old" });
    const run = await runtimeOn(backend).submit(bounded, null);
    const waits = await waitsOf(run);
    const connection = backend.connect(() => {});
    onTestFinished(() => connection.close());
    const timeout = async () => (await connection.runs.tickets(run.id, ["1r2.timeout"]))[0]?.timer;
    const running = await timeout();
    await old.close();
    await workerOn(backend, [bounded], { ...quiet, build: "new" });
    await sweep(backend, run, { now: running.until });
    expect(await waitsOf(run)).toEqual(waits);
    expect([await timeout(), calls]).toEqual([running, 3]);
  });

  it("keeps an answer to a key that comes before it opens", async () => {
    const [backend, release] = [fresh(), gate()];
    const keyed = pipeline("keyed", { input }, (p) => {
      const key = p.step("slow", {}, () => release.opened);
      return [
        p.wait("fixed", key, { answer, key: "größe/1" }),
        p.wait("made", null, { answer: z.number().refine((n) => n > 0), key }),
      ];
    });
    const runtime = runtimeOn(backend);
    const [run, refused] = [await runtime.submit(keyed, null), await runtime.submit(keyed, null)];
    await expect(run.answer("größe/1", 1)).rejects.toEqual(code("invalid_input"));
    await Promise.all([
      run.answer("größe/1", false),
      run.answer("7", 1),
      refused.answer("größe/1", true),
      refused.answer("7", -1),
    ]);
    await workerOn(backend, [keyed]);
    release.open(7);
    expect(await run.result()).toEqual([false, 1]);
    for await (const { error } of refused.events()) if (error) break;
    await refused.answer("7", 2);
    expect(await refused.result()).toEqual([true, 2]);
  });

  it.each([
    ["write", 2, 1, undefined],
    ["poll", 1, 2, "conflict"],
  ])(
    "gives an answer its own verdict when another is judged before its %s",
    async (when, mine, other, refusal) => {
      const even = z.number().refine((n) => n % 2 === 0);
      const ask = pipeline("ask", { input }, (p) => p.wait("ask", null, { answer: even, key: "k" }));
      const backend = fresh();
      const run = await (await deploy(backend, [ask])).submit(ask, null);
      await waitsOf(run);
      let interrupted = false;
      const interrupt = async () => {
        if (interrupted) return;
        interrupted = true;
        await waitsOf(run);
        await run.answer("k", other).catch(() => {});
      };
      const slow = altered(backend, ({ runs }) => ({
        runs: {
          ...runs,
          async answer(...args) {
            if (when === "write") await interrupt();
            return runs.answer(...args);
          },
          async tickets(...args) {
            await interrupt();
            return runs.tickets(...args);
          },
        },
      }));
      const handle = await runtimeOn(slow).get(run.id);
      expect(await handle.answer("k", mine).catch((error) => error.code)).toBe(refusal);
      expect(await run.result()).toBe(2);
    },
  );

  it.each([1, 2])("never lets one key settle two questions (%i at once)", async (concurrency) => {
    const same = pipeline("same", { input }, (p, key) =>
      concurrency === 1
        ? p.loop("rounds", false, (p) => p.wait("ask", null, { answer, key }), {
            until: () => false,
            max: 2,
            onMax: "return",
          })
        : p.map("each", range(2), (p, n) => p.wait("ask", n, { answer, key })),
    );
    const run = await (await deploy(fresh(), [same])).submit(same, "key");
    if (concurrency === 1) await run.answer("key", true);
    await expect(run.result()).rejects.toMatchObject({
      code: "conflict",
      message: expect.stringContaining("Two waits"),
    });
    await expect((await run.retry()).result()).rejects.toEqual(code("conflict"));
  });

  it("frees its item's place in a map, which the item takes again to go on", async () => {
    let [running, most] = [0, 0];
    const work = async (value) => {
      most = Math.max(most, ++running);
      await setTimeout(10);
      running--;
      return value;
    };
    const wide = pipeline("wide", { input }, (p) =>
      p.map(
        "outer",
        range(2),
        (p, a) =>
          p.map(
            "inner",
            range(4),
            (p, b) =>
              p.step("after", p.wait("ask", p.step("before", [a, b], work), { answer: z.number() }), work),
            { concurrency: 2 },
          ),
        { concurrency: 1 },
      ),
    );
    const run = await (await deploy(fresh(), [wide])).submit(wide, null);
    const waits = await waitsOf(run, 8);
    expect(waits.map(({ index }) => index)).toEqual(waits.map(({ shown }) => shown));
    await Promise.all(waits.map(({ id, shown: [a, b] }) => run.answer(id, 10 * a + b)));
    expect(await run.result()).toEqual([
      [0, 1, 2, 3],
      [10, 11, 12, 13],
    ]);
    expect(most).toBe(2);
  });

  it("is closed by the timeout of a node around it, and by an explicit deadline", async () => {
    const bounded = pipeline("bounded", { input }, (p) => {
      const first = p.fallback(
        "try",
        (p) => p.group("g", (p) => p.wait("ask", 1, { answer, key: "inner" }), { timeout: 300 }),
        () => "gave up",
      );
      return p.wait("last", first, { answer });
    });
    const run = await (await deploy(fresh(), [bounded])).submit(bounded, null, { deadline: 2500 });
    await expect
      .poll(async () => (await run.info()).waits.map(({ shown }) => shown), { timeout: 20_000 })
      .toEqual(["gave up"]);
    await expect(run.answer("inner", true)).rejects.toEqual(code("conflict"));
    // With nobody following the run, only its own timer can end it.
    await expect
      .poll(async () => (await run.info()).error, { timeout: 20_000 })
      .toEqual(code("deadline_exceeded"));
  });

  it("lasts through a deploy: an equal question is not asked twice, and one that was replaced is refused", async () => {
    const backend = withoutSweeper(fresh());
    const version = (isNew) =>
      pipeline("moving", { input }, (p) => {
        if (isNew) p.step("added", {}, () => setTimeout(100));
        const ask = (name, shown) =>
          p.wait(
            name,
            p.step(`${name} text`, {}, () => shown),
            { answer: z.string() },
          );
        return [ask("a", "same"), ask("b", "same"), ask("c", isNew ? "new" : "old")];
      });
    const old = await workerOn(backend, [version(false)], quiet);
    const run = await runtimeOn(afterDeploy(backend)).submit("moving", null);
    const [a, b, c] = await waitsOf(run, 3);
    await old.close();
    await workerOn(backend, [version(true)], quiet);
    expect(await sweep(backend, run)).toEqual([]);
    expect(await run.info()).toMatchObject({ stranded: false, waits: { length: 3 } });
    expect(await waitsOf(run, 3)).toEqual([a, b, c]);

    await run.answer(a.id, "A");
    await expect(run.answer(c.id, "C")).rejects.toMatchObject({
      code: "conflict",
      message: expect.stringContaining("replaced"),
    });
    const [again, replaced] = await waitsOf(run, 2);
    expect([again, replaced.shown]).toEqual([b, "new"]);
    await Promise.all([run.answer(b.id, "B"), run.answer(replaced.id, "new C")]);
    expect(await run.result()).toEqual(["A", "B", "new C"]);
    const events = outline(await eventsOf(run));
    expect(events.filter((event) => ["run.restarted", "step.waiting a"].includes(event))).toEqual([
      "step.waiting a",
      "run.restarted",
    ]);
  });
});

describeBackends("a sleep", (fresh) => {
  it("starts when its value is ready, holds no slot, and keeps its time through a move", async () => {
    const backend = withoutSweeper(fresh());
    const version = () =>
      pipeline("nap", { input }, (p, duration) => {
        const before = p.step("before", {}, () => Date.now());
        return p.step("after", p.sleep("nap", duration, before), (before) => [before, Date.now()]);
      });
    const old = await workerOn(backend, [version()], { ...quiet, build: "old", concurrency: 1 });
    const runtime = runtimeOn(backend);
    const run = await runtime.submit("nap", "2s");
    for await (const { type } of run.events()) if (type === "step.waiting") break;
    const [before, after] = await runtime.run("nap", 30);
    expect(after - before).toBeGreaterThanOrEqual(29);
    await expect(runtime.run("nap", "soon")).rejects.toMatchObject({
      step: "nap",
      message: expect.stringContaining('"30s"'),
    });
    await old.close({ timeout: 0 });
    await workerOn(backend, [version()], { ...quiet, build: "new" });
    await sweep(backend, run, { now: Date.now() + 2000 });
    await run.result();
    const events = await eventsOf(run);
    const times = events.flatMap(({ until }) => until ?? []);
    expect(outline(events)).toContain("run.restarted");
    expect(times).toEqual([times[0], times[0]]);
    expect(events.at(-1).time).toBeGreaterThanOrEqual(times[0] - 1);
  });
});

describeBackends("an explicit deadline", (fresh) => {
  it("ends no sleep early on a worker whose clock is behind", async () => {
    const backend = withoutSweeper(fresh());
    const behind = altered(backend, ({ clock }) => ({ clock: { ...clock, now: () => clock.now() - 200 } }));
    const nap = pipeline("nap", { input }, (p) => p.sleep("nap", "1h", 1));
    await workerOn(behind, [nap]);
    const run = await runtimeOn(behind).submit(nap, null, { deadline: 600 });
    await expect(run.result()).rejects.toEqual(code("deadline_exceeded"));
  });
});

describeBackends("the default deadline", (fresh) => {
  it("starts again when a run that has slept moves", async () => {
    const backend = withoutSweeper(fresh());
    const nap = pipeline("nap", { input }, (p) => p.step("far", p.sleep("nap", "1d", 1), (n) => n));
    const old = await workerOn(backend, [nap], { ...quiet, build: "old" });
    const run = await runtimeOn(backend).submit(nap, null);
    for await (const { type } of run.events()) if (type === "step.waiting") break;
    await old.close();
    // A worker that takes no job, so that nothing but the move changes the record.
    const idle = altered(backend, ({ jobs }) => ({
      jobs: {
        consume: async () => ({ takeOnlyPinned() {}, async stop() {} }),
        count: (id) => jobs.count(id),
      },
    }));
    await workerOn(idle, [nap], { ...quiet, build: "new" });
    const connection = backend.connect(() => {});
    onTestFinished(() => connection.close());
    const { progressAt } = await connection.runs.read(run.id);
    await setTimeout(5);
    await sweep(backend, run, { now: progressAt + 86_400_000 });
    expect((await connection.runs.read(run.id)).progressAt).toBeGreaterThan(progressAt);
  });

  it("starts again at each commit, stands still while the run only waits, and counts time in a queue", async () => {
    const backend = withoutSweeper(fresh());
    const slow = pipeline("slow", { input }, (p) =>
      p.step("far", p.wait("ask", null, { answer }), (yes) => yes, { lane: "gpu" }),
    );
    const run = await (await deploy(backend, [slow], { ...quiet, lanes: ["default"] })).submit(slow, null);
    const [wait] = await waitsOf(run);
    await sweep(backend, run, { now: Date.now() + 86_400_000 });
    await setTimeout(20);
    await run.answer(wait.id, true);
    const { status, deadline, createdAt } = await run.info();
    expect(status).toBe("running");
    expect(deadline - createdAt).toBeGreaterThanOrEqual(600_019);
    await sweep(backend, run, { now: deadline - 1 });
    expect(await run.info()).toMatchObject({ status: "running" });
    await sweep(backend, run, { now: deadline + 60_000 });
    await expect(run.result()).rejects.toThrow("no progress");
  });
});
