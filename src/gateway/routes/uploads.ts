import type { Context } from "hono";
import { invalidInput, TensorlaneError } from "../../errors.js";
import { isCount } from "../../pipeline/checks.js";
import { isPlainObject } from "../../util/objects.js";
import { readBytes } from "../input/bytes.js";
import { asJson, asText } from "../input/json.js";
import type { Service } from "../service.js";

export async function createUpload(c: Context, { settings }: Service): Promise<Response> {
  if (settings.uploads === undefined) {
    throw new TensorlaneError("not_found", "This gateway takes no uploads. Give it uploads (--uploads).");
  }
  const body = asJson(asText(await readBytes(c, settings.maxBodyBytes)) ?? "", "The body");
  const size = isPlainObject(body) ? body.size : undefined;
  if (typeof size !== "number" || !isCount(size))
    throw invalidInput('Send the size of the file, as: {"size": BYTES}');
  return c.json(await settings.uploads.create(size), 201);
}
