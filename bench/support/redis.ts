import { type RedisServer, startRedis } from "../../test/support/redis.js";

/** As a deployment has it: an append-only file that is synced each second, and rewritten as it grows. */
export function startDurableRedis(): Promise<RedisServer> {
  return startRedis(["--appendonly", "yes"]);
}
