import type { FileHandle } from "node:fs/promises";
import { invalidConfig, TensorlaneError } from "../../../errors.js";
import { Contents } from "./contents.js";
import {
  checkHeader,
  decodeEntry,
  decodeHead,
  HEADER_BYTES,
  isIntact,
  notAGallery,
  type Position,
  RECORD_HEAD_BYTES,
  RECORD_MARKER,
} from "./format.js";
import { ReadAhead, readAt } from "./read-ahead.js";

/** What has been read of one file, from its making to its next rewrite. */
class Progress {
  readonly contents = new Contents();
  size = HEADER_BYTES;
  modifiedAt = Number.NaN;
  entriesEnd = HEADER_BYTES;
  /** Where the last whole record ends. What comes after may still be being written. */
  recordsEnd = HEADER_BYTES;
  /** Of the header and the whole records. */
  usedBytes = HEADER_BYTES;
  /** The head of the last entry, and where it was. */
  landmark: { readonly offset: number; readonly head: Buffer } | undefined;

  constructor(readonly header: Buffer) {}
}

/** A gallery file in memory, which keeps up by reading only what was appended. One call at a time. */
export class Replica {
  readonly #path: string;
  #read = new Progress(Buffer.alloc(0));

  constructor(path: string) {
    this.#path = path;
  }

  get contents(): Contents {
    return this.#read.contents;
  }

  get nextPosition(): Position {
    return { offset: this.#read.size, follows: this.#read.entriesEnd };
  }

  /** Whether the file holds the remains of writes that failed. */
  get hasDebris(): boolean {
    return this.#read.usedBytes < this.#read.size;
  }

  /** Whether `handle` is the file last read, rather than a rewrite of it. */
  async mirrors(handle: FileHandle): Promise<boolean> {
    return (await readAt(handle, 0, HEADER_BYTES)).equals(this.#read.header);
  }

  /** Reads what is new, and tells whether `awaited` was among the records that counted. */
  async catchUp(handle: FileHandle, awaited?: Buffer): Promise<boolean> {
    const stats = await handle.stat();
    if (!stats.isFile()) throw notAGallery(this.#path);
    const header = await readAt(handle, 0, HEADER_BYTES);
    checkHeader(header, this.#path);
    const known = header.equals(this.#read.header);
    if (known && stats.size === this.#read.size && stats.mtimeMs === this.#read.modifiedAt) return false;
    if (!known || !(await this.#onlyGrew(handle, stats.size))) this.#read = new Progress(header);

    const found = await this.#readRecords(new ReadAhead(handle, stats.size), stats.size, awaited);
    this.#read.size = stats.size;
    this.#read.modifiedAt = stats.mtimeMs;
    return found;
  }

  /** A backup that is copied over the file has the same header, and another history. */
  async #onlyGrew(handle: FileHandle, size: number): Promise<boolean> {
    const { landmark, recordsEnd } = this.#read;
    if (size < recordsEnd) return false;
    return !landmark || landmark.head.equals(await readAt(handle, landmark.offset, RECORD_HEAD_BYTES));
  }

  async #readRecords(file: ReadAhead, size: number, awaited: Buffer | undefined): Promise<boolean> {
    const read = this.#read;
    let found = false;
    for (let offset = read.recordsEnd; offset < size; ) {
      const head = decodeHead(await file.bytes(offset, RECORD_HEAD_BYTES));
      const placed = head?.offset === offset && offset + head.length <= size;
      const record = placed ? await file.bytes(offset, head.length) : undefined;
      if (!head || !record || !isIntact(record) || head.follows < read.entriesEnd) {
        offset = await file.find(RECORD_MARKER, offset + 1);
        continue;
      }
      // Its writer saw an entry that we did not, so what was skipped was no torn write.
      if (head.follows > read.entriesEnd) throw this.#damaged(read.entriesEnd, head.follows);

      const entry = decodeEntry(record);
      if (entry) {
        read.contents.apply(entry);
        read.landmark = { offset, head: Buffer.from(record.subarray(0, RECORD_HEAD_BYTES)) };
        read.entriesEnd = offset + record.length;
      }
      found ||= awaited?.equals(record) ?? false;
      offset += record.length;
      read.recordsEnd = offset;
      read.usedBytes += record.length;
    }
    return found;
  }

  #damaged(start: number, end: number): TensorlaneError {
    return invalidConfig(
      `The gallery ${this.#path} is damaged between bytes ${start} and ${end}, and was left as it is. ` +
        `Restore it from a backup, or cut a copy to its first ${start} bytes to keep the faces before the damage.`,
    );
  }
}
