/**
 * Writes a fixture of all that this release stores in Redis: `npx jiti test/formats/write-fixture.ts FILE`.
 * Run it only for a new format version. Old fixtures stay as they are, and must go on opening.
 */
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { redis } from "../../src/backends/redis/index.js";
import { createRuntime, createWorker } from "../../src/index.js";
import { startRedis } from "../support/redis.js";
import { answerRounds, nested, nestedHooks } from "./nested-pipeline.js";
import { hooks, stored, unversioned, WEBHOOK } from "./stored-pipeline.js";

const secret = `whsec_${"A".repeat(32)}`;
const server = await startRedis();
const backend = redis(server.url);
const runtime = createRuntime({ backend });
const submit = (name, input = {}, options = {}) => {
  const settings = { idempotencyKey: name, labels: { name }, deadline: new Date("2200-01-01"), ...options };
  return runtime.submit(stored, { file: Uint8Array.of(1, 2, 3, 4), ...input }, settings);
};

async function work(lanes, during, webhooks?) {
  const worker = createWorker({ backend, pipelines: [stored], lanes, webhooks });
  await during();
  await setTimeout(4000);
  await worker.close({ timeout: 0 });
}

await work(undefined, () => Promise.all([submit("succeeded"), submit("failed", { fail: true })]));
await work(undefined, () => submit("hooked", {}, { webhook: WEBHOOK }), { secret, allow: [WEBHOOK] });
hooks.beforeSum = (item, signal) => item === 2 && once(signal, "abort");
await work(undefined, () => submit("halfway"));
await work(["default"], () => submit("checkpointed"));
await submit("queued", {}, { priority: "batch", fuse: false });
await (await submit("cancelled")).cancel();

const map = (name, width, options = {}) =>
  runtime.submit(
    unversioned,
    { name, width },
    { idempotencyKey: name, deadline: new Date("2200-01-01"), ...options },
  );
hooks.onItem = (name, index, signal) => {
  if (name === "failed") throw new Error("planned");
  return index >= 15 && once(signal, "abort");
};
const worker = createWorker({ backend, pipelines: [unversioned] });
await (await map("failed", 1)).result().catch(() => {});
await map("halfway", 40, { priority: "batch" });
await setTimeout(4000);
await worker.close({ timeout: 0 });

const nest = async (name, nap = 0) => {
  const settings = { idempotencyKey: name, deadline: new Date("2200-01-01") };
  const run = await runtime.submit(nested, { name, nap }, settings);
  await run.answer("approve", true);
  return run;
};
nestedHooks.beforeAdd = (name, total) => {
  if (name === "failed" && total === 21) throw new Error("planned");
};
const nestedWorker = createWorker({ backend, pipelines: [nested] });
await nestedWorker.ready();
await answerRounds(await nest("waiting"), [10]);
const failed = await nest("failed");
await answerRounds(failed, [10, 11, 20]);
await setTimeout(2000);
await answerRounds(failed, [21]);
await failed.result().catch(() => {});
await nest("napping", 10_000);
await nest("hibernating", 3650 * 86_400_000);
await setTimeout(4000);
await nestedWorker.close({ timeout: 0 });
await runtime.close();

const dump = {};
for (const key of (await server.client.keys("*")).sort()) {
  if (!/sweep|stalled-check|\{workers\}|:queue:.*:served/.test(key))
    dump[key] = (await server.client.dumpBuffer(key)).toString("base64");
}
writeFileSync(process.argv[2], `${JSON.stringify(dump, null, 1)}\n`);
await server.stop();
