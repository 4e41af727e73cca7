import { createHash } from "node:crypto";
import { readFile, realpath } from "node:fs/promises";
import { isBuiltin } from "node:module";
import { sep } from "node:path";
import { fileURLToPath } from "node:url";
import { callSites } from "../../pipeline/call-stack.js";
import { PACKAGE_VERSION } from "../../util/version.js";
import { createResolver } from "./resolve.js";
import { specifiersIn } from "./specifiers.js";

const CODE = /\.[cm]?[jt]sx?$/;
const INSTALLED = /^.*[\\/]node_modules[\\/](?:@[^\\/]+[\\/])?[^\\/.][^\\/]*[\\/]/;
const OWN_FILE = toPath(callSites(1)[0]?.getFileName() ?? "");
/** Undefined in a bundle, where `OWN_FILE` holds the user's code too. */
const OWN_SOURCE = /^(.*[\\/]src[\\/])host[\\/]sources[\\/]digest\.[jt]s$/.exec(OWN_FILE)?.[1];

/**
 * A digest of some modules and of all that they import, or undefined if none of them is a file. An installed package
 * counts by its name and version. Files are told apart by the order in which they are met, so no path is in it.
 */
export async function digestModules(modules: readonly string[]): Promise<string | undefined> {
  const roots = await Promise.all(modules.map((module) => realpath(toPath(module)).catch(() => undefined)));
  const files = new Map<string, number>();
  const numberOf = (file: string): number => files.get(file) ?? files.set(file, files.size).size - 1;
  for (const root of roots) if (root !== undefined) numberOf(root);
  if (files.size === 0) return undefined;

  const resolve = createResolver();
  const hash = createHash("sha256").update(`tensorlane@${PACKAGE_VERSION}`);
  // The map grows while it is walked.
  for (const file of files.keys()) {
    const content = await contentOf(file);
    const isModule = CODE.test(file) && !INSTALLED.test(file) && file !== OWN_FILE;
    const imported = (isModule ? specifiersIn(content, file.endsWith("x")) : [])
      // The command line gives a file its own Tensorlane, whichever is installed beside the file.
      .filter(({ name }) => !isBuiltin(name) && name.split("/")[0] !== "tensorlane")
      .map((specifier) => resolve(file, specifier))
      .map((found) => (found === undefined ? null : numberOf(found)));
    hash.update(JSON.stringify([content, imported]));
  }
  return hash.digest("hex");
}

async function contentOf(file: string): Promise<string> {
  if (OWN_SOURCE !== undefined && file.startsWith(OWN_SOURCE)) return "";
  const folder = INSTALLED.exec(file)?.[0];
  try {
    if (folder !== undefined) {
      const { name, version } = JSON.parse(await readFile(`${folder}package.json`, "utf8"));
      return `${name}@${version}/${file.slice(folder.length).replaceAll(sep, "/")}`;
    }
    const bytes = await readFile(file);
    if (bytes.includes(0) && !CODE.test(file)) return createHash("sha256").update(bytes).digest("hex");
    return new TextDecoder().decode(bytes).replaceAll("\r\n", "\n");
  } catch {
    return "";
  }
}

function toPath(module: string): string {
  return module.startsWith("file:") ? fileURLToPath(module) : module;
}
