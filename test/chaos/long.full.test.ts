import { expect, it } from "vitest";
import * as z from "zod";
import { describeWith } from "../support/needs.js";
import { redisServer } from "../support/redis.js";
import { realTriton } from "../support/triton.js";
import { runChaos, timeoutFor } from "./harness.js";

const count = z.coerce.number().int().positive();
const { CHAOS_SEED: seed, CHAOS_RUNS: runs } = z
  .object({ CHAOS_SEED: count.default(1), CHAOS_RUNS: count.default(5000) })
  .parse(process.env);
const options = {
  seed,
  runs,
  window: 200,
  retention: 30_000,
  timeLimit: 240_000 + runs * 300,
  wholeDeploys: true,
};

describeWith([redisServer, realTriton], "chaos, at length", () => {
  it(`loses none of ${runs} runs, and finishes none twice`, { timeout: timeoutFor(options) }, async () => {
    expect(await runChaos(options)).toEqual([]);
  });
});
