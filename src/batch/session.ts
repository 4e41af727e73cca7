import { cancelRun } from "../engine/lifecycle.js";
import { Lifetime } from "../engine/lifetime.js";
import { TensorlaneError, toTensorlaneError } from "../errors.js";
import type { Manifest } from "../plan/manifest.js";
import { onAbort } from "../util/abort.js";
import type { BatchCall } from "./batch.js";
import { Dispatcher } from "./dispatcher.js";
import type { Entry, Source } from "./entry.js";
import { Holdups } from "./holdups.js";
import type { Ledger } from "./ledger.js";
import { keepLookout } from "./lookout.js";
import { limitsOf, submitOptionsOf } from "./options.js";
import type { Profiler } from "./profile/profiler.js";
import { Recorder } from "./recorder.js";
import type { ResultFile } from "./results/result-file.js";
import type { Tally } from "./tally.js";
import type { BatchSummary, RunResult } from "./types.js";
import { Watermark } from "./watermark.js";
import { Window } from "./window.js";

const PROGRESS_INTERVAL = 250;
/** Skipping items, or running them in-process, may never wait for anything. Timers and signals need a turn. */
const LONGEST_TURN = 50;
const INTERRUPTED = new TensorlaneError("cancelled", "The batch was interrupted.");
const FINISHED = new TensorlaneError("cancelled", "The batch has ended.");

/** Where a batch stands before its source is read. */
export interface Start {
  readonly manifest: Manifest;
  readonly ledger: Ledger;
  readonly tally: Tally;
  readonly file: ResultFile | undefined;
  readonly cursor: string | undefined;
  readonly profiler: Profiler | undefined;
}

/** One call of a batch: source -> window -> dispatcher -> recorder. */
export class Session {
  readonly #call: BatchCall;
  readonly #start: Start;
  readonly #lifetime = new Lifetime();
  readonly #holdups = new Holdups(this.#lifetime);
  readonly #window: Window;
  readonly #watermark: Watermark;
  readonly #dispatcher: Dispatcher;
  readonly #recorder: Recorder;
  #fault: { error: unknown } | undefined;

  constructor(call: BatchCall, start: Start) {
    const { client, options } = call;
    const { manifest, tally, file, cursor, profiler } = start;
    const scope = options.name ?? file?.path ?? crypto.randomUUID();
    this.#call = call;
    this.#start = start;
    this.#window = new Window(limitsOf(options, client.local === undefined), this.#lifetime);
    this.#watermark = new Watermark(cursor);
    this.#dispatcher = new Dispatcher({
      connection: client.connection,
      manifest,
      scope,
      submitOptions: submitOptionsOf(options, options.name ?? file?.name ?? scope),
      holdups: this.#holdups,
      lifetime: this.#lifetime,
    });
    this.#recorder = new Recorder({
      ...options,
      tally,
      watermark: this.#watermark,
      append: file && ((lines) => file.append(lines)),
      onResult: profiler?.timed(options.onResult) ?? options.onResult,
      release: async ({ runId, status }) => {
        if (runId === null) return;
        await profiler?.offer(runId);
        // A failed run stays for `runs show`, except in-process, where there is little room.
        if (status === "succeeded" || client.local) await this.#erase(runId);
      },
      onFault: this.#stop,
    });
  }

  async run(source: Source, signal: AbortSignal): Promise<BatchSummary> {
    const { client, options } = this.#call;
    const interrupt = (): void => this.#lifetime.abort(INTERRUPTED);
    const forget = signal.aborted ? interrupt() : onAbort(signal, interrupt);
    this.#watch(source);
    await this.#lifetime.run(() => this.#work(source)).catch(this.#stop);
    forget?.();
    const unfinished = [...this.#dispatcher.flights];
    this.#lifetime.abort(FINISHED);
    await this.#recorder.idle();
    // On workers they go on, and the next call finds them.
    for (const { spec } of client.local ? unfinished : [])
      await cancelRun(client.connection, spec, INTERRUPTED.message);
    if (this.#fault) throw this.#fault.error;
    const { tally } = this.#start;
    options.onProgress?.(tally.progress([]));
    const interrupted = this.#lifetime.reason === INTERRUPTED;
    return { ...tally.summary(), cursor: this.#recorder.cursor, interrupted };
  }

  /** The first fault stops the batch. What that, or an interruption, brings down is no fault. */
  readonly #stop = (error: unknown): void => {
    if (error !== INTERRUPTED && error !== FINISHED) this.#fault ??= { error };
    this.#lifetime.abort(FINISHED);
  };

  #watch(source: Source): void {
    const { client, pipeline, options } = this.#call;
    const { onProgress, onWarning = () => {} } = options;
    const { tally } = this.#start;
    const lifetime = this.#lifetime;
    const parts = { dispatcher: this.#dispatcher, holdups: this.#holdups, lifetime, onWarning };
    const byName = typeof pipeline === "string";
    keepLookout({ ...parts, connection: client.connection, window: this.#window, byName }).catch(this.#stop);
    if (onProgress === undefined) return;
    // A fault in the source is reported when the batch itself gets there.
    source
      .count?.((request) => this.#holdups.outlast(request), lifetime.signal)
      .then(
        (total) => (tally.total ??= total),
        () => {},
      );
    const report = async (): Promise<void> => {
      for (; lifetime.active; await lifetime.sleep(PROGRESS_INTERVAL))
        onProgress(tally.progress(this.#holdups.reasons));
    };
    report().catch(this.#stop);
  }

  async #work(source: Source): Promise<void> {
    const { tally, file, cursor } = this.#start;
    // The last call may have died between writing these lines and deleting their runs.
    await Promise.all((file?.lastRuns ?? []).map((runId) => this.#erase(runId)));
    try {
      tally.total = await this.#feed(source);
    } finally {
      // A source that breaks must not cost the work that is under way.
      await this.#window.empty();
    }
    await this.#recorder.advanceCursor(this.#watermark.cursor);
    if (tally.unclaimed > 0 && cursor === undefined) {
      this.#call.options.onWarning?.(
        `${file?.name} also has ${tally.unclaimed} line(s) for inputs that are not in this source. They are kept.`,
      );
    }
  }

  /** Gives the number of entries. */
  async #feed(source: Source): Promise<number> {
    const { ledger, tally, profiler } = this.#start;
    let count = 0;
    let turnEnd = 0;
    const onWait = (reason: string): void =>
      this.#call.options.onWarning?.(`${reason} The batch waits, and tries again.`);
    for await (const entry of source.entries((request) => this.#holdups.outlast(request, onWait))) {
      count++;
      if (performance.now() > turnEnd || !this.#lifetime.active) {
        await this.#lifetime.sleep(0);
        turnEnd = performance.now() + LONGEST_TURN;
      }
      const { key, hasLine } = ledger.meet(entry.identity);
      this.#watermark.open(key, entry.cursor);
      if (hasLine) {
        this.#watermark.close(key);
        tally.skipped++;
      } else {
        profiler?.waitedFor("source");
        await this.#window.room();
        profiler?.waitedFor("window");
        await this.#window.pace();
        profiler?.waitedFor("rate");
        await this.#launch(key, entry);
      }
    }
    return count;
  }

  async #launch(key: string, entry: Entry): Promise<void> {
    const { source } = entry;
    let input: unknown;
    let running: Promise<RunResult>;
    try {
      input = await entry.load();
      running = this.#dispatcher.run(key, input);
    } catch (thrown) {
      const error = toTensorlaneError(thrown, "invalid_input").toJSON();
      running = Promise.resolve({ runId: null, status: "failed", error });
    }
    const leave = this.#window.enter(key, input);
    running.then((result) => {
      if (result.status === "succeeded") this.#window.noteSuccess();
      if (this.#lifetime.active) this.#recorder.add(key, { source, ...result }, leave);
    }, this.#stop);
  }

  #erase(runId: string): Promise<void> {
    return this.#holdups.outlast(() => this.#call.client.connection.runs.erase(runId));
  }
}
