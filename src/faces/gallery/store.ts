/** The interface of a gallery's store, and the rule that every store applies to a person who was removed. */
import { createHmac, randomBytes } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import { ErasingError } from "../../engine/errors.js";
import type { Match, Person } from "./gallery.js";
import { nameKey } from "./names.js";

export interface StoredFace {
  readonly name: string;
  /** Unique among one person's faces in a namespace. Adding it again replaces the face, so a repeat is harmless. */
  readonly id: string;
  /** A unit vector. */
  readonly embedding: Float32Array;
  /** Overrides the `submittedAt` of `add`. It is not stored. */
  readonly submittedAt?: number;
}

/** Identifies an embedding model. Its name and shape are not enough, since two sets of weights can share both. */
export interface ModelIdentity {
  readonly name: string;
  /** The model's embedding of a fixed picture that shows nobody. */
  readonly probe: Float32Array;
}

export interface GalleryState {
  readonly model: ModelIdentity | undefined;
  readonly version: string;
}

/**
 * Where a gallery keeps faces: see file/ and postgres/. Names and namespaces arrive checked and normalised. Names with
 * the same `nameKey` are one person, who keeps their first spelling.
 *
 * Each call sees every write that was acknowledged to any process before it began. An outage is `unavailable`, never
 * an empty result.
 */
export interface GalleryStore {
  /** Undefined until a model is recorded. */
  model(): Promise<ModelIdentity | undefined>;
  /** Like `model`, and as cheap, with a version that changes whenever a face is added, replaced or removed. */
  state(): Promise<GalleryState>;
  /** Records the model unless one is already recorded, and returns the recorded one. Call it before the first `add`. */
  claimModel(identity: ModelIdentity): Promise<ModelIdentity>;
  /** Safe to repeat. `add` also creates its namespace, and a namespace is never deleted. */
  createNamespace(namespace: string): Promise<void>;
  /** All or none, and durable once it resolves. With `submittedAt`, see `checkSubmittedAfter`. */
  add(namespace: string, faces: readonly StoredFace[], submittedAt?: number): Promise<void>;
  /** How many faces it has. Undefined if it does not exist. */
  count(namespace: string): Promise<number | undefined>;
  /** The owner of the nearest face, however far. Undefined if the namespace has nobody. */
  nearest(namespace: string, embedding: Float32Array): Promise<Match | undefined>;
  /** The `k` nearest people, however far, best first. */
  search(namespace: string, embedding: Float32Array, k: number): Promise<Match[]>;
  /** In code point order of name. With `name`, only that person. */
  people(namespace: string, name?: string): AsyncIterable<Person>;
  /** In code point order. */
  namespaces(): Promise<string[]>;
  /** Erases a person's name and faces, and records the time even if they have none. Returns the number of faces. */
  remove(namespace: string, name: string): Promise<number>;
  /** Safe to repeat. */
  close(): Promise<void>;
}

/** The possible error of a clock reading, in milliseconds. A file system's clock ticks at least every 10. */
const MARGIN = 25;
const READINGS = 5;

export function newSalt(): string {
  return randomBytes(16).toString("hex");
}

/** A salted hash that identifies a person without storing their name. */
export function digestOf(salt: string, namespace: string, name: string): string {
  return createHmac("sha256", salt)
    .update(`${namespace}\n${nameKey(name)}`)
    .digest("hex")
    .slice(0, 32);
}

/**
 * Throws `conflict` if a face was submitted before its person's last removal. The run then drops its photo and name,
 * and cannot be retried.
 *
 * `submittedAt` is on this process's clock, and `removalOf` on the store's, which `now` reads. Only ages are compared,
 * so the clocks of Redis, workers and store need not agree.
 */
export async function checkSubmittedAfter(
  faces: readonly StoredFace[],
  submittedAt: number | undefined,
  removalOf: (name: string) => number | undefined,
  now: () => Promise<number>,
): Promise<void> {
  // The offset between the clocks is the same for all, so the face that came soonest after its removal decides.
  let lead = Infinity;
  for (const { name, submittedAt: time = submittedAt } of faces) {
    if (time !== undefined) lead = Math.min(lead, time - (removalOf(name) ?? -Infinity));
  }
  if (lead === Infinity) return;
  // A slow reply can only make the submission look older than it is.
  for (let reading = 0; reading < READINGS; reading++) {
    const storeTime = await now();
    if (Date.now() - storeTime + MARGIN < lead) return;
  }
  throw new ErasingError(
    "conflict",
    "This person was removed from the gallery after the enrolment was submitted, or its batch was first started. " +
      "To add them again on purpose, use `tensorlane gallery add`, a new run, or a batch with a new result file.",
  );
}

/** Waits until any new submission is clearly later than the removal. */
export function waitForClockMargin(): Promise<void> {
  return setTimeout(3 * MARGIN);
}
