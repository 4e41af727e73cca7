/** Turns the files, `--file` and `--input` of `run` and `batch` into pipeline inputs. */
import { readFileSync } from "node:fs";
import { labelBlobs } from "../batch/entry.js";
import { readBlob } from "../batch/sources/files.js";
import { isUrl, withUrlBlobs } from "../batch/sources/urls.js";
import { droppedFields } from "../batch/unknown-fields.js";
import { invalidConfig, messageOf } from "../core/errors.js";
import { fsPath, hasEscapedBytes, printablePath } from "../core/host/files.js";
import { parseExactJson } from "../core/util/json.js";
import { isPlainObject, kindOf, quoteAll } from "../core/util/objects.js";
import { hideUrlSecrets } from "../core/util/secrets.js";
import { decodeText, encodingOf } from "../core/util/text.js";
import { type AllowList, checkAllowUrls } from "../core/value/allow-list.js";
import { BlobValue, blobAt, confine } from "../core/value/blob.js";
import { isDataUrl } from "../core/value/data-url.js";
import { encodeInput } from "../engine/run/input.js";
import { type JsonSchema, SchemaCursor } from "../plan/input-schema.js";
import type { Manifest } from "../plan/manifest.js";
import { warn } from "./display/terminal.js";
import { listInEnvironment } from "./settings.js";

export interface InputFlags {
  readonly input?: string;
  readonly file?: readonly string[];
  readonly encoding?: string;
  readonly allowUrl?: readonly string[];
}

export interface Input {
  /** The path as given, or null for a run with no file. */
  readonly source: string | null;
  /** The parsed `--input`. */
  readonly given: unknown;
  /** Paths by blob field. That of `source` is first. */
  readonly paths: ReadonlyMap<string, string>;
  readonly encoding?: string;
}

/** What `--input` and `--file` give every run, and the blob fields that they leave open. */
function sharedPart(
  { pipeline, input: schema }: Manifest,
  flags: InputFlags,
): { given: unknown; named: Map<string, string>; open: string[] } {
  const { encoding } = flags;
  if (encoding !== undefined) encodingOf(encoding, invalidConfig);
  const parsed = parseJsonArgument(flags.input ?? "{}", "--input", encoding);
  // A URL on the command line is trusted. One in a file may have come from anybody.
  const given = flags.input?.startsWith("@")
    ? parsed
    : withUrlBlobs(parsed, SchemaCursor.of(schema), typedBlob);
  const fields = SchemaCursor.of(schema).blobFields();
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

function warnOfIgnored(schema: JsonSchema, given: readonly string[]): void {
  const ignored = droppedFields(schema, given, "--input");
  if (ignored.length === 0) return;
  const fields = quoteAll(Object.keys(schema.properties ?? {})) || "none";
  warn(`Ignoring ${quoteAll(ignored)} in --input. The pipeline's fields are ${fields}.`);
}

export async function readSharedInput(manifest: Manifest, flags: InputFlags): Promise<object> {
  const { given, named } = sharedPart(manifest, flags);
  if (!isPlainObject(given)) throw invalidConfig(`--input must be a JSON object, but is ${kindOf(given)}.`);
  return (await readInput({ source: null, given, paths: named })).value as object;
}

export function listInputs(manifest: Manifest, files: readonly string[], flags: InputFlags): Input[] {
  const { pipeline, input: schema } = manifest;
  const { encoding } = flags;
  const { named, open, ...shared } = sharedPart(manifest, flags);
  const given = labelBlobs(shared.given, SchemaCursor.of(schema), encoding);
  if (files.length === 0) {
    const missing = open.filter((field) => schema.required?.includes(field));
    const [source = null] = Array.from(named.values(), sourceOf);
    if (missing.length === 0) return [{ source, given, paths: named, encoding }];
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
  return files.map((path) => ({
    source: sourceOf(path),
    given,
    paths: new Map([[field, path], ...named]),
    encoding,
  }));
}

export function allowedUrls({ allowUrl }: InputFlags): AllowList {
  return checkAllowUrls(allowUrl ?? listInEnvironment("TENSORLANE_ALLOW_URLS") ?? []);
}

/** Refuses an input whose other fields are wrong, whatever its files hold. */
export async function checkFields(manifest: Manifest, { given, paths }: Input): Promise<void> {
  const blanks = new Map(Array.from(paths.keys(), (field) => [field, new BlobValue(new Uint8Array())]));
  await encodeInput(manifest, withBlobs(given, blanks));
}

/** Reads an input's files. `value` is what to submit, and `first` is the file that is its source. */
export async function readInput({
  given,
  paths,
  encoding,
}: Input): Promise<{ value: unknown; first?: BlobValue }> {
  const blobs = new Map<string, BlobValue>();
  for (const [field, path] of paths) {
    const blob = isUrl(path) ? typedBlob(path) : await readBlob(path, Number.POSITIVE_INFINITY);
    blobs.set(field, blob.withEncoding(encoding));
  }
  return { value: withBlobs(given, blobs), first: [...blobs.values()][0] };
}

function typedBlob(url: string): BlobValue {
  return confine(blobAt(url), undefined);
}

function sourceOf(path: string): string {
  if (isUrl(path) && isDataUrl(path)) return path.slice(0, path.indexOf(","));
  return isUrl(path) ? hideUrlSecrets(path) : printablePath(path);
}

function withBlobs(given: unknown, blobs: ReadonlyMap<string, BlobValue>): unknown {
  return blobs.size === 0 ? given : { ...(given as object), ...Object.fromEntries(blobs) };
}

const JSON_ADVICE = {
  "--input": `Quote it, as in --input '{"top": 3}', or name a file, as in --input @input.json.`,
  "The answer": 'Write it as in true, "yes" or {"approved": true}, or name a file, as in @answer.json.',
};

/** Parses JSON, or `@` and the path of a file of JSON. */
export function parseJsonArgument(flag: string, name: keyof typeof JSON_ADVICE, encoding?: string): unknown {
  const inFile = flag.startsWith("@");
  // A script that was saved in another encoding passes its arguments in that encoding.
  const typed =
    inFile || !hasEscapedBytes(flag) ? flag : decodeText(Buffer.from(fsPath(flag)), name, encoding);
  try {
    return parseExactJson(inFile ? decodeText(readFileSync(fsPath(flag.slice(1))), "It", encoding) : typed);
  } catch (error) {
    throw invalidConfig(
      inFile
        ? `${name} ${flag} must name a file of JSON: ${messageOf(error)}`
        : `${name} is not JSON: ${messageOf(error)}. ${JSON_ADVICE[name]}`,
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
