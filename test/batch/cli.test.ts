import { appendFileSync, existsSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, it, onTestFinished } from "vitest";
import { redis } from "../../src/backends/redis/index.js";
import { describeProgress } from "../../src/cli/display/batch.js";
import { project } from "../cli/project.js";
import { root, start, startWorker, tensorlane } from "../support/cli.js";
import { describeWith } from "../support/needs.js";
import { redisServer, startRedis } from "../support/redis.js";
import { all, linesIn, open, PATIENT, sourcesIn } from "./support.js";

const FILES = 250;
const names = Array.from({ length: FILES }, (_, n) => `in/${n}`);
const rows = [...names, ...names.slice(0, 50)];
const photos = () =>
  project({
    ...Object.fromEntries(names.map((name) => [name, name])),
    "list.csv": ["text", ...rows].join("\n"),
  });

async function killAndRestart(cwd: string, flags: string[]) {
  const out = join(cwd, "out.jsonl");
  const args = ["batch", "echo.mjs", "list.csv", "--out", "out.jsonl", "--window", "8", ...flags];
  const size = () => (existsSync(out) ? statSync(out).size : 0);
  const kills = fc.sample(fc.record({ bytes: fc.integer({ min: 300, max: 6000 }), tear: fc.nat(150) }), {
    seed: 4,
    numRuns: 4,
  });
  for (const [round, { bytes, tear }] of kills.entries()) {
    const goal = size() + bytes;
    const { child, ended } = start([...args, "--rate", "100"], { cwd });
    await expect.poll(size, { ...PATIENT, interval: 1 }).toBeGreaterThan(goal);
    child.kill("SIGKILL");
    expect((await ended).status).toBe(null);
    // A kill rarely lands inside a write, so this leaves what one would.
    const written = readFileSync(out, "utf8");
    if (written.endsWith("\n")) appendFileSync(out, written.slice(0, tear));
    // Only the last restart sits out the dead process's lock.
    if (round < kills.length - 1) rmSync(`${out}.lock`, { recursive: true });
  }
  const last = await tensorlane(args, { cwd });
  expect(last.status, last.stderr).toBe(0);
  expect(sourcesIn(out)).toEqual(rows.toSorted());
  expect(linesIn(out).filter((line) => line.output.content !== line.source)).toEqual([]);
}

it("ends with one line for each input, however it is killed", () => killAndRestart(photos().cwd, []));

describeWith([redisServer], "the batch command on Redis", () => {
  it("gives each run its --deadline, in seconds", async () => {
    const server = await startRedis();
    onTestFinished(() => server.stop());
    const args = ["batch", "echo.mjs", "in", "--out", "o.jsonl", "--redis", server.url, "--deadline", "0.5"];
    expect((await tensorlane(args, project({ "in/a": "a" }))).status).toBe(1);
    const runs = await all(open({ backend: redis(server.url) }).list());
    expect(runs.map((run) => [run.status, run.deadline - run.createdAt])).toEqual([["failed", 500]]);
  });

  it("also runs each input once, and leaves no run behind", async () => {
    const [server, { cwd }] = [await startRedis(), photos()];
    onTestFinished(() => server.stop());
    await startWorker(["echo.mjs", "--redis", server.url], { cwd, env: { ECHO_LOG: "calls" } });
    await killAndRestart(cwd, ["--redis", server.url]);
    expect(readFileSync(join(cwd, "calls"), "utf8").trim().split("\n").sort()).toEqual(rows.toSorted());
    expect(await all(open({ backend: redis(server.url) }).list())).toEqual([]);
  });
});

it("counts failures by cause, and exits with 1", async () => {
  const { cwd } = project({ "in/a": "bad", "in/b": "bad", "in/c": "good" });
  const args = ["batch", "echo.mjs", "./in/", "--out", "o.jsonl", "--input", '{"count":2}'];
  const { status, stdout, stderr } = await tensorlane(args, { cwd });
  expect({ status, stdout }).toEqual({ status: 1, stdout: "" });
  expect(stderr).toMatch(/1 succeeded, 2 failed.\n {2}2 step_failed in echo, such as .*That is bad/);
  expect(linesIn(join(cwd, "o.jsonl"))).toContainEqual(
    expect.objectContaining({ source: "./in/c", output: { content: "good", count: 2 } }),
  );
});

it("finishes a file that the first release was killed in, and then holds its own lines to the new rules", async () => {
  const texts = ["t0", "bad", "t2", "t3", "t4", "t5"];
  const folder = project({
    ...Object.fromEntries(texts.map((text, n) => [`in/${n}`, text])),
    "rows.csv": ["text", ...texts.map((_, n) => `in/${n}`)].join("\n"),
    "out.jsonl": readFileSync(join(root, "test/fixtures/formats/results-killed-v1.jsonl")),
  });
  const batch = (build: string, ...flags: string[]) =>
    tensorlane(["batch", "echo.mjs", "rows.csv", "--out", "out.jsonl", ...flags], {
      ...folder,
      env: { TENSORLANE_BUILD: build },
    });
  const builds = () => linesIn(join(folder.cwd, "out.jsonl")).map((line) => line.batch.made?.code);
  expect((await batch("a")).stderr).toContain("5 succeeded, 1 failed (3 from before)");
  expect(await batch("b")).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(/3 stale .*build a, now b/),
  });
  expect((await batch("b", "--keep-stale")).stderr).toContain("(6 from before)");
  expect((await batch("b", "--redo-stale")).stderr).toContain("3 line(s) that do not record what made them");
  expect(builds()).toEqual([undefined, undefined, undefined, "b", "b", "b"]);
});

it("asks for quotes around a glob that the shell expanded", async () => {
  const { status, stderr } = await tensorlane(
    ["batch", "echo.mjs", "a.txt", "b.txt", "--out", "o"],
    project(),
  );
  expect({ status, stderr }).toEqual({ status: 2, stderr: expect.stringContaining("Put a glob in quotes") });
});

it("draws a bar with the rate and the time left", () => {
  const progress = {
    done: 5000,
    total: 20_000,
    failed: 2,
    waiting: 3,
    rate: 12.5,
    timeLeftMs: 1_200_000,
    waitingFor: [],
  };
  expect(describeProgress(progress)).toBe(
    `${"█".repeat(6)}${"░".repeat(18)} 5,000 of 20,000  2 failed  3 waiting for an answer  12.5/s  20 min left`,
  );
});
