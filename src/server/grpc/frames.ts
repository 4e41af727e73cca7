/**
 * Stands between a call's bytes and Connect, which allocates whatever a length prefix claims and parses whatever it
 * is given. Connect sees only messages that are whole, inflated and of a bounded count of fields.
 */
import { type DescField, type DescMessage, ScalarType } from "@bufbuild/protobuf";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { Code, ConnectError } from "@connectrpc/connect";
import { messageOf } from "../../errors.js";
import { ChunkQueue } from "../../triton/grpc/chunk-queue.js";
import { expand, isCompression } from "../../triton/grpc/compression.js";
import { PREFIX_BYTES } from "../../triton/grpc/framing.js";
import { asBuffer } from "../../util/buffer.js";

/** Each field becomes an object of a hundred bytes or more, though it may have taken two. */
const MAX_FIELDS = 1_000_000;
const MAX_NUMBERS = 10_000_000;
const FIXED_WIDTHS: Partial<Record<ScalarType, number>> = { [ScalarType.FLOAT]: 4, [ScalarType.DOUBLE]: 8 };

export interface Framing {
  readonly schema: DescMessage;
  /** The call's `grpc-encoding`. */
  readonly encoding: string | null;
  /** Holds both before and after inflation. */
  readonly maxBytes: number;
}

export async function* checkedFrames(
  body: AsyncIterable<Uint8Array>,
  framing: Framing,
): AsyncGenerator<Uint8Array> {
  const queue = new ChunkQueue();
  let prefix: Prefix | undefined;
  for await (const chunk of body) {
    queue.push(asBuffer(chunk));
    while ((prefix ??= readPrefix(queue, framing.maxBytes)) && queue.length >= prefix.size) {
      const sent = queue.take(prefix.size);
      const message = prefix.compressed ? await inflate(sent, framing) : sent;
      prefix = undefined;
      checkCounts(framing.schema, message);
      const plain = Buffer.alloc(PREFIX_BYTES);
      plain.writeUint32BE(message.length, 1);
      yield plain;
      yield message;
    }
  }
  if (prefix || queue.length > 0) {
    throw new ConnectError(
      "The call ended before the length that its last message gave.",
      Code.InvalidArgument,
    );
  }
}

interface Prefix {
  readonly compressed: boolean;
  readonly size: number;
}

function readPrefix(queue: ChunkQueue, maxBytes: number): Prefix | undefined {
  if (queue.length < PREFIX_BYTES) return undefined;
  const compressed = queue.byte() !== 0;
  const size = queue.uint32();
  if (size <= maxBytes) return { compressed, size };
  throw new ConnectError(
    `Received message larger than max (${size} vs. ${maxBytes})`,
    Code.ResourceExhausted,
  );
}

function inflate(bytes: Uint8Array, { encoding, maxBytes }: Framing): Promise<Uint8Array> {
  if (isCompression(encoding)) return expand(encoding, bytes, maxBytes);
  throw new ConnectError("The message is compressed, but with neither gzip nor deflate.", Code.Unimplemented);
}

function checkCounts(root: DescMessage, message: Uint8Array): void {
  let [fields, numbers] = [0, 0];
  const count = (schema: DescMessage, bytes: Uint8Array): void => {
    const reader = new BinaryReader(bytes);
    while (reader.pos < reader.len) {
      if (++fields > MAX_FIELDS)
        throw new Error("it has over a million fields. Send tensors as raw contents");
      const [number, wireType] = reader.tag();
      const field = schema.fields.find((each) => each.number === number);
      if (wireType === WireType.StartGroup)
        throw new Error("it has a group, which the protocol does not use");
      if (wireType !== WireType.LengthDelimited || field === undefined) reader.skip(wireType, number);
      else if (field.fieldKind === "message" || (field.fieldKind === "list" && field.message))
        count(field.message, reader.bytes());
      else if ((numbers += packedCount(field, reader.bytes())) > MAX_NUMBERS) {
        throw new Error("it has over ten million typed elements. Send tensors as raw contents");
      }
    }
  };
  try {
    count(root, message);
  } catch (error) {
    throw new ConnectError(`The message cannot be read: ${messageOf(error)}.`, Code.InvalidArgument);
  }
}

function packedCount(field: DescField, bytes: Uint8Array): number {
  if (field.fieldKind !== "list" || !field.scalar || !field.packed) return 0;
  const width = FIXED_WIDTHS[field.scalar];
  if (width) return bytes.length / width;
  let varints = 0;
  for (let at = 0; at < bytes.length && varints <= MAX_NUMBERS; at++)
    if ((bytes[at] as number) < 128) varints++;
  return varints;
}
