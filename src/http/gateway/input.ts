/**
 * Turns a request's body into a pipeline's input: `readBytes` reads it, `readInput` parses it as JSON, a form or a
 * file, and `parseBinaryParts` parses its blobs and tensors.
 */
import {
  getMultipartBoundary,
  MultipartParseError,
  type MultipartPart,
  parseMultipart,
} from "@remix-run/multipart-parser";
import type { Context } from "hono";
import { invalidInput, messageOf, TensorlaneError } from "../../core/errors.js";
import { readBody } from "../../core/net/body.js";
import type { BodyShare } from "../../core/net/body-budget.js";
import { parseTensor } from "../../core/tensor/parse.js";
import type { Datatype, Shape } from "../../core/tensor/tensor.js";
import { joined } from "../../core/util/bytes.js";
import { checkJsonSize, MAX_REQUEST_MARKS, parseExactJson } from "../../core/util/json.js";
import { isNonFiniteName } from "../../core/util/non-finite.js";
import { getOrCreate, isPlainObject, mapValues, quoteAll } from "../../core/util/objects.js";
import { decoderFor } from "../../core/util/text.js";
import type { AllowList } from "../../core/value/allow-list.js";
import { admit, BlobValue } from "../../core/value/blob.js";
import { parseBlob, SCHEMA_KIND } from "../../pipeline/schemas.js";
import type { SchemaCursor } from "../../plan/input-schema.js";

const OPENING_BRACE = 0x7b;
const HYPHEN = 0x2d;
const MAX_FIELDS = 1000;
const utf8 = new TextEncoder();
/** Checking and storing a value takes microseconds, during which the event loop is blocked. A tensor counts as one. */
const MAX_VALUES = 250_000;

interface Submission {
  readonly body: Uint8Array;
  readonly contentType: string;
  /** The query's `input`. */
  readonly input?: string;
  /** The query's `field`. */
  readonly field?: string;
}

export async function readBytes({ req }: Context, maxBytes: number, share: BodyShare): Promise<Uint8Array> {
  if ((req.header("content-encoding") ?? "identity") !== "identity") {
    throw invalidInput("The body has a Content-Encoding. Send it uncompressed.");
  }
  return readBody(
    req.raw,
    { maxBytes, advice: "Name the file by URL, or raise maxBodyBytes (--max-body)." },
    share,
  );
}

/** Combines the body with the fields in the query's `input`. `root` is the schema of the pipeline's input. */
export function readInput(submission: Submission, root: SchemaCursor): unknown {
  if (submission.input === undefined) return parseBody(submission, root, root.fileFields());
  const added = parseJson(submission.input, 'The parameter "input"');
  if (!isPlainObject(added)) throw invalidInput('The parameter "input" must be a JSON object.');
  const open = root.fileFields().filter((name) => !Object.hasOwn(added, name));
  const given = parseBody(submission, root, open);
  if (!isPlainObject(given)) throw invalidInput('With the parameter "input", the body must be an object.');
  const twice = Object.keys(added).filter((name) => Object.hasOwn(given, name));
  if (twice.length > 0)
    throw invalidInput(`Both the body and the parameter "input" give ${quoteAll(twice)}.`);
  return { ...given, ...added };
}

/**
 * Works out what the body is, since clients often send the wrong Content-Type. With `field`, or as
 * application/octet-stream, it is a file. So is one that claims to be JSON and is not text. The `charset` of a file is
 * its encoding. All other text is UTF-8, or has a byte-order mark.
 */
function parseBody(
  { body, contentType, input, field }: Submission,
  root: SchemaCursor,
  fileFields: readonly string[],
): unknown {
  const asFile = (name: string): unknown => {
    const file = new BlobValue(body, undefined, charsetOf(contentType));
    return { [name]: root.field(name).takes("blob") ? file : [file] };
  };
  if (field !== undefined) {
    if (fileFields.includes(field)) return asFile(field);
    throw invalidInput(
      `"${field}" is not a blob field that is still to fill. Those are: ${quoteAll(fileFields) || "none"}.`,
    );
  }
  if (body.length === 0) return {};
  const claimsMultipart = /^\s*multipart\/form-data/i.test(contentType);
  const boundary = claimsMultipart ? getMultipartBoundary(contentType) : null;
  if (boundary) return readMultipart(body, boundary, root);
  if (claimsMultipart && body[0] === HYPHEN) {
    throw invalidInput("The form's Content-Type has no boundary. Let your HTTP library set that header.");
  }

  const claimsJson = /^[^;]*[/+]json\s*(;|$)/i.test(contentType);
  // The default types that curl, fetch and Python's requests send for any text.
  const hasDefaultType = /^\s*(application\/x-www-form-urlencoded|text\/plain|$)/i.test(contentType);
  const only = fileFields.length === 1 ? fileFields[0] : undefined;
  if (only !== undefined && !claimsJson && !hasDefaultType) return asFile(only);
  const text = asText(body);
  if (text === undefined) {
    if (claimsJson && body[0] === OPENING_BRACE) throw invalidInput("JSON must be UTF-8. Save it as that.");
    if (only !== undefined) return asFile(only);
    throw invalidInput(
      fileFields.length === 0
        ? "The pipeline takes no file, so the body must be JSON in UTF-8."
        : `The pipeline takes the files ${quoteAll(fileFields)}. Send a multipart form, or name one with ?field=`,
    );
  }
  if (claimsJson) return parseJson(text, "The body");
  if (only !== undefined) return (input === undefined ? asFields(text, root) : undefined) ?? asFile(only);
  return hasDefaultType && /^[^\s={["]+=/.test(text)
    ? readUrlEncoded(text, root)
    : parseJson(text, "The body");
}

/** Text that could be a file is the input if it starts with one of the input's fields. */
function asFields(text: string, root: SchemaCursor): unknown {
  const [, inJson, inForm] =
    /^(?:\s*\{\s*"([^"]{1,200})"\s*:|([^\s=[%]{1,200})(?:\[\]|%5B%5D)?=)/i.exec(text) ?? [];
  if (!root.fields().includes(inJson ?? inForm ?? "")) return undefined;
  return inJson === undefined ? readUrlEncoded(text, root) : parseJson(text, "The body");
}

type Field = Pick<MultipartPart, "name" | "bytes" | "filename" | "mediaType" | "isFile"> &
  Partial<Pick<MultipartPart, "headers">>;

function readMultipart(body: Uint8Array, boundary: string, root: SchemaCursor): Record<string, unknown> {
  return inputOfForm(partsOf(body, boundary), root);
}

function partsOf(body: Uint8Array, boundary: string): Field[] {
  try {
    const limits = { maxParts: MAX_FIELDS, maxFileSize: body.length, maxTotalSize: body.length };
    const parts = Array.from(parseMultipart(body, { boundary, ...limits }));
    // A browser sends a file input in which nothing was chosen as an empty file with no name.
    return parts.filter(({ isFile, filename, size }) => !isFile || filename || size > 0).map(fieldOf);
  } catch (error) {
    // The parser lets its decoder's error through.
    if (error instanceof TypeError)
      throw invalidInput("The form has a field or file name that is not UTF-8. Rename it.");
    throw error instanceof MultipartParseError
      ? invalidInput(`The form cannot be read: ${error.message}.`)
      : error;
  }
}

/** A part's own `bytes` makes a copy each time that it is read. */
function fieldOf({ name, content, filename, mediaType, isFile, headers }: MultipartPart): Field {
  const bytes = content.length === 1 ? (content[0] as Uint8Array) : joined(content);
  return { name, bytes, filename, mediaType, isFile, headers };
}

function readUrlEncoded(text: string, root: SchemaCursor): Record<string, unknown> {
  if (text.split("&", MAX_FIELDS + 1).length > MAX_FIELDS) {
    throw invalidInput(`A form may have ${MAX_FIELDS} fields.`);
  }
  // `URLSearchParams` would put U+FFFD in place of such bytes.
  checkEscapes(text, "The form");
  const plain = { filename: undefined, mediaType: undefined, isFile: false };
  return inputOfForm(
    Array.from(new URLSearchParams(text), ([name, value]) => ({ name, bytes: utf8.encode(value), ...plain })),
    root,
  );
}

export function checkEscapes(encoded: string, what: string): void {
  try {
    decodeURIComponent(encoded.replace(/%(?![\da-f]{2})/gi, "_"));
  } catch {
    throw invalidInput(`${what} has percent escapes that are not UTF-8. Encode its text as UTF-8.`);
  }
}

/** A form has only text and files, so the schema decides the type of each field. */
function inputOfForm(fields: readonly Field[], root: SchemaCursor): Record<string, unknown> {
  const byName = new Map<string, Field[]>();
  for (const field of fields) {
    const name = field.name?.replace(/\[\]$/, "");
    if (!name) throw invalidInput("A part of the form has no name.");
    if (field.filename !== undefined && root.fields().length > 0 && root.field(name).choices.length === 0) {
      const fix = `The fields that take one are: ${quoteAll(root.fileFields()) || "none"}.`;
      throw invalidInput(`The form has a file named "${name}", which is no field of the input. ${fix}`);
    }
    getOrCreate(byName, name, () => []).push(field);
  }
  return Object.fromEntries(
    Array.from(byName, ([name, same]) => [name, fieldValue(name, same, root.field(name))]),
  );
}

function fieldValue(name: string, fields: readonly Field[], place: SchemaCursor): unknown {
  const [first, second] = fields as [Field, Field?];
  if (!place.takes("array")) {
    if (second !== undefined) throw invalidInput(`The form has "${name}" twice, but it is not a list.`);
    return partValue(name, first, place);
  }
  if (second === undefined && !(first.isFile && place.item(0).takes("blob"))) {
    const whole = asJson(asText(first.bytes) ?? "", `The field "${name}"`);
    if (Array.isArray(whole) || (whole === null && place.takes("null"))) return whole;
  }
  return fields.map((field, index) => partValue(name, field, place.item(index)));
}

function partValue(
  name: string,
  { bytes, filename, mediaType, isFile, headers }: Field,
  place: SchemaCursor,
): unknown {
  const what = `The field "${name}"`;
  const takesBlob = place.takes("blob");
  const text = takesBlob && isFile ? undefined : asText(bytes);
  if (text === undefined) {
    if (takesBlob || place.choices.length === 0)
      return new BlobValue(bytes, filename, charsetOf(headers?.["content-type"]));
    throw invalidInput(`${what} takes no file, and is not UTF-8 text.`);
  }
  if (mediaType === "application/json") return parseJson(text, what);
  const value = textValue(text, place, what);
  if (!takesBlob || typeof value !== "string" || place.takesText(text)) return value;
  if (/^((https?|s3):\/\/|data:)/i.test(text)) return { url: text };
  throw invalidInput(`${what} takes a file or a URL, but got text. With curl, write: -F ${name}=@FILE`);
}

function textValue(text: string, place: SchemaCursor, what: string): unknown {
  if (place.takesText(text)) return text;
  // As a browser sends an input that was left empty.
  if (text === "") return undefined;
  // Python writes True, and a ticked box says "on".
  if (place.takes("boolean") && /^(true|on|false)$/i.test(text)) return text.toLowerCase() !== "false";
  const value = asJson(text, what);
  // A pipeline that makes a bigint or a date of it must see every digit, and not a number.
  const converts = place.converted && typeof value === "number" && !place.takes("boolean");
  return value === undefined || converts ? text : value;
}

export function inputHeading(pipeline: string): string {
  return `Invalid input for pipeline "${pipeline}"`;
}

/**
 * Parses the blobs and tensors of an input or an answer, so that bad ones are rejected at once and the rest are stored in
 * binary. An error starts with `heading`.
 */
export function parseBinaryParts(
  input: unknown,
  root: SchemaCursor,
  heading: string,
  allowUrls: AllowList,
): unknown {
  let values = 0;
  const count = (): void => {
    if (++values <= MAX_VALUES) return;
    throw invalidInput(
      "The input has over 250,000 values. Declare a long list of numbers with tensor(), or send a file.",
    );
  };
  const countAll = (value: unknown): unknown => {
    count();
    if (Array.isArray(value)) value.forEach(countAll);
    else if (isPlainObject(value)) Object.values(value).forEach(countAll);
    return value;
  };
  const visit = (value: unknown, place: SchemaCursor, path: readonly (string | number)[]): unknown => {
    if (!place.holdsBinary()) return countAll(value);
    count();
    try {
      const parsed = parseBlobOrTensor(value, place, allowUrls);
      if (parsed !== undefined) return parsed;
    } catch (error) {
      const where = path.length > 0 ? `${path.join(".")}: ` : "";
      throw invalidInput(`${heading}: ${where}${messageOf(error)}`);
    }
    if (Array.isArray(value) && place.takes("array")) {
      return value.map((item, index) => visit(item, place.item(index), [...path, index]));
    }
    if (!isPlainObject(value)) return Array.isArray(value) ? countAll(value) : value;
    return mapValues(value, (item, name) => visit(item, place.field(name), [...path, name]));
  };
  return visit(input, root, []);
}

/** Returns `undefined` unless the value can only be meant as a blob, or only as a tensor. */
function parseBlobOrTensor(value: unknown, place: SchemaCursor, allowUrls: AllowList): unknown {
  const only = place.onlyChoice(value);
  const kind = only?.[SCHEMA_KIND];
  if (kind === "blob") return admit(parseBlob(value), allowUrls);
  if (kind === "tensor")
    return parseTensor(value, only?.["x-datatype"] as Datatype, only?.["x-shape"] as Shape);
  // The worker will decide what it is, but it may be a blob.
  if (place.takes("blob") && isPlainObject(value) && typeof value.url === "string") {
    admit(parseBlob(value), allowUrls);
  }
  return undefined;
}

/** Returns `undefined` for bytes that are not text. */
export function asText(bytes: Uint8Array): string | undefined {
  try {
    return decoderFor(bytes, "It")(bytes);
  } catch {
    return undefined;
  }
}

/** The encoding of a file, from its Content-Type. */
function charsetOf(contentType = ""): string | undefined {
  return /;\s*charset="?(?!utf-?8)([\w.:-]+)/i.exec(contentType)?.[1];
}

/** `what` names the text in errors, such as `The body`. */
export function parseJson(text: string, what: string): unknown {
  checkJsonSize(text, what);
  try {
    return parseExactJson(text, { maxMarks: MAX_REQUEST_MARKS });
  } catch (error) {
    if (error instanceof TensorlaneError) throw error;
    throw invalidInput(`${what} is not JSON: ${messageOf(error)}`);
  }
}

/** Returns `undefined` for text that is not JSON. */
export function asJson(text: string, what: string): unknown {
  if (/^\s*[[{]/.test(text)) checkJsonSize(text, what);
  try {
    return isNonFiniteName(text) ? undefined : parseExactJson(text, { maxMarks: MAX_REQUEST_MARKS });
  } catch (error) {
    if (error instanceof TensorlaneError) throw error;
    return undefined;
  }
}
