import { byteLengthOf, bytesOf, tensorFromBytes } from "../tensor/bytes.js";
import { deferredTensor, writerOf } from "../tensor/deferred.js";
import { elementCount } from "../tensor/shape.js";
import { Tensor, type Tensors } from "../tensor/tensor.js";
import { mapValues } from "../util/objects.js";

/** The size of the first dimension, which the tensors of a batch share. */
export function rowCount(tensors: Tensors): number {
  return Object.values(tensors)[0]?.shape[0] ?? 1;
}

/** A tensor that is in shared memory has no data here. */
export function byteSize(tensors: Readonly<Record<string, Pick<Tensor, "shape">>>): number {
  let size = 0;
  for (const tensor of Object.values(tensors)) if ("data" in tensor) size += byteLengthOf(tensor as Tensor);
  return size;
}

/** Rows `start` to `end` of each tensor, in the same memory. */
export function viewRows(tensors: Tensors, start: number, end: number): Tensors {
  return mapValues(tensors, ({ datatype, shape, data }) => {
    const row = shape.slice(1);
    const range = [start * elementCount(row), end * elementCount(row)] as const;
    const elements = Array.isArray(data) ? data.slice(...range) : data.subarray(...range);
    return new Tensor(datatype, [end - start, ...row], elements);
  });
}

/** The rows of all the parts, in new memory. The parts differ only in their first dimension. */
export function joinRows(parts: readonly Tensors[]): Tensors {
  const rows = parts.reduce((count, part) => count + rowCount(part), 0);
  return mapValues(parts[0] ?? {}, ({ datatype, shape }, name) => {
    const joinedShape = [rows, ...shape.slice(1)];
    const tensors = parts.map((part) => part[name] as Tensor);
    if (tensors.every(writerOf)) return deferredTensor(joinedShape, (into) => writeAll(tensors, into));
    const pieces = tensors.map(({ data }) => data);
    if (datatype === "BYTES") return new Tensor(datatype, joinedShape, (pieces as Uint8Array[][]).flat());
    return tensorFromBytes(datatype, joinedShape, concat((pieces as ArrayBufferView[]).map(bytesOf)));
  });
}

function writeAll(tensors: readonly Tensor[], into: Float32Array): void {
  let start = 0;
  for (const tensor of tensors) {
    const part = into.subarray(start, (start += elementCount(tensor.shape)));
    const write = writerOf(tensor);
    if (write) write(part);
    else part.set(tensor.data as Float32Array);
  }
}

function concat(pieces: readonly Uint8Array[]): Uint8Array {
  const joined = new Uint8Array(pieces.reduce((size, piece) => size + piece.length, 0));
  let offset = 0;
  for (const piece of pieces) {
    joined.set(piece, offset);
    offset += piece.length;
  }
  return joined;
}

/** Equal for tensors whose rows can be joined. */
export function rowLayout(tensors: Tensors): string {
  return Object.entries(tensors)
    .map(([name, { datatype, shape }]) => JSON.stringify([name, datatype, shape.slice(1)]))
    .sort()
    .join();
}
