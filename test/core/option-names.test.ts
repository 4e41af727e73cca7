import { expect, it, onTestFinished } from "vitest";
import * as z from "zod";
import { redis } from "../../src/backends/redis/index.js";
import { s3Uploads, withS3 } from "../../src/backends/s3/index.js";
import { createClient } from "../../src/client/index.js";
import { createGateway } from "../../src/gateway/index.js";
import { createRuntime, createWorker, pipeline } from "../../src/index.js";
import { serveModels } from "../../src/server/index.js";
import { openGallery } from "../../src/vision/index.js";

const echo = pipeline("echo", { input: z.object({ n: z.number() }) }, (_, input) => input);
const url = "http://127.0.0.1:1";
const backend = redis("127.0.0.1:1");

function opened(options = {}) {
  const runtime = createRuntime({ pipelines: [echo], ...options });
  onTestFinished(() => runtime.close());
  return runtime;
}

it.each<[string, (misspelt: never) => unknown]>([
  ["backEnd", (wrong) => createRuntime(wrong)],
  ["lane", (wrong) => createWorker({ pipelines: [echo], backend, ...(wrong as object) })],
  ["apikey", (wrong) => createGateway({ runtime: opened(), ...(wrong as object) })],
  ["keyPrefix", (wrong) => redis("127.0.0.1:1", wrong)],
  ["Bucket", (wrong) => withS3(backend, wrong)],
  ["expiresIn", (wrong) => s3Uploads(wrong)],
  ["key", (wrong) => createClient({ url, ...(wrong as object) })],
  ["timeout", (wrong) => createClient({ url }).submit("echo", {}, wrong)],
  ["idempotencykey", (wrong) => opened().submit(echo, { n: 1 }, wrong)],
  ["signal", (wrong) => opened().run(echo, { n: 1 }, wrong)],
  ["output", (wrong) => opened().batch(echo, [{ n: 1 }], wrong)],
  ["label", (wrong) => opened().list(wrong)[Symbol.asyncIterator]().next()],
  ["port", (wrong) => serveModels(wrong)],
  ["treshold", (wrong) => openGallery(undefined, wrong)],
])("refuses the unknown option %s", async (name, call) => {
  await expect((async () => call({ [name]: "x" } as never))()).rejects.toMatchObject({
    code: "invalid_config",
    message: expect.stringContaining(`has no option "${name}".`),
  });
});

it("lets a runtime take a worker's options", async () => {
  expect(await opened({ lanes: ["default"] }).run(echo, { n: 1 })).toEqual({ n: 1 });
});
