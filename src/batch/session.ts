import { hasCode, invalidInput, TensorlaneError, toTensorlaneError } from "../core/errors.js";
import { onAbort } from "../core/util/async.js";
import { Lifetime } from "../core/util/lifetime.js";
import { cancelRun } from "../engine/run/lifecycle.js";
import type { SubmitOptions } from "../engine/run/submit.js";
import type { Manifest } from "../plan/manifest.js";
import type { Baseline } from "./baseline.js";
import type { BatchCall } from "./batch.js";
import { Blockers, Dispatcher, monitorRuns, type Outcome } from "./dispatcher.js";
import { type Entry, type Source, s3UrlIn } from "./entry.js";
import type { EarlierLine, Ledger } from "./ledger.js";
import type { Profiler } from "./profile/profiler.js";
import { Recorder, type Tally, Watermark } from "./recorder.js";
import type { Resume } from "./resume.js";
import type { BatchOptions, BatchSummary, RunResult } from "./types.js";
import { WaitingRuns } from "./waiting.js";
import { Window, type WindowLimits } from "./window.js";

const PROGRESS_INTERVAL = 250;
/** Skipping items, or running them in-process, may never yield to the event loop, which timers and signals need. */
const YIELD_INTERVAL = 50;
const INTERRUPTED = new TensorlaneError("cancelled", "The batch was interrupted.");
const FINISHED = new TensorlaneError("cancelled", "The batch has ended.");

/** A batch's state before its source is read. */
export interface InitialState {
  readonly manifest: Manifest;
  readonly ledger: Ledger;
  readonly tally: Tally;
  readonly baseline: Baseline;
  readonly resume: Resume | undefined;
  readonly cursor: string | undefined;
  readonly profiler: Profiler | undefined;
}

/** An entry's input, or what kept it from being read. */
interface Loaded {
  readonly input?: unknown;
  /** The input's digest. It may still be pending, so that the next input need not wait for it. It never rejects. */
  readonly content?: string | Promise<string | undefined>;
  readonly error?: TensorlaneError;
}

/**
 * One call of a batch. Items flow from the source through the window, which limits how many are in progress, to the
 * dispatcher, which runs them, and the recorder, which writes their lines.
 */
export class Session {
  readonly #call: BatchCall;
  readonly #state: InitialState;
  readonly #lifetime = new Lifetime();
  readonly #blockers = new Blockers(this.#lifetime);
  readonly #window: Window;
  readonly #watermark: Watermark;
  readonly #dispatcher: Dispatcher;
  readonly #recorder: Recorder;
  /** Inputs that had a line, and whose content has changed or whose files are gone. */
  readonly #counts = { changed: 0, gone: 0 };
  #failure: { error: unknown } | undefined;

  constructor(call: BatchCall, state: InitialState) {
    const { client, options } = call;
    const { manifest, baseline, tally, resume, cursor, profiler } = state;
    const file = resume?.file;
    const scope = options.name ?? file?.path ?? crypto.randomUUID();
    this.#call = call;
    this.#state = state;
    this.#window = new Window(limitsOf(options, client.local === undefined), this.#lifetime);
    this.#watermark = new Watermark(cursor);
    this.#dispatcher = new Dispatcher({
      connection: client.connection,
      manifest,
      scope,
      began: resume?.began ?? client.connection.clock.now(),
      baseline,
      hasFile: file !== undefined,
      submitOptions: submitOptionsOf(options, options.name ?? file?.name ?? scope),
      blockers: this.#blockers,
      lifetime: this.#lifetime,
    });
    this.#recorder = new Recorder({
      ...options,
      tally,
      watermark: this.#watermark,
      append: resume && ((lines) => resume.append(lines)),
      onResult: profiler?.timed(options.onResult) ?? options.onResult,
      release: async ({ runId, status }) => {
        if (runId === null) return;
        await profiler?.offer(runId);
        // A failed run stays for `runs show`, except in-process, where it would take up memory.
        if (status === "succeeded" || client.local) await this.#erase(runId);
      },
      onError: this.#stop,
    });
  }

  async run(source: Source, signal: AbortSignal): Promise<BatchSummary> {
    const { client, options } = this.#call;
    const interrupt = (): void => this.#lifetime.abort(INTERRUPTED);
    const unsubscribe = signal.aborted ? interrupt() : onAbort(signal, interrupt);
    this.#watch(source);
    await this.#lifetime.run(() => this.#work(source)).catch(this.#stop);
    unsubscribe?.();
    const unfinished = [...this.#dispatcher.activeRuns];
    this.#lifetime.abort(FINISHED);
    await this.#recorder.idle();
    // On workers, unfinished runs continue, and the next call finds them.
    for (const { spec } of client.local ? unfinished : [])
      await cancelRun(client.connection, spec, INTERRUPTED.message);
    const { tally, resume } = this.#state;
    await resume?.finish().catch(this.#stop);
    if (this.#failure) throw this.#failure.error;
    options.onProgress?.(tally.progress([]));
    const interrupted = this.#lifetime.reason === INTERRUPTED;
    const ignored = source.ignoredColumns?.size ? { ignoredColumns: [...source.ignoredColumns] } : {};
    return { ...tally.summary(), cursor: this.#recorder.cursor, interrupted, ...ignored };
  }

  /** The first error stops the batch. The errors that stopping or an interruption causes are not reported. */
  readonly #stop = (error: unknown): void => {
    if (error !== INTERRUPTED && error !== FINISHED) this.#failure ??= { error };
    this.#lifetime.abort(FINISHED);
  };

  #watch(source: Source): void {
    const { client, pipeline, options } = this.#call;
    const { onProgress, onWarning = () => {} } = options;
    const { tally } = this.#state;
    const lifetime = this.#lifetime;
    const parts = { dispatcher: this.#dispatcher, blockers: this.#blockers, lifetime, onWarning };
    const byName = typeof pipeline === "string";
    const waiting = new WaitingRuns(client.connection, this.#dispatcher.activeRuns, this.#window);
    monitorRuns({ ...parts, waiting, connection: client.connection, window: this.#window, byName }).catch(
      this.#stop,
    );
    if (onProgress === undefined) return;
    // An error in the source is reported when the batch itself reaches it.
    source
      .count?.((request) => this.#blockers.retryWhileUnavailable(request), lifetime.signal)
      .then(
        (total) => (tally.total ??= total),
        () => {},
      );
    const report = async (): Promise<void> => {
      for (; lifetime.active; await lifetime.sleep(PROGRESS_INTERVAL))
        onProgress(tally.progress(this.#blockers.reasons, waiting.count));
    };
    report().catch(this.#stop);
  }

  async #work(source: Source): Promise<void> {
    const { tally, resume } = this.#state;
    // The last call may have died between writing these lines and deleting their runs.
    await Promise.all((resume?.lastRuns ?? []).map((runId) => this.#erase(runId)));
    try {
      tally.total = await this.#feed(source);
    } finally {
      // If the source throws, the items in progress are still recorded.
      await this.#window.drain();
    }
    await this.#recorder.advanceCursor(this.#watermark.cursor);
    if (resume) this.#reportEarlierLines(resume);
  }

  #reportEarlierLines({ file: { name }, unknown }: Resume): void {
    const { tally, cursor } = this.#state;
    const { changed, gone } = this.#counts;
    const notices = [
      changed > 0 && `${changed} input(s) had changed, and were done again.`,
      gone > 0 && `${name} has ${gone} line(s) for files that cannot be found now. They are kept.`,
      tally.unmatched > 0 &&
        cursor === undefined &&
        `${name} also has ${tally.unmatched} line(s) for inputs that are not in this source. They are kept.`,
      unknown !== undefined &&
        `The earlier lines of ${name} may be stale, and could not be checked. ${unknown}`,
    ];
    for (const notice of notices) if (notice) this.#call.options.onWarning?.(notice);
  }

  /** Reads the source, and dispatches each entry that needs a run. Returns the number of entries. */
  async #feed(source: Source): Promise<number> {
    const { ledger, tally, profiler } = this.#state;
    let count = 0;
    let yieldAt = 0;
    const onWait = (reason: string): void =>
      this.#call.options.onWarning?.(`${reason} The batch waits, and tries again.`);
    for await (const entry of source.entries((request) =>
      this.#blockers.retryWhileUnavailable(request, onWait),
    )) {
      count++;
      if (performance.now() > yieldAt || !this.#lifetime.active) {
        await this.#lifetime.sleep(0);
        yieldAt = performance.now() + YIELD_INTERVAL;
      }
      const { key, line } = ledger.register(entry.identity);
      this.#watermark.open(key, entry.cursor);
      if (line) tally.unmatched--;
      const check = line ? await this.#check(key, entry, line) : undefined;
      if (check === "unchanged") {
        this.#watermark.close(key);
        tally.skipped++;
      } else {
        profiler?.waitedFor("source");
        await this.#window.waitForRoom();
        profiler?.waitedFor("window");
        await this.#window.waitForRate();
        profiler?.waitedFor("rate");
        this.#dispatch(key, entry, check ?? (await this.#load(entry)), line);
      }
    }
    return count;
  }

  /**
   * Checks whether an input that has a line has changed, and reads it only if its files' sizes and times cannot tell.
   * Returns the input if it has changed, and `undefined` if the line is to be redone anyway.
   */
  async #check(key: string, entry: Entry, line: EarlierLine): Promise<Loaded | "unchanged" | undefined> {
    const { stat, files = [] } = entry;
    if (line.redo) {
      // Workers may be able to read an object that the batch cannot see.
      const isLost = stat?.isGone && line.content !== undefined && !files.some((url) => s3UrlIn({ url }));
      if (!isLost) return undefined;
    } else if (line.anyContent || !entry.contentOf || (stat && stat.digest === line.stat)) return "unchanged";
    // Keep the line: it could not be made again, and the disk may only be unmounted for now.
    if (stat?.isGone) {
      this.#counts.gone++;
      return "unchanged";
    }
    const loaded = await this.#load(entry);
    if ((await loaded.content) !== line.content) {
      this.#counts.changed++;
      return loaded;
    }
    if (stat) this.#state.resume?.updateStat(key, stat.digest);
    return "unchanged";
  }

  async #load(entry: Entry): Promise<Loaded> {
    try {
      const input = await entry.load();
      return { input, content: this.#state.resume && entry.contentOf?.(input, entry.stat) };
    } catch (thrown) {
      if (hasCode(thrown, "invalid_config")) throw thrown;
      return { error: toTensorlaneError(thrown, "invalid_input") };
    }
  }

  #dispatch(key: string, entry: Entry, loaded: Loaded, earlier: EarlierLine | undefined): void {
    const { source, stat, where, files = [] } = entry;
    const { input, content, error } = loaded;
    const { baseline, resume } = this.#state;
    const releaseSlot = this.#window.add(key, input);
    const record = async ({ result, made, wasFound }: Outcome): Promise<void> => {
      if (result.status === "succeeded") {
        this.#window.noteSuccess();
        if (resume && !wasFound)
          await resume.recheck((request) => this.#blockers.retryWhileUnavailable(request));
      }
      const line = { key, made, stat: stat?.digest, content: await content, replaces: earlier?.index };
      if (!this.#lifetime.active) return;
      if (resume && made) baseline.warnOfChange(made);
      this.#recorder.add(
        { ...line, result: { source, ...(error ? result : locate(result, where)) } },
        releaseSlot,
      );
    };
    const reload = async (): Promise<unknown> => {
      const again = await this.#load(entry);
      if (again.error) throw invalidInput(again.error.message);
      return again.input;
    };
    // In-process the run itself keeps the input in memory, and so does an entry that names no file.
    const isReloadable = files.length > 0 && this.#call.client.local === undefined;
    const running = error
      ? Promise.resolve(this.#dispatcher.failure(error))
      : this.#dispatcher.run({ key, input, reload: isReloadable ? reload : undefined, etags: stat?.etags });
    running.then(record).catch(this.#stop);
  }

  #erase(runId: string): Promise<void> {
    return this.#blockers.retryWhileUnavailable(() => this.#call.client.connection.runs.erase(runId));
  }
}

/** Adds the manifest's line number to a schema error, since the schema does not know it. */
function locate(result: RunResult, where: string | undefined): RunResult {
  if (where === undefined || result.status !== "failed") return result;
  const { code, step, message } = result.error;
  if (code !== "invalid_input" || step !== undefined) return result;
  return { ...result, error: { code, message: `${where}: ${message}` } };
}

function submitOptionsOf({ labels, deadline, fuse, allowUrls }: BatchOptions, name: string): SubmitOptions {
  return { priority: "batch", labels: { ...labels, batch: name }, deadline, fuse, allowUrls };
}

function limitsOf({ window, windowBytes, rate }: BatchOptions, durable: boolean): WindowLimits {
  return {
    count: window ?? (durable ? 512 : 64),
    bytes: windowBytes ?? 256 * 2 ** 20,
    rate: rate ?? Number.POSITIVE_INFINITY,
  };
}
