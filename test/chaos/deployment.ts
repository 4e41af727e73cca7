import { cpSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { type RedisServer, startRedis } from "../support/redis.js";
import { scratchDir } from "../support/scratch.js";
import { startTriton, type Triton, testModels } from "../support/triton.js";
import { type Cable, layCable } from "./cable.js";
import { Fleet } from "./fleet.js";
import { comesTrue } from "./tools.js";

const LOCK_DURATION = 2000;
const WORKER = "test/chaos/worker.mjs";
const REDIS_SETTINGS = ["--appendonly", "yes", "--appendfsync", "always", "--maxmemory-policy", "noeviction"];

export interface Deployment {
  readonly redis: RedisServer;
  /** Workers and the submitter reach the servers only through these. */
  readonly cables: { readonly redis: Cable; readonly triton: Cable };
  readonly fleet: Fleet;
  /** The worker's script, in two builds whose stored values differ. The fleet starts with the first. */
  readonly builds: readonly [string, string];
  /** Kills Triton, and starts it again once `meanwhile` is done. */
  withoutTriton<T>(meanwhile: () => Promise<T>): Promise<T>;
}

/** A copy of the built package for the workers to run, which a test may damage. */
export function copyPackage(): string {
  const [root, copy] = [join(import.meta.dirname, "../.."), scratchDir()];
  for (const path of ["package.json", "dist", WORKER])
    cpSync(join(root, path), join(copy, path), { recursive: true });
  symlinkSync(join(root, "node_modules"), join(copy, "node_modules"));
  return copy;
}

/** Redis, Triton and the workers. They end with the current test. */
export async function deploy(packageDir: string, retention: number): Promise<Deployment> {
  const redis = await startRedis(REDIS_SETTINGS);
  onTestFinished(() => redis.stop());
  const launchTriton = (port?: number): Promise<Triton> =>
    startTriton({ repositories: [testModels], models: ["doubler"], port });
  let triton = await launchTriton();
  onTestFinished(() => triton.stop());

  const cables = { redis: await layCable(redis.port), triton: await layCable(triton.port) };
  const addresses = { redisUrl: cables.redis.address, triton: cables.triton.address };
  const builds = [join(packageDir, WORKER), join(packageDir, WORKER.replace("worker", "next"))] as const;
  writeFileSync(builds[1], readFileSync(builds[0], "utf8").replace("const UNIT = 1;", "const UNIT = 100;"));
  const fleet = new Fleet(builds[0], { ...addresses, lockDuration: LOCK_DURATION, retention });
  onTestFinished(async () => {
    await fleet.close();
    for (const cable of Object.values(cables)) cable.close();
  });
  const started = await comesTrue(
    () => fleet.accidents.length > 0 || fleet.workers.every(({ ready }) => ready),
    100_000,
  );
  if (!started || fleet.accidents.length > 0)
    throw new Error(`The workers did not start. ${fleet.accidents[0] ?? ""}`);

  return {
    redis,
    cables,
    fleet,
    builds,
    async withoutTriton(meanwhile) {
      await triton.stop();
      const result = await meanwhile();
      triton = await launchTriton(triton.port);
      return result;
    },
  };
}
