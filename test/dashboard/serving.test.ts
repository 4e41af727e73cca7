import { build } from "esbuild";
import { expect, it } from "vitest";
import * as z from "zod";
import { createGateway } from "../../src/http/gateway/index.js";
import { pipeline } from "../../src/index.js";
import { bodyOf } from "../hosts/caller.js";
import { KEY, serve } from "../http/gateway/support.js";
import { describeBackends, workerOn } from "../support/backends.js";
import { root } from "../support/cli.js";
import { startGateway } from "../support/gateway.js";
import { orders } from "./pipelines.js";
import { serveDashboard } from "./support.js";

it("is served by the command line, which says where", async () => {
  const served = await startGateway(["test/fixtures/cli/echo.mjs"]);
  await served.prints("stderr", `The dashboard is at ${served.url}/\n`);
  expect(await (await fetch(served.url)).text()).toContain("<title>Tensorlane</title>");
});

it("opens its files, under a strict policy, and none of the data", async () => {
  const { url, runtime } = await serveDashboard([orders], { apiKey: KEY });
  const { headers } = await fetch(url);
  const policy = headers.get("content-security-policy");
  expect(policy).toMatch(/default-src 'none'; script-src 'self';.*frame-ancestors 'none'/);
  expect(policy).not.toContain("unsafe");
  expect((await fetch(url, { headers: { "if-none-match": headers.get("etag") as string } })).status).toBe(
    304,
  );
  const licenses = await (await fetch(`${url}/assets/licenses.txt`)).text();
  for (const name of ["preact", "@dagrejs/dagre", "SIL OPEN FONT LICENSE"]) expect(licenses).toContain(name);
  expect((await fetch(`${url}/v1/pipelines/orders/plan`)).status).toBe(401);
  expect((await createGateway({ runtime }).fetch(new Request(url))).status).toBe(404);
});

it("stays out of every bundle that does not import it", async () => {
  const workers = ["lambda-http", "lambda-events", "lambda-trigger", "edge", "edge-pipeline"];
  const entries = [
    ...workers.map((name) => `workers/${name}`),
    "src/http/gateway/index",
    "src/http/gateway/dashboard/index",
  ];
  const { metafile } = await build({
    absWorkingDir: root,
    entryPoints: entries.map((entry) => `dist/${entry}.js`),
    outdir: "unwritten",
    bundle: true,
    platform: "node",
    format: "esm",
    external: ["bullmq", "ioredis", "zod", "@aws-sdk/*", "msgpackr-extract"],
    metafile: true,
    write: false,
  });
  const holders = Object.values(metafile.outputs).filter(({ inputs }) =>
    Object.keys(inputs).some((path) => path.includes("gateway/dashboard/")),
  );
  expect(holders.map(({ entryPoint }) => entryPoint)).toEqual(["dist/src/http/gateway/dashboard/index.js"]);
});

it("describes a pipeline's nested nodes by the paths that events use", async () => {
  const plan = await bodyOf((await serve([orders])).call("/v1/pipelines/orders/plan"), 200);
  expect(plan).toMatchObject({ pipeline: "orders", version: "3" });
  expect(plan.nodes.map(({ path, after }) => [path, after])).toEqual([
    ["validate", []],
    ["rate", ["validate"]],
    ["baskets", ["validate", "rate"]],
    ["ship", ["validate"]],
    ["invoice", ["validate", "baskets", "ship"]],
  ]);
  expect(plan.nodes[2].blocks[0][0].blocks).toEqual([
    [
      {
        path: "baskets/items/gross",
        kind: "call",
        calls: "tax",
        after: [],
        blocks: [[{ path: "baskets/items/gross/add", kind: "step", after: [] }]],
      },
    ],
  ]);
  expect(plan.stages[1]).toEqual({
    name: "baskets",
    lane: "pricing",
    nodes: ["baskets"],
    after: [0],
    spread: true,
    kind: "map",
    blocks: [
      [
        {
          name: "baskets",
          lane: "pricing",
          nodes: ["baskets/items", "baskets/sum"],
          after: [],
          spread: false,
        },
      ],
    ],
  });
});

describeBackends("a run's plan", (fresh) => {
  it("is the one that it was submitted to, with its own stages", async () => {
    const ofSteps = (...names: string[]) =>
      pipeline("changing", { input: z.object({}) }, (p) => names.map((name) => p.step(name, {}, () => 1)));
    const backend = fresh();
    const api = await serve({ backend });
    const old = await workerOn(backend, [ofSteps("a", "b")]);
    const run = await api.runtime.submit("changing", {}, { fuse: false });
    await run.result();
    await old.close();
    await workerOn(backend, [ofSteps("c")]);
    const stagesAt = async (path: string) =>
      (await bodyOf(api.call(`/v1/${path}/plan`), 200)).stages.map(({ name }) => name);
    expect(await stagesAt(`runs/${run.id}`)).toEqual(["$input", "a", "b", "$output"]);
    expect(await stagesAt("pipelines/changing")).toEqual(["c"]);
    const unpublished = await api.runtime.submit(ofSteps("d"), {});
    expect((await bodyOf(api.call(`/v1/runs/${unpublished.id}/plan`), 404)).error.message).toContain(
      "is not stored",
    );
  });
});
