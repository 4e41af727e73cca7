/** The routes that describe what the gateway serves: pipelines, plans, queues and models. */
import type { Context } from "hono";
import { queueName } from "../../../backends/queues.js";
import { TensorlaneError } from "../../../core/errors.js";
import { Deployment } from "../../../engine/deployment.js";
import type { JobCounts, QueueId } from "../../../engine/ports/backend.js";
import { healthOf } from "../../../observe/model-health.js";
import { describePlan } from "../../../plan/description.js";
import { type Manifest, modelsIn } from "../../../plan/manifest.js";
import type { Service } from "../service.js";

export async function listPipelines(c: Context, service: Service): Promise<Response> {
  const pipelines = (await service.manifests()).map(async (manifest) => {
    const { pipeline: name, fingerprint, input, output } = manifest;
    const served = (await queuesOf(service, manifest)).every(({ workers }) => workers > 0);
    return { name, fingerprint, served, input, output };
  });
  return c.json({ pipelines: await Promise.all(pipelines) });
}

export async function listQueues(c: Context, service: Service): Promise<Response> {
  return c.json({ queues: await countQueues(service, await service.manifests()) });
}

type QueueState = QueueId & JobCounts & { readonly workers: number };

export async function countQueues(service: Service, manifests: readonly Manifest[]): Promise<QueueState[]> {
  const { jobs } = service.runtime.connection;
  const queues = await Promise.all(manifests.map((manifest) => queuesOf(service, manifest)));
  const counted = queues.flat().map(async (queue) => ({ ...queue, ...(await jobs.count(queue)) }));
  return Promise.all(counted);
}

export async function listModels(c: Context, service: Service): Promise<Response> {
  const users = new Map<string, Set<string>>();
  for (const manifest of await service.manifests()) {
    for (const declaration of modelsIn(manifest).map((model) => JSON.stringify(model))) {
      users.set(declaration, (users.get(declaration) ?? new Set<string>()).add(manifest.pipeline));
    }
  }
  const reports = await service.runtime.connection.workers.health();
  const models = Array.from(users, ([declaration, pipelines]) => {
    const model = JSON.parse(declaration) as { name: string; version?: string };
    return { ...model, pipelines: [...pipelines], health: healthOf(model, pipelines, reports) };
  });
  return c.json({ models });
}

/** The queues of a pipeline's current plan, and of any other plan that has a live worker. */
async function queuesOf(
  { runtime }: Service,
  { pipeline, fingerprint, stages }: Manifest,
): Promise<(QueueId & { workers: number })[]> {
  const { plans } = await Deployment.read(runtime.connection);
  const served = plans
    .filter((plan) => plan.pipeline === pipeline)
    .flatMap((plan) => plan.lanes.map((lane) => ({ pipeline, fingerprint: plan.fingerprint, lane })));
  const all = [...stages.fused.map(({ lane }) => ({ pipeline, fingerprint, lane })), ...served];
  return Array.from(new Map(all.map((queue) => [queueName(queue), queue])), ([name, queue]) => ({
    ...queue,
    workers: served.filter((other) => queueName(other) === name).length,
  }));
}

export async function getPipelinePlan(c: Context, service: Service): Promise<Response> {
  const manifest = await service.manifest(c.req.param("name") as string);
  return c.json(describePlan(manifest, manifest.stages.fused));
}

/** The run's own stages, in the plan that it was submitted to. */
export async function getRunPlan(c: Context, service: Service): Promise<Response> {
  const { spec } = await service.record(c.req.param("id") as string);
  const current = await service.findManifest(spec.pipeline);
  const manifest =
    current?.fingerprint === spec.fingerprint
      ? current
      : await service.runtime.connection.workers.manifest(spec);
  if (manifest !== undefined) return c.json(describePlan(manifest, spec.stages));
  throw new TensorlaneError(
    "not_found",
    `Plan ${spec.fingerprint} of "${spec.pipeline}" is not stored: no worker published it, or newer plans took its place.`,
  );
}
