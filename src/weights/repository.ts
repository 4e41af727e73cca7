/** The layout of a Triton model repository: `<model>/config.pbtxt` and `<model>/<version>/model.onnx`. */
import { readdirSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import { invalidConfig } from "../errors.js";

export const CONFIG_FILE = "config.pbtxt";
export const ONNX_FILE = "model.onnx";

/** The absolute path of a repository that the user named. */
export function openRepository(path: string): string {
  const folder = resolve(path);
  if (!isFolder(folder)) {
    throw invalidConfig(
      `The model repository ${folder} is not a folder. Name one that holds <model>/1/${ONNX_FILE}.`,
    );
  }
  return folder;
}

export function modelNames(repository: string): string[] {
  return subfolders(repository).filter((name) => !name.startsWith("."));
}

/** Triton skips folders whose names are not numbers, or are padded with zeros. */
export function isVersion(name: string): boolean {
  return /^(0|[1-9]\d*)$/.test(name);
}

/** Lowest first. */
export function versionsIn(modelFolder: string): string[] {
  return subfolders(modelFolder)
    .filter(isVersion)
    .sort((a, b) => Number(a) - Number(b));
}

/** Whether a folder is meant to hold a model, even wrongly, rather than only files such as its tokenizer. */
export function holdsModel(modelFolder: string): boolean {
  if (!isFolder(modelFolder)) return false;
  return readdirSync(modelFolder).some(
    (name) => name === CONFIG_FILE || isVersion(name) || name.endsWith(".onnx"),
  );
}

function subfolders(folder: string): string[] {
  return readdirSync(folder)
    .filter((name) => isFolder(join(folder, name)))
    .sort();
}

function isFolder(path: string): boolean {
  return statSync(path, { throwIfNoEntry: false })?.isDirectory() ?? false;
}
