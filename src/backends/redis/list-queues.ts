import { Link } from "./link.js";
import { scanQueues } from "./queue-keys.js";
import { Servers } from "./servers.js";
import { checkedSettings, type RedisOptions } from "./settings.js";

/** What BullMQ's `new Queue(name, { prefix, connection })` needs. */
export interface QueueName {
  readonly name: string;
  readonly prefix: string;
}

/** A deployment's BullMQ queues, for tools such as Bull Board. It scans every key, so call it seldom. */
export async function listQueues(url: string, options: RedisOptions = {}): Promise<QueueName[]> {
  const { address, keys } = checkedSettings(url, options);
  const prefix = keys.queues;
  const servers = new Servers(address);
  const link = new Link(servers);
  const names = new Set<string>();
  try {
    for (const slot of (await link.masters()).values()) {
      let cursor = "0";
      do {
        const [next, found] = await scanQueues(link, keys, slot, cursor);
        for (const name of found) names.add(name);
        cursor = next;
      } while (cursor !== "0");
    }
  } finally {
    link.close();
    servers.close();
  }
  return [...names].sort().map((name) => ({ name, prefix }));
}
