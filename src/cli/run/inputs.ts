/** Turns the files, `--file` and `--input` of a call into the inputs of its runs. */
import { readFileSync } from "node:fs";
import { readBlob } from "../../batch/sources/read-blob.js";
import { encodeInput } from "../../engine/input.js";
import { invalidConfig, messageOf } from "../../errors.js";
import { CONVERTED, type JsonSchema } from "../../plan/input-schema.js";
import type { Manifest } from "../../plan/manifest.js";
import { Place } from "../../plan/place.js";
import { isPlainObject, kindOf, quoteAll } from "../../util/objects.js";
import { BlobValue } from "../../value/blob.js";
import { inline, note, paint } from "../display/terminal.js";

export interface InputFlags {
  readonly input?: string;
  readonly file?: readonly string[];
}

export interface Input {
  /** The path as given, or null for a run with no file. */
  readonly source: string | null;
  /** What `--input` gave. */
  readonly given: unknown;
  /** Paths by blob field. That of `source` is first. */
  readonly paths: ReadonlyMap<string, string>;
}

/** What `--input` and `--file` give every run, and the blob fields that they leave open. */
function sharedPart(
  { pipeline, input: schema }: Manifest,
  flags: InputFlags,
): { given: unknown; named: Map<string, string>; open: string[] } {
  const given = parseInput(flags.input ?? "{}");
  const fields = Place.of(schema).blobFields();
  const named = namedFiles(pipeline, fields, flags.file ?? []);
  if (!isPlainObject(given) && fields.length > 0) {
    throw invalidConfig(`--input must be a JSON object for "${pipeline}", but is ${kindOf(given)}.`);
  }
  const filled = [...named.keys(), ...Object.keys(given ?? {})];
  const twice = filled.find((field, index) => filled.indexOf(field) !== index);
  if (twice !== undefined) throw invalidConfig(`Both --file and --input give "${twice}". Leave one out.`);
  if (isPlainObject(given)) warnOfIgnored(schema, Object.keys(given));
  return { given, named, open: fields.filter((field) => !filled.includes(field)) };
}

/** `z.object` drops the fields that it does not know, so a misspelt one would quietly get its default. */
function warnOfIgnored(schema: JsonSchema, given: readonly string[]): void {
  if (!schema.properties || schema.additionalProperties !== undefined || schema[CONVERTED]) return;
  const known = Object.keys(schema.properties);
  const ignored = given.filter((field) => !known.includes(field));
  if (ignored.length === 0) return;
  const fields = quoteAll(known) || "none";
  note(
    inline(`Ignoring ${quoteAll(ignored)} in --input. The pipeline's fields are ${fields}.`),
    paint.yellow,
  );
}

export async function readSharedInput(manifest: Manifest, flags: InputFlags): Promise<object> {
  const { given, named } = sharedPart(manifest, flags);
  if (!isPlainObject(given)) throw invalidConfig(`--input must be a JSON object, but is ${kindOf(given)}.`);
  return (await readInput({ source: null, given, paths: named })).value as object;
}

export function listInputs(manifest: Manifest, files: readonly string[], flags: InputFlags): Input[] {
  const { pipeline, input: schema } = manifest;
  const { given, named, open } = sharedPart(manifest, flags);
  if (files.length === 0) {
    const missing = open.filter((field) => schema.required?.includes(field));
    if (missing.length === 0) return [{ source: [...named.values()][0] ?? null, given, paths: named }];
    const how = open.length === 1 ? "its path after the pipeline" : fileFlags(missing);
    throw invalidConfig(`"${pipeline}" needs a file for ${quoteAll(missing)}. Give ${how}.`);
  }
  const [field, ...others] = open;
  if (field === undefined) {
    throw invalidConfig(
      `"${pipeline}" has no blob field left for ${files[0]}. Give other fields with --input JSON or --input @FILE. For a run for each row of a file, use tensorlane batch.`,
    );
  }
  if (others.length > 0) {
    throw invalidConfig(
      `"${pipeline}" has several blob fields. Say which file fills which: ${fileFlags(open)}`,
    );
  }
  return files.map((source) => ({ source, given, paths: new Map([[field, source], ...named]) }));
}

/** Refuses an input whose other fields are wrong, whatever its files hold. */
export async function checkFields(manifest: Manifest, { given, paths }: Input): Promise<void> {
  const blanks = new Map(Array.from(paths.keys(), (field) => [field, new BlobValue(new Uint8Array())]));
  await encodeInput(manifest, withBlobs(given, blanks));
}

/** Reads an input's files. `value` is what to submit, and `first` is the file that is its source. */
export async function readInput({ given, paths }: Input): Promise<{ value: unknown; first?: BlobValue }> {
  const blobs = new Map<string, BlobValue>();
  for (const [field, path] of paths) blobs.set(field, await readBlob(path, Number.POSITIVE_INFINITY));
  return { value: withBlobs(given, blobs), first: [...blobs.values()][0] };
}

function withBlobs(given: unknown, blobs: ReadonlyMap<string, BlobValue>): unknown {
  return blobs.size === 0 ? given : { ...(given as object), ...Object.fromEntries(blobs) };
}

/** JSON, or `@` and the path of a file of JSON. */
function parseInput(flag: string): unknown {
  const inFile = flag.startsWith("@");
  try {
    return JSON.parse(
      inFile ? new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(flag.slice(1))) : flag,
    );
  } catch (error) {
    throw invalidConfig(
      inFile
        ? `--input ${flag} must name a file of JSON in UTF-8: ${messageOf(error)}`
        : `--input is not JSON: ${messageOf(error)}. Quote it, as in --input '{"top": 3}', or name a file, as in --input @input.json.`,
    );
  }
}

function namedFiles(pipeline: string, fields: string[], pairs: readonly string[]): Map<string, string> {
  const paths = new Map<string, string>();
  for (const pair of pairs) {
    const [, field, path] = /^([^=]+)=(.+)$/s.exec(pair) ?? [];
    if (field === undefined || path === undefined)
      throw invalidConfig(`--file takes field=path, not "${pair}".`);
    if (!fields.includes(field)) {
      throw invalidConfig(
        `"${pipeline}" has no blob field "${field}". It has ${quoteAll(fields) || "none"}.`,
      );
    }
    if (paths.has(field))
      throw invalidConfig(`--file gives "${field}" twice. For many runs, list the files.`);
    paths.set(field, path);
  }
  return paths;
}

function fileFlags(fields: readonly string[]): string {
  return fields.map((field) => `--file ${field}=FILE`).join(" ");
}
