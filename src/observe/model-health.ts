/** What workers know of their models, and what that comes to for a whole deployment. */
import type { LoadedPlan } from "../engine/loaded-plan.js";
import type { Inference, ModelHealth } from "../engine/ports/inference.js";
import type { HealthReport } from "../engine/ports/workers.js";
import { messageOf } from "../errors.js";
import { modelKey } from "../inference/model-server.js";
import { modelsOf } from "../pipeline/graph.js";
import type { Model } from "../pipeline/model.js";
import { OncePerKey } from "../util/async.js";
import { redact } from "../util/redact.js";

const LONGEST_REASON = 500;

/** Asks about each model that `lanes` call. It never rejects. */
export async function probeModels(
  inference: Inference,
  plans: readonly LoadedPlan[],
  lanes?: readonly string[],
): Promise<HealthReport> {
  const asked = new OncePerKey<Model, ModelHealth>();
  const entries = plans.flatMap((plan) =>
    modelsOf(plan.nodesIn(lanes)).map(async (model) => ({
      pipeline: plan.manifest.pipeline,
      model: modelKey(model),
      ...(await asked.get(model, () => probe(inference, model))),
    })),
  );
  return Promise.all(entries);
}

async function probe(inference: Inference, model: Model): Promise<ModelHealth> {
  try {
    return await inference.health(model);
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
