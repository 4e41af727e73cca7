import { Hono } from "hono";
import type { LambdaContext } from "hono/aws-lambda";
import { createGateway } from "tensorlane/gateway";
import { s3Uploads } from "tensorlane/s3";
import { folderSetting, listSetting, refuse } from "../settings.js";
import { thawedRuntime } from "./runtime.js";

/** Milliseconds kept back from the function's timeout, in which a call to a silent Redis can fail. */
const RESERVE = 9000;

/** Hono's two adapters name the context differently. */
type Bindings = { lambdaContext?: LambdaContext; context: LambdaContext };

const apiKey =
  listSetting("API_KEY") ??
  refuse("Set TENSORLANE_API_KEY: anyone can reach this function. Make a key with: openssl rand -hex 32");
const uploads = folderSetting("UPLOADS");
const options = {
  apiKey,
  cors: listSetting("CORS"),
  allowUrls: listSetting("ALLOW_URLS"),
  allowWebhooks: listSetting("ALLOW_WEBHOOKS"),
  uploads: uploads && s3Uploads(uploads),
};

/** The gateway, which ends each wait and stream before Lambda would end the invocation. */
export const app = new Hono<{ Bindings: Bindings }>().all("*", async ({ req, env }) => {
  const runtime = await thawedRuntime();
  const left = (env.lambdaContext ?? env.context).getRemainingTimeInMillis();
  const maxWait = Math.ceil(Math.max(left - RESERVE, left / 4));
  return createGateway({ ...options, runtime, maxWait }).fetch(req.raw);
});
