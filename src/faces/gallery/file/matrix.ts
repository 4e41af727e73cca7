/** A namespace's embeddings, and the exact search of them. A large matrix is searched by a WebAssembly SIMD kernel. */
import { type Kernel, kernel } from "../../../media/image/webassembly.js";
import { dot } from "../../embedding.js";

/** A kernel reserves gigabytes of address space, too much for each of many small namespaces. */
const KERNEL_FROM_FLOATS = 2 ** 18;

/** The floats that a row takes up, padded with zeros for the kernel. */
export function strideOf(width: number): number {
  return Math.ceil(width / LANES) * LANES;
}

/** Rows of one width in one contiguous array, after a place for the query. */
export class Matrix {
  readonly #width: number;
  readonly #stride: number;
  #floats: Float32Array = new Float32Array(0);
  #kernel: Kernel<BestRow> | undefined;

  constructor(width: number) {
    this.#width = width;
    this.#stride = strideOf(width);
  }

  /** Returns a view that is valid until the next `set`. */
  row(index: number): Float32Array {
    const start = (index + 1) * this.#stride;
    return this.#floats.subarray(start, start + this.#width);
  }

  set(index: number, row: Float32Array): void {
    const start = (index + 1) * this.#stride;
    if (start + this.#stride > this.#floats.length) this.#grow(start + this.#stride);
    this.#floats.set(row, start);
  }

  #grow(floats: number): void {
    const kernel = this.#kernel ?? (floats >= KERNEL_FROM_FLOATS ? startKernel() : undefined);
    // Each growth prompts a garbage collection, so take 64 MiB more. Pages cost nothing until they are used.
    const memory = kernel?.reserve(floats * Float32Array.BYTES_PER_ELEMENT, 2 ** 26);
    const grown = memory ? new Float32Array(memory) : new Float32Array(2 * floats);
    if (!this.#kernel) grown.set(this.#floats);
    this.#floats = grown;
    this.#kernel = kernel;
  }

  /** Returns the index, among the first `rows`, with the largest dot product with `query`. The first wins a tie. */
  bestRow(query: Float32Array, rows: number): number {
    if (this.#kernel) {
      this.#floats.set(query);
      return this.#kernel.run(this.#stride * Float32Array.BYTES_PER_ELEMENT, rows);
    }
    let [best, bestScore] = [0, Number.NEGATIVE_INFINITY];
    for (let index = 0; index < rows; index++) {
      const score = dot(this.row(index), query);
      if (score > bestScore) [best, bestScore] = [index, score];
    }
    return best;
  }

  /** Returns the best row of each of the best `count` groups, best first. There must be that many groups. */
  bestRows(
    query: Float32Array,
    rows: number,
    count: number,
    groupOf: (row: number) => Iterable<number>,
  ): number[] {
    const best = [this.bestRow(query, rows)];
    const hidden = new Map<number, number>();
    while (best.length < count) {
      // A NaN hides a row from the next pass, since it loses every comparison.
      for (const row of groupOf(best.at(-1)!)) {
        const start = (row + 1) * this.#stride;
        hidden.set(start, this.#floats[start]!);
        this.#floats[start] = Number.NaN;
      }
      best.push(this.bestRow(query, rows));
    }
    for (const [start, value] of hidden) this.#floats[start] = value;
    return best;
  }
}

/** The kernel takes this many floats of a row at a time. */
const LANES = 4;

type BestRow = (rowBytes: number, rows: number) => number;

/** The search is bound by memory bandwidth, which is higher when several distant addresses are read at once. */
const STREAMS = 8;

const eachStream = (code: (stream: number) => string): string =>
  Array.from({ length: STREAMS }, (_, stream) => code(stream)).join("");

// The last streams overlap rather than pass the end.
const begin = (n: number): string => `
  (local.set $row (i32.mul (local.get $steps) (i32.const ${n})))
  (if (i32.gt_u (local.get $row) (local.get $lastStart)) (then (local.set $row (local.get $lastStart))))
  (local.set $start${n} (i32.mul (i32.add (local.get $row) (i32.const 1)) (local.get $rowBytes)))`;

const addProduct = (n: number): string => `
  (local.set $sum${n} (f32x4.add (local.get $sum${n}) (f32x4.mul
    (local.get $query)
    (v128.load (i32.add (local.get $start${n}) (local.get $done))))))`;

const finishRow = (n: number): string => `
  (local.set $score (f32.add
    (f32.add (f32x4.extract_lane 0 (local.get $sum${n})) (f32x4.extract_lane 1 (local.get $sum${n})))
    (f32.add (f32x4.extract_lane 2 (local.get $sum${n})) (f32x4.extract_lane 3 (local.get $sum${n})))))
  (local.set $sum${n} (v128.const i32x4 0 0 0 0))
  (if (f32.ge (local.get $score) (local.get $bestScore)) (then
    (local.set $row (i32.sub
      (i32.div_u (i32.add (local.get $start${n}) (local.get $done)) (local.get $rowBytes))
      (i32.const 2)))
    (if (i32.or (f32.gt (local.get $score) (local.get $bestScore)) (i32.lt_u (local.get $row) (local.get $best)))
      (then (local.set $bestScore (local.get $score)) (local.set $best (local.get $row))))))`;

// The query is at address 0, and the rows follow it. Each stream has read $done bytes from its $start.
const SOURCE = `(module
  (import "host" "memory" (memory 0))
  (func (export "run") (param $rowBytes i32) (param $rows i32) (result i32)
    (local $steps i32) (local $lastStart i32) (local $done i32) (local $inQuery i32) (local $query v128)
    (local $row i32) (local $best i32) (local $score f32) (local $bestScore f32)
    ${eachStream((n) => `(local $start${n} i32) (local $sum${n} v128)`)}
    (local.set $bestScore (f32.const -inf))
    (local.set $steps (i32.div_u (i32.add (local.get $rows) (i32.const ${STREAMS - 1})) (i32.const ${STREAMS})))
    (local.set $lastStart (i32.sub (local.get $rows) (local.get $steps)))
    ${eachStream(begin)}
    (loop $eachRow
      (local.set $inQuery (i32.const 0))
      (loop $eachPart
        (local.set $query (v128.load (local.get $inQuery)))
        ${eachStream(addProduct)}
        (local.set $done (i32.add (local.get $done) (i32.const 16)))
        (local.set $inQuery (i32.add (local.get $inQuery) (i32.const 16)))
        (br_if $eachPart (i32.lt_u (local.get $inQuery) (local.get $rowBytes))))
      ${eachStream(finishRow)}
      (br_if $eachRow (local.tee $steps (i32.sub (local.get $steps) (i32.const 1)))))
    (local.get $best)))`;

/** Its memory grows without a copy. `rowBytes` must hold a multiple of `LANES` floats, and `rows` must be at least 1. */
const startKernel = kernel<BestRow>(SOURCE);
