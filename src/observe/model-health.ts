/**
 * The health checks that workers run on their models and resources at each heartbeat, and their summary for a whole
 * deployment. A check never loads or downloads a model.
 */

import { messageOf } from "../core/errors.js";
import { OncePerKey } from "../core/util/async.js";
import { Lifetime } from "../core/util/lifetime.js";
import { redact } from "../core/util/secrets.js";
import type { LoadedPlan } from "../engine/interpret/loaded-plan.js";
import type { HealthReport } from "../engine/ports/backend.js";
import type { Inference, ModelHealth } from "../engine/ports/inference.js";
import { RESOURCE_PREFIX } from "../engine/record.js";
import type { ResourcePool } from "../engine/task/resources.js";
import { graphsIn } from "../pipeline/graph.js";
import { type Model, modelKey } from "../pipeline/model.js";
import type { Versioning } from "../pipeline/resource.js";

const LONGEST_REASON = 500;
/** Shorter than the time between heartbeats, which carry the answer. */
const VERSION_TIME_LIMIT = 4000;

/** Checks each model that `lanes` call. It never rejects. */
export async function probeModels(
  inference: Inference,
  plans: readonly LoadedPlan[],
  lanes?: readonly string[],
): Promise<HealthReport> {
  const asked = new OncePerKey<Model, ModelHealth>();
  const entries = plans.flatMap((plan) =>
    Array.from(plan.modelsIn(lanes).keys(), async (model) => ({
      pipeline: plan.manifest.pipeline,
      fingerprint: plan.manifest.fingerprint,
      model: modelKey(model),
      ...(await asked.get(model, () => probe(() => inference.health(model)))),
    })),
  );
  return Promise.all(entries);
}

/** Reads the version of each resource that has one. Until a plan's resources exist, it has one entry with no name. */
export function probeResources(resources: ResourcePool, plans: readonly LoadedPlan[]): Promise<HealthReport> {
  const asked = new OncePerKey<Versioning, ModelHealth>();
  const entries = plans.flatMap(({ graph, manifest: { pipeline, fingerprint } }) => {
    if (graphsIn(graph).every((each) => Object.keys(each.resources).length === 0)) return [];
    const entry = async (
      name: string,
      health: ModelHealth | Promise<ModelHealth>,
    ): Promise<HealthReport[number]> => ({
      pipeline,
      fingerprint,
      model: RESOURCE_PREFIX + name,
      ...(await health),
    });
    const reason = `A worker has not made the resources of "${pipeline}" yet, and tries again at its next job.`;
    return (
      resources.versioned(graph)?.map(({ name, versioning }) =>
        entry(
          name,
          asked.get(versioning, () => probeVersion(name, versioning)),
        ),
      ) ?? [entry("", { status: "unknown", reason })]
    );
  });
  return Promise.all(entries);
}

function probeVersion(name: string, { version }: Versioning): Promise<ModelHealth> {
  const what = `Reading the version of resource "${name}"`;
  return probe(async () => ({
    status: "ready",
    versions: [await new Lifetime().runWithin(VERSION_TIME_LIMIT, what, version)],
  }));
}

async function probe(ask: () => Promise<ModelHealth>): Promise<ModelHealth> {
  try {
    return await ask();
  } catch (error) {
    return { status: "unavailable", reason: redact(messageOf(error)).slice(0, LONGEST_REASON) };
  }
}

/** One worker that cannot call a model makes it unavailable, since that worker still takes its share of the jobs. */
export function healthOf(
  model: Pick<Model, "name" | "version">,
  pipelines: ReadonlySet<string>,
  reports: readonly HealthReport[],
): ModelHealth {
  const key = modelKey(model);
  const byWorker = reports
    .map((report) => report.filter((entry) => entry.model === key && pipelines.has(entry.pipeline)))
    .filter((entries) => entries.length > 0);
  const failing = byWorker.flatMap((entries) => entries.find(({ status }) => status === "unavailable") ?? []);
  if (failing[0] !== undefined) {
    const share =
      failing.length < byWorker.length ? `On ${failing.length} of ${byWorker.length} workers: ` : "";
    return { status: "unavailable", reason: `${share}${failing[0].reason}` };
  }
  const entries = byWorker.flat();
  if (entries.some(({ status }) => status === "ready")) return { status: "ready" };
  return { status: "unknown", reason: entries[0]?.reason ?? "No live worker calls it." };
}
