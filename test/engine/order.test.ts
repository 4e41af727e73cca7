import { setTimeout } from "node:timers/promises";
import { expect, it, onTestFinished, vi } from "vitest";
import * as z from "zod";
import { enqueue } from "../../src/engine/run/lifecycle.js";
import { pipeline } from "../../src/index.js";
import {
  altered,
  deploy,
  describeBackends,
  gate,
  runtimeOn,
  withoutSweeper,
  workerOn,
} from "../support/backends.js";

const range = (length) => Array.from({ length }, (_, index) => index);

describeBackends("the order of work", (fresh) => {
  it.each(["live", "batch"])("is that of arrival in every lane, for %s runs", async (priority) => {
    const [backend, served] = [fresh(), []];
    const laned = pipeline("laned", { input: z.number() }, (p, n) =>
      p.step(
        "second",
        p.step("first", n, (n) => n),
        (n) => served.push(n),
        { lane: "gpu" },
      ),
    );
    const runtime = await deploy(backend, [laned], { lanes: ["default"], concurrency: 1, onError() {} });
    const runs = [];
    for (const n of range(8)) runs.push(await runtime.submit(laned, n, { priority }));
    await expect.poll(async () => (await runs.at(-1).info()).stranded, { timeout: 20_000 }).toBe(true);
    await workerOn(backend, [laned], { lanes: ["gpu"], concurrency: 1 });
    await Promise.all(runs.map((run) => run.result()));
    expect(served).toEqual(range(8));
  });

  /** Its input is a name and a number of items. `onItem` gets the name. */
  const spread = (onItem) =>
    pipeline("spread", { input: z.tuple([z.string(), z.number()]) }, (p, given) => {
      const items = p.step("list", given, ([name, width]) => range(width).map(() => name));
      return p.map("each", items, (p, name) => p.step("item", name, onItem), { spread: true }).length;
    });

  it("finishes runs with small maps one after another", async () => {
    const [backend, served] = [fresh(), []];
    const code = spread((name) => served.push(name));
    const runtime = runtimeOn(backend);
    const runs = [];
    for (const name of "abc") runs.push(await runtime.submit(code, [name, 10]));
    await workerOn(backend, [code], { concurrency: 1 });
    await Promise.all(runs.map((run) => run.result()));
    expect(served.join("")).toBe("a".repeat(10) + "b".repeat(10) + "c".repeat(10));
  });

  it.each([
    ["live", 1, 40],
    ["batch", 1, 40],
    ["live", 60, 150],
  ])("lets a %s run of %i items in between those of a wide map", async (priority, width, mostPassed) => {
    const [served, midway, submitted] = [[], gate(), gate()];
    const code = spread(async (name) => {
      if (served.push(name) === 50) midway.open();
      if (served.length >= 50) await submitted.opened;
      // In memory, items that wait for nothing would all end within one turn of the event loop.
      await setTimeout(1);
    });
    const runtime = await deploy(fresh(), [code], { concurrency: 2 });
    const wide = await runtime.submit(code, ["wide", 400], { priority });
    await midway.opened;
    const small = await runtime.submit(code, ["small", width], { priority });
    submitted.open();
    expect([await small.result(), await wide.result()]).toEqual([width, 400]);
    expect(
      served.slice(50, served.lastIndexOf("small")).filter((name) => name === "wide").length,
    ).toBeLessThan(mostPassed);
  });

  it.each([undefined, "gpu"])(
    "gives a map its share beside a queue that never empties (lane %s)",
    async (lane) => {
      let [others, isOver] = [0, false];
      const code = pipeline("busy", { input: z.number() }, (p, width) => {
        const first = p.step("first", width, (width) => width);
        const items = p.step(
          "list",
          first,
          (width) => (width === 0 ? setTimeout(60, others++).then(() => []) : range(width)),
          { lane },
        );
        return p.map("each", items, (p, item) => p.step("item", item, (n) => n), { spread: true, lane })
          .length;
      });
      const runtime = await deploy(fresh(), [code], { concurrency: 2 });
      const clients = range(20).map(async () => {
        while (!isOver) await runtime.run(code, 0);
      });
      await expect.poll(() => others, { timeout: 20_000 }).toBeGreaterThan(20);
      expect(await runtime.run(code, 300)).toBe(300);
      isOver = true;
      // At a few items for each pass through the queue, it would be about a thousand.
      expect(others).toBeLessThan(400);
      await Promise.all(clients);
    },
  );

  it("runs as many of a map's items at once as there are slots", async () => {
    const all = gate();
    let started = 0;
    const code = spread(() => (++started === 200 && all.open(), all.opened));
    expect(await (await deploy(fresh(), [code], { concurrency: 200 })).run(code, ["wide", 200])).toBe(200);
  });

  it("drops the job of an item that has finished, and queues nothing for it", async () => {
    const [midway, resume, dropped] = [gate(), gate(), gate()];
    let [started, stale] = [0, false];
    const code = spread(() => (++started === 20 ? (midway.open(), resume.opened) : undefined));
    const backend = withoutSweeper(fresh());
    const tickets = vi.fn();
    const watched = altered(backend, ({ jobs, runs }) => {
      const [consume, read] = [jobs.consume.bind(jobs), runs.tickets.bind(runs)];
      runs.tickets = (id) => (tickets(), read(id));
      jobs.consume = (queue, options, handler) =>
        consume(queue, options, (ticket, again) =>
          handler(ticket, again).finally(() => stale && ticket.task === "1.0" && dropped.open()),
        );
      return {};
    });
    await workerOn(watched, [code], { concurrency: 1 });
    const run = await runtimeOn(backend).submit(code, ["wide", 40]);
    await midway.opened;
    // As the sweeper does, when an item finishes between its reading the open tasks and queueing them.
    const connection = backend.connect(() => {});
    onTestFinished(() => connection.close());
    stale = true;
    await enqueue(connection, await connection.runs.read(run.id), [
      { runId: run.id, task: "1.0", generation: 0 },
    ]);
    resume.open();
    await dropped.opened;
    expect([await run.result(), started, tickets.mock.calls.length]).toEqual([40, 40, 0]);
  });

  it("queues what follows a task whose worker failed just after recording it", async () => {
    let failed = false;
    const backend = altered(withoutSweeper(fresh()), ({ jobs }) => {
      const add = jobs.add.bind(jobs);
      jobs.add = (list) =>
        !failed && (failed = list[0].ticket.task === "1") ? Promise.reject(new Error("lost")) : add(list);
      return {};
    });
    const code = spread(() => {});
    expect(await (await deploy(backend, [code], { onError() {} })).run(code, ["one", 1])).toBe(1);
    expect(failed).toBe(true);
  });
});
