import { randomBytes } from "node:crypto";
import { crc32 } from "node:zlib";
import { invalidConfig, TensorlaneError } from "../../../errors.js";
import { bytesOf } from "../../../tensor/bytes.js";
import { sizeOf } from "../../../util/bytes.js";
import { checkFormatVersion } from "../../../util/version.js";
import type { ModelMark, StoredFace } from "../store.js";

const MAGIC = Buffer.from("\x89TLGALLERY\r\n", "latin1");
const VERSION = 1;
export const HEADER_BYTES = 32;

export const RECORD_MARKER = Buffer.from("\xffREC", "latin1");
export const RECORD_HEAD_BYTES = 24;
const MAX_RECORD_BYTES = 2 ** 30;

export type Entry =
  { readonly model: ModelMark } | { readonly namespace: string; readonly faces: readonly StoredFace[] };

type Label = { model: string } | { namespace: string; faces: (readonly [name: string, id: string])[] };

/** The file as a record's writer saw it. */
export interface Position {
  /** The file's size, so where the record should land. Anywhere else it does not count. */
  readonly offset: number;
  /** Where the last entry ended. */
  readonly follows: number;
}

/** Its random part tells a rewritten file from the one before, which may have had the same size and inode. */
export function newHeader(): Buffer {
  const header = Buffer.concat([MAGIC, Buffer.alloc(4), randomBytes(16)]);
  header.writeUInt32LE(VERSION, MAGIC.length);
  return header;
}

export function checkHeader(header: Buffer, path: string): void {
  if (header.length < HEADER_BYTES || !header.subarray(0, MAGIC.length).equals(MAGIC))
    throw notAGallery(path);
  checkFormatVersion(`gallery file, ${path},`, header.readUInt32LE(MAGIC.length), VERSION);
}

export function notAGallery(path: string): TensorlaneError {
  return invalidConfig(
    `${path} is not a gallery file, and was left as it is. Give the path of a gallery, or a new path to make one.`,
  );
}

export function encodeRecord(entry: Entry, position: Position): Buffer {
  const [label, vectors]: [Label, Float32Array[]] =
    "model" in entry
      ? [{ model: entry.model.name }, [entry.model.probe]]
      : [
          { namespace: entry.namespace, faces: entry.faces.map(({ name, id }) => [name, id]) },
          entry.faces.map((face) => face.embedding),
        ];
  const text = Buffer.from(JSON.stringify(label));
  const textLength = Buffer.alloc(4);
  textLength.writeUInt32LE(text.length);
  return framed([textLength, text, ...vectors.map(bytesOf)], position);
}

/** A record with no entry. It proves that the entry before it was once whole, so that damage is not taken for a torn write. */
export function encodeSeal(position: Position): Buffer {
  return framed([], position);
}

function framed(body: readonly Uint8Array[], { offset, follows }: Position): Buffer {
  const length = RECORD_HEAD_BYTES + sizeOf(body);
  if (length > MAX_RECORD_BYTES)
    throw new TensorlaneError("too_large", "A gallery file takes 1 GiB of faces at once. Add them in parts.");
  const record = Buffer.concat([Buffer.alloc(RECORD_HEAD_BYTES), ...body], length);
  RECORD_MARKER.copy(record);
  record.writeUInt32LE(length, 8);
  record.writeUIntLE(offset, 12, 6);
  record.writeUIntLE(follows, 18, 6);
  record.writeUInt32LE(crc32(record.subarray(8)), 4);
  return record;
}

/** Undefined if no record starts so. The rest is to be trusted only once `isIntact`. */
export function decodeHead(head: Buffer): (Position & { readonly length: number }) | undefined {
  if (head.length < RECORD_HEAD_BYTES || !head.subarray(0, 4).equals(RECORD_MARKER)) return undefined;
  const length = head.readUInt32LE(8);
  if (length < RECORD_HEAD_BYTES || length > MAX_RECORD_BYTES) return undefined;
  return { length, offset: head.readUIntLE(12, 6), follows: head.readUIntLE(18, 6) };
}

export function isIntact(record: Buffer): boolean {
  return record.readUInt32LE(4) === crc32(record.subarray(8));
}

/** Undefined for a seal. */
export function decodeEntry(record: Buffer): Entry | undefined {
  if (record.length === RECORD_HEAD_BYTES) return undefined;
  const textStart = RECORD_HEAD_BYTES + 4;
  const textEnd = textStart + record.readUInt32LE(RECORD_HEAD_BYTES);
  const label = JSON.parse(record.toString("utf8", textStart, textEnd)) as Label;
  // A copy, since floats must be aligned.
  const floats = new Float32Array(new Uint8Array(record.subarray(textEnd)).buffer);
  if ("model" in label) return { model: { name: label.model, probe: floats } };
  const width = floats.length / label.faces.length;
  const faces = label.faces.map(([name, id], row) => ({
    name,
    id,
    embedding: floats.subarray(row * width, (row + 1) * width),
  }));
  return { namespace: label.namespace, faces };
}
