import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, it, onTestFinished } from "vitest";
import { launch, tensorlane } from "../support/cli.js";
import { describeWith } from "../support/needs.js";
import { redisServer, startRedis } from "../support/redis.js";
import { project } from "./project.js";

const METADATA = {
  name: "m",
  platform: "",
  inputs: [{ name: "x", datatype: "FP32", shape: [-1, 2] }],
  outputs: [{ name: "y", datatype: "BYTES", shape: [1] }],
};
const ROUTES = {
  "/v2": { name: "other", version: "1", extensions: [] },
  "/v2/repository/index": ["m", "silent"].map((name) => ({ name, state: "State.READY" })),
  "/v2/models/m": METADATA,
  "/v2/models/silent": { ...METADATA, name: "silent", inputs: [], outputs: [] },
};

/** A server with no ModelConfig and MLServer's spelling of states, which records who calls it. */
async function bareServer() {
  const callers = new Set<string | undefined>();
  const server = createServer(({ url = "", headers }, response) => {
    callers.add(headers.authorization);
    response.writeHead(url in ROUTES ? 200 : 404, { "content-type": "application/json" });
    response.end(JSON.stringify(ROUTES[url] ?? { detail: "Not Found" }));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close());
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, callers };
}

const env = { TENSORLANE_TRITON_TOKEN: "secret" };

it("declares from metadata alone, with the token from the environment", async () => {
  const { url, callers } = await bareServer();
  expect(await tensorlane(["models", "types", "--triton", url], { env })).toMatchObject({
    status: 1,
    stdout: expect.stringContaining('x: tensor("FP32", [-1, 2])'),
    stderr: expect.stringContaining('lists no tensors for model "silent"'),
  });
  expect([...callers]).toEqual(["Bearer secret"]);
});

it("gives the config file's server its own options, and not that token", async () => {
  const { url, callers } = await bareServer();
  const folder = project({
    "tensorlane.config.ts": `export default { triton: { url: "${url}", auth: { token: async () => "own" } } };`,
  });
  expect((await tensorlane(["models", "types", "m"], { ...folder, env })).status).toBe(0);
  expect([...callers]).toEqual(["Bearer own"]);
});

describeWith([redisServer], "the queue worker", () => {
  it("sends that token too", async () => {
    const [{ url, callers }, redis] = await Promise.all([bareServer(), startRedis()]);
    onTestFinished(() => redis.stop());
    const settings = { TENSORLANE_REDIS: redis.url, TENSORLANE_TRITON: url, TENSORLANE_PIPELINES: "faces" };
    launch(process.execPath, ["dist/workers/queue-worker.js"], { env: { ...env, ...settings } });
    await expect.poll(() => [...callers], { timeout: 45_000 }).toEqual(["Bearer secret"]);
  });
});

it.each([
  [{ TENSORLANE_REDIS: "" }, "Set TENSORLANE_REDIS"],
  [{ TENSORLANE_LOG_LEVEL: "loud" }, "TENSORLANE_LOG_LEVEL must be one of"],
])("the queue worker logs a wrong setting, and exits with 2: %o", async (env, message) => {
  const { status, stderr } = await launch(process.execPath, ["dist/workers/queue-worker.js"], { env }).ended;
  expect(status).toBe(2);
  expect(JSON.parse(stderr)).toMatchObject({
    level: "error",
    code: "invalid_config",
    msg: expect.stringContaining(message),
  });
});

it.each([
  ["list --config none.js", "--triton, or set TENSORLANE_TRITON"],
  ["list", 'no server "default". Give --server one of "gpu"'],
  ["stats --server gpu", 'no option "heders"'],
  ["load m --triton 127.0.0.1:1 --model-config typo.pbtxt", "typo.pbtxt is not valid at line 1"],
  ["load m --triton 127.0.0.1:1 --files .", "has no version folder"],
  ["load m n --triton 127.0.0.1:1 --files .", "one model at a time"],
])("refuses models %s", async (call, message) => {
  const folder = project({
    "tensorlane.config.js": 'export default { triton: { gpu: { url: "127.0.0.1:1", heders: {} } } };',
    "none.js": "export default {};",
    "typo.pbtxt": "nam: 'm'",
  });
  const ended = await tensorlane(["models", ...call.split(" ")], folder);
  expect(ended).toMatchObject({ status: 2, stderr: expect.stringContaining(message) });
});
