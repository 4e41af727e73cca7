/**
 * Sets up a batch: validates its options, opens its source and result file, and starts a `Session`. Code that needs a
 * file system is loaded only for a batch that has files.
 */

import { invalidConfig, TensorlaneError } from "../core/errors.js";
import { host, requireNode } from "../core/host/index.js";
import { unlessAborted } from "../core/util/async.js";
import { isPlainObject, kindOf } from "../core/util/objects.js";
import { checkOptionNames } from "../core/util/option-names.js";
import { checkAllowUrls } from "../core/value/allow-list.js";
import type { Connection } from "../engine/ports/backend.js";
import type { ServerStatistics } from "../engine/ports/inference.js";
import { digestInput, encodeInput } from "../engine/run/input.js";
import { checkedDeadline } from "../engine/run/submit.js";
import type { Pipeline } from "../pipeline/graph.js";
import { SchemaCursor } from "../plan/input-schema.js";
import type { Manifest } from "../plan/manifest.js";
import { Baseline, type Shared } from "./baseline.js";
import { type EtagReader, entriesOf, type Source, s3UrlIn, withEncoding } from "./entry.js";
import { Ledger } from "./ledger.js";
import type { Profiler } from "./profile/profiler.js";
import { SHARED_FILE_PREFIX } from "./provenance.js";
import { Tally } from "./recorder.js";
import type { ResultFile } from "./result-file.js";
import { Resume } from "./resume.js";
import { Session } from "./session.js";
import type { BatchOptions, BatchSource, BatchSummary } from "./types.js";

export interface BatchCall {
  readonly client: BatchRuntime;
  readonly pipeline: Pipeline | string;
  readonly source: BatchSource;
  readonly options: BatchOptions;
  /** Aborts when the runtime closes. */
  readonly closing: AbortSignal;
}

export async function runBatch(call: BatchCall): Promise<BatchSummary> {
  const { client, pipeline, source, options } = call;
  if (call.closing.aborted) throw new TensorlaneError("unavailable", "The runtime is closed.");
  checkBatchOptions(options);
  const encoding =
    options.encoding && (await import("../core/util/text.js")).encodingOf(options.encoding, invalidConfig);
  const signal = AbortSignal.any([call.closing, ...(options.signal ? [options.signal] : [])]);
  const manifest = await client.manifestFor(pipeline);
  if (options.input !== undefined) {
    const { droppedFields } = await import("./unknown-fields.js");
    droppedFields(manifest.input, Object.keys(options.input), "the shared input");
  }
  const isResumable = options.out !== undefined || options.name !== undefined;
  const etagOf = isResumable ? await etagReader(options) : undefined;
  const sourceAfter = await prepareSource(source, manifest, options, etagOf);
  // Before `out` is touched: a batch that cannot start must leave it as it is.
  const ready = async (): Promise<void> => {
    await (client.local?.prepare() ?? client.connection.ping());
    await client.connection.clock.sync();
  };
  await unlessAborted(signal, ready).catch((error: unknown) => {
    if (!signal.aborted) throw error;
  });
  const profiler = options.profile ? await newProfiler(client) : undefined;
  await profiler?.start(signal);

  const baseline = new Baseline(
    call,
    manifest,
    await sharedOf(manifest, { ...options, encoding }, etagOf),
    signal,
  );
  const file = options.out === undefined ? undefined : await openResultFile(options.out, options);
  try {
    // The code is read now, before anybody edits it.
    if (file && client.local) await baseline.current();
    const resume = file && new Resume(file, baseline, options, client.connection.clock);
    await resume?.start();
    const { ledger, tally } = resume ?? { ledger: new Ledger(), tally: new Tally() };
    const cursor = typeof source === "function" ? (options.cursor ?? resume?.cursor) : undefined;
    const session = new Session(call, { manifest, baseline, ledger, tally, resume, cursor, profiler });
    const labelled = withEncoding(sourceAfter(cursor), SchemaCursor.of(manifest.input), encoding);
    const summary = await session.run(labelled, signal);
    return profiler ? { ...summary, profile: await profiler.report() } : summary;
  } finally {
    await file?.close();
  }
}

async function etagReader({ onWarning }: BatchOptions): Promise<EtagReader> {
  if (!host.isNode) return async () => undefined;
  return (await import("#node/backends/s3/references.js")).etagReader(onWarning);
}

async function newProfiler(client: BatchRuntime): Promise<Profiler> {
  requireNode("A batch's profile", "Leave profile out");
  return new (await import("#node/batch/profile/profiler.js")).Profiler(client);
}

async function openResultFile(path: string, { onWarning }: BatchOptions): Promise<ResultFile> {
  requireNode("A batch's out file", "Take the results from onResult");
  return (await import("#node/batch/result-file.js")).ResultFile.open(path, onWarning);
}

async function prepareSource(
  source: BatchSource,
  manifest: Manifest,
  options: BatchOptions,
  etagOf: EtagReader | undefined,
): Promise<(cursor: string | undefined) => Source> {
  if (typeof source === "string") {
    requireNode("A batch from a path", "Give a list, or an iterable");
    const { openSource } = await import("#node/batch/sources/open.js");
    const opened = await openSource(source, manifest, options, etagOf);
    return () => opened;
  }
  const anyInput = { ...manifest, input: {} };
  // The rare input that holds a web `Blob` must be encoded first.
  const digest = (input: unknown): Promise<string> =>
    digestInput(input).catch(async () => digestInput((await encodeInput(anyInput, input)).value));
  return (cursor) => ({
    entries: () => entriesOf(typeof source === "function" ? source(cursor) : source, options.input, digest),
    count: Array.isArray(source) ? async () => source.length : undefined,
  });
}

async function sharedOf(
  manifest: Manifest,
  { input = {}, encoding }: BatchOptions,
  etagOf: EtagReader | undefined,
): Promise<Shared> {
  if (etagOf === undefined) return { task: "", parts: {}, etags: [] };
  const { value } = await encodeInput({ ...manifest, input: {} }, input);
  const digest = await digestInput([manifest.pipeline, value]);
  const objects: Record<string, string> = {};
  for (const field of Object.keys(input).sort()) {
    const url = s3UrlIn((input as Record<string, unknown>)[field]);
    const etag = url && (await etagOf(url));
    if (etag) objects[SHARED_FILE_PREFIX + field] = etag;
  }
  const parts = { input: digest.slice(0, 16), ...objects, ...(encoding && { encoding }) };
  return { task: digest.slice(0, 8), parts, etags: Object.values(objects) };
}

/** What a batch needs of the runtime that calls it. */
export interface BatchRuntime {
  readonly connection: Connection;
  /** The worker, if it is in this process. */
  readonly local:
    | { prepare(): Promise<void>; buildOf(plan: Manifest): Promise<string | undefined> }
    | undefined;
  manifestFor(pipeline: Pipeline | string): Promise<Manifest>;
  /** The build that a worker with this process's code would have. */
  buildOf(pipeline: Pipeline): Promise<string>;
  modelStatistics(): Promise<ServerStatistics | undefined>;
}

const OPTION_NAMES = [
  "out",
  "retryFailed",
  "redoStale",
  "keepStale",
  "input",
  "encoding",
  "ignoreColumns",
  "name",
  "labels",
  "deadline",
  "fuse",
  "allowUrls",
  "rate",
  "window",
  "windowBytes",
  "cursor",
  "profile",
  "signal",
  "onResult",
  "onCursor",
  "onProgress",
  "onWarning",
] as const;

function checkBatchOptions(options: BatchOptions): void {
  checkOptionNames("A batch", options, OPTION_NAMES);
  checkAllowUrls(options.allowUrls ?? []);
  checkedDeadline(options.deadline);
  for (const name of ["rate", "window", "windowBytes"] as const) {
    const value = options[name];
    if (value !== undefined && !(typeof value === "number" && value > 0))
      throw invalidConfig(`${name} must be a number above 0.`);
  }
  for (const name of ["out", "name", "encoding"] as const) {
    const value = options[name];
    if (value !== undefined && (typeof value !== "string" || value === ""))
      throw invalidConfig(`${name} must be a string that is not empty.`);
  }
  const { ignoreColumns = [] } = options;
  if (!Array.isArray(ignoreColumns) || ignoreColumns.some((name) => typeof name !== "string"))
    throw invalidConfig("ignoreColumns must be a list of names.");
  if (options.input !== undefined && !isPlainObject(options.input))
    throw invalidConfig(`A batch's input must be an object of fields, but is ${kindOf(options.input)}.`);
  if (options.retryFailed && options.out === undefined)
    throw invalidConfig("retryFailed needs out, the file that lists the failures.");
  if (options.retryFailed && options.cursor !== undefined)
    throw invalidConfig(
      "retryFailed reads the source from its start, to find the failures. Leave cursor out.",
    );
  if (options.redoStale && options.keepStale)
    throw invalidConfig(
      "Give either --redo-stale or --keep-stale (in code, redoStale or keepStale), not both.",
    );
  for (const name of ["redoStale", "keepStale"] as const) {
    if (options[name] && options.out === undefined)
      throw invalidConfig(`${name} needs out, the file that has the earlier results.`);
  }
  if (options.redoStale && options.cursor !== undefined)
    throw invalidConfig(
      "redoStale reads the source from its start, to find the stale inputs. Leave cursor out.",
    );
}
