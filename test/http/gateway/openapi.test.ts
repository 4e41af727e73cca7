import { Validator } from "@cfworker/json-schema";
import { expect, it } from "vitest";
import * as z from "zod";
import { redis } from "../../../src/backends/redis/index.js";
import { GUARDED_ROUTES, OPEN_ROUTES } from "../../../src/http/gateway/routes/table.js";
import { blob, pipeline, tensor } from "../../../src/index.js";
import { bodyOf } from "../../hosts/caller.js";
import { workerOn } from "../../support/backends.js";
import { launch } from "../../support/cli.js";
import { describeWith } from "../../support/needs.js";
import { redisServer, startRedis } from "../../support/redis.js";
import { scratchDir } from "../../support/scratch.js";
import { pythonTool } from "../../support/services.js";
import { echo, KEY, serve } from "./support.js";

const Tree: z.ZodType = z.lazy(() => z.object({ name: z.string(), children: z.array(Tree).optional() }));
const photo = pipeline(
  "photo",
  {
    input: z.object({ image: blob(), top: z.int().min(1).default(3) }),
    output: z.object({ size: z.number() }),
  },
  (p, { image }) =>
    p.step("measure", { image }, async ({ image }) => ({ size: (await image.bytes()).length })),
);
const mixed = echo("mixed", z.object({ pixels: tensor("FP32", [-1, 2]).optional(), tree: Tree.optional() }));

it("describes every route, and each pipeline by its own schemas", async () => {
  const document = await bodyOf((await serve([photo, mixed])).call("/openapi.json"), 200);
  const routes = [...OPEN_ROUTES, ...GUARDED_ROUTES].filter(([, path]) => path !== "/openapi.json");
  for (const [method, path] of routes) {
    expect(
      document.paths[path.replace(":name", "photo").replace(/:(\w+)(\{.*)?/g, "{$1}")],
      path,
    ).toHaveProperty(method.toLowerCase());
  }
  const fits = (name: string, value: unknown) =>
    new Validator(
      { $ref: `#/components/schemas/${name}`, components: document.components },
      "2020-12",
    ).validate(value).valid;
  expect(
    [{ image: { base64: "YQ==" } }, { image: 1 }, {}].map((input) => fits("photo.input", input)),
  ).toEqual([true, false, false]);
  expect([{ size: 1 }, { size: "1" }].map((output) => fits("photo.output", output))).toEqual([true, false]);
  const tree = (name: unknown) => ({ pixels: [[1, 2]], tree: { name: "a", children: [{ name }] } });
  expect([tree("b"), tree(1)].map((input) => fits("mixed.input", input))).toEqual([true, false]);
  expect(Object.keys(document.paths["/v1/pipelines/photo/runs"].post.requestBody.content)).toEqual([
    "application/json",
    "multipart/form-data",
    "application/octet-stream",
  ]);
});

const schemathesis = pythonTool("schemathesis");

describeWith([redisServer, schemathesis], "schemathesis", () => {
  it("finds no 5xx, and no reply that differs from the document", { timeout: 600_000 }, async ({
    onTestFinished,
  }) => {
    const server = await startRedis();
    onTestFinished(() => server.stop());
    const backend = redis(server.url);
    await workerOn(backend, [photo, mixed]);
    const api = await serve({ backend }, { maxWait: 1000 });
    const checks =
      "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth";
    const effort =
      process.env.MODE === "full"
        ? ["--max-examples", "150"]
        : ["--max-examples", "15", "--phases", "fuzzing"];
    const args = [
      "run",
      `${api.url}/openapi.json`,
      "--header",
      `Authorization: Bearer ${KEY}`,
      "--checks",
      checks,
    ];
    const { status, stdout } = await launch(
      schemathesis.program,
      [...args, ...effort, "--seed", "5", "--no-color"],
      {
        cwd: scratchDir(),
      },
    ).ended;
    expect(status, stdout).toBe(0);
    expect(api.errors).toEqual([]);
    expect(await api.runCount(), stdout).toBeGreaterThan(0);
  });
});
