import { readFileSync } from "node:fs";
import { join, posix } from "node:path";
import type { Command } from "commander";
import { expect, it } from "vitest";
import * as shipped from "../pipelines/index.js";
import { withReference } from "../scripts/generate-cli-docs.js";
import { ownPackage } from "../src/cli/own-package.js";
import { createProgram } from "../src/cli/program.js";
import { PACKAGE_VERSION } from "../src/core/util/version.js";
import { COMPONENTS } from "../src/http/gateway/openapi-schemas.js";
import { QUERIES } from "../src/http/gateway/parameters.js";
import { modelRoutes } from "../src/http/gateway/pipeline-models.js";
import { GUARDED_ROUTES, OPEN_ROUTES } from "../src/http/gateway/routes/table.js";
import { plan } from "../src/index.js";
import { GRPCInferenceService } from "../src/models/protocol/gen/grpc_service_pb.js";
import { grpcHandlers } from "../src/models/server/grpc/service.js";
import { root } from "./support/cli.js";

const EXPORT_LIST = /export (type )?\{([^}]*)\} from "[^"]+";/g;
const read = (path: string) => readFileSync(join(root, path), "utf8");

async function exportsOf(built: string) {
  const path = built.replace("dist/", "").replace(/\.js$/, ".ts");
  const source = read(path);
  expect(source.replace(EXPORT_LIST, ""), `${path} may hold only lists of names`).not.toMatch(/^export/m);
  const names = [...source.matchAll(EXPORT_LIST)].flatMap(([, type = "", list = ""]) =>
    list.split(",").flatMap((name) => (name.trim() ? type + name.trim().replace(/\w+ as /, "") : [])),
  );
  const values = names.filter((name) => !name.startsWith("type ")).sort();
  expect(Object.keys(await import(join(root, path))).sort()).toEqual(values);
  return [...values, ...names.filter((name) => name.startsWith("type ")).sort()];
}

function commandsOf(command: Command, parents: string[] = []): [string, string[]][] {
  const words = [...parents, command.name()];
  const flags = command.options.map((option) => option.flags).sort();
  return [
    [`${words.join(" ")} ${command.usage()}`, flags],
    ...command.commands.flatMap((child) => commandsOf(child, words)),
  ];
}

it("lists every export, command, flag, route and shipped plan", async () => {
  const sections: [string, string[]][] = [];
  for (const [subpath, built] of Object.entries(ownPackage.exports)) {
    if (built.endsWith(".js"))
      sections.push([`import "${posix.join("tensorlane", subpath)}"`, await exportsOf(built)]);
  }
  sections.push(...commandsOf(createProgram()));
  const routes = [
    ...OPEN_ROUTES,
    ...GUARDED_ROUTES,
    ...Object.values(modelRoutes({} as never, {} as never)).flat(),
  ];
  sections.push(["HTTP", routes.map(([method, path]) => `${method} ${path}`)]);
  const namesIn = (owner: string, fields = {}) => `${owner}: ${Object.keys(fields).sort().join(" ")}`.trim();
  sections.push([
    "Query parameters",
    Object.entries(QUERIES).map(([name, { shape }]) => namesIn(name, shape)),
  ]);
  sections.push([
    "JSON",
    Object.entries(COMPONENTS).map(([name, { properties }]) => namesIn(name, properties)),
  ]);
  const methods = Array.from(grpcHandlers({} as never).values(), ({ method }) => method);
  sections.push([`gRPC ${GRPCInferenceService.typeName}`, methods.map(({ name }) => name)]);
  // A new fingerprint strands the runs that are queued when a user upgrades.
  const plans = Object.values(shipped).map((pipeline) => `${pipeline.name} ${plan(pipeline).fingerprint}`);
  sections.push(["Fingerprints", plans]);

  const text = sections.map(([title, names]) => [title, ...names].join("\n  ")).join("\n\n");
  await expect(`${text}\n`).toMatchFileSnapshot("public-api.snapshot.txt");
});

it("knows its own version", () => {
  expect(PACKAGE_VERSION).toBe(ownPackage.version);
});

it("has the program's commands and flags in docs/cli.md", () => {
  const page = read("docs/cli.md");
  expect(page, "docs/cli.md is stale. Run `npm run generate`.").toBe(withReference(page));
});

it("has every entry point in the app that bundlers are tested on", () => {
  const entries = Object.keys(ownPackage.exports).filter((subpath) => subpath !== "./package.json");
  const program = read("test/package/apps/program.js");
  expect(entries.filter((entry) => !program.includes(`"${posix.join("tensorlane", entry)}"`))).toEqual([]);
});

it("has every route in docs/http.md", () => {
  const routes = [...OPEN_ROUTES, ...GUARDED_ROUTES].map(
    ([method, path]) => `\`${method} ${path.replace(/\{.*\}$/, "")}\``,
  );
  expect(routes.filter((route) => !read("docs/http.md").includes(route))).toEqual([]);
});
