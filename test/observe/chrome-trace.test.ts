import { expect, it } from "vitest";
import { toChromeTrace } from "../../src/observe/index.js";
import { forRandomProfiles, job, step } from "./support.js";

const run = { runId: "r", pipeline: "p", status: "succeeded", createdAt: 1000, criticalPath: [] };

/** Each slice, with the names of its process and of the slice that a viewer draws it under. */
function read(json: string) {
  const events = JSON.parse(json).traceEvents;
  const stacks = new Map();
  const slices = events.filter(({ ph }) => ph === "X").sort((a, b) => a.ts - b.ts);
  return slices.map((slice) => {
    const { pid, tid, ts, dur } = slice;
    const open = (stacks.get(tid) ?? []).filter((outer) => outer.ts + outer.dur > ts);
    const under = open.at(-1);
    expect([ts, dur].every((time) => Number.isInteger(time) && time >= 0)).toBe(true);
    if (under)
      expect(ts + dur, `${slice.name} under ${under.name}`).toBeLessThanOrEqual(under.ts + under.dur);
    stacks.set(tid, [...open, slice]);
    const process = events.find((event) => event.name === "process_name" && event.pid === pid).args.name;
    return { ...slice, process, under: under?.name };
  });
}

it("has every job and step of a random graph, each under what holds it or on a track of its own", async () => {
  let moved = 0;
  await forRandomProfiles(20, (profile) => {
    const slices = read(toChromeTrace(profile));
    const steps = slices.filter(({ cat }) => !["run", "queue", "job"].includes(cat));
    const names = profile.jobs.flatMap((job) => job.steps.map(({ step }) => step));
    expect(steps.map(({ name }) => name).sort()).toEqual(names.sort());
    expect(slices.filter(({ cat }) => cat === "queue")).toHaveLength(profile.jobs.length);
    for (const { name, under } of steps) {
      if (under === undefined) moved++;
      else
        expect(under.startsWith("job ") || name.startsWith(`${under}/`), `${name} under ${under}`).toBe(true);
    }
  });
  expect(moved).toBeGreaterThan(10);
});

it("gives each worker a process, shows the waits, and parts steps that overlap", () => {
  const steps = [step("x", 1010, 10), step("y", 1015, 10), step("z", 1025, 5.001)];
  const jobs = [
    job("a", 1010, 20, { readyAt: 1000, steps }),
    job("b", 1035, 5, { readyAt: 1030, worker: "other:2" }),
  ];
  const criticalPath = [{ kind: "step", job: 0, step: 1 }];
  const slices = read(toChromeTrace({ ...run, jobs, criticalPath }));
  expect(slices.map(({ process, name, ts, dur, under }) => [process, name, ts, dur, under])).toEqual([
    ["runs", "p", 0, 40_000, undefined],
    ["queue", "queue wait: a", 0, 10_000, undefined],
    ["worker host:1", "job a", 10_000, 20_000, undefined],
    ["worker host:1", "x", 10_000, 10_000, "job a"],
    ["worker host:1", "y", 15_000, 10_000, undefined],
    ["worker host:1", "z", 25_000, 5000, "job a"],
    ["queue", "queue wait: b", 30_000, 5000, undefined],
    ["worker other:2", "job b", 35_000, 5000, undefined],
  ]);
  expect(slices.filter(({ args }) => args.critical).map(({ name }) => name)).toEqual(["y"]);
});

it("starts at 0 although a worker's clock is behind", () => {
  expect(read(toChromeTrace({ ...run, jobs: [job("a", 900, 5)] }))[0]).toMatchObject({ ts: 0, cat: "queue" });
});
