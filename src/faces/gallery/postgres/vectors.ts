/** Nearest-neighbour search with pgvector, and its encoding of vectors. */
import { createHash } from "node:crypto";
import type { Match } from "../gallery.js";
import type { Query } from "./database.js";

export interface Search {
  /** A namespace with no more faces than this is searched exactly. */
  readonly exactUpTo: number;
  /** How many candidates the index keeps: pgvector's `hnsw.ef_search`, from 1 to 1000. */
  readonly candidates: number;
}

/** Up to this size, a scan costs about as much as a search of the index, or less. */
export const DEFAULT_SEARCH: Search = { exactUpTo: 50_000, candidates: 400 };

const BEYOND = "SELECT FROM tensorlane.faces WHERE namespace = $1 ORDER BY name OFFSET $2 LIMIT 1";
/** `<#>` is the inner product, negated. Rounding can take it a little past 1. */
const FACES = `
  SELECT name, greatest(-1, least(1, -(embedding <#> $2))) AS similarity
  FROM tensorlane.faces WHERE namespace = $1`;
/** The index serves only an order by its own operator. */
const INDEXED = `${FACES} ORDER BY embedding <-> $2 LIMIT 1`;
const EXACT = `${FACES} ORDER BY similarity DESC, name LIMIT 1`;

const peopleAmong = (faces: string): string => `
  SELECT name, max(similarity) AS similarity FROM (${faces}) AS faces GROUP BY name ORDER BY 2 DESC, name LIMIT $3`;
const INDEXED_PEOPLE = peopleAmong(`${FACES} ORDER BY embedding <-> $2 LIMIT $4`);
const EXACT_PEOPLE = peopleAmong(FACES);

/**
 * The index covers every namespace, and removed faces until a vacuum. Those are filtered out after it has picked its
 * candidates. Any candidate that remains is nearer than those it skipped. If none remains, this falls back to a scan.
 */
export async function findNearest(
  query: Query,
  namespace: string,
  embedding: Float32Array,
  search: Search,
): Promise<Match | undefined> {
  const values = [namespace, toVector(embedding)];
  const [found] = (await prepareIndex(query, namespace, search)) ? await query<Match>(INDEXED, values) : [];
  return found ?? (await query<Match>(EXACT, values))[0];
}

/** As `findNearest`, and also falls back to a scan if the index's candidates are the faces of fewer than `k` people. */
export async function findPeople(
  query: Query,
  namespace: string,
  embedding: Float32Array,
  k: number,
  search: Search,
): Promise<Match[]> {
  const values = [namespace, toVector(embedding), k];
  const isLarge = await prepareIndex(query, namespace, search);
  const found = isLarge ? await query<Match>(INDEXED_PEOPLE, [...values, search.candidates]) : [];
  return found.length === k ? found : query<Match>(EXACT_PEOPLE, values);
}

/** Returns whether the namespace is large enough to be searched by the index. */
async function prepareIndex(
  query: Query,
  namespace: string,
  { exactUpTo, candidates }: Search,
): Promise<boolean> {
  await query("SELECT set_config('hnsw.ef_search', $1, true)", [candidates]);
  return (await query(BEYOND, [namespace, exactUpTo])).length > 0;
}

/** pgvector's binary form: exact, quick to read, and never quoted by the server in an error. */
export function toVector(embedding: Float32Array): Buffer {
  const bytes = Buffer.alloc(4 + embedding.byteLength);
  bytes.writeUInt16BE(embedding.length);
  embedding.forEach((value, index) => bytes.writeFloatBE(value, 4 + 4 * index));
  return bytes;
}

export function fromVector(bytes: Buffer): Float32Array {
  return Float32Array.from({ length: bytes.readUInt16BE() }, (_, index) => bytes.readFloatBE(4 + 4 * index));
}

/**
 * Adds a little noise to an embedding, always the same for one key. Cosines change by about a millionth. Without it,
 * many exact copies in an HNSW index link only to each other, and trap the searches that reach them.
 */
export function nudge(embedding: Float32Array, key: readonly string[]): Float32Array {
  const noise = createHash("shake128", { outputLength: embedding.length })
    .update(JSON.stringify(key))
    .digest();
  return embedding.map((value, index) => value + noise.readInt8(index) * 1e-8);
}
