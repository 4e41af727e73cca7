/** Every route of the gateway. A new one also needs an entry in ../openapi.ts. */
import type { Context } from "hono";
import type { ModelHost } from "../../../models/server/host.js";
import { errorResponse } from "../errors.js";
import { openApiDocument } from "../openapi.js";
import type { Dashboard } from "../options.js";
import { modelRoutes } from "../pipeline-models.js";
import type { Service } from "../service.js";
import { getPipelinePlan, getRunPlan, listModels, listPipelines, listQueues } from "./catalogue.js";
import { getMetrics } from "./metrics.js";
import {
  cancelRun,
  createRetry,
  createToken,
  deleteRun,
  getEvents,
  getProfile,
  getRun,
  listRuns,
} from "./runs.js";
import { createUpload, submitRun } from "./submit.js";
import { createAnswer, listWaits } from "./waits.js";

export type Route = readonly [
  method: "GET" | "POST" | "DELETE",
  path: string,
  handle: (c: Context, service: Service) => Promise<Response>,
];

/** These need no key and accept any `Host`, since load balancers call them. */
export const OPEN_ROUTES: readonly Route[] = [
  ["GET", "/healthz", async (c) => c.json({ status: "ok" })],
  ["GET", "/readyz", getReadiness],
];

/** These pass `checkAccess` first. */
export const GUARDED_ROUTES: readonly Route[] = [
  ["POST", "/v1/pipelines/:name/runs", submitRun],
  ["GET", "/v1/runs", listRuns],
  ["GET", "/v1/runs/:id", getRun],
  ["DELETE", "/v1/runs/:id", deleteRun],
  ["GET", "/v1/runs/:id/events", getEvents],
  ["GET", "/v1/runs/:id/profile", getProfile],
  ["GET", "/v1/runs/:id/plan", getRunPlan],
  ["POST", "/v1/runs/:id/cancel", cancelRun],
  ["POST", "/v1/runs/:id/retry", createRetry],
  ["POST", "/v1/runs/:id/token", createToken],
  // The id may hold slashes, which some proxies decode.
  ["POST", "/v1/runs/:id/waits/:wait{[^]+}", createAnswer],
  ["GET", "/v1/waits", listWaits],
  ["POST", "/v1/uploads", createUpload],
  ["GET", "/v1/pipelines", listPipelines],
  ["GET", "/v1/pipelines/:name/plan", getPipelinePlan],
  ["GET", "/v1/queues", listQueues],
  ["GET", "/v1/models", listModels],
  ["GET", "/metrics", getMetrics],
  ["GET", "/openapi.json", getOpenApi],
];

/** The two tables above, with Triton's `/v2` routes (listed in `restRoutes`) and the dashboard's files. */
export function allRoutes(
  service: Service,
  models: ModelHost,
  dashboard?: Dashboard,
): Record<"open" | "guarded", Route[]> {
  const triton = modelRoutes(models, service);
  return {
    open: [...OPEN_ROUTES, ...triton.open, ...(dashboard?.routes ?? [])],
    guarded: [...GUARDED_ROUTES, ...triton.guarded],
  };
}

async function getOpenApi(c: Context, service: Service): Promise<Response> {
  return c.json(openApiDocument(await service.manifests(), service));
}

async function getReadiness(c: Context, service: Service): Promise<Response> {
  const problem = await service.readinessError();
  return problem === undefined ? c.json({ status: "ok" }) : errorResponse(problem);
}
