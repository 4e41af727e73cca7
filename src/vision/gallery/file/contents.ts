import { crc32 } from "node:zlib";
import { contractMismatch, invalidConfig, invalidInput, TensorlaneError } from "../../../errors.js";
import { getOrMake } from "../../../util/objects.js";
import { dot } from "../../embedding.js";
import type { Match } from "../gallery.js";
import { inCodePointOrder } from "../names.js";
import type { ModelMark, Person, StoredFace } from "../store.js";
import type { Entry } from "./format.js";
import { Matrix, strideOf } from "./matrix.js";

const FACES_PER_ENTRY = 1024;
/** Up to this width. At both limits the vectors nearly fill the 4 GiB that WebAssembly can address. */
const MAX_FACES = 2_000_000;
const FULL_WIDTH = 512;

interface Namespace {
  readonly matrix: Matrix;
  /** By row. */
  readonly labels: { readonly name: string; readonly id: string }[];
  /** By name, then by id. */
  readonly rows: Map<string, Map<string, number>>;
}

/** What a gallery file's entries add up to. */
export class Contents {
  model: ModelMark | undefined;
  #faces = 0;
  #replacedFaces = 0;
  /** The sum of the faces' checksums. It is worked out on first use, so that opening does not pay for it. */
  #checksum: number | undefined;
  readonly #namespaces = new Map<string, Namespace>();

  /** Whether most of the file is faces that were replaced since. */
  get isBloated(): boolean {
    return this.#replacedFaces > Math.max(this.#faces, FACES_PER_ENTRY);
  }

  /** Depends only on the faces, so a copy, a rewrite or a repeated add leaves it as it is. */
  get version(): string {
    if (this.#checksum === undefined) {
      this.#checksum = 0;
      for (const [namespace, { matrix, labels }] of this.#namespaces) {
        for (const [row, label] of labels.entries())
          this.#checksum += checksumOf(namespace, label, matrix.row(row));
      }
    }
    return `${this.#faces}-${this.#checksum.toString(16)}`;
  }

  apply(entry: Entry): void {
    if ("model" in entry) this.model ??= entry.model;
    else for (const face of entry.faces) this.#put(entry.namespace, face);
  }

  #put(namespace: string, { name, id, embedding }: StoredFace): void {
    const { matrix, labels, rows } = getOrMake(this.#namespaces, namespace, () => ({
      matrix: new Matrix(embedding.length),
      labels: [],
      rows: new Map(),
    }));
    const known = rows.get(name)?.get(id);
    if (this.#checksum !== undefined) {
      if (known !== undefined) this.#checksum -= checksumOf(namespace, { name, id }, matrix.row(known));
      this.#checksum += checksumOf(namespace, { name, id }, embedding);
    }
    matrix.set(known ?? labels.length, embedding);
    if (known === undefined) {
      getOrMake(rows, name, () => new Map()).set(id, labels.length);
      labels.push({ name, id });
      this.#faces++;
    } else {
      this.#replacedFaces++;
    }
  }

  /** Refuses what, once written, could not be read back. */
  checkEntry(entry: Entry): void {
    if ("model" in entry) return;
    for (const { embedding } of entry.faces) this.#checkEmbedding(embedding);

    const rows = this.#namespaces.get(entry.namespace)?.rows;
    const added = entry.faces.filter(({ name, id }) => !rows?.get(name)?.has(id)).length;
    const stride = strideOf(this.model?.probe.length ?? 0);
    const limit = Math.floor(MAX_FACES * Math.min(1, FULL_WIDTH / stride));
    if (this.#faces + added > limit) {
      throw new TensorlaneError(
        "too_large",
        `A gallery file holds ${limit.toLocaleString("en")} faces of this model. For more, use a gallery in PostgreSQL.`,
      );
    }
  }

  #checkEmbedding(embedding: Float32Array): void {
    if (!this.model) throw invalidConfig("Record the gallery's model before adding a face.");
    if (embedding.length !== this.model.probe.length) {
      throw contractMismatch(
        `This embedding has ${embedding.length} numbers, and those of the gallery's model, "${this.model.name}", have ${this.model.probe.length}. Use that model.`,
      );
    }
    if (!Number.isFinite(dot(embedding, embedding)))
      throw invalidInput("This embedding holds NaN or infinity. Check the model.");
  }

  nearest(namespace: string, embedding: Float32Array): Match | undefined {
    const { matrix, labels } = this.#namespaces.get(namespace) ?? {};
    if (!matrix || !labels) return undefined;
    this.#checkEmbedding(embedding);
    const row = matrix.bestRow(embedding, labels.length);
    // Rounding can put a face a little over 1 from itself.
    const similarity = Math.max(-1, Math.min(1, dot(matrix.row(row), embedding)));
    return { name: labels[row]!.name, similarity };
  }

  countFaces(namespace: string, name: string): number {
    return this.#namespaces.get(namespace)?.rows.get(name)?.size ?? 0;
  }

  people(namespace: string): Person[] {
    const names = inCodePointOrder(this.#namespaces.get(namespace)?.rows.keys() ?? []);
    return names.map((name) => ({ name, faces: this.countFaces(namespace, name) }));
  }

  namespaces(): string[] {
    return inCodePointOrder(this.#namespaces.keys());
  }

  /** Entries that add up to the same, less one person. */
  *entries(without?: { readonly namespace: string; readonly name: string }): Generator<Entry> {
    if (this.model) yield { model: this.model };
    for (const [namespace, { matrix, labels }] of this.#namespaces) {
      for (let start = 0; start < labels.length; start += FACES_PER_ENTRY) {
        const faces = labels
          .slice(start, start + FACES_PER_ENTRY)
          .map(({ name, id }, index) => ({ name, id, embedding: matrix.row(start + index) }))
          .filter(({ name }) => namespace !== without?.namespace || name !== without.name);
        if (faces.length > 0) yield { namespace, faces };
      }
    }
  }
}

/** Under 2^32, so the sum over a full gallery is exact. */
function checksumOf(namespace: string, { name, id }: Namespace["labels"][number], row: Float32Array): number {
  // A CRC is linear, so two names that swap faces could leave a sum of plain ones as it was.
  const crc = crc32(row, crc32(`${namespace}\n${name}\n${id}`));
  return Math.imul(crc ^ (crc >>> 16), 0x85ebca6b) >>> 0;
}
