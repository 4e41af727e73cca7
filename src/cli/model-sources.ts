/** Where `models types` and `models import` read models, and where they put the code. */
import { mkdir, writeFile } from "node:fs/promises";
import { basename, dirname } from "node:path";
import type { ModelCatalog } from "../declarations/catalog.js";
import { isRepository, repositoryCatalog } from "../declarations/folder.js";
import { serverCatalog } from "../declarations/server.js";
import { invalidConfig, messageOf } from "../errors.js";
import type { OnnxProcess } from "../server/onnx/process.js";
import { holdsModel } from "../weights/repository.js";
import { inline, note, paint } from "./display/terminal.js";
import { readSettings, type SharedFlags } from "./settings.js";
import { chooseServer, withClient } from "./triton-link.js";

export function namesSource({ triton, server, models }: SharedFlags): boolean {
  return (triton ?? server ?? models) !== undefined;
}

/** A bare word is a model's name, unless no flag says where to look and it is a folder of models here. */
export function isPath(arg: string, flags: SharedFlags): boolean {
  if (basename(arg) !== arg || arg.startsWith(".") || /\.(pbtxt|onnx)$/.test(arg)) return true;
  return !namesSource(flags) && (holdsModel(arg) || isRepository(arg));
}

/** Works on the server or repository that the flags, the environment or the config file name. */
export async function withCatalog<T>(
  flags: SharedFlags,
  onnx: OnnxProcess,
  work: (catalog: ModelCatalog) => Promise<T>,
): Promise<T> {
  const settings = await readSettings(flags);
  if (flags.models === undefined && (settings.triton ?? flags.server) !== undefined) {
    const skip = (name: string): void => note(inline(`Left out "${name}", which is not loaded.`), paint.dim);
    return withClient(chooseServer(settings, flags), (client) => work(serverCatalog(client, skip)));
  }
  if (settings.models !== undefined) return work(repositoryCatalog(settings.models, onnx));
  throw invalidConfig(
    "Say where the models are: --triton ADDRESS, --models DIR, or the path of a repository or config.",
  );
}

export async function saveCode(
  path: string,
  code: string,
  { overwrite }: { overwrite: boolean },
): Promise<void> {
  try {
    await mkdir(dirname(path), { recursive: true });
    await writeFile(path, `${code}\n`, { flag: overwrite ? "w" : "wx" });
  } catch (error) {
    const { code: reason, syscall } = error as NodeJS.ErrnoException;
    throw invalidConfig(
      reason === "EEXIST" && syscall === "open"
        ? `${path} exists, and may hold your edits. Give another --out, or --force to replace it.`
        : `--out cannot be written: ${messageOf(error)}`,
    );
  }
}
