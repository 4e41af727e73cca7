/** The public functions of the Redis backend. `connect` shows how the other files of this folder fit together. */
import { invalidConfig } from "../../core/errors.js";
import type { TlsOptions } from "../../core/net/tls-options.js";
import { checkedDuration, type Duration, WHOLE } from "../../core/util/duration.js";
import { checkOptionNames } from "../../core/util/option-names.js";
import { keepSecrets, secretsIn } from "../../core/util/secrets.js";
import type { Backend, Connection } from "../../engine/ports/backend.js";
import { checkedDepth, type DepthLimits } from "../queues.js";
import { type Address, parseAddress } from "./address.js";
import { RedisAdmission } from "./admission.js";
import { Bull } from "./bullmq.js";
import { ClientFactory } from "./client-factory.js";
import { ClientPool } from "./client-pool.js";
import { redisClock } from "./clock.js";
import { type Assessment, Durability } from "./durability.js";
import { RedisJobQueue } from "./job-queue.js";
import { Keys } from "./keys.js";
import { scanQueues } from "./queue-keys.js";
import { redisRunStore } from "./run-store.js";
import { script } from "./script.js";
import { Subscriber } from "./subscriber.js";
import { Sweeper } from "./sweeper.js";
import { Manifests, RedisWorkerRegistry } from "./worker-registry.js";

/** The options of `redis` and `listQueues`. */
export interface RedisOptions {
  /**
   * Goes before every key and channel, to keep deployments apart on one server. Prefer it to a database number, which
   * channels ignore. Default: `tensorlane`.
   */
  readonly prefix?: string;
  /**
   * The number of waiting jobs at which a plan's new runs are refused, for each priority. It counts all of the plan's
   * lanes, and parked batch jobs. Default: 100,000 live and 1,000,000 batch.
   */
  readonly maxDepth?: Partial<DepthLimits>;
  /**
   * The time after which a worker that has stopped responding loses its jobs. They run elsewhere within about 1.5
   * times this. Default: 8 s.
   */
  readonly lockDuration?: Duration;
  /**
   * `false` accepts a Redis that evicts keys, or has neither an append-only file nor a replica, for every process of
   * the deployment. `true` refuses such a Redis even if another process has accepted it. By default it is refused unless
   * a process has accepted it. The command line and the shipped workers read TENSORLANE_DURABLE, but `redis` does not.
   */
  readonly durable?: boolean;
  /** For a `rediss` address. It takes the contents of PEM files, and overrides the files that the address names. */
  readonly tls?: TlsOptions;
}

/**
 * The durable backend: BullMQ queues and run records on Redis 7.0 or later, or Valkey. `url` is one of these, with
 * `rediss` in place of `redis` for TLS:
 *
 * - `redis://[user:password@]host[:6379][/db]`
 * - `redis+cluster://[user:password@]host[:6379],...`
 * - `redis+sentinel://[user:password@]host[:26379],.../master-name[/db]`, where `user:password` is the master's
 *
 * One live node or sentinel is enough, but clients must be able to reach the addresses that the servers announce.
 * A wrong password, master name, certificate or topology is `invalid_config`.
 *
 * These parameters may follow a `?`. ioredis's timeouts and retry settings are refused, since Tensorlane sets them.
 *
 * - `db`, `username`, `password`: for an address that does not have them before the `?`.
 * - `family`: 4 or 6 resolves names in that IP version only. The default, 0, tries both.
 * - `protocol`: 2 is for a proxy that mishandles RESP3. The default, 3, falls back by itself.
 * - `tls=true` or `ssl=true`: the same as `rediss`.
 * - `ca`, `cert`, `key`: paths of PEM files. `ca` replaces Node's list.
 * - `servername`: the name that every server's certificate must have. The default is the host connected to, which
 *   clusters and sentinels usually announce as an IP address.
 * - `ssl_cert_reqs=none`: encrypts but checks no certificate, for self-signed ones such as Heroku's.
 * - `sentinelUsername`, `sentinelPassword`: the sentinels' login.
 *
 * @example
 * const backend = redis("redis://localhost:6379", { prefix: "photos" });
 * const worker = createWorker({ backend, pipelines: [thumbnails] });
 * const runtime = createRuntime({ backend });
 */
export function redis(url: string, options: RedisOptions = {}): Backend {
  keepSecrets(...secretsIn([url, options]));
  const settings = checkedSettings(url, options);
  keepSecrets(...secretsIn([settings.address.login, settings.address.sentinel]));
  return { name: "redis", connect: (onError) => connect(settings, onError) };
}

/** A connection with the extra calls that `tensorlane check` makes. */
export interface RedisConnection extends Connection {
  readonly address: Address;
  /** What each master reports, and whether runs would be accepted. It writes nothing. */
  assess(): Promise<Assessment>;
  /** Rejects if the server cannot run the scripts. It writes nothing. */
  probeScripts(): Promise<void>;
}

function connect(settings: Settings, onError: (error: Error) => void): RedisConnection {
  const { address, keys, maxDepth, lockDuration } = settings;
  const factory = new ClientFactory(address);
  const pool = new ClientPool(factory);
  const subscriber = new Subscriber(factory);
  const bull = new Bull({ factory, pool, keys, lockDuration, onError });
  const durability = new Durability(pool, settings, onError);
  const clock = redisClock(pool, keys.sweep);
  const manifests = new Manifests(pool, keys);
  const workers = new RedisWorkerRegistry({ pool, keys, clock, manifests, onError });
  const runs = redisRunStore(pool, keys, subscriber);
  return {
    runs,
    jobs: new RedisJobQueue({ bull, keys, clock, subscriber, lockDuration, onError }),
    admission: new RedisAdmission(pool, bull, durability, maxDepth),
    lockDuration,
    workers,
    clock,
    sweep: async (newCheck) => new Sweeper({ bull, pool, keys, clock, runs, workers, onError }, newCheck),
    deploymentId: () => manifests.deploymentId(),
    address,
    assess: () => durability.assess(),
    probeScripts: () => probeScripts(pool, keys),
    isDurable: () => durability.isDurable,
    async ping() {
      await Promise.all([pool.call((client) => client.ping()), durability.require(), clock.sync()]);
    },
    async close() {
      durability.close();
      await bull.close();
      subscriber.close();
      pool.close();
      factory.close();
    },
  };
}

interface Settings {
  readonly address: Address;
  readonly keys: Keys;
  readonly maxDepth: DepthLimits;
  readonly lockDuration: number;
  readonly durable: boolean | undefined;
}

function checkedSettings(url: string, options: RedisOptions): Settings {
  checkOptionNames("redis", options, ["prefix", "maxDepth", "lockDuration", "durable", "tls"]);
  const { prefix = "tensorlane", durable } = options;
  const lockDuration = checkedDuration("lockDuration", options.lockDuration ?? 8000, WHOLE);
  const maxDepth = checkedDepth(options.maxDepth);
  const address = parseAddress(url, options.tls);
  if (!/^[\w.:-]+$/.test(prefix)) {
    throw invalidConfig(`The prefix "${prefix}" may hold only letters, digits and "_.:-".`);
  }
  if (durable !== undefined && typeof durable !== "boolean")
    throw invalidConfig("durable must be true or false.");
  return { address, keys: new Keys(prefix), maxDepth, lockDuration, durable };
}

/** What BullMQ's `new Queue(name, { prefix, connection })` needs. */
export interface QueueName {
  /** The queue's name, in braces, which keep its keys in one hash slot of a cluster. */
  readonly name: string;
  /** BullMQ's key prefix: the deployment's, followed by `:queue`. */
  readonly prefix: string;
}

/**
 * Lists a deployment's BullMQ queues, for tools such as Bull Board. It scans every key, so call it seldom. Each new plan
 * brings new queues, and workers delete those that have no job and have had no worker for a minute.
 *
 * A job holds only a run's id and a task, and is removed once done. Most wait under `prioritized`. Keep a board
 * read-only: the sweeper puts back a job that is removed.
 *
 * @example
 * const connection = new Redis(url); // From ioredis.
 * const queues = (await listQueues(url)).map(
 *   ({ name, prefix }) => new BullMQAdapter(new Queue(name, { prefix, connection }), { readOnlyMode: true }),
 * );
 * const serverAdapter = new ExpressAdapter();
 * createBullBoard({ queues, serverAdapter });
 * express().use(serverAdapter.getRouter()).listen(3000, "127.0.0.1");
 */
export async function listQueues(url: string, options: RedisOptions = {}): Promise<QueueName[]> {
  const { address, keys } = checkedSettings(url, options);
  const prefix = keys.queues;
  const factory = new ClientFactory(address);
  const pool = new ClientPool(factory);
  const names = new Set<string>();
  try {
    for (const slot of (await pool.masters()).values()) {
      let cursor = "0";
      do {
        const [next, found] = await scanQueues(pool, keys, slot, cursor);
        for (const name of found) names.add(name);
        cursor = next;
      } while (cursor !== "0");
    }
  } finally {
    pool.close();
    factory.close();
  }
  return [...names].sort().map((name) => ({ name, prefix }));
}

/** Uses what our scripts and BullMQ's need beyond plain Lua: flags, the time, two libraries and a key that is not declared. */
const probe = script<unknown>(
  "probe",
  `#!lua flags=no-writes
redis.call('TIME')
cjson.encode(cmsgpack.unpack(cmsgpack.pack({})))
return redis.call('EXISTS', KEYS[1] .. ':undeclared')`,
);

/** Rejects if the server cannot run the scripts, whatever version it reports. */
async function probeScripts(pool: ClientPool, keys: Keys): Promise<void> {
  await pool.call((client) => probe(client, [`${keys.queues}:{probe}`], []));
}
