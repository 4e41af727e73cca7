import { crc32 } from "node:zlib";
import { contractMismatch, invalidConfig, invalidInput, TensorlaneError } from "../../../core/errors.js";
import { getOrCreate } from "../../../core/util/objects.js";
import { dot } from "../../embedding.js";
import type { Match, Person } from "../gallery.js";
import { inCodePointOrder, nameKey } from "../names.js";
import { digestOf, type ModelIdentity, newSalt, type StoredFace } from "../store.js";
import type { Addition, Entry } from "./format.js";
import { Matrix, strideOf } from "./matrix.js";

const FACES_PER_ENTRY = 1024;
/** The limit for embeddings of up to `FULL_WIDTH` values, which nearly fills the 4 GiB that WebAssembly can address. */
const MAX_FACES = 2_000_000;
const FULL_WIDTH = 512;

interface PersonRows {
  /** The person's first spelling. */
  readonly name: string;
  /** Matrix rows, by face id. */
  readonly rows: Map<string, number>;
}

interface Namespace {
  /** Created with the first face. */
  matrix?: Matrix;
  /** By row. Each name is spelt as in the file. A face's name and id take up to about 700 bytes of heap. */
  readonly labels: { readonly name: string; readonly id: string; readonly person: PersonRows }[];
  /** By `nameKey`. */
  readonly people: Map<string, PersonRows>;
}

/** A gallery file's state in memory: the result of applying its entries in order. */
export class Contents {
  model: ModelIdentity | undefined;
  #faces = 0;
  #replacedFaces = 0;
  /** The sum of the faces' checksums. It is computed on first use, so that opening does not pay for it. */
  #checksum: number | undefined;
  readonly #namespaces = new Map<string, Namespace>();
  #salt = newSalt();
  /** By digest. */
  #removedAt = new Map<string, number>();

  /** The number of faces. */
  get size(): number {
    return this.#faces;
  }

  /** Whether most of the file is faces that were replaced since. */
  get needsCompaction(): boolean {
    return this.#replacedFaces > Math.max(this.#faces, FACES_PER_ENTRY);
  }

  /** Depends only on the faces, so a copy, a rewrite or a repeated add leaves it as it is. */
  get version(): string {
    if (this.#checksum === undefined) {
      this.#checksum = 0;
      for (const [namespace, { matrix, labels }] of this.#namespaces) {
        for (const [row, label] of labels.entries())
          this.#checksum += checksumOf(namespace, label, matrix!.row(row));
      }
    }
    return `${this.#faces}-${this.#checksum.toString(16)}`;
  }

  apply(entry: Entry): void {
    if ("model" in entry) this.model ??= entry.model;
    else if ("removed" in entry) [this.#salt, this.#removedAt] = [entry.salt, new Map(entry.removed)];
    else {
      const space = getOrCreate(this.#namespaces, entry.namespace, () => ({ labels: [], people: new Map() }));
      for (const face of entry.faces) this.#put(entry.namespace, space, face);
    }
  }

  #put(namespace: string, space: Namespace, { name, id, embedding }: StoredFace): void {
    const { labels, people } = space;
    const matrix = (space.matrix ??= new Matrix(embedding.length));
    const person = getOrCreate(people, nameKey(name), () => ({ name, rows: new Map<string, number>() }));
    // In version 1, two spellings may each have a face with one id. Both stay.
    const sameId = labels[person.rows.get(id) ?? labels.length];
    const slot = sameId && sameId.name !== name ? `${id}\n${name}` : id;
    const known = person.rows.get(slot);
    if (this.#checksum !== undefined) {
      if (known !== undefined) this.#checksum -= checksumOf(namespace, { name, id }, matrix.row(known));
      this.#checksum += checksumOf(namespace, { name, id }, embedding);
    }
    matrix.set(known ?? labels.length, embedding);
    if (known === undefined) {
      person.rows.set(slot, labels.length);
      labels.push({ name, id, person });
      this.#faces++;
    } else {
      this.#replacedFaces++;
    }
  }

  /**
   * Returns the entry that adds these faces, with each person's existing spelling. Throws if it could not be read
   * back.
   */
  additionOf(namespace: string, given: readonly StoredFace[]): Addition {
    const space = this.#namespaces.get(namespace);
    const spellings = new Map<string, string>();
    let added = 0;
    const faces = given.map(({ name, id, embedding }) => {
      this.#checkEmbedding(embedding);
      const key = nameKey(name);
      const person = space?.people.get(key);
      const replaced = space?.labels[person?.rows.get(id) ?? space.labels.length];
      if (!replaced) added++;
      return { name: (replaced ?? person)?.name ?? getOrCreate(spellings, key, () => name), id, embedding };
    });
    const stride = strideOf(this.model?.probe.length ?? 0);
    const limit = Math.floor(MAX_FACES * Math.min(1, FULL_WIDTH / stride));
    if (this.#faces + added > limit) {
      throw new TensorlaneError(
        "too_large",
        `A gallery file holds ${limit.toLocaleString("en")} faces of this model. For more, use a gallery in PostgreSQL.`,
      );
    }
    return { namespace, faces };
  }

  /** When the person was last removed. */
  lastRemoval(namespace: string, name: string): number | undefined {
    return this.#removedAt.get(digestOf(this.#salt, namespace, name));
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
    return this.search(namespace, embedding, 1)[0];
  }

  search(namespace: string, embedding: Float32Array, k: number): Match[] {
    const { matrix, labels, people } = this.#namespaces.get(namespace) ?? {};
    if (!matrix || !labels || !people) return [];
    this.#checkEmbedding(embedding);
    const rowsOfOwner = (row: number): Iterable<number> => labels[row]!.person.rows.values();
    // Rounding can put a face a little over 1 from itself, or a little nearer than the one before it.
    let similarity = 1;
    return matrix.bestRows(embedding, labels.length, Math.min(k, people.size), rowsOfOwner).map((row) => {
      similarity = Math.max(-1, Math.min(similarity, dot(matrix.row(row), embedding)));
      return { name: labels[row]!.person.name, similarity };
    });
  }

  count(namespace: string): number | undefined {
    return this.#namespaces.get(namespace)?.labels.length;
  }

  people(namespace: string, only?: string): Person[] {
    const people = this.#namespaces.get(namespace)?.people ?? new Map<string, PersonRows>();
    const persons = only === undefined ? [...people.values()] : [people.get(nameKey(only)) ?? []].flat();
    const counts = new Map(persons.map(({ name, rows }) => [name, rows.size]));
    return inCodePointOrder(counts.keys()).map((name) => ({ name, faces: counts.get(name)! }));
  }

  namespaces(): string[] {
    return inCodePointOrder(this.#namespaces.keys());
  }

  /** Yields the entries of a compacted file, optionally with one person removed. */
  *entries(removal?: {
    readonly namespace: string;
    readonly name: string;
    readonly time: number;
  }): Generator<Entry> {
    if (this.model) yield { model: this.model };
    const removedAt = new Map(this.#removedAt);
    if (removal) removedAt.set(digestOf(this.#salt, removal.namespace, removal.name), removal.time);
    if (removedAt.size > 0) yield { salt: this.#salt, removed: [...removedAt] };
    const removed = removal && this.#namespaces.get(removal.namespace)?.people.get(nameKey(removal.name));
    for (const [namespace, { matrix, labels }] of this.#namespaces) {
      // An empty namespace has an entry too.
      for (let start = 0; start === 0 || start < labels.length; start += FACES_PER_ENTRY) {
        const faces = labels
          .slice(start, start + FACES_PER_ENTRY)
          .flatMap(({ name, id, person }, index) =>
            person === removed ? [] : { name, id, embedding: matrix!.row(start + index) },
          );
        yield { namespace, faces };
      }
    }
  }
}

/** Under 2^32, so the sum over a full gallery is exact. */
function checksumOf(
  namespace: string,
  { name, id }: Omit<StoredFace, "embedding">,
  row: Float32Array,
): number {
  // A CRC is linear, so two names that swap faces could leave a sum of plain ones as it was.
  const crc = crc32(row, crc32(`${namespace}\n${name}\n${id}`));
  return Math.imul(crc ^ (crc >>> 16), 0x85ebca6b) >>> 0;
}
