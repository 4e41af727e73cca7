import { fromBinary } from "@bufbuild/protobuf";
import { expect, it, vi } from "vitest";
import * as z from "zod";
import { ownTimes, Totals } from "../../src/batch/profile/totals.js";
import { drawProfile } from "../../src/cli/display/profile.js";
import { pipeline, type RunProfile } from "../../src/index.js";
import { criticalPath, totalOf } from "../../src/observe/critical-path.js";
import { ProfileProtoSchema } from "../../src/observe/gen/tfprof_pb.js";
import { createMetrics, toChromeTrace, toTfprof } from "../../src/observe/index.js";
import { deploy, describeBackends } from "../support/backends.js";
import { capturedLog, total } from "./monitoring/support.js";
import { job, profileOf, step } from "./support.js";
import { inSpan, installSdk, runtimeOf } from "./tracing/support.js";

const none = { input: z.object({}) };
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const answer = z.boolean();

const reviewed = pipeline("reviewed", none, (p) =>
  p.group("review", (p) => {
    const count = (p, n) => p.step("add", p.sleep("rest", 150, n), (n) => n + 1);
    const rounds = p.loop("count", 0, count, { until: (n) => n === 2, max: 5 });
    return p.wait("approve", rounds, { answer, key: "secret key" });
  }),
);

async function opened(run) {
  for await (const { wait } of run.events()) if (wait !== undefined) return wait;
}

async function approved(runtime) {
  const run = await runtime.submit(reviewed, {});
  const wait = await opened(run);
  await pause(50);
  await run.answer(wait, true);
  await run.result();
  return run;
}

const durableIn = ({ jobs }: RunProfile) =>
  jobs.flatMap(({ steps }) => steps.filter(({ durable }) => durable));

/** The steps and pauses on the path, which must add up to the run's duration. */
function pathOf({ jobs, criticalPath, createdAt, endedAt }: RunProfile): string[] {
  const slack = 4 * (criticalPath.filter(({ kind }) => kind === "queue").length + 1);
  expect(Math.abs(totalOf(criticalPath) - (endedAt - createdAt))).toBeLessThanOrEqual(slack);
  return criticalPath.flatMap(({ kind, job, step }) => {
    if (kind === "step") return jobs[job].steps[step].step;
    return ["wait", "sleep", "backoff"].includes(kind) ? `${kind} in ${jobs[job].stage}` : [];
  });
}

describeBackends("a run with a group, a loop, sleeps and a wait", (fresh) => {
  it("shows them in its profile, the exports, the metrics and the log", async () => {
    const metrics = createMetrics();
    const { logger, lines, text } = capturedLog();
    const profile = await (await approved(await deploy(fresh(), [reviewed], { metrics, logger }))).profile();

    const round = ["sleep in review/count/rest", "review/count/add"];
    expect(pathOf(profile)).toEqual([...round, ...round, "wait in review/approve"]);
    expect(durableIn(profile)).toMatchObject([
      { step: "review/count/rest", kind: "sleep", index: [0] },
      { step: "review/count/rest", kind: "sleep", index: [1] },
      { step: "review/count", kind: "loop", index: [] },
      { step: "review/approve", kind: "wait" },
      { step: "review", kind: "group" },
    ]);
    expect(drawProfile(profile).join("\n")).toMatch(
      /2 jobs of review\/count\/rest.*\n {2}sleep .*job review\/approve .*\n {2}wait for an answer /s,
    );

    const { traceEvents } = JSON.parse(toChromeTrace(profile));
    const { pid } = traceEvents.find(({ args }) => args.name === "durable steps");
    const slices = traceEvents.filter((event) => event.pid === pid && event.ph === "X");
    expect(slices.map(({ cat }) => cat)).toEqual(["group", "loop", "sleep", "sleep", "wait"]);

    const nodes = Object.values(fromBinary(ProfileProtoSchema, toTfprof(profile).profile).nodes);
    const rest = nodes.find(({ name }) => name === "review/count/rest");
    expect([rest.execs[0].runCount, rest.execs[0].cpuExecs]).toEqual([2n, {}]);
    expect(rest.attrs).toHaveProperty("paused_micros");

    const totals = new Totals();
    totals.add(profile.jobs);
    expect(totals.pausedMs).toBe(
      totalOf(durableIn(profile).filter(({ kind }) => kind === "sleep" || kind === "wait")),
    );
    expect(totals.usage(1).steps).toMatchObject([{ step: "review/count/add", callsPerRun: 2 }]);

    const scraped = await metrics.text();
    const counts = (name) =>
      ["review", "review/count/rest", "review/approve"].map((step) => total(scraped, name, { step }));
    expect(counts("pause_duration_seconds_count")).toEqual([undefined, 2, 1]);
    expect(counts("step_duration_seconds_count")).toEqual([1, undefined, undefined]);
    expect(lines("step.waiting").map(({ step }) => step)).toEqual([
      "review/count/rest",
      "review/count/rest",
      "review/approve",
    ]);
    expect(text()).not.toContain("secret key");
  });

  it("counts the time after a sleep as a wait in the queue", async () => {
    const short = pipeline("short", none, (p) => p.sleep("rest", 100));
    const runtime = await deploy(fresh(), [short]);
    const run = await runtime.submit(short, {});
    let until: number;
    for await (const event of run.events()) until ??= event.until;
    const { jobs } = await run.profile();
    expect(jobs.find(({ part }) => part === "join").readyAt).toBeLessThanOrEqual(until);
  });
});

it("gives each a span beside the jobs, over all its time", async () => {
  const { named, lineage } = installSdk();
  await inSpan("caller", () => approved(runtimeOf()));
  const [[group], [wait], [first, second]] = await Promise.all([
    named("review"),
    named("review/approve"),
    named("review/count/rest", 2),
  ]);
  expect(lineage(wait)).toEqual(["caller", "send reviewed", "review/approve"]);
  expect(second.attributes).toMatchObject({ "tensorlane.step.kind": "sleep", "tensorlane.index": [1] });
  const ms = ([seconds, nanos]) => seconds * 1000 + nanos / 1e6;
  expect(ms(group.startTime)).toBeLessThan(ms(first.endTime));
  expect(ms(group.endTime)).toBeGreaterThan(ms(wait.startTime));
});

it("ends the path of a cancelled run in its open wait, although another job ended later", async () => {
  const beside = pipeline("beside", none, (p) => [
    p.wait("ask", 1, { answer }),
    p.step("late", p.sleep("rest", 30), () => 1, { checkpoint: true }),
  ]);
  const run = await runtimeOf().submit(beside, {});
  await vi.waitFor(async () => expect((await run.profile()).jobs.at(-1)?.stage).toBe("late"), {
    timeout: 20_000,
  });
  await pause(10);
  await run.cancel();
  expect(pathOf(await run.profile())).toEqual(["wait in ask"]);
});

it("follows a timeout into the wait that it cut short, and a retry through its backoff", async () => {
  const options = { timeout: 200, retry: { attempts: 2, backoff: 100 } };
  const timed = pipeline("timed", none, (p) => p.group("all", (p) => p.wait("ask", 1, { answer }), options));
  const run = await runtimeOf().submit(timed, {});
  await expect(run.result()).rejects.toMatchObject({ code: "deadline_exceeded" });
  const profile = await run.profile();
  expect(pathOf(profile)).toEqual(["wait in all/ask", "backoff in all", "wait in all/ask", "all"]);
  const startedAt = profile.jobs.find(({ stage }) => stage === "all").readyAt;
  expect(durableIn(profile)).toMatchObject([
    { step: "all", attempts: 2, error: "deadline_exceeded", startedAt },
  ]);
});

it("keeps a long loop's own entry, and only its first rounds", async () => {
  const long = pipeline("long", none, (p) =>
    p.loop("count", 0, (p, n) => p.step("add", n, (n) => n + 1, { checkpoint: true }), {
      until: (n) => n === 520,
      max: 520,
    }),
  );
  const profile = await profileOf(long);
  expect(pathOf(profile)).toHaveLength(501);
  expect(durableIn(profile)).toMatchObject([{ step: "count" }]);
});

const timesOf = (steps) => {
  const jobs = [job("a", 0, 100, { steps })];
  return criticalPath([{ name: "a", after: [] }], jobs, { createdAt: 0 })
    .filter(({ kind }) => kind === "step")
    .map(({ step, durationMs }) => `${steps[step].step} ${durationMs}`);
};

it("goes through each round of a loop in one job", () => {
  const rounds = [0, 1].map((round) => step("l/do", 50 * round, 50, { index: [round] }));
  expect(timesOf([step("l", 0, 100, { kind: "loop" }), ...rounds])).toEqual(["l/do 50", "l/do 50"]);
});

it("tells a step's own time from that of its model calls", () => {
  const call = (start, ms) => step("ask/net", start, ms, { kind: "infer" });
  const steps = [step("ask", 0, 100), call(5, 20), call(10, 30), call(50, 40)];
  expect(timesOf(steps)).toEqual(["ask/net 30", "ask/net 40", "ask 30"]);
  expect(Object.fromEntries(ownTimes(job("a", 0, 100, { steps })))).toEqual({ ask: 25, "ask/net": 75 });
});
