import { type RedisServer, startRedis } from "../../test/support/redis.js";

/** As a deployment has it: an append-only file that is synced each second, and rewritten as it grows. */
export function startDurableRedis(): Promise<RedisServer> {
  return startRedis(["--appendonly", "yes"]);
}

/** The server's totals so far. Commands include those that scripts call. */
export async function readServerUse({
  client,
}: RedisServer): Promise<Record<"commands" | "cpuMs" | "bytes", number>> {
  const info = await client.info();
  const field = (name: string): number => Number(new RegExp(`^${name}:(.*)$`, "m").exec(info)?.[1]);
  return {
    commands: field("total_commands_processed"),
    cpuMs: (field("used_cpu_sys") + field("used_cpu_user")) * 1000,
    bytes: field("used_memory"),
  };
}
