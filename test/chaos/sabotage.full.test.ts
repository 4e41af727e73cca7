import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { describeWith } from "../support/needs.js";
import { redisServer } from "../support/redis.js";
import { realTriton } from "../support/triton.js";
import { copyPackage } from "./deployment.js";
import { runChaos, SHORT_FORM, timeoutFor } from "./harness.js";

const sabotages = [
  {
    flaw: "a commit skips the lease check",
    sound: "local task, advance = leasedTask(), args.advance",
    broken: "local task, advance = readTask() or { state = 'running' }, args.advance",
    problem: /step\.completed .* was recorded 2 times/,
  },
  {
    flaw: "a run's log never expires",
    sound: "ipairs({ record, values, log, profile, counts }) do redis.call('PEXPIRE'",
    broken: "ipairs({ record, values, profile, counts }) do redis.call('PEXPIRE'",
    problem: /^outlived retention: .*:log$/,
  },
  {
    flaw: "an ended run stays in the indexes",
    sound: "redis.call('ZADD', expiring, now + keepFor, args.id)",
    broken: "",
    problem: /^outlived retention: .* in .*:all$/,
  },
  {
    flaw: "a run is pinned to no build",
    sound: "redis.call('HSETNX', record, 'build', take())",
    broken: "take()",
    problem: /wrong output/,
  },
  {
    flaw: "only a wait sleeps",
    file: "task-scripts.js",
    sound: "return now < timer.notBefore",
    broken: "return timer.answer and now < timer.notBefore",
    problem: /its sleep ended \d+ ms early/,
  },
];

describeWith([redisServer, realTriton], "the chaos test goes red", () => {
  it.for(sabotages)("when $flaw", { timeout: timeoutFor(SHORT_FORM) }, async (sabotage) => {
    const { file = "run-scripts.js", sound, broken, problem } = sabotage;
    const packageDir = copyPackage();
    const path = join(packageDir, "dist/src/backends/redis", file);
    const scripts = readFileSync(path, "utf8");
    expect(scripts).toContain(sound);
    writeFileSync(path, scripts.replace(sound, broken));
    expect(await runChaos({ ...SHORT_FORM, packageDir })).toContainEqual(expect.stringMatching(problem));
  });
});
