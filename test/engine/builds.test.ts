import { setTimeout } from "node:timers/promises";
import { expect, it, vi } from "vitest";
import * as z from "zod";
import { type Backend, pipeline, plan } from "../../src/index.js";
import {
  deploy,
  describeBackends,
  eventsOf,
  gate,
  outline,
  runtimeOn,
  workerOn,
} from "../support/backends.js";
import { sweep } from "./sweep-once.js";

const quiet = { onError: () => {}, logger: { debug() {}, info() {}, warn() {}, error() {} } };
const input = z.object({});
const until = (read) => expect.poll(read, { timeout: 20_000 });

/** Two builds of one plan, whose checkpoints mean different things. Each alone gives "$5.00". */
function prices({ options = {}, lane, onShow = (_build: string): unknown => undefined } = {}) {
  const make = (store, show) =>
    pipeline("price", { input, ...options }, (p) =>
      p.step("show", p.step("store", {}, store, { checkpoint: true }), show, { lane }),
    );
  return {
    dollars: make(
      () => setTimeout(2, 5),
      async (dollars) => (await onShow("dollars")) ?? `$${dollars.toFixed(2)}`,
    ),
    cents: make(
      () => setTimeout(2, 500),
      async (cents) => (await onShow("cents")) ?? `$${(cents / 100).toFixed(2)}`,
    ),
  };
}

/** A run whose first stage `code` has recorded, and whose "gpu" lane had no worker. */
async function halfDone(backend: Backend, code, submitted = code) {
  const worker = await workerOn(backend, [code], { ...quiet, lanes: ["default"] });
  const run = await runtimeOn(backend).submit(submitted, {});
  await until(async () => (await run.info()).stranded).toBe(true);
  await worker.close({ timeout: 0 });
  return run;
}

describeBackends("a rolling deploy", (fresh) => {
  it.each([undefined, "gpu"])("finishes each run with the build that began it (lane %s)", async (lane) => {
    const [backend, onShow] = [fresh(), vi.fn()];
    const { dollars, cents } = prices({ lane, onShow });
    await workerOn(backend, [dollars], { concurrency: 2 });
    const runtime = await deploy(backend, [cents], { concurrency: 2 });
    const results = await Promise.all(Array.from({ length: 200 }, () => runtime.run("price", {})));
    expect(new Set(results)).toEqual(new Set(["$5.00"]));
    expect(new Set(onShow.mock.calls.flat())).toEqual(new Set(["dollars", "cents"]));
    expect(onShow).toHaveBeenCalledTimes(200);
  });

  it("gives onEnd to the build that made the output", async () => {
    const [backend, heard] = [fresh(), []];
    for (const build of ["a", "b"]) {
      const onEnd = ({ output }) => heard.push(output + build);
      await workerOn(
        backend,
        [pipeline("own", { input, onEnd }, (p) => p.step("make", {}, () => setTimeout(2, build)))],
        {
          build,
          concurrency: 1,
        },
      );
    }
    const runtime = runtimeOn(backend);
    await Promise.all(Array.from({ length: 40 }, () => runtime.run("own", {})));
    await until(() => heard.length).toBe(40);
    expect(new Set(heard)).toEqual(new Set(["aa", "bb"]));
  });

  it("lets any build go on with a pipeline that declares its version", async () => {
    const backend = fresh();
    const { dollars, cents } = prices({ lane: "gpu", options: { version: 1 } });
    const run = await halfDone(backend, dollars);
    await workerOn(backend, [cents]);
    expect(await run.result()).toBe("$0.05");
  });

  it.each([{ concurrency: 2 }, { rate: { max: 2, per: 300 } }])(
    "holds the limit %j across builds",
    async (gpu) => {
      const backend = fresh();
      const starts = [];
      let [running, most] = [0, 0];
      const onShow = async () => {
        starts.push(performance.now());
        most = Math.max(most, ++running);
        await setTimeout(30);
        running--;
      };
      const { dollars, cents } = prices({ lane: "gpu", onShow, options: { limits: { gpu } } });
      const runs = [];
      for (let pair = 0; pair < 4; pair++)
        runs.push(await halfDone(backend, dollars), await halfDone(backend, cents));
      // Alone, the first passes over the jobs of the second, which so has a backlog of its own beside the shared one.
      await workerOn(backend, [dollars], { lanes: ["gpu"], ...quiet });
      await runs.at(-2).result();
      await workerOn(backend, [dollars], { lanes: ["default"], ...quiet });
      starts.length = 0;
      const runtime = runtimeOn(backend);
      runs.push(...(await Promise.all([1, 2, 3, 4].map(() => runtime.submit("price", {})))));
      await workerOn(backend, [cents], { lanes: ["gpu"], ...quiet });
      for (const run of runs) expect(await run.result()).toBe("$5.00");
      if (gpu.concurrency) expect(most).toBeLessThanOrEqual(2);
      // However slow the machine, eight starts need four periods, and so two whole ones between them.
      else expect(starts.at(-1) - starts.at(-8)).toBeGreaterThan(600);
    },
  );

  it("moves a run under its own id, once its build has been gone for a minute", async () => {
    const backend = fresh();
    const { dollars, cents } = prices({ lane: "gpu" });
    const run = await halfDone(backend, dollars);
    const { build } = await run.info();
    await workerOn(backend, [cents], quiet);
    expect(await run.info()).toMatchObject({
      stranded: false,
      waitingFor: expect.stringMatching(/move to another build/),
    });
    expect(await sweep(backend, run)).toEqual([]);
    expect(await run.result()).toBe("$5.00");
    const store = ["step.started store", "step.completed store"];
    expect(outline(await eventsOf(run))).toEqual([
      "run.started",
      ...store,
      "run.restarted",
      ...store,
      "step.started show",
      "step.completed show",
      "run.succeeded",
    ]);
    expect((await run.info()).build).not.toBe(build);
    expect((await run.profile()).jobs.map(({ stage }) => stage)).toEqual(["store", "show"]);
  });

  it("gives a new build a minute to start the workers of all its lanes", async () => {
    const backend = fresh();
    const { dollars, cents } = prices({ lane: "gpu" });
    const run = await halfDone(backend, cents);
    await workerOn(backend, [cents], { ...quiet, lanes: ["default"] });
    await workerOn(backend, [dollars], quiet);
    await sweep(backend, run);
    const { build } = await run.info();
    await workerOn(backend, [cents], { ...quiet, lanes: ["gpu"] });
    expect([await run.result(), (await run.info()).build]).toEqual(["$5.00", build]);
    expect(outline(await eventsOf(run))).not.toContain("run.restarted");
  });

  it("lets a closing worker finish the runs that are pinned to it, and begin no other", async () => {
    const [backend, started, resume] = [fresh(), gate(), gate()];
    const slow = (name) =>
      pipeline("slow", { input }, (p) => {
        const first = p.step("first", {}, () => (name === "old" ? (started.open(), resume.opened) : null), {
          checkpoint: true,
        });
        return p.step("second", first, () => name, { lane: "gpu" });
      });
    const old = await workerOn(backend, [slow("old")], { build: "old" });
    const runtime = runtimeOn(backend);
    const run = await runtime.submit("slow", {});
    await started.opened;
    await workerOn(backend, [slow("new")], { build: "new" });
    const closed = old.close();
    await setTimeout(100);
    for (let n = 0; n < 5; n++) expect(await runtime.run("slow", {})).toBe("new");
    resume.open();
    await closed;
    expect(await run.info()).toMatchObject({ status: "succeeded", build: "old" });
  });

  it("serves live runs before the batch jobs that were passed on to a build", async () => {
    const [backend, served, resume] = [fresh(), [], gate()];
    const code = pipeline("mixed", { input: z.string() }, (p, kind) =>
      p.step(
        "second",
        p.step("first", kind, (kind) => kind),
        (kind) => resume.opened.then(() => setTimeout(20, served.push(kind))),
        { lane: "gpu" },
      ),
    );
    const options = { ...quiet, build: "a", concurrency: 1 };
    await workerOn(backend, [code], { ...options, lanes: ["default"] });
    const canary = await workerOn(backend, [code], { ...quiet, build: "b", lanes: ["gpu"] });
    const runtime = runtimeOn(backend);
    const submit = async (priority, count) => {
      const runs = await Promise.all(
        Array.from({ length: count }, () => runtime.submit(code, priority, { priority })),
      );
      for (const run of runs) await until(async () => (await run.info()).stranded).toBe(true);
      return runs;
    };
    const batch = await submit("batch", 30);
    await canary.close({ timeout: 0 });
    const live = await submit("live", 3);
    await workerOn(backend, [code], { ...options, lanes: ["gpu"] });
    await setTimeout(200);
    resume.open();
    await Promise.all([...live, ...batch].map((run) => run.result()));
    expect(served.lastIndexOf("live")).toBeLessThan(15);
  });

  it("waits for a build that comes back within the minute", async () => {
    const backend = fresh();
    const { dollars, cents } = prices({ lane: "gpu" });
    await (await workerOn(backend, [dollars], quiet)).close();
    const run = await halfDone(backend, dollars);
    await workerOn(backend, [cents], quiet);
    await sweep(backend, run, { aMinuteLater: false });
    await workerOn(backend, [dollars], quiet);
    expect(await run.result()).toBe("$5.00");
    expect(outline(await eventsOf(run))).not.toContain("run.restarted");
  });

  it("says which setting to change when no single build serves a run's lanes", async () => {
    const backend = fresh();
    const { dollars, cents } = prices({ lane: "gpu" });
    const run = await halfDone(backend, dollars);
    await workerOn(backend, [dollars], { ...quiet, lanes: ["default"] });
    await workerOn(backend, [cents], { ...quiet, lanes: ["gpu"] });
    expect(await sweep(backend, run)).toEqual([expect.stringContaining("TENSORLANE_BUILD")]);
    expect(await run.info()).toMatchObject({
      stranded: true,
      waitingFor: expect.stringContaining("TENSORLANE_BUILD"),
    });
  });

  it.each([
    ["keeps its checkpoint on the same build", "dollars", 1],
    ["starts from the input on another", "cents", 2],
  ])("a retry %s", async (_, next, stores) => {
    const backend = fresh();
    const onShow = vi.fn().mockRejectedValueOnce(new Error("a bug"));
    const builds = prices({ onShow });
    const run = await (await deploy(backend, [builds.dollars])).submit("price", {});
    await expect(run.result()).rejects.toThrow("a bug");
    await workerOn(backend, [builds[next]]);
    const retried = await run.retry();
    expect(await retried.result()).toBe("$5.00");
    expect(onShow).toHaveBeenLastCalledWith(next);
    const events = outline([...(await eventsOf(run)), ...(await eventsOf(retried))]);
    expect(events.filter((event) => event === "step.completed store")).toHaveLength(stores);
  });
});

describeBackends("a deploy that changes the graph", (fresh) => {
  /** `read` chooses what the last step takes of `size`, and of `twice`, which is made from it. */
  function graphs(read, { version = 1, next = version, change = {} } = {}) {
    const ran = [];
    const make = (version, read, { sizeReads = (given) => given.unit, unit = "px" } = {}) =>
      pipeline(
        "shapes",
        { input: z.object({ unit: z.string().default(unit) }), version: version ?? undefined },
        (p, given) => {
          const step = (name, args, value, options?) =>
            p.step(name, args, (args, ctx) => (ran.push([name, ctx.idempotencyKey]), value(args)), options);
          const size = step("size", sizeReads(given), () => ({ box: { width: 3, height: 4 }, depth: 5 }));
          const twice = step("twice", size.box.width, (width) => 2 * width, { checkpoint: true });
          return step("last", read({ size, twice, given }), (args) => args, { lane: "gpu" });
        },
      );
    const before = make(version, ({ size, twice }) => [size.box, twice]);
    return { before, after: make(next, read, change), ran, names: () => ran.map(([name]) => name) };
  }
  const narrower = ({ size, twice, given }) => [size.box.height, twice, given.unit];
  const afresh = ["size", "twice", "size", "twice", "last"];
  const cases = [
    ["keeps what holds every field that is read", narrower, {}, [4, 6, "px"], ["size", "twice", "last"]],
    [
      "makes again what lacks one, and what came of that",
      ({ size, twice }) => [size.depth, twice],
      {},
      [5, 6],
      afresh,
    ],
    [
      "keeps nothing after a node that changed",
      narrower,
      { change: { sizeReads: () => ({}) } },
      [4, 6, "px"],
      afresh,
    ],
    [
      "keeps nothing that was made from another default",
      narrower,
      { change: { unit: "mm" } },
      [4, 6, "mm"],
      afresh,
    ],
    ["keeps nothing under another version", narrower, { next: 2 }, [4, 6, "px"], afresh],
    ["keeps nothing with no version", narrower, { version: null }, [4, 6, "px"], afresh],
  ];

  it.each(cases)(
    "moves a run that was submitted by name, and %s",
    async (_, read, options, output, steps) => {
      const backend = fresh();
      const { before, after, ran, names } = graphs(read, options);
      const run = await halfDone(backend, before, "shapes");
      await workerOn(backend, [after], quiet);
      await sweep(backend, run);
      expect(await run.result()).toEqual(output);
      expect(names()).toEqual(steps);
      expect(ran.map(([, key]) => key)).toEqual(steps.map((name) => `${run.id}/${name}`));
      expect(await run.info()).toMatchObject({ fingerprint: plan(after).fingerprint });
    },
  );

  it.each(cases)(
    "strands a run that came with its code, whose retry %s",
    async (_, read, options, output, steps) => {
      const backend = fresh();
      const { before, after, names } = graphs(read, options);
      const run = await halfDone(backend, before);
      await workerOn(backend, [after], quiet);
      expect(await sweep(backend, run)).toEqual([expect.stringContaining("runs retry --stranded")]);
      expect(await (await run.retry()).result()).toEqual(output);
      expect(names()).toEqual(steps);
    },
  );

  it("cancels a run that has moved, through a handle from before", async () => {
    const [backend, ended] = [fresh(), gate()];
    const run = await halfDone(backend, prices({ lane: "gpu" }).dollars, "price");
    const onEnd = ({ status }) => ended.open(status);
    const endless = pipeline("price", { input, onEnd }, (p) =>
      p.step("wait", {}, () => new Promise(() => {})),
    );
    await workerOn(backend, [endless], quiet);
    await sweep(backend, run);
    expect(await run.cancel()).toBe(true);
    expect(await ended.opened).toBe("cancelled");
  });
});

describeBackends("manifests", (fresh) => {
  const service = (options = {}, name = "echo") =>
    pipeline("service", { input: z.object({ n: z.number() }), ...options }, (p, { n }) =>
      p.step(name, n, (n) => n),
    );

  it("go with a canary that is rolled back, also while no worker is left", async () => {
    const [backend, onEnd] = [fresh(), vi.fn()];
    const stable = await workerOn(backend, [service({ onEnd })]);
    const canary = await workerOn(backend, [service({ input: z.object({ n: z.string() }) })]);
    const runtime = runtimeOn(backend);
    await expect(runtime.submit("service", { n: 1 })).rejects.toMatchObject({ code: "invalid_input" });
    await canary.close();
    expect(await runtime.run("service", { n: 1 })).toBe(1);
    await until(() => onEnd.mock.calls.length).toBe(1);
    await stable.close();
    expect((await (await runtime.submit("service", { n: 2 })).info()).status).toBe("queued");
  });

  it("do not keep onEnd from a run that was submitted under a build without one", async () => {
    const [backend, ended] = [fresh(), gate()];
    await runtimeOn(backend).submit(service(), { n: 1 });
    await workerOn(backend, [service({ onEnd: ({ output }) => ended.open(output) })]);
    expect(await ended.opened).toBe(1);
  });

  it.each([undefined, 1])("send onEnd past a worker that lacks it (version %s)", async (version) => {
    const [backend, ended] = [fresh(), new Set()];
    await workerOn(backend, [service({ version })], { concurrency: 1 });
    const onEnd = (_, { runId }) => setTimeout(2).then(() => ended.add(runId));
    const runtime = await deploy(backend, [service({ version, onEnd })], { concurrency: 1 });
    await Promise.all(Array.from({ length: 30 }, (_, n) => runtime.run("service", { n })));
    await until(() => ended.size).toBe(30);
  });

  it("keep an onEnd that no worker has for an hour, and then say that it is given up", async () => {
    const [backend, onEnd] = [fresh(), vi.fn()];
    const lacking = await workerOn(backend, [service()], quiet);
    const runtime = runtimeOn(backend);
    const [late, never] = await Promise.all([1, 2].map((n) => runtime.submit(service({ onEnd }), { n })));
    await Promise.all([late.result(), never.result()]);
    expect(await sweep(backend, late)).toEqual([expect.stringMatching(/has the onEnd .* Start one/)]);
    await until(() => sweep(backend, never, { now: Date.now() + 3_600_000 })).toEqual([
      expect.stringMatching(/given up/),
    ]);
    await lacking.close();
    await workerOn(backend, [service({ onEnd })]);
    await Promise.all([sweep(backend, late), sweep(backend, never)]);
    await until(() => onEnd.mock.calls.map(([{ output }]) => output)).toEqual([1]);
  });

  it("stay current when an old worker restarts, and a worker that changes the plan says so", async () => {
    const [backend, warn] = [fresh(), vi.fn()];
    const [old, next] = [service(), service({}, "renamed")];
    const options = { logger: { ...quiet.logger, warn } };
    const first = await workerOn(backend, [old], options);
    await workerOn(backend, [next], options);
    await first.close();
    await workerOn(backend, [old], options);
    const { fingerprint } = plan(next);
    expect(await (await runtimeOn(backend).submit("service", { n: 1 })).info()).toMatchObject({
      fingerprint,
    });
    expect(warn.mock.calls).toEqual([
      [
        expect.objectContaining({ event: "plan.current", fingerprint }),
        expect.stringContaining(plan(old).fingerprint),
      ],
    ]);
  });
});
