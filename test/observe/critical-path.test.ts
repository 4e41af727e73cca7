import { describe, expect, it } from "vitest";
import { criticalPath, totalOf } from "../../src/observe/critical-path.js";
import { endOf } from "../../src/observe/step-tree.js";
import { forRandomProfiles, job, step } from "./support.js";

const full = import.meta.env.MODE === "full";
const chainOf = (...names) => names.map((name, at) => ({ name, after: at === 0 ? [] : [at - 1] }));

/** Each segment that took time, as "what milliseconds". */
function pathOf(jobs, stages = chainOf("a"), endedAt = endOf(jobs.at(-1))): string[] {
  return criticalPath(stages, jobs, { createdAt: 0, endedAt })
    .filter(({ durationMs }) => durationMs > 0)
    .map(({ kind, job, step, durationMs }) => {
      const { step: name = kind, index = [] } = jobs[job].steps[step] ?? {};
      return [name, ...index, durationMs].join(" ");
    });
}

it("is a real chain, as long as its run, in random graphs", { timeout: 300_000 }, async () => {
  const seen = { failed: 0, spread: 0, nested: 0, offPath: 0, durable: 0, pauses: 0 };
  const numRuns = full ? 1000 : 60;
  await forRandomProfiles(
    numRuns,
    ({ jobs, criticalPath, createdAt, endedAt, status, nodes }, _, openers) => {
      const onPath = criticalPath.filter(({ kind }) => kind === "queue").map(({ job }) => job);
      expect(onPath.at(-1)).toBe(jobs.length - 1);
      expect(onPath[0]).toBe(0);
      expect(Math.min(...criticalPath.map(({ durationMs }) => durationMs))).toBeGreaterThanOrEqual(0);
      // Whole milliseconds, and the gaps too short to be listed, at each end of each job.
      const slack = 3 * (onPath.length + 1);
      expect(Math.abs(totalOf(criticalPath) - (endedAt - createdAt))).toBeLessThanOrEqual(slack);

      for (const [position, at] of onPath.slice(1).entries()) {
        const [before, after] = [jobs[onPath[position]], jobs[at]];
        expect(onPath[position]).toBeLessThan(at);
        // An item may be opened by the start of another.
        if (typeof after.part !== "number" || after.part === 0)
          expect(before.task).toBe(openers.get(after.task));
      }

      const links = criticalPath.filter(({ kind }) => kind === "step");
      const steps = links.map(({ job, step }) => jobs[job].steps[step]);
      for (const [at, link] of links.entries()) {
        expect(nodes.map(({ step }) => step)).toContain(steps[at].step);
        // A node that failed by itself comes after the steps inside it.
        if (link.durationMs === 0 && steps[at].error) continue;
        const previous = links[at - 1]?.job === link.job ? steps[at - 1] : undefined;
        if (previous)
          expect(previous.startedAt + links[at - 1].durationMs).toBeLessThan(steps[at].startedAt + 0.01);
        // What let it start is just before it, or holds what is.
        if (steps[at].after) expect(`${previous.step}/`.startsWith(`${steps[at].after}/`)).toBe(true);
      }
      if (status === "failed") expect(steps.at(-1).error).toBe("step_failed");

      // Each wait and sleep on the path ends in the next job, or is stopped.
      for (const [position, at] of onPath.slice(0, -1).entries()) {
        const { pause, stage } = jobs[at];
        const next = jobs[onPath[position + 1]];
        if ((pause !== "wait" && pause !== "sleep") || typeof next.part === "number") continue;
        expect(next.steps).toContainEqual(
          expect.objectContaining({ step: stage, kind: pause, durable: true }),
        );
        seen.pauses++;
      }
      if (onPath.some((at) => jobs[at].task.includes("/"))) seen.durable++;

      if (status === "failed") seen.failed++;
      if (onPath.some((at) => typeof jobs[at].part === "number")) seen.spread++;
      if (steps.some(({ step }) => step.includes("/"))) seen.nested++;
      if (onPath.length < jobs.length) seen.offPath++;
    },
  );
  for (const [what, times] of Object.entries(seen)) expect(times, what).toBeGreaterThan(numRuns / 30);
});

describe("inside a job", () => {
  it("goes through a fallback's failed branch, and not the step that it cut short", () => {
    const steps = [
      step("f", 0, 100, { kind: "fallback" }),
      step("f/first", 0, 40, { error: "unavailable" }),
      step("f/beside", 0, 101, { error: "cancelled" }),
      step("f/second", 40, 60),
    ];
    expect(pathOf([job("a", 0, 101, { steps })])).toEqual(["f/first 40", "f/second 60", "other 1"]);
  });

  it("goes through the items that a map's last one waited for", () => {
    const item = (at, start, ms) => step("m/do", start, ms, { index: [at] });
    const steps = [step("m", 0, 50, { kind: "map" }), item(0, 0, 20), item(1, 0, 45), item(2, 20, 30)];
    expect(pathOf([job("a", 0, 50, { steps })])).toEqual(["m/do 0 20", "m/do 2 30"]);
  });

  it("goes through each try of a parent step", () => {
    const tried = (start, error?) => [
      step("c/x", start, 10),
      step("c/y", start + 10, 5, { after: "c/x", error }),
    ];
    const steps = [step("c", 0, 30, { kind: "call" }), ...tried(0, "step_failed"), ...tried(15)];
    expect(pathOf([job("a", 0, 30, { steps })])).toEqual(["c/x 10", "c/y 5", "c/x 10", "c/y 5"]);
  });

  it("ends at the step that the deadline cut short", () => {
    const steps = [step("x", 0, 10), step("hangs", 10, 990, { after: "x", error: "cancelled" })];
    expect(pathOf([job("a", 0, 1000, { steps })])).toEqual(["x 10", "hangs 990"]);
  });

  it("shows a map with unlisted items whole", () => {
    const steps = [step("m", 0, 50, { kind: "map" }), step("m/do", 0, 30, { index: [0] })];
    const unlisted = [{ step: "m/do", count: 1, durationMs: 20 }];
    expect(pathOf([job("a", 0, 50, { steps, unlisted })])).toEqual(["m 50"]);
  });

  it("gives the backend no more than the time that the steps leave", () => {
    const steps = [step("x", 20, 10)];
    expect(pathOf([job("a", 0, 30, { steps, backendMs: 40 })])).toEqual(["backend 20", "x 10"]);
  });
});

describe("between jobs", () => {
  it("shows the time of jobs that kept no profile, and of one that was cancelled", () => {
    const jobs = [job("a", 0, 10), job("c", 100, 5)];
    const expected = ["other 10", "unrecorded 90", "other 5", "unrecorded 95"];
    expect(pathOf(jobs, chainOf("a", "b", "c", "d"), 200)).toEqual(expected);
  });

  it("finds the item whose place one took, although another worker's clock is behind", () => {
    const jobs = [
      job("a", 0, 10),
      job("a", 10, 50, { part: 0 }),
      job("a", -500, 70, { part: 1 }),
      job("a", 60, 40, { part: 2 }),
    ];
    expect(pathOf(jobs)).toEqual(["other 10", "other 50", "other 40"]);
  });
});

it("reads each step of the largest profile a bounded number of times", () => {
  // Items one after another, each with a map of 100 items of 3 steps, also one after another.
  const width = full ? 500 : 50;
  let reads = 0;
  const inner = Array.from({ length: 300 }, (_, at) => {
    const after = at % 3 === 0 ? undefined : `a/m/${(at % 3) - 1}`;
    return {
      ...step(`a/m/${at % 3}`, at, 1, { index: [0, Math.floor(at / 3)], after }),
      get durationMs() {
        reads++;
        return 1;
      },
    };
  });
  const steps = [step("a/m", 0, 300, { kind: "map", index: [0] }), ...inner];
  const items = Array.from({ length: width }, (_, part) => job("a", 300 * part, 300, { part, steps }));
  const path = criticalPath(chainOf("a"), [job("a", 0, 0), ...items], { createdAt: 0 });
  expect(path.filter(({ kind }) => kind === "step")).toHaveLength(width * 300);
  expect(reads / (width * 300)).toBeLessThan(20);
});
