/** Every option that takes a duration, apart from those of nodes. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { S3Client } from "@aws-sdk/client-s3";
import { describe, expect, it, onTestFinished } from "vitest";
import * as z from "zod";
import { MemoryBackend } from "../../src/backends/memory/backend.js";
import { redis } from "../../src/backends/redis/index.js";
import { s3Uploads } from "../../src/backends/s3/index.js";
import { readConfig } from "../../src/cli/config.js";
import { sleep } from "../../src/core/util/async.js";
import { createTransport } from "../../src/http/client/transport.js";
import {
  createRuntime,
  pipeline,
  type RunInfo,
  type RuntimeOptions,
  TensorlaneError,
} from "../../src/index.js";
import { toRequest } from "../../src/models/triton/client/requests.js";
import { createTritonClient, type TritonClientOptions } from "../../src/models/triton/index.js";
import { graphOf } from "../../src/pipeline/graph.js";
import { manifestOf } from "../../src/plan/manifest.js";
import { html, listen, silence, startStack } from "../http/client/support.js";
import { gate, runtimeOn, workerOn } from "../support/backends.js";
import { scratchDir } from "../support/scratch.js";
import { column } from "../support/triton-calls.js";

const input = z.object({});
const quick = pipeline("quick", { input }, (p) => p.step("one", {}, () => 1));
const declared = (options: object) => pipeline("a", { input, ...options }, (p) => p.step("one", {}, () => 1));
const timeAllowed = ({ createdAt, deadline }: RunInfo) => deadline - createdAt;

function localRuntime(options: RuntimeOptions = {}) {
  const runtime = createRuntime(options);
  onTestFinished(() => runtime.close({ timeout: 0 }));
  return runtime;
}

/** Its step ends well within the default timeout of `close`, unless it is stopped. */
function slowPipeline() {
  const { open, opened: started } = gate();
  const state = { finished: false };
  const slow = pipeline("slow", { input }, (p) =>
    p.step("work", {}, async (_, { signal }) => {
      open();
      await sleep(20_000, signal);
      state.finished = true;
    }),
  );
  return { slow, started, state };
}

async function tritonAt(handler: Parameters<typeof listen>[0], options: Partial<TritonClientOptions> = {}) {
  const client = createTritonClient({ url: (await listen(handler)).url, ...options });
  onTestFinished(() => client.close());
  return client;
}

/** The limit that a call ran into. Other errors are thrown again. */
function limitIn(error: TensorlaneError): number {
  if (error.code !== "deadline_exceeded") throw error;
  return Number(/of (\d+) ms/.exec(error.message)?.[1]);
}

/** An option's name comes last in its title. `use` returns what the duration did. */
const OPTIONS: [title: string, text: string, effect: unknown, use: (duration: string) => unknown][] = [
  [
    "a run's deadline",
    "2h",
    7_200_000,
    async (deadline) => timeAllowed(await (await localRuntime().submit(quick, {}, { deadline })).info()),
  ],
  [
    "a batch's deadline",
    "2h",
    7_200_000,
    async (deadline) => {
      const runtime = localRuntime();
      const times: number[] = [];
      const timed = pipeline("timed", { input }, (p) =>
        p.step(
          "read",
          {},
          async (_, { runId }) => void times.push(timeAllowed(await (await runtime.get(runId)).info())),
        ),
      );
      await runtime.batch(timed, [{ source: "a", input: {} }], { deadline });
      return times[0];
    },
  ],
  [
    "one retention",
    "2h",
    { succeeded: 7_200_000, failed: 7_200_000 },
    (retention) => manifestOf(graphOf(declared({ retention }))).retention,
  ],
  [
    "a failure's retention",
    "2h",
    { succeeded: 86_400_000, failed: 7_200_000 },
    (failed) => manifestOf(graphOf(declared({ retention: { failed } }))).retention,
  ],
  [
    "a lane's rate.per",
    "1m",
    { concurrency: 2, rate: { max: 5, per: 60_000 } },
    (per) =>
      graphOf(declared({ limits: { default: { concurrency: 2, rate: { max: 5, per } } } })).limits.default,
  ],
  [
    "a runtime's outageWait",
    "0s",
    1,
    async (outageWait) => {
      let tries = 0;
      const down = pipeline("down", { input }, (p) =>
        p.step("call", {}, () => Promise.reject(new TensorlaneError("unavailable", `Try ${++tries}.`))),
      );
      await localRuntime({ outageWait })
        .run(down, {})
        .catch(() => {});
      return tries;
    },
  ],
  [
    "the config file's outageWait",
    "2m",
    "2m",
    async (outageWait) => {
      const path = join(scratchDir(), "tensorlane.config.mjs");
      writeFileSync(path, `export default ${JSON.stringify({ outageWait })};`);
      return (await readConfig(path)).outageWait;
    },
  ],
  [
    "a closing runtime's timeout",
    "20ms",
    { finished: false },
    async (timeout) => {
      const { slow, started, state } = slowPipeline();
      const runtime = localRuntime();
      await runtime.submit(slow, {});
      await started;
      await runtime.close({ timeout });
      return state;
    },
  ],
  [
    "a closing worker's timeout",
    "20ms",
    { finished: false },
    async (timeout) => {
      const { slow, started, state } = slowPipeline();
      const backend = new MemoryBackend();
      const worker = await workerOn(backend, [slow]);
      await runtimeOn(backend).submit(slow, {});
      await started;
      await worker.close({ timeout });
      return state;
    },
  ],
  [
    "Redis's lockDuration",
    "1m",
    60_000,
    async (lockDuration) => {
      const { url } = await listen(silence);
      const connection = redis(url.replace("http", "redis"), { lockDuration }).connect(() => {});
      await connection.close();
      return connection.lockDuration;
    },
  ],
  [
    "an upload's ttl",
    "2h",
    "7200",
    async (ttl) => {
      const credentials = { accessKeyId: "dummy", secretAccessKey: "dummy" };
      const client = new S3Client({
        endpoint: (await listen(silence)).url,
        region: "us-east-1",
        credentials,
      });
      const { upload } = await s3Uploads({ bucket: "photos", client, ttl }).create(1);
      return new URL(upload.url).searchParams.get("X-Amz-Expires");
    },
  ],
  [
    "a Triton client's timeout",
    "0.02s",
    20,
    async (timeout) => (await tritonAt(silence, { timeout })).serverMetadata().catch(limitIn),
  ],
  [
    "a Triton call's timeout",
    "0.02s",
    20,
    async (timeout) => (await tritonAt(silence)).serverMetadata({ timeout }).catch(limitIn),
  ],
  [
    "a Triton call's queueTimeout",
    "2s",
    { timeout: 2_000_000 },
    (queueTimeout) => toRequest("m", { x: column(1) }, { queueTimeout }).parameters,
  ],
  [
    "a Triton client's retry.backoff",
    "1m",
    500,
    async (backoff) =>
      (await tritonAt(html(503), { retry: { attempts: 2, backoff }, timeout: 500 }))
        .serverMetadata()
        .catch(limitIn),
  ],
  [
    "a gateway's maxWait",
    "20ms",
    200,
    async (maxWait) => {
      const { client, url } = await startStack({ maxWait, apiKey: undefined });
      const { id } = await client.submit("held", {});
      return (await fetch(`${url}/v1/runs/${id}?wait=3600`)).status;
    },
  ],
  [
    "an HTTP client's timeout",
    "1m",
    60_000,
    (timeout) => createTransport({ url: "http://localhost", timeout }).timeout,
  ],
  [
    "an HTTP client's outageWait",
    "5m",
    300_000,
    (outageWait) => createTransport({ url: "http://localhost", outageWait }).outageWait,
  ],
  [
    "an HTTP client's deadline",
    "2h",
    7_200_000,
    async (deadline) =>
      timeAllowed(await (await (await startStack()).client.submit("held", {}, { deadline })).info()),
  ],
  [
    "a token's ttl",
    "5m",
    "300",
    async (ttl) => {
      const { client, seen } = await startStack();
      await (await client.submit("held", {})).token({ ttl });
      return seen.at(-1)?.url.searchParams.get("ttl");
    },
  ],
];

describe.each(OPTIONS)("%s", (title, text, effect, use) => {
  it(`takes "${text}"`, async () => {
    expect(await use(text)).toEqual(effect);
  });

  it("refuses other text, and shows a valid form", async () => {
    const message = new RegExp(`${title.split(" ").at(-1)}.*"30s"`);
    for (const wrong of ["30", "1 week", "", "-5s"])
      await expect((async () => use(wrong))()).rejects.toThrow(message);
  });
});
