/** Parses a pipeline's input and output, and the answers to its waits, with their zod schemas. */
import * as z from "zod";
import { type ErrorCode, messageOf, TensorlaneError } from "../../core/errors.js";
import { getOrCreate, isPlainObject, mapValues } from "../../core/util/objects.js";
import { admit, BlobValue, watchUrlBlobs } from "../../core/value/blob.js";
import { parseDate } from "../../core/value/date.js";
import { booleanIn, parseBigInt, parseNumber, show } from "../../core/value/scalars.js";
import type { Graph } from "../../pipeline/graph.js";
import type { RunSpec } from "../record.js";

const ISSUES_SHOWN = 5;

export function parseInput({ name, input }: Graph, value: unknown, spec: RunSpec): Promise<unknown> {
  return parseGiven(input, value, spec, `Invalid input for pipeline "${name}"`);
}

/** Parses what a caller gave. A schema can make a blob of anything, so each one that it made is checked against the run's allow-list. */
export async function parseGiven(
  schema: z.ZodType,
  value: unknown,
  { allowUrls }: RunSpec,
  heading: string,
): Promise<unknown> {
  const madeSince = watchUrlBlobs();
  const parsed = await parse(withStrictCoercions(schema), value, "invalid_input", heading);
  const isNew = madeSince();
  if (isNew === undefined) return parsed;
  for (const part of objectsIn(parsed)) if (part instanceof BlobValue && isNew(part)) admit(part, allowUrls);
  return parsed;
}

function objectsIn(value: unknown, found = new Set<object>()): Set<object> {
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value) || found.has(value))
    return found;
  found.add(value);
  const parts = value instanceof Map || value instanceof Set ? value.values() : Object.values(value);
  for (const part of parts) objectsIn(part, found);
  return found;
}

export async function parseOutput({ name, output }: Graph, value: unknown): Promise<unknown> {
  if (output === undefined) return value;
  return parse(
    output,
    value,
    "contract_mismatch",
    `The result of pipeline "${name}" does not fit its output schema`,
  );
}

async function parse(schema: z.ZodType, value: unknown, code: ErrorCode, heading: string): Promise<unknown> {
  const result = await schema.safeParseAsync(value).catch((thrown: unknown) => {
    if (thrown instanceof TensorlaneError) throw thrown;
    throw new TensorlaneError(code, `${heading}: ${messageOf(thrown)}`, { cause: thrown });
  });
  if (result.success) return result.data;
  const { issues } = result.error;
  const shown = issues
    .slice(0, ISSUES_SHOWN)
    .map(({ path, message }) => (path.length === 0 ? message : `${path.map(String).join(".")}: ${message}`));
  if (issues.length > ISSUES_SHOWN) shown.push(`and ${issues.length - ISSUES_SHOWN} more`);
  throw new TensorlaneError(code, `${heading}: ${shown.join("; ")}`);
}

type Schema = z.core.$ZodType;

const READERS: Readonly<Record<string, (value: unknown) => unknown>> = {
  date: parseDate,
  number: parseNumber,
  bigint: parseBigInt,
  boolean(value) {
    const read = typeof value === "string" && value !== "" ? booleanIn(value.trim()) : Boolean(value);
    if (read === undefined) throw new Error(`${show(value)} is not true or false.`);
    return read;
  },
  string(value) {
    if (value === null || isPlainObject(value)) throw new Error(`${show(value)} is not text.`);
    return value;
  },
};

/** Where zod's definitions keep a schema, or a list of them. */
const INNER = [
  "element",
  "items",
  "rest",
  "keyType",
  "valueType",
  "catchall",
  "options",
  "left",
  "right",
  "innerType",
  "in",
  "out",
];

const strict = new WeakMap<z.ZodType, z.ZodType>();

/**
 * `z.coerce` calls `new Date`, `Number` and the like, which make April of "04.03.2024", 0 of "" and true of "false".
 * This puts a strict reader before each, wherever it is: in a union, or behind a pipe or a preprocess. A `preprocess` or
 * `catch` still gets the value as given. A schema that coerces nothing is returned as it is.
 */
function withStrictCoercions(schema: z.ZodType): z.ZodType {
  return getOrCreate(strict, schema, () => rewrite(schema, new Map()) as z.ZodType);
}

function rewrite(schema: Schema, done: Map<Schema, Schema>): Schema {
  const known = done.get(schema);
  if (known !== undefined) return known;
  if (!coerces(schema, new Set())) return schema;
  // This stands for a schema that contains itself, until it is made.
  done.set(
    schema,
    z.lazy(() => done.get(schema)!),
  );
  const read = readerOf(schema);
  const made = read ? readFirst(read, schema) : withParts(schema, (part) => rewrite(part, done));
  done.set(schema, made);
  return made;
}

function readFirst(read: (value: unknown) => unknown, schema: Schema): Schema {
  // Not `z.preprocess`, which would let a required field be left out.
  const reader = z.unknown().transform((input, { issues }) => {
    try {
      return input === undefined ? input : read(input);
    } catch (error) {
      const message = schema._zod.def.error ? undefined : messageOf(error);
      issues.push({ code: "custom", input, message, inst: schema });
      return z.NEVER;
    }
  });
  return z.pipe(reader, schema);
}

function readerOf({ _zod: { def } }: Schema): ((value: unknown) => unknown) | undefined {
  return "coerce" in def && def.coerce === true ? READERS[def.type] : undefined;
}

function coerces(schema: Schema, seen: Set<Schema>): boolean {
  if (seen.has(schema)) return false;
  seen.add(schema);
  const parts = Object.values(partsOf(schema)).flatMap((part) =>
    isSchema(part) ? [part] : Object.values(part),
  );
  return readerOf(schema) !== undefined || parts.some((part) => coerces(part, seen));
}

type Parts = Record<string, Schema | Schema[] | Record<string, Schema>>;

function partsOf(schema: Schema): Parts {
  if (schema instanceof z.core.$ZodLazy) return { innerType: schema._zod.innerType };
  const def = schema._zod.def as unknown as Parts;
  return Object.fromEntries([...INNER, "shape"].filter((key) => def[key]).map((key) => [key, def[key]!]));
}

function withParts(schema: Schema, change: (part: Schema) => Schema): Schema {
  const { def } = schema._zod;
  const parts = mapValues(partsOf(schema), (part) =>
    isSchema(part) ? change(part) : Array.isArray(part) ? part.map(change) : mapValues(part, change),
  );
  if (def.type === "lazy")
    return new z.ZodLazy({ type: "lazy", checks: def.checks, getter: () => parts.innerType as Schema });
  // Not a spread, which would call a default's function once for all runs.
  return z.clone(schema, z.core.util.mergeDefs(def, parts) as typeof def);
}

function isSchema(part: unknown): part is Schema {
  return part instanceof z.core.$ZodType;
}
