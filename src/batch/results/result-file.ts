import { createWriteStream } from "node:fs";
import { appendFile, chmod, type FileHandle, mkdir, open, realpath, rename, stat } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { invalidConfig, messageOf, TensorlaneError } from "../../errors.js";
import { syncFolder } from "../../host/sync-folder.js";
import { jsonIn } from "../../util/json.js";
import { linesOf, type TextLine } from "../lines.js";
import { type Line, MAX_GROUP } from "../recorder.js";
import { couldBeginLine, formatLine, parseLine, type StoredLine } from "./format.js";
import { inUse, lockFile } from "./lock.js";

export interface OpenOptions {
  readonly task: string;
  readonly dropFailures: boolean;
  /** Called for each line that stays. */
  readonly onLine: (line: Line) => void;
  readonly onWarning: ((message: string) => void) | undefined;
}

/** A batch's output, which is also its memory of what is done. */
export class ResultFile {
  /** Absolute, and through no link. */
  readonly path: string;
  readonly name: string;
  /** The cursor that the earlier lines reached. */
  cursor: string | undefined;
  /** The last succeeded runs of the earlier lines. */
  readonly lastRuns: string[] = [];
  readonly #options: OpenOptions;
  #handle: FileHandle | undefined;
  #unlock: (() => Promise<void>) | undefined;
  #size = 0;

  private constructor(path: string, options: OpenOptions) {
    this.path = path;
    this.name = basename(path);
    this.#options = options;
  }

  static async open(path: string, options: OpenOptions): Promise<ResultFile> {
    let file: ResultFile | undefined;
    try {
      await mkdir(dirname(path), { recursive: true });
      if ((await stat(path).catch(() => undefined))?.isFile() === false)
        throw invalidConfig(
          `The output must be a regular file, so that the batch can resume from it. ${path} is not.`,
        );
      await appendFile(path, "");
      file = new ResultFile(await realpath(path), options);
      await file.#takeOver();
      return file;
    } catch (error) {
      await file?.close();
      throw error instanceof TensorlaneError
        ? error
        : invalidConfig(`Cannot use ${path}: ${messageOf(error)}`, error);
    }
  }

  async append(lines: readonly Line[]): Promise<void> {
    const { task } = this.#options;
    const bytes = Buffer.from(lines.map((line) => formatLine({ ...line, task })).join(""));
    const handle = this.#handle!;
    try {
      // A process that was frozen may have lost the lock without knowing it yet.
      const [own, named] = await Promise.all([handle.stat(), stat(this.path)]);
      if (this.#unlock === undefined || own.ino !== named.ino || own.size !== this.#size)
        throw inUse(this.path);
      await handle.appendFile(bytes);
      await handle.datasync();
    } catch (cause) {
      if (cause instanceof TensorlaneError) throw cause;
      const message = `Cannot write to ${this.path}: ${messageOf(cause)}. Put that right, and run the batch again.`;
      throw new TensorlaneError("unavailable", message, { cause });
    }
    this.#size += bytes.length;
  }

  async close(): Promise<void> {
    await this.#handle?.close();
    await this.#unlock?.();
  }

  async #takeOver(): Promise<void> {
    this.#unlock = await lockFile(this.path, {
      onWait: () =>
        this.#options.onWarning?.(`${this.name} is locked. Checking whether its batch is still alive.`),
      onLost: () => (this.#unlock = undefined),
    });
    // Nothing is changed until every line is known to be this batch's.
    const { unended, dropped } = await this.#read();
    if (dropped > 0) await this.#dropFailures();
    const handle = (this.#handle = await open(this.path, "a"));
    if (dropped === 0 && unended !== undefined) {
      await (jsonIn(unended.text) === undefined ? handle.truncate(unended.offset) : handle.appendFile("\n"));
    }
    await handle.sync();
    await syncFolder(dirname(this.path));
    this.#size = (await handle.stat()).size;
  }

  async #read(): Promise<{ unended: TextLine | undefined; dropped: number }> {
    const { task, dropFailures, onLine } = this.#options;
    let unended: TextLine | undefined;
    let dropped = 0;
    for await (const text of linesOf(this.path)) {
      if (!text.ended) unended = text;
      const line = this.#parse(text);
      if (line === undefined) continue;
      const { result } = line;
      if (result.status !== "succeeded" && dropFailures) {
        dropped++;
        continue;
      }
      if (line.task !== task) {
        const fix = result.status === "succeeded" ? "" : ", or retry its failures";
        throw invalidConfig(
          `${this.path} holds results of another pipeline, or of another shared input. Choose another output file${fix}.`,
        );
      }
      onLine(line);
      this.cursor = line.cursor;
      if (result.status === "succeeded" && this.lastRuns.push(result.runId!) > MAX_GROUP)
        this.lastRuns.shift();
    }
    return { unended, dropped };
  }

  /** `undefined` for a line that is empty, or was torn by a crash. */
  #parse({ text, number, ended }: TextLine): StoredLine | undefined {
    const json = jsonIn(text);
    const line = parseLine(json);
    const torn = !ended && json === undefined && (couldBeginLine(text) || (number > 1 && /^\0+$/.test(text)));
    if (line !== undefined || torn || text.trim() === "") return line;
    throw invalidConfig(
      `Line ${number} of ${this.path} is not a batch's result, so the file is left as it is. Choose another output file${number > 1 ? ", or delete that line" : ""}.`,
    );
  }

  async #dropFailures(): Promise<void> {
    // A hidden name, which no batch takes for an input.
    const draft = join(dirname(this.path), `.${this.name}.draft`);
    const { mode } = await stat(this.path);
    await pipeline(this.#successes(), createWriteStream(draft, { mode, flush: true }));
    await chmod(draft, mode);
    await rename(draft, this.path);
    this.cursor = undefined;
  }

  async *#successes(): AsyncGenerator<string, void> {
    for await (const text of linesOf(this.path)) {
      const line = this.#parse(text);
      // Its cursor may lie past a failure, which now has no line.
      if (line?.result.status === "succeeded") yield formatLine({ ...line, cursor: undefined });
    }
  }
}
