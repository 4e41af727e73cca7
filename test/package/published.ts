import { existsSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join, posix } from "node:path";
import { root } from "../support/cli.js";
import type { Need } from "../support/needs.js";
import { succeed } from "./installed.js";

const TOOLS = join(import.meta.dirname, "tools/node_modules/.bin");

export const packageTools: Need = {
  name: "publint, attw and TypeScript 5",
  present: existsSync(TOOLS),
  howToEnable: "run npm ci --ignore-scripts --prefix test/package/tools",
};

export async function expectWellFormed(tarball: string): Promise<void> {
  await succeed(root, join(TOOLS, "publint"), "run", "--strict", tarball);
  await succeed(root, join(TOOLS, "attw"), "--profile", "esm-only", tarball);
}

/** Checks the declarations of every entry point, with no optional peer but the one that `tensorlane/s3` needs. */
export async function expectTypeScript5Compiles(project: string): Promise<void> {
  const { exports } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  const imports = Object.keys(exports)
    .filter((subpath) => !subpath.endsWith(".json"))
    .map((subpath, at) => `export * as entry${at} from "${posix.join("tensorlane", subpath)}";\n`);
  writeFileSync(join(project, "entries.mts"), imports.join(""));
  symlinkSync(join(root, "node_modules/@aws-sdk"), join(project, "node_modules/@aws-sdk"));
  await succeed(project, join(TOOLS, "tsc"), "--skipLibCheck", "false");
}
