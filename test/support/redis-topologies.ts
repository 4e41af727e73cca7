import { vi } from "vitest";
import { type RedisServer, startRedis } from "./redis.js";
import { freePort } from "./scratch.js";

const SLOTS = 16_384;
const NO_SYNC_DELAY = ["--repl-diskless-sync-delay", "0"];

/** Waits until `read` gives text that matches. */
function untilMatch(read: () => Promise<unknown>, pattern: RegExp) {
  return vi.waitUntil(async () => pattern.test(String(await read())), { timeout: 40_000, interval: 50 });
}

function hostsOf(servers: readonly RedisServer[]) {
  return servers.map(({ port }) => `127.0.0.1:${port}`).join(",");
}

/** Three masters with a third of the slots each. `args` gives further settings for each node. */
export async function startCluster(args: () => Promise<string[]> = async () => []) {
  const nodes: RedisServer[] = [];
  const join = async () => {
    const bus = String(await freePort());
    const settings = ["--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", "2000"];
    const node = await startRedis([...settings, ...NO_SYNC_DELAY, ...(await args())]);
    await node.client.call("CLUSTER", "SET-CONFIG-EPOCH", nodes.length + 1);
    for (const other of nodes) await other.client.call("CLUSTER", "MEET", "127.0.0.1", node.port, bus);
    nodes.push(node);
    return node;
  };
  const masters = [await join(), await join(), await join()] as const;
  const firstSlot = (index: number) => Math.round((index * SLOTS) / masters.length);
  for (const [index, { client }] of masters.entries()) {
    await client.call("CLUSTER", "ADDSLOTSRANGE", firstSlot(index), firstSlot(index + 1) - 1);
  }
  for (const { client } of masters) await untilMatch(() => client.cluster("INFO"), /cluster_state:ok/);
  return {
    url: `redis+cluster://${hostsOf(masters)}`,
    masters,
    async addReplica(master: RedisServer) {
      const replica = await join();
      const id = await master.client.cluster("MYID");
      await untilMatch(() => replica.client.cluster("NODES"), new RegExp(id));
      await replica.client.cluster("REPLICATE", id);
      await untilMatch(() => replica.client.info("replication"), /master_link_status:up/);
      for (const { client } of masters)
        await untilMatch(() => client.cluster("NODES"), new RegExp(`slave ${id}`));
      return replica;
    },
    stop: () => Promise.all(nodes.map((node) => node.stop())),
  };
}

/** A master, its replica, and one sentinel with the password "watch", which knows them as "main". */
export async function startSentinel(args: readonly string[] = []) {
  const master = await startRedis([...NO_SYNC_DELAY, ...args]);
  const replica = await startRedis(["--replicaof", "127.0.0.1", String(master.port), ...args]);
  await untilMatch(() => master.client.info("replication"), /state=online/);
  const sentinel = await startRedis([], {
    sentinel: [
      `sentinel monitor main 127.0.0.1 ${master.port} 1`,
      "sentinel down-after-milliseconds main 2000",
      "sentinel failover-timeout main 5000",
    ],
  });
  await untilMatch(() => sentinel.client.call("SENTINEL", "REPLICAS", "main"), /master-link-status,ok/);
  await sentinel.client.call("ACL", "SETUSER", "default", ">watch");
  return {
    url: `redis+sentinel://${hostsOf([sentinel])}/main?sentinelPassword=watch`,
    master,
    replica,
    sentinel,
    stop: () => Promise.all([master, replica, sentinel].map((server) => server.stop())),
  };
}
