import { execFileSync, spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { testData } from "../../test/support/data.js";
import { redisServer } from "../../test/support/redis.js";
import { realTriton } from "../../test/support/triton.js";
import { PEERS_TOOL } from "./contenders.js";

const root = join(import.meta.dirname, "../..");

export function install(): void {
  for (const need of [testData, realTriton, redisServer].filter(({ present }) => !present)) {
    console.error(`This needs ${need.name}: ${need.howToEnable}.`);
    process.exit(2);
  }
  execFileSync(join(root, "scripts/install-python-tool.sh"), ["opencv", PEERS_TOOL], { stdio: "inherit" });
  const grpcJs = join(root, "bench/wire/grpc-js");
  if (!existsSync(join(grpcJs, "node_modules")))
    execFileSync("npm", ["ci", "--ignore-scripts"], { cwd: grpcJs });
}

/** Returns only where there is no network but loopback. Elsewhere it runs this command again in such a namespace, and exits. */
export function leaveNetwork(): void {
  const addresses = Object.values(networkInterfaces()).flat();
  if (addresses.every((address) => address?.internal)) return;
  const again = [process.execPath, join(root, "node_modules/.bin/jiti"), ...process.argv.slice(1)];
  const command = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", ...again];
  const { status, error } = spawnSync("unshare", ["--map-root-user", "--net", ...command], {
    stdio: "inherit",
  });
  if (error) throw error;
  process.exit(status ?? 1);
}
