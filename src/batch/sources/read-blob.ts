import { readFile, stat } from "node:fs/promises";
import { invalidInput, messageOf, TensorlaneError } from "../../errors.js";
import { BlobValue } from "../../value/blob.js";

/** A stray video or archive must fail alone, and not take the memory of the process that submits it. */
const MAX_FILE_BYTES = 256 * 2 ** 20;

export async function readBlob(path: string, maxBytes = MAX_FILE_BYTES): Promise<BlobValue> {
  try {
    if ((await stat(path)).size <= maxBytes) return new BlobValue(await readFile(path), path);
  } catch (cause) {
    throw invalidInput(`Cannot read ${path}: ${messageOf(cause)}`, cause);
  }
  throw new TensorlaneError("too_large", `${path} is over the limit of ${maxBytes / 2 ** 20} MiB.`);
}
