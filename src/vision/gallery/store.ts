import type { Match, Person } from "./gallery.js";

export type { Person };

export interface StoredFace {
  readonly name: string;
  /** Unique among one person's faces in a namespace. Adding it again replaces the face, so a repeat is harmless. */
  readonly id: string;
  /** Of length 1. */
  readonly embedding: Float32Array;
}

/** What tells one embedding model from another. Two sets of weights can share a name and a shape. */
export interface ModelMark {
  readonly name: string;
  /** The model's embedding of a fixed picture that shows nobody. */
  readonly probe: Float32Array;
}

export interface GalleryState {
  readonly model: ModelMark | undefined;
  readonly version: string;
}

/**
 * Where a gallery keeps faces. Names and namespaces arrive checked and normalised, and are compared exactly.
 * Each call sees what any process had been told was stored, or removed, before it began.
 * An outage is `unavailable`, and never an empty answer.
 */
export interface GalleryStore {
  /** Undefined until a model is recorded. */
  model(): Promise<ModelMark | undefined>;
  /** As `model`, with a version that changes whenever a face is added, replaced or removed. It is as cheap. */
  state(): Promise<GalleryState>;
  /** Records `mark` unless one is recorded, and gives the one that holds. It comes before the first `add`. */
  claimModel(mark: ModelMark): Promise<ModelMark>;
  /** All or none, and durable once it resolves. */
  add(namespace: string, faces: readonly StoredFace[]): Promise<void>;
  /** The owner of the nearest face, however far. Undefined if the namespace has nobody. */
  nearest(namespace: string, embedding: Float32Array): Promise<Match | undefined>;
  /** In code point order of name. */
  people(namespace: string): AsyncIterable<Person>;
  /** Those that have somebody, in code point order. */
  namespaces(): Promise<string[]>;
  /** Erases a person's name and faces, and gives the number of faces. */
  remove(namespace: string, name: string): Promise<number>;
  /** Safe to repeat. */
  close(): Promise<void>;
}
