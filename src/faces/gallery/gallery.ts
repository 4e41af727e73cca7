import { invalidInput } from "../../core/errors.js";
import { dot } from "../embedding.js";

/** The person whom a face matched. */
export interface Match {
  /** The person's name, as the gallery spells it. */
  readonly name: string;
  /** The cosine similarity to that person's nearest face, from -1 to 1. */
  readonly similarity: number;
}

/** A person in a gallery. */
export interface Person {
  /** The spelling under which the person was first added. */
  readonly name: string;
  /** How many faces are stored. */
  readonly faces: number;
}

/** A face to add to a gallery. */
export interface NewFace extends KnownFace {
  /** Adding a face with the same person and id replaces it. Default: the embedding's hash. */
  readonly id?: string;
  /** @internal Overrides that of `AddOptions`. */
  readonly submittedAt?: number;
}

export interface InNamespace {
  /** Each namespace has its own people. Default: `"default"`. */
  readonly namespace?: string;
}

export interface MatchOptions extends InNamespace {
  /** The lowest cosine that is a match. Default: the gallery's, which rises with the namespace's size. */
  readonly threshold?: number;
  /** The `faces` of a `Scope`. With 0 nobody matches, even if somebody has been added since. */
  readonly faces?: number;
}

export interface SearchOptions extends MatchOptions {
  /** The most people to return, from 1 to 100. */
  readonly k: number;
  /** Leaves out the people whose cosine is lower. Default: none. */
  readonly threshold?: number;
}

export interface ListOptions extends InNamespace {
  /** Lists only this person, however the name is spelt. A custom gallery may ignore it. */
  readonly name?: string;
}

export interface AddOptions extends InNamespace {
  /**
   * When the faces were submitted, in milliseconds since the epoch. Adding a person who was removed since then is a
   * `conflict`, and a custom gallery should refuse it too.
   *
   * In a step it defaults to the run's time, but only if the gallery is a resource's value or is spread into one.
   * Otherwise pass `ctx.submittedAt`.
   */
  readonly submittedAt?: number;
}

/** What a search of a gallery covers. `scopeOf` returns it, and `match` accepts it as its options. */
export interface Scope {
  /** The namespace that is searched. */
  readonly namespace: string;
  /** How many faces the namespace has. */
  readonly faces: number;
  /** The lowest cosine that is a match. */
  readonly threshold: number;
}

/** The part of a gallery that needs no models: listing and removing people. `openGallery(location)` returns it. */
export interface Roster {
  /** Lists a namespace's people, in code point order of name. */
  list(options?: ListOptions): AsyncIterable<Person>;
  /** Returns the namespaces that exist, including empty ones. */
  namespaces(): Promise<string[]>;
  /**
   * Erases a person, and returns the number of their faces, or 0 for an unknown name. It erases no runs:
   * `removePerson` does.
   *
   * To replace a person's faces, remove and add them in one step. If `submittedAt` has no default there, pass
   * `Date.now()`. Another removal does not stop such a step.
   */
  remove(name: string, options?: InNamespace): Promise<number>;
  /** Releases the gallery's memory and connections. */
  close(): Promise<void>;
}

/**
 * A store of named face embeddings that can be searched. Get one from `openGallery`, or implement it for your own
 * store.
 */
export interface Gallery extends Roster {
  /**
   * Returns the person nearest to a unit-length embedding, or null if nobody reaches the threshold. An outage throws
   * `unavailable`, and is never null.
   */
  match(embedding: Float32Array, options?: MatchOptions): Promise<Match | null>;
  /**
   * Returns the `k` people nearest to a unit-length embedding, best first and each once. With no `threshold` they may
   * be far from it. A custom gallery needs this only for `review`.
   */
  search?(embedding: Float32Array, options: SearchOptions): Promise<Match[]>;
  /** Stores all of the faces or none. They are durable once it resolves. */
  add(faces: readonly NewFace[], options?: AddOptions): Promise<void>;
  /**
   * Returns what `match` would search with these options. Without it, `scopeOf` counts the faces in `list` for each
   * photo.
   */
  scope?(options?: MatchOptions): Promise<Scope>;
}

export interface KnownFace {
  /** The person's name. */
  readonly name: string;
  /** A unit vector, as the embedder's `embedding` returns it. */
  readonly embedding: Float32Array;
}

const MAX_K = 100;

export function checkedK(options: SearchOptions | undefined): number {
  const k = options?.k;
  if (k !== undefined && Number.isInteger(k) && k >= 1 && k <= MAX_K) return k;
  throw invalidInput(
    `A search needs k, the number of people to return: a whole number from 1 to ${MAX_K}, as in search(embedding, { k: 3 }).`,
  );
}

export function nearest(
  known: readonly KnownFace[],
  embedding: Float32Array,
  threshold: number,
): Match | null {
  return ranked(known, embedding, threshold)[0] ?? null;
}

/** Each person who reaches the threshold, best first. */
export function ranked(known: readonly KnownFace[], embedding: Float32Array, threshold: number): Match[] {
  const best = new Map<string, number>();
  for (const { name, embedding: face } of known) {
    // Rounding can put a face a little over 1 from itself.
    const similarity = Math.max(-1, Math.min(1, dot(face, embedding)));
    if (similarity >= (best.get(name) ?? threshold)) best.set(name, similarity);
  }
  return Array.from(best, ([name, similarity]) => ({ name, similarity })).sort(
    (a, b) => b.similarity - a.similarity,
  );
}
