import type { Context } from "hono";
import { invalidInput } from "../../errors.js";
import { readBody } from "../../net/body.js";

export async function readBytes({ req }: Context, maxBytes: number): Promise<Uint8Array> {
  if ((req.header("content-encoding") ?? "identity") !== "identity") {
    throw invalidInput("The body has a Content-Encoding. Send it uncompressed.");
  }
  return readBody(req.raw, { maxBytes, advice: "Name the file by URL, or raise maxBodyBytes (--max-body)." });
}
