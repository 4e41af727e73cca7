/** Encodes a pipeline's input as a request's body and query. */
import { invalidInput, messageOf } from "../../core/errors.js";
import { floatToJson } from "../../core/util/non-finite.js";
import { isPlainObject } from "../../core/util/objects.js";
import { JSON_TYPE } from "./transport.js";

/** Servers and proxies take URLs of 8 KB, and labels and a webhook need room too. */
const MAX_INPUT_IN_URL = 2000;
const BASE64_SLICE = 3 * 8192;

export type FileInput = Blob | Uint8Array | ArrayBuffer;

/** A submit's body, and the parameters that say how to read it. */
interface EncodedInput {
  readonly body: Blob;
  readonly type: string;
  readonly query: URLSearchParams;
}

/** Sends files as they are when the rest of the input fits in the URL. Otherwise all is JSON. */
export async function encodeInput(input: unknown): Promise<EncodedInput> {
  const fields = isPlainObject(input) ? Object.entries(input) : [];
  const files = fields.filter(([, value]) => [value].flat().length > 0 && [value].flat().every(isFile));
  const [first] = files;
  if (first) {
    const rest = await stringify(Object.fromEntries(fields.filter((field) => !files.includes(field))));
    const query = new URLSearchParams({ input: rest });
    if (String(query).length <= MAX_INPUT_IN_URL) {
      if (files.length === 1 && isFile(first[1])) {
        query.set("field", first[0]);
        // The one type that no host takes for text.
        return { body: toBlob(first[1]), type: "application/octet-stream", query };
      }
      const form = new FormData();
      for (const [name, value] of files) {
        for (const file of [value].flat()) form.append(name, toBlob(file as FileInput));
      }
      return bufferBody(new Response(form), query);
    }
  }
  return { body: new Blob([await stringify(input)]), type: JSON_TYPE, query: new URLSearchParams() };
}

/** Reads the whole body into memory, so that a retry can send it again. */
export async function bufferBody(message: Request | Response, query: URLSearchParams): Promise<EncodedInput> {
  // A blob's own type is in lower case, which corrupts a form's boundary. A slice has none.
  return { type: message.headers.get("content-type") ?? "", body: (await message.blob()).slice(), query };
}

export function toBlob(file: FileInput): Blob {
  return file instanceof Blob ? file : new Blob([file as Uint8Array<ArrayBuffer>]);
}

/** Works in slices of a multiple of 3 bytes, since a call's arguments are limited. */
function toBase64(bytes: Uint8Array): string {
  let text = "";
  for (let at = 0; at < bytes.length; at += BASE64_SLICE)
    text += btoa(Reflect.apply(String.fromCharCode, null, bytes.subarray(at, at + BASE64_SLICE)) as string);
  return text;
}

function isFile(value: unknown): value is FileInput {
  return value instanceof Blob || value instanceof Uint8Array || value instanceof ArrayBuffer;
}

/** Writes JSON, and throws for a value that JSON would silently change. */
export async function stringify(input: unknown, what = "input"): Promise<string> {
  // A file is read asynchronously, so a first pass finds them and a second writes them.
  const files = new Map<FileInput, string | undefined>();
  function replace(this: Record<string, unknown>, key: string, converted: unknown): unknown {
    // A `BlobValue` is recognised by its shape, since its class would add the downloader to the bundle.
    const given = this[key] as { bytes?: unknown; content?: unknown; encoding?: string } | undefined;
    const value = typeof given?.bytes === "function" ? (given.content ?? given) : given;
    const encoding = value === given ? undefined : given?.encoding;
    if (value !== given && value instanceof URL) return { url: value, encoding };
    const isTensorData = key === "data" && value instanceof Uint8Array && (this.shape || this.datatype);
    if (isFile(value) && !isTensorData)
      return { base64: files.set(value, files.get(value)).get(value), encoding };
    if (typeof value === "bigint") return String(value);
    // For FP16 and BF16 it holds bits, which only a `Tensor` knows to turn into numbers.
    const mayBeBits = value instanceof Uint16Array && this.datatype !== "UINT16";
    if (ArrayBuffer.isView(value) && !mayBeBits) return Array.from(value as Uint8Array);
    if (typeof converted === "number") return floatToJson(converted);
    const isLossy = Object(converted) === converted && !isPlainObject(converted) && !Array.isArray(converted);
    if (isLossy) throw new Error(`"${key}" must be a JSON value, a file or a Tensor.`);
    return converted;
  }
  try {
    const text = JSON.stringify(input ?? null, replace);
    for (const file of files.keys()) {
      files.set(file, toBase64(new Uint8Array(await toBlob(file).arrayBuffer())));
    }
    return files.size === 0 ? text : JSON.stringify(input, replace);
  } catch (cause) {
    throw invalidInput(`The ${what} cannot be sent: ${messageOf(cause)}`, cause);
  }
}
