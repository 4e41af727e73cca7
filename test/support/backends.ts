import { randomUUID } from "node:crypto";
import { afterAll, beforeAll, describe, onTestFinished } from "vitest";
import { MemoryBackend } from "../../src/backends/memory/backend.js";
import { redis } from "../../src/backends/redis/index.js";
import type { Connection } from "../../src/engine/ports/backend.js";
import {
  type Backend,
  createRuntime,
  createWorker,
  type Pipeline,
  type RunEvent,
  type RunHandle,
  type WorkerOptions,
} from "../../src/index.js";
import { describeWith } from "./needs.js";
import { redisServer, startRedis } from "./redis.js";
import { startCluster } from "./redis-topologies.js";
import { service } from "./services.js";

const [redis8, valkey] = [service("redis-server", "redis-server"), service("valkey-server", "valkey-server")];
const onOneRedis = { name: "Redis", need: redisServer, start: () => startRedis() };
const inFullMode = [
  { name: "Redis Cluster", need: redisServer, start: () => startCluster() },
  { name: "Redis 8", need: redis8, start: () => startRedis([], redis8) },
  { name: "Valkey", need: valkey, start: () => startRedis([], valkey) },
];

/** Runs one suite on every backend. `fresh` gives a backend that shares nothing with the others. */
export function describeBackends(title: string, suite: (fresh: () => Backend) => void): void {
  describe(`${title}, in memory`, () => suite(() => new MemoryBackend()));
  // Vitest sets MODE from --mode.
  for (const { name, need, start } of [onOneRedis, ...(process.env.MODE === "full" ? inFullMode : [])]) {
    describeWith([need], `${title}, on ${name}`, () => {
      let server: { url: string; stop(): Promise<unknown> };
      beforeAll(async () => {
        server = await start();
      });
      afterAll(() => server.stop());
      suite(() => redis(server.url, { prefix: randomUUID() }));
    });
  }
}

/** The same backend, with some members of each connection replaced. */
export function altered(backend: Backend, change: (connection: Connection) => Partial<Connection>): Backend {
  const connect: Backend["connect"] = (onError) => {
    const connection = backend.connect(onError);
    return { ...connection, ...change(connection) };
  };
  return { ...backend, connect };
}

export function withoutSweeper(backend: Backend): Backend {
  return altered(backend, () => ({ sweep: async () => ({ stop: async () => {} }) }));
}

export function runtimeOn(backend: Backend) {
  const runtime = createRuntime({ backend });
  onTestFinished(() => runtime.close());
  return runtime;
}

export async function workerOn(
  backend: Backend,
  pipelines: Pipeline[],
  options: Partial<WorkerOptions> = {},
) {
  const worker = createWorker({ backend, pipelines, ...options });
  onTestFinished(() => worker.close({ timeout: 0 }));
  await worker.ready();
  return worker;
}

/** A worker for the pipelines, and a runtime that submits to it. Both close with the test. */
export async function deploy(backend: Backend, pipelines: Pipeline[], options: Partial<WorkerOptions> = {}) {
  await workerOn(backend, pipelines, options);
  return runtimeOn(backend);
}

export async function eventsOf(run: RunHandle, after = 0): Promise<RunEvent[]> {
  const events = [];
  for await (const event of run.events({ after })) events.push(event);
  return events;
}

/** Each event as "type step", for comparing sequences at a glance. */
export function outline(events: readonly RunEvent[]): string[] {
  return events.map((event) => ("step" in event ? `${event.type} ${event.step}` : event.type));
}

/** A promise that the test settles, to hold a step at a known point. */
export function gate<T = void>() {
  let open!: (value: T) => void;
  const opened = new Promise<T>((resolve) => (open = resolve));
  return { open, opened };
}

export function aborted(signal: AbortSignal): Promise<unknown> {
  return new Promise((resolve) => signal.addEventListener("abort", () => resolve(signal.reason)));
}
