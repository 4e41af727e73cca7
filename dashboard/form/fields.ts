/** Turns a JSON Schema into the fields of a form, and what is entered in them into a value. */
import { messageOf } from "../../src/core/errors.js";
import { parseExactJson } from "../../src/core/util/json.js";
import { type JsonSchema, SchemaCursor } from "../../src/plan/input-schema.js";

/** An answer cannot be taken back, so its form has no checkbox, which would say no for someone who overlooked it. */
export type Purpose = "input" | "answer";

export interface Field {
  /** Unique in its form. */
  readonly key: string;
  readonly name: string;
  readonly kind: "file" | "files" | "text" | "number" | "flag" | "choice" | "object" | "json";
  /** What leaving it empty means. An error, unless it is text. */
  readonly ifEmpty: "error" | "absent" | "null";
  readonly schema: JsonSchema;
  /** What it holds until it is changed. */
  readonly initial: Entry;
  readonly choices?: readonly unknown[];
  /** Of an object. */
  readonly fields?: readonly Field[];
}

/** Text, except for files. A flag or choice holds JSON, and an object holds "true" if it is included. */
export type Entry = string | readonly File[];

export type Entries = ReadonlyMap<Field["key"], Entry>;

/** The field for a whole value, which is named after its purpose. */
export function rootField(root: JsonSchema, purpose: Purpose): Field {
  const visit = (
    place: SchemaCursor,
    declared: JsonSchema,
    path: readonly string[],
    isRequired: boolean,
    around: readonly JsonSchema[],
  ): Field => {
    const options = place.choices.filter(({ type }) => type !== "null");
    const only = options.length === 1 ? options[0] : undefined;
    const schema = { ...only, ...declared };
    const common = {
      key: JSON.stringify(path),
      name: path.at(-1) ?? purpose,
      schema,
      ifEmpty: !isRequired ? "absent" : place.takes("null") ? "null" : "error",
    } as const;
    const control = controlOf(place, purpose === "input" && (isRequired || schema.default !== undefined));
    // A schema that contains itself would make a form with no end.
    if (control.kind === "json" && only && !around.includes(only) && hasFixedFields(only, path)) {
      const fields = Object.entries(only.properties ?? {}).map(([name, inner]) =>
        visit(
          place.field(name),
          inner as JsonSchema,
          [...path, name],
          only.required?.includes(name) ?? false,
          [...around, only],
        ),
      );
      return { ...common, kind: "object", fields, initial: String(common.ifEmpty === "error") };
    }
    const initial = initialEntry(control.kind, schema, purpose);
    // Null is one of the choices, so it too must be chosen.
    return { ...common, ...control, initial, ...(control.choices && isRequired && { ifEmpty: "error" }) };
  };
  return visit(SchemaCursor.of(root), root, [], true, []);
}

/** Inside a form, an object that also takes other fields needs a JSON box. */
function hasFixedFields({ properties, additionalProperties }: JsonSchema, path: readonly string[]): boolean {
  return properties !== undefined && (path.length === 0 || !additionalProperties);
}

function controlOf(place: SchemaCursor, mayBeFlag: boolean): Pick<Field, "kind" | "choices"> {
  if (place.takes("blob")) return { kind: "file" };
  if (place.item(0).takes("blob")) return { kind: "files" };
  const types = new Set(place.choices.flatMap(({ type }) => type ?? "any"));
  if (mayBeFlag && types.size === 1 && types.has("boolean") && place.choices[0]?.const === undefined) {
    return { kind: "flag" };
  }
  const listed = place.choices.map(valuesOf);
  if (listed.length > 0 && listed.every((values) => values !== undefined))
    return { kind: "choice", choices: listed.flat() };
  types.delete("null");
  const only = (...wanted: string[]): boolean =>
    types.size > 0 && [...types].every((type) => wanted.includes(type));
  return { kind: only("string") ? "text" : only("number", "integer") ? "number" : "json" };
}

function valuesOf({ const: constant, enum: listed, type }: JsonSchema): readonly unknown[] | undefined {
  if (constant !== undefined) return [constant];
  const values = [type].flat().map((one) => (one === "boolean" ? [true, false] : one === "null" && [null]));
  return listed ?? (values.every((some) => some !== false) ? values.flat() : undefined);
}

function initialEntry(kind: Field["kind"], { default: given }: JsonSchema, purpose: Purpose): Entry {
  if (kind === "file" || kind === "files") return [];
  if (given === undefined || given === null) return kind === "flag" ? "false" : "";
  if (typeof given === "boolean" && purpose === "answer") return "";
  return kind === "text" ? (given as string) : JSON.stringify(given);
}

export function entryOf(field: Field, entries: Entries): Entry {
  return entries.get(field.key) ?? field.initial;
}

/** The field, and those inside it that are shown. */
export function shownFields(field: Field, entries: Entries): Field[] {
  const inner = entryOf(field, entries) === "true" ? (field.fields ?? []) : [];
  return [field, ...inner.flatMap((one) => shownFields(one, entries))];
}

/** Checks what a form can, and adds to `errors`. The gateway checks the rest. */
export function readField(field: Field, entries: Entries, errors: Map<Field["key"], string>): unknown {
  const entry = entryOf(field, entries);
  if (field.fields && entry === "true") {
    const read = field.fields.map((inner) => [inner.name, readField(inner, entries, errors)]);
    return Object.fromEntries(read.filter(([, value]) => value !== undefined));
  }
  const { value, error } = readEntry(field, field.fields ? "" : entry);
  if (error !== undefined) errors.set(field.key, error);
  return value;
}

interface Reading {
  readonly value?: unknown;
  readonly error?: string;
}

function readEntry({ kind, ifEmpty, schema }: Field, entry: Entry): Reading {
  const empty = (required: Reading): Reading =>
    ifEmpty === "error" ? required : ifEmpty === "null" ? { value: null } : {};
  if (typeof entry !== "string")
    return entry.length > 0
      ? { value: kind === "file" ? entry[0] : entry }
      : empty({ error: "Choose a file." });
  if (kind === "text") return entry === "" ? empty({ value: "" }) : { value: entry };
  if (entry.trim() === "") return empty({ error: kind === "choice" ? "Choose one." : "This needs a value." });
  if (kind === "number") return readNumber(Number(entry), schema);
  try {
    return { value: parseExactJson(entry) };
  } catch (error) {
    return { error: `This is not JSON: ${messageOf(error)}` };
  }
}

function readNumber(value: number, { type, minimum, maximum }: JsonSchema): Reading {
  if (!Number.isFinite(value)) return { error: "Give a number, as in 0.5." };
  if (type === "integer" && !Number.isInteger(value)) return { error: "Give a whole number." };
  if (minimum !== undefined && value < minimum) return { error: `Give ${minimum} or more.` };
  return maximum !== undefined && value > maximum ? { error: `Give ${maximum} or less.` } : { value };
}
