/** A queue worker for the shipped pipelines, configured from the environment. Copy it to serve your own. */
import { createWorker, type Pipeline, type WorkerOptions } from "tensorlane";
import * as shipped from "tensorlane/pipelines";
import { redis } from "tensorlane/redis";

const available = new Map<string, Pipeline>(Object.entries(shipped));

const setting = (name: string): string | undefined => process.env[`TENSORLANE_${name}`] || undefined;
const list = (name: string): string[] | undefined =>
  setting(name)
    ?.trim()
    .split(/\s*,\s*/);

function refuse(message: string): never {
  console.error(message);
  process.exit(2);
}

async function backend(): Promise<ReturnType<typeof redis>> {
  const url = setting("REDIS") ?? refuse("Set TENSORLANE_REDIS to the address of Redis.");
  const queues = redis(url, { prefix: setting("PREFIX") });
  const blobs = setting("BLOBS");
  if (blobs === undefined) return queues;
  const [, bucket = "", prefix] =
    /^s3:\/\/([^/]+)\/?(.*)$/.exec(blobs) ?? refuse("TENSORLANE_BLOBS must be s3://bucket/prefix.");
  return (await import("tensorlane/s3")).withS3(queues, { bucket, prefix: prefix || undefined });
}

// These are served only when named: no worker for them can start until it is given their models,
// and enrol changes the gallery.
const onRequest = ["enrol", "generate", "digits", "objects"];
const names = list("PIPELINES") ?? [...available.keys()].filter((name) => !onRequest.includes(name));
const concurrency = setting("CONCURRENCY");
const [url, token] = [setting("TRITON"), setting("TRITON_TOKEN")];
const [secret, allow] = [list("WEBHOOK_SECRET"), list("ALLOW_WEBHOOKS")];

async function metrics(): Promise<WorkerOptions["metrics"]> {
  const port = setting("METRICS_PORT");
  if (port === undefined) return undefined;
  if (!/^\d+$/.test(port) || Number(port) > 65_535) refuse("TENSORLANE_METRICS_PORT must be a port number.");
  const { createMetrics, serveMetrics } = await import("tensorlane/observe");
  const made = createMetrics();
  const server = await serveMetrics(made, { port: Number(port), host: setting("METRICS_HOST") });
  closeMetrics = () => server.close();
  console.error(`Metrics are at ${server.url}`);
  return made;
}
let closeMetrics: (() => void) | undefined;

const worker = createWorker({
  pipelines: names.map(
    (name) => available.get(name) ?? refuse(`TENSORLANE_PIPELINES: there is no "${name}".`),
  ),
  backend: await backend(),
  triton: url && token ? { url, auth: { token } } : url,
  models: setting("MODELS"),
  options: { gallery: setting("GALLERY") },
  metrics: await metrics(),
  lanes: list("LANES"),
  concurrency: concurrency === undefined ? undefined : Number(concurrency),
  webhooks: (secret ?? allow) && { secret: secret ?? [], allow: allow ?? [] },
});

for (const signal of ["SIGINT", "SIGTERM"])
  process.on(signal, () => void worker.close().finally(closeMetrics));

await worker.ready();
console.error(`The worker is ready: ${names.join(", ")}`);
