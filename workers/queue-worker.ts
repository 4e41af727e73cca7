/** A queue worker for the shipped pipelines, configured from the environment. Copy it, with settings.ts, to serve your own. */
import { destination, pino, stdTimeFunctions } from "pino";
import { createWorker, type Pipeline, TensorlaneError, type WorkerOptions } from "tensorlane";
import * as shipped from "tensorlane/pipelines";
import { backendOfEnvironment, listSetting, refuse, setting } from "./settings.js";

const PIPELINES = new Map<string, Pipeline>(Object.entries(shipped));
/** Served only when named: enrol and review change the gallery, and the rest cannot start until they are given their models. */
const ON_REQUEST = ["enrol", "review", "generate", "digits", "objects"];
const LOG_LEVELS = ["debug", "info", "warn", "error", "silent"];

/** JSON lines on stderr, as `tensorlane worker` writes them. */
const logger = pino(
  { base: null, timestamp: stdTimeFunctions.isoTime, formatters: { level: (level) => ({ level }) } },
  destination({ dest: process.stderr.fd, sync: true }),
);

try {
  await serve();
} catch (error) {
  if (!(error instanceof TensorlaneError)) throw error;
  logger.error({ event: "error", code: error.code }, error.message);
  process.exit(error.code === "invalid_config" ? 2 : 1);
}

async function serve(): Promise<void> {
  const level = setting("LOG_LEVEL") ?? "info";
  if (!LOG_LEVELS.includes(level)) refuse(`TENSORLANE_LOG_LEVEL must be one of ${LOG_LEVELS.join(", ")}.`);
  logger.level = level;

  const names =
    listSetting("PIPELINES") ?? [...PIPELINES.keys()].filter((name) => !ON_REQUEST.includes(name));
  const concurrency = setting("CONCURRENCY");
  const [url, token] = [setting("TRITON"), setting("TRITON_TOKEN")];
  const [secret, allow] = [listSetting("WEBHOOK_SECRET"), listSetting("ALLOW_WEBHOOKS")];
  const monitoring = await openMetrics();
  const worker = createWorker({
    pipelines: names.map(
      (name) => PIPELINES.get(name) ?? refuse(`TENSORLANE_PIPELINES: there is no "${name}".`),
    ),
    backend: backendOfEnvironment(),
    triton: url && token ? { url, auth: { token } } : url,
    models: setting("MODELS"),
    options: { gallery: setting("GALLERY") },
    lanes: listSetting("LANES"),
    concurrency: concurrency === undefined ? undefined : Number(concurrency),
    webhooks: (secret ?? allow) && { secret: secret ?? [], allow: allow ?? [] },
    metrics: monitoring?.metrics,
    logger,
  });
  for (const signal of ["SIGINT", "SIGTERM"])
    process.on(signal, () => void worker.close().finally(monitoring?.close));
  await worker.ready();
  logger.info({ event: "worker.ready" }, `The worker is ready: ${names.join(", ")}`);
}

async function openMetrics(): Promise<{ metrics: WorkerOptions["metrics"]; close: () => void } | undefined> {
  const port = setting("METRICS_PORT");
  if (port === undefined) return undefined;
  if (!/^\d+$/.test(port) || Number(port) > 65_535) refuse("TENSORLANE_METRICS_PORT must be a port number.");
  const { createMetrics, serveMetrics } = await import("tensorlane/observe");
  const metrics = createMetrics();
  const server = await serveMetrics(metrics, { port: Number(port), host: setting("METRICS_HOST") });
  logger.info({ event: "metrics.started" }, `Metrics are at ${server.url}`);
  return { metrics, close: () => server.close() };
}
