/** Encodes a caller's input, and refuses one that plainly breaks the schema. The first worker does the real parsing, once. */
import { type OutputUnit, type Schema, Validator } from "@cfworker/json-schema";
import { bytesToHex } from "@noble/hashes/utils.js";
import { hasCode, invalidInput, messageOf, TensorlaneError } from "../../core/errors.js";
import { bytesOf } from "../../core/tensor/bytes.js";
import { isNonFiniteName } from "../../core/util/non-finite.js";
import { getOrCreate, isPlainObject, mapValues } from "../../core/util/objects.js";
import type { AllowList } from "../../core/value/allow-list.js";
import { BlobValue, widened } from "../../core/value/blob.js";
import { encodeValue, MAX_DEPTH } from "../../core/value/codec.js";
import { parseDate } from "../../core/value/date.js";
import { numberFor, parseBigInt, parseNumber } from "../../core/value/scalars.js";
import { SCHEMA_KIND } from "../../pipeline/schemas.js";
import { CONVERTED, type JsonSchema, SchemaCursor } from "../../plan/input-schema.js";
import type { Manifest } from "../../plan/manifest.js";

/** What a caller's value must fit, and how an error about it begins. */
interface Expected {
  readonly schema: JsonSchema;
  readonly heading: string;
}

interface Encoded {
  readonly value: unknown;
  readonly bytes: Uint8Array;
}

export function encodeInput(
  { pipeline, input }: Manifest,
  given: unknown,
  allowUrls?: AllowList,
): Promise<Encoded> {
  return encodeGiven(
    { schema: input, heading: `Invalid input for pipeline "${pipeline}"` },
    given,
    allowUrls,
  );
}

export async function encodeGiven(
  expected: Expected,
  given: unknown,
  allowUrls: AllowList = [],
): Promise<Encoded> {
  const value = fromJson(expected, await readFiles(given, allowUrls));
  let bytes: Uint8Array;
  try {
    bytes = encodeValue(value, "The input");
  } catch (error) {
    throw hasCode(error, "not_portable") ? new TensorlaneError("invalid_input", error.message) : error;
  }
  precheck(expected, value);
  return { value, bytes };
}

/** Equal for inputs that differ only in the order of their fields, or in the class that holds their bytes. */
export async function digestInput(value: unknown): Promise<string> {
  const bytes = encodeValue(canonical(value), "The input") as Uint8Array<ArrayBuffer>;
  return bytesToHex(new Uint8Array(await crypto.subtle.digest("SHA-256", bytes)));
}

function canonical(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(canonical);
  if (value instanceof BlobValue) {
    const { content, encoding } = value;
    const file = content instanceof URL ? { url: content.href } : bytesOf(content);
    return encoding === undefined ? file : { file, encoding };
  }
  if (value instanceof Uint8Array) return bytesOf(value);
  if (!isPlainObject(value)) return value;
  const keys = Object.keys(value).filter((key) => value[key] !== undefined);
  return Object.fromEntries(keys.sort().map((key) => [key, canonical(value[key])]));
}

/** Replaces each web `Blob`, `File` and `ArrayBuffer` with a serialisable value, and adds `allowUrls` to each blob's allow-list. */
async function readFiles(input: unknown, allowUrls: AllowList): Promise<unknown> {
  const files = new Map<Blob, BlobValue | undefined>();
  const replace = (value: unknown, depth: number): unknown => {
    if (depth > MAX_DEPTH) {
      throw new TensorlaneError(
        "invalid_input",
        `The input contains itself, or nests over ${MAX_DEPTH} deep.`,
      );
    }
    if (value instanceof ArrayBuffer) return new Uint8Array(value);
    if (value instanceof BlobValue && allowUrls.length > 0) return widened(value, allowUrls);
    if (value instanceof Blob) return files.set(value, files.get(value)).get(value);
    if (Array.isArray(value)) return value.map((item) => replace(item, depth + 1));
    return isPlainObject(value) ? mapValues(value, (item) => replace(item, depth + 1)) : value;
  };
  const replaced = replace(input, 0);
  if (files.size === 0) return replaced;
  for (const file of files.keys()) {
    const name = "name" in file ? String(file.name) : undefined;
    files.set(file, new BlobValue(new Uint8Array(await file.arrayBuffer()), name));
  }
  return replace(input, 0);
}

const validators = new WeakMap<JsonSchema, Validator>();

function precheck({ schema, heading }: Expected, value: unknown): void {
  const validator = getOrCreate(validators, schema, () => new Validator(lenientSchema(schema), "2020-12"));
  let errors: OutputUnit[];
  try {
    errors = validator.validate(jsonView(value)).errors;
  } catch {
    // JSON Schema cannot judge this input, so it is left to the worker.
    return;
  }
  const deepest = errors.reduce(
    (best, error) => (error.instanceLocation.length > (best?.instanceLocation.length ?? 0) ? error : best),
    errors[0],
  );
  if (deepest === undefined) return;
  const path = deepest.instanceLocation.split("/").slice(1).map(decodeURIComponent).join(".");
  const problem = deepest.error
    .replace(/^Instance type/, "type")
    .replace(/^Instance/, "it")
    .replace("False boolean schema.", "there is no such field. Check its spelling, or leave it out.");
  throw new TensorlaneError("invalid_input", `${heading}: ${path === "" ? "" : `${path}: `}${problem}`);
}

/** The pre-check must never refuse what zod would accept, so it drops the rules that JSON Schema states only roughly. */
function lenientSchema(input: JsonSchema): Schema {
  return JSON.parse(JSON.stringify(input), (key, part: unknown) => {
    if (["pattern", "format", "multipleOf"].includes(key) && typeof part !== "object") return undefined;
    if (!isPlainObject(part)) return part;
    if (typeof part[SCHEMA_KIND] === "string" || part[CONVERTED] === true) return { $defs: part.$defs };
    const { oneOf, ...rest } = part;
    return Array.isArray(oneOf) ? { ...rest, anyOf: oneOf } : part;
  }) as Schema;
}

/** The input as JSON, with an empty object wherever it holds another kind. `undefined` is left for the validator to give up on. */
function jsonView(value: unknown): unknown {
  if (Array.isArray(value)) return Array.from(value, jsonView);
  if (isPlainObject(value)) {
    return Object.fromEntries(
      Object.entries(value).flatMap(([key, item]) => (item === undefined ? [] : [[key, jsonView(item)]])),
    );
  }
  if (typeof value === "bigint") return Number(value);
  return typeof value === "object" && value !== null ? {} : value;
}

const beyondJson = new WeakMap<JsonSchema, boolean>();

/**
 * JSON has no dates, no NaN, and one kind of number, so this converts each value to the type that its place in the schema
 * takes. Integers beyond 2^53 arrive as `bigint`s: they become digits in a string field, and stay in `z.unknown()`.
 */
function fromJson({ schema: input, heading }: Expected, given: unknown): unknown {
  const needsTypes = getOrCreate(beyondJson, input, () =>
    /"(date|bigint|nonfinite)"/.test(JSON.stringify(input)),
  );
  const visit = (value: unknown, within: SchemaCursor, path: string): unknown => {
    if (!needsTypes && !holdsBigInt(value)) return value;
    const place = within.narrowedTo(value);
    // A tensor's parser takes all of these. What is converted is left to the worker, which has the code.
    if (place.takes("tensor") || place.converted || takesAnything(place)) return value;
    const inner = (item: unknown, key: string | number): unknown =>
      visit(
        item,
        typeof key === "number" ? place.item(key) : place.field(key),
        path ? `${path}.${key}` : `${key}`,
      );
    if (Array.isArray(value)) return value.map(inner);
    if (isPlainObject(value)) return mapValues(value, inner);
    try {
      return typeof value === "bigint" ? fitInteger(value, place) : fit(value, place);
    } catch (error) {
      throw invalidInput(`${heading}: ${path && `${path}: `}${messageOf(error)}`);
    }
  };
  return visit(given, SchemaCursor.of(input), "");
}

function holdsBigInt(value: unknown): boolean {
  if (typeof value !== "object") return typeof value === "bigint";
  if (Array.isArray(value)) return value.some(holdsBigInt);
  return isPlainObject(value) && Object.values(value).some(holdsBigInt);
}

function fitInteger(value: bigint, place: SchemaCursor): unknown {
  // One that a number could hold was given in code, and is meant as it is.
  if (Number.isSafeInteger(Number(value)) || place.takes("bigint") || place.lists(Number(value)))
    return value;
  if (place.takes("string"))
    return place.takes("number") ? (numberFor(value) ?? String(value)) : String(value);
  return place.takes("number", "integer") ? parseNumber(value) : value;
}

function fit(value: unknown, place: SchemaCursor): unknown {
  if ((typeof value !== "string" && typeof value !== "number") || place.lists(value)) return value;
  if (typeof value === "string" ? place.takesAnyText() : place.takes("number", "integer")) return value;
  if (place.takes("nonfinite") && isNonFiniteName(value)) return Number(value);
  if (place.takes("date")) return parseDate(value);
  return place.takes("bigint") ? parseBigInt(value) : value;
}

function takesAnything({ choices }: SchemaCursor): boolean {
  return choices.some((schema) => (schema[SCHEMA_KIND] ?? schema.type ?? schema.enum) === undefined);
}
