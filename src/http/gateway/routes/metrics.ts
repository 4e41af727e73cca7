/**
 * The metrics of the whole deployment, read from the backend at each scrape, and then those of this process.
 * Nothing is kept between scrapes, so these need no library, and work in Lambda too.
 */
import type { Context } from "hono";
import { hasEnded, RUN_STATUSES } from "../../../engine/record.js";
import { METRICS_TYPE } from "../../../observe/metrics-port.js";
import { healthOf } from "../../../observe/model-health.js";
import { modelsIn } from "../../../plan/manifest.js";
import type { Service } from "../service.js";
import { countQueues } from "./catalogue.js";

type Sample = readonly [labels: Readonly<Record<string, string>>, value: number];

const PRIORITIES = ["live", "batch"] as const;
const OUTCOMES = RUN_STATUSES.filter(hasEnded);

export async function getMetrics(c: Context, service: Service): Promise<Response> {
  const { runtime, onError } = service;
  // Left out, not zero: an autoscaler would see an empty queue and stop every worker.
  const deployment = await deploymentMetrics(service).catch(onError);
  const up = family("backend_up", "Whether the queues could be read.", [[{}, deployment ? 1 : 0]]);
  const own = await runtime.monitor.metrics?.text();
  return c.body(up + (deployment ?? "") + (own ?? ""), 200, { "content-type": METRICS_TYPE });
}

/**
 * Covers the exposed pipelines: the current plan of each, and any plan with a live worker. `queue_depth` includes parked
 * jobs that are due. A killed worker's jobs stay in `queue_active_jobs` until another worker starts.
 */
async function deploymentMetrics(service: Service): Promise<string> {
  const { runs, workers } = service.runtime.connection;
  const manifests = await service.manifests();
  const [queues, ended, reports] = await Promise.all([
    countQueues(service, manifests),
    runs.endedTotals(),
    workers.health(),
  ]);
  const byLane = (field: "workers" | "active" | "delayed"): Sample[] =>
    queues.map(({ pipeline, lane, [field]: value }) => [{ pipeline, lane }, value]);
  const waiting = queues.flatMap(({ pipeline, lane, ...counts }) =>
    PRIORITIES.map((priority) => ({
      labels: { pipeline, lane, priority },
      depth: counts[priority],
      age: counts[`${priority}AgeMs`] / 1000,
    })),
  );
  const outcomes = manifests.flatMap(({ pipeline }) =>
    OUTCOMES.map((outcome): Sample => [{ pipeline, outcome }, ended.get(`${pipeline} ${outcome}`) ?? 0]),
  );
  const models = manifests.flatMap((manifest) =>
    modelsIn(manifest).flatMap((model): Sample[] => {
      const { pipeline } = manifest;
      const { status } = healthOf(model, new Set([pipeline]), reports);
      return status === "unknown" ? [] : [[{ pipeline, model: model.name }, Number(status === "ready")]];
    }),
  );
  const depths = waiting.map(({ labels, depth }): Sample => [labels, depth]);
  const ages = waiting.map(({ labels, age }): Sample => [labels, age]);
  return [
    family("queue_depth", "Jobs that wait for a worker.", depths),
    family("queue_oldest_age_seconds", "The age of the oldest job that waits.", ages, Math.max),
    family("queue_active_jobs", "Jobs in progress.", byLane("active")),
    family("queue_parked_jobs", "Delayed jobs that are not yet due.", byLane("delayed")),
    family("queue_workers", "Live worker processes.", byLane("workers")),
    family("runs_total", "Runs that have ended, whatever ended them.", outcomes),
    family("model_ready", "Whether the workers that need a model can call it.", models, Math.min),
  ].join("");
}

/** Writes one metric family. `merge` combines samples with the same labels, such as those of two plans. */
function family(
  suffix: string,
  help: string,
  samples: readonly Sample[],
  merge = (a: number, b: number): number => a + b,
): string {
  const name = `tensorlane_${suffix}`;
  const series = new Map<string, number>();
  for (const [labels, value] of samples) {
    const pairs = Object.entries(labels).map(([label, text]) => `${label}=${JSON.stringify(text)}`);
    const key = pairs.length > 0 ? `${name}{${pairs.join()}}` : name;
    const earlier = series.get(key);
    series.set(key, earlier === undefined ? value : merge(earlier, value));
  }
  const lines = Array.from(series, ([key, value]) => `${key} ${value}\n`).join("");
  return `# HELP ${name} ${help}\n# TYPE ${name} ${name.endsWith("_total") ? "counter" : "gauge"}\n${lines}`;
}
