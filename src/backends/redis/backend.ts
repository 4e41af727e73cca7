import type { Backend, Connection } from "../../engine/ports/backend.js";
import type { Address } from "./address.js";
import { RedisAdmission } from "./admission.js";
import { Bull } from "./bull.js";
import { type Assessment, Durability } from "./durability.js";
import { RedisHealthRegistry } from "./health-registry.js";
import { RedisJobQueue } from "./job-queue.js";
import { Link } from "./link.js";
import { RedisPlanRegistry } from "./plan-registry.js";
import { RedisRunStore } from "./run-store.js";
import { RedisSenderRegistry } from "./sender-registry.js";
import { Servers } from "./servers.js";
import { checkedSettings, type RedisOptions, type Settings } from "./settings.js";
import { Subscriber } from "./subscriber.js";
import { startSweeper } from "./sweeper.js";

/** What a backend named `redis` connects to. */
export interface RedisConnection extends Connection {
  readonly address: Address;
  /** What each master reports, and whether runs would be accepted. It writes nothing. */
  assess(): Promise<Assessment>;
}

/**
 * The durable backend: BullMQ queues and run records at `redis://host:port`, `redis+cluster://a:1,b:2` or
 * `redis+sentinel://a:1,b:2/name`. With `rediss` in place of `redis` it uses TLS.
 */
export function redis(url: string, options: RedisOptions = {}): Backend {
  const settings = checkedSettings(url, options);
  return { name: "redis", connect: (onError) => connect(settings, onError) };
}

function connect(settings: Settings, onError: (error: Error) => void): RedisConnection {
  const { address, keys, maxDepth, lockDuration } = settings;
  const servers = new Servers(address);
  const link = new Link(servers);
  const subscriber = new Subscriber(servers);
  const bull = new Bull({ servers, link, keys, lockDuration, onError });
  const durability = new Durability(link, settings, onError);
  return {
    runs: new RedisRunStore(link, keys, subscriber),
    jobs: new RedisJobQueue(bull, onError),
    admission: new RedisAdmission(link, bull, durability, maxDepth),
    lockDuration,
    plans: new RedisPlanRegistry(link, keys, onError),
    senders: new RedisSenderRegistry(link, keys, onError),
    health: new RedisHealthRegistry(link, keys, onError),
    sweep: (newCheck) => startSweeper({ bull, link, keys, onError }, newCheck),
    address,
    assess: () => durability.assess(),
    isDurable: () => durability.isDurable,
    async ping() {
      await Promise.all([link.call((client) => client.ping()), durability.require()]);
    },
    async close() {
      durability.close();
      await bull.close();
      subscriber.close();
      link.close();
      servers.close();
    },
  };
}
