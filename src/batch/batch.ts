/** Sets a batch up. What needs a file system is loaded only for a batch that has files. */
import { digestInput, encodeInput } from "../engine/input.js";
import { TensorlaneError } from "../errors.js";
import { host } from "../host/index.js";
import type { Pipeline } from "../pipeline/handle.js";
import type { Manifest } from "../plan/manifest.js";
import type { Client } from "../runtime/client.js";
import { unlessAborted } from "../util/abort.js";
import { entriesOf, type Source } from "./entry.js";
import { Ledger } from "./ledger.js";
import { checkBatchOptions } from "./options.js";
import type { ResultFile } from "./results/result-file.js";
import { Session } from "./session.js";
import { Tally } from "./tally.js";
import type { BatchOptions, BatchSource, BatchSummary } from "./types.js";

export interface BatchCall {
  readonly client: Client;
  readonly pipeline: Pipeline | string;
  readonly source: BatchSource;
  readonly options: BatchOptions;
  /** Fires when the runtime closes. */
  readonly closing: AbortSignal;
}

export async function runBatch(call: BatchCall): Promise<BatchSummary> {
  const { client, pipeline, source, options } = call;
  if (call.closing.aborted) throw new TensorlaneError("unavailable", "The runtime is closed.");
  checkBatchOptions(options);
  const signal = AbortSignal.any([call.closing, ...(options.signal ? [options.signal] : [])]);
  const manifest = await client.manifestFor(pipeline);
  const sourceAfter = await prepareSource(source, manifest, options);
  // Before `out` is touched: a batch that cannot start must leave it as it is.
  const ready = (): Promise<void> => client.local?.prepare() ?? client.connection.ping();
  await unlessAborted(signal, ready).catch((error: unknown) => {
    if (!signal.aborted) throw error;
  });
  const profiler = options.profile ? await host.batchProfiler(client) : undefined;
  await profiler?.start(signal);

  const ledger = new Ledger();
  const tally = new Tally();
  let file: ResultFile | undefined;
  if (options.out !== undefined) {
    file = await host.openResultFile(options.out, {
      task: await taskOf(manifest, options),
      dropFailures: options.retryFailed === true,
      onWarning: options.onWarning,
      onLine({ key, result }) {
        ledger.addLine(key);
        tally.addEarlier(result);
      },
    });
  }
  try {
    const cursor = typeof source === "function" ? (options.cursor ?? file?.cursor) : undefined;
    const session = new Session(call, { manifest, ledger, tally, file, cursor, profiler });
    const summary = await session.run(sourceAfter(cursor), signal);
    return profiler ? { ...summary, profile: await profiler.report() } : summary;
  } finally {
    await file?.close();
  }
}

async function prepareSource(
  source: BatchSource,
  manifest: Manifest,
  options: BatchOptions,
): Promise<(cursor: string | undefined) => Source> {
  if (typeof source === "string") {
    const opened = await host.openBatchSource(source, manifest, options);
    return () => opened;
  }
  return (cursor) => ({
    entries: () => entriesOf(typeof source === "function" ? source(cursor) : source, options.input),
    count: Array.isArray(source) ? async () => source.length : undefined,
  });
}

/** Names what is asked of every item, so that the answers to two questions never share a file. */
async function taskOf(manifest: Manifest, { input = {} }: BatchOptions): Promise<string> {
  const { value } = await encodeInput({ ...manifest, input: {} }, input);
  return (await digestInput([manifest.pipeline, value])).slice(0, 8);
}
