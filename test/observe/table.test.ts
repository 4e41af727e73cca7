import { expect, it } from "vitest";
import { drawProfile } from "../../src/cli/display/profile.js";
import { criticalPath } from "../../src/observe/critical-path.js";
import { job, step } from "./support.js";

const stages = [
  { name: "a", after: [] },
  { name: "each", after: [0] },
];

function draw(status, jobs, endedAt?): string {
  const times = { createdAt: 0, endedAt };
  const profile = {
    runId: "r",
    pipeline: "p",
    status,
    jobs,
    ...times,
    criticalPath: criticalPath(stages, jobs, times),
  };
  return drawProfile(profile).join("\n");
}

it("draws a failed run, with a spread map's jobs in one section", () => {
  const tensor = (...shape) => ({ name: "t", datatype: "FP32", shape });
  const call = {
    kind: "infer",
    model: { batchSize: 4 },
    bytesIn: 2000,
    attempts: 2,
    inputs: [tensor(1, 500)],
    outputs: [tensor(1), tensor(2)],
  };
  const item = (part, rest?) =>
    job("each", 60 + 20 * part, 20, {
      part,
      steps: [step("each/do\n", 60 + 20 * part, 20, { index: [part], ...rest })],
    });
  const jobs = [
    job("a", 10, 50, {
      readyAt: 0,
      backendMs: 5,
      bytesOut: 30,
      attempt: 2,
      steps: [step("detect", 15, 45, call)],
    }),
    job("each", 60, 0),
    item(0),
    item(1, { error: "step_failed" }),
  ];
  expect(`\n${draw("failed", jobs, 100)}`).toMatchInlineSnapshot(`
    "
    Run r of p: failed after 100 ms
    Longest on the critical path: detect 45%, each/do\\n 40%, queue wait 10%

                                     TIME  SHARE            IN   OUT  BATCH  TRIES  SHAPES
    job a on host:1, lane default, attempt 2
      queue wait                  10.0 ms    10%  █▎
      backend                      5.0 ms     5%  ▋             30 B
      detect                      45.0 ms    45%  █████▍  2 kB            4      2  [1,500] → [1] +1
      other                        0.0 ms     0%
    job each on host:1, lane default
      queue wait                   0.0 ms     0%
      backend                      0.0 ms     0%
      other                        0.0 ms     0%
    2 jobs of each on host:1, lane default
      queue wait                   0.0 ms     0%
      backend                      0.0 ms     0%
      each/do\\n ×2 ✗ step_failed  40.0 ms    40%  ████▊                          1
      other                        0.0 ms     0%"
  `);
});

it.each([
  ["queued", [], undefined, "No job of it has ended yet"],
  ["running", [job("a", 0, 5)], undefined, "The run has not ended"],
  ["succeeded", [], 5, "It has no profile: its workers have the option profiles: false."],
  ["cancelled", [], 5, "it ended before any of its jobs did"],
  ["succeeded", [job("a", 0, 0)], 0, "queue wait 0%"],
])("explains a %s run with little to show", (status, jobs, endedAt, text) => {
  expect(draw(status, jobs, endedAt)).toContain(text);
});
