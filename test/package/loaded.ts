import { readdirSync, readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import { launch, root } from "../support/cli.js";
import { scratchDir } from "../support/scratch.js";

/** What `node ...args` loads: our files by their path, and packages by name. V8's coverage sees `require` too. */
export async function loadedBy(...args: string[]): Promise<string[]> {
  const folder = scratchDir();
  const { status, stderr } = await launch(process.execPath, args, { env: { NODE_V8_COVERAGE: folder } })
    .ended;
  expect(status, stderr).toBe(0);
  const names = readdirSync(folder)
    .flatMap((file): { url: string }[] => JSON.parse(readFileSync(join(folder, file), "utf8")).result)
    .filter(({ url }) => url.startsWith("file:"))
    .map(
      ({ url }) =>
        /.*\/node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(url)?.[1] ?? relative(root, fileURLToPath(url)),
    );
  return [...new Set(names)].sort();
}
