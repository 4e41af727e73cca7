import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Redis } from "ioredis";
import type { Need } from "./needs.js";
import { freePort } from "./scratch.js";

const defaultProgram = process.env.TENSORLANE_REDIS_SERVER ?? "redis-server";

export const redisServer: Need = {
  name: "Redis",
  present: spawnSync(defaultProgram, ["--version"]).status === 0,
  howToEnable: "install redis-server, or set TENSORLANE_REDIS_SERVER to the program",
};

export interface RedisServer {
  readonly url: string;
  readonly port: number;
  /** For looking behind the product's back. */
  readonly client: Redis;
  signal(name: NodeJS.Signals): void;
  /** Kills the server, keeping its files. */
  kill(): Promise<void>;
  /** Starts it again after `kill`, on the same port. `args` go after those that it had. */
  revive(args?: readonly string[]): Promise<void>;
  /** Safe to repeat. */
  stop(): Promise<void>;
}

interface Launch {
  readonly program?: string;
  /** Lines of a config file, which then has the only settings for persistence. */
  readonly config?: readonly string[];
  /** Lines of a config file, which make the server a sentinel. */
  readonly sentinel?: readonly string[];
}

/** The cheapest settings that Tensorlane accepts. */
const UNSYNCED_FILE = ["--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-percentage", "0"];

/**
 * Starts a Redis of the test's own, on loopback. Unless `args` set `--appendonly`, it has an append-only file only so
 * that it is accepted, and `revive` starts it empty.
 */
export async function startRedis(
  args: readonly string[] = [],
  { program = defaultProgram, sentinel, config = sentinel }: Launch = {},
): Promise<RedisServer> {
  const port = await freePort();
  const dir = mkdtempSync(join(tmpdir(), "tensorlane-redis-"));
  const settings = ["--bind", "127.0.0.1", "--port", String(port), "--dir", dir, "--save", ""];
  const forgets = config === undefined && !args.includes("--appendonly");
  settings.push(...(forgets ? UNSYNCED_FILE : []), ...args);
  if (config !== undefined) {
    const path = join(dir, "redis.conf");
    writeFileSync(path, config.join("\n"));
    settings.unshift(path, ...(sentinel ? ["--sentinel"] : []));
  }
  const launch = async (more: readonly string[] = []) => {
    const child = spawn(program, [...settings, ...more], { stdio: ["ignore", "pipe", "inherit"] });
    const kill = () => child.kill("SIGKILL");
    process.on("exit", kill);
    const exited = once(child, "exit").finally(() => process.off("exit", kill));
    let log = "";
    await new Promise<void>((resolve, reject) => {
      child.stdout.on("data", (chunk) => /Ready to accept|Sentinel ID/.test((log += chunk)) && resolve());
      exited.then(() => reject(new Error(`Redis did not start:\n${log}`)), reject);
    });
    return { child, exited };
  };
  let running = await launch();
  const url = `redis://127.0.0.1:${port}`;
  const client = new Redis(url, { lazyConnect: true, maxRetriesPerRequest: null }).on("error", () => {});
  const kill = async () => {
    running.child.kill("SIGKILL");
    await running.exited;
  };
  return {
    url,
    port,
    client,
    signal: (name) => void running.child.kill(name),
    kill,
    async revive(more) {
      if (forgets) rmSync(join(dir, "appendonlydir"), { recursive: true, force: true });
      running = await launch(more);
    },
    async stop() {
      client.disconnect();
      await kill();
      rmSync(dir, { recursive: true, force: true });
    },
  };
}
