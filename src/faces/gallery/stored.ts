/** A `Gallery` over a `GalleryStore`. It adds the validation, model check and threshold that every store needs. */
import { invalidConfig, invalidInput } from "../../core/errors.js";
import { bytesOf } from "../../core/tensor/bytes.js";
import { sha256Hex } from "../../core/util/hash.js";
import { dot } from "../embedding.js";
import {
  checkedK,
  type Gallery,
  type MatchOptions,
  type NewFace,
  type Roster,
  type Scope,
} from "./gallery.js";
import { checkSameModel, type ModelInUse } from "./model-check.js";
import { checkedId, checkedLookupName, checkedName, namespaceOf } from "./names.js";
import { checkNamespace } from "./scope.js";
import { type GalleryStore, type ModelIdentity, type StoredFace, waitForClockMargin } from "./store.js";
import { onReadOf, type VersionedGallery, versioned } from "./versioned.js";

export interface StoredOptions extends ModelInUse {
  readonly title: string;
  /** The default threshold for a namespace of this many faces. */
  readonly threshold: (faces: number) => number;
  /** Whether the gallery may still have no namespace when it is opened. */
  readonly create: boolean;
}

/** Far above the rounding of FP16. */
const LENGTH_TOLERANCE = 0.01;

export function storedRoster(store: GalleryStore): Roster {
  return {
    async *list(options) {
      yield* store.people(
        namespaceOf(options),
        options?.name === undefined ? undefined : checkedLookupName(options.name),
      );
    },
    namespaces: () => store.namespaces(),
    async remove(name, options) {
      const faces = await store.remove(namespaceOf(options), checkedLookupName(name));
      await waitForClockMargin();
      return faces;
    },
    close: () => store.close(),
  };
}

export async function storedGallery(store: GalleryStore, options: StoredOptions): Promise<VersionedGallery> {
  const { title, identity, recheck, threshold, create } = options;
  const check = async (recorded: ModelIdentity | undefined): Promise<void> => {
    if (recorded) return checkSameModel(title, recorded, identity);
    if ((await store.namespaces()).length > 0) return;
    // A wrong gallery path is an error, so that it cannot look like no match.
    throw invalidConfig(
      `${title} is new: no face has ever been added to it. Check its location, add somebody with ` +
        "`tensorlane gallery add` or the pipeline enrol, or start it empty with `tensorlane gallery create`.",
    );
  };
  const atOpening = await store.model();
  if (atOpening || !create) await check(atOpening);

  // Each call reads the recorded model again, since another process may have created or replaced the gallery.
  const beginRead = async (where: MatchOptions | undefined): Promise<void> => {
    const onRead = onReadOf(where);
    // Read before the search, so that a face added in between makes the result look stale, never fresh.
    const state = onRead && (await store.state());
    if (state) onRead(state.version);
    await check(state ? state.model : await store.model());
  };
  const measure = async (where: MatchOptions | undefined): Promise<Scope> => {
    const namespace = namespaceOf(where);
    const faces = await store.count(namespace);
    if (faces === undefined) checkNamespace(namespace, await store.namespaces());
    return { namespace, faces: faces ?? 0, threshold: where?.threshold ?? threshold(faces ?? 0) };
  };
  const gallery: Required<Gallery> = {
    ...storedRoster(store),
    async scope(where) {
      await beginRead(where);
      return measure(where);
    },
    async match(embedding, where) {
      const namespace = namespaceOf(where);
      checkEmbedding(embedding, identity);
      await recheck();
      await beginRead(where);
      const best = where?.faces === 0 ? undefined : await store.nearest(namespace, embedding);
      // With no result, `measure` checks that the namespace exists.
      const lowest = (best && where?.threshold) ?? (await measure(where)).threshold;
      if (!best || !(best.similarity >= lowest)) return null;
      return { name: best.name, similarity: Math.min(1, best.similarity) };
    },
    async search(embedding, where) {
      const [k, namespace] = [checkedK(where), namespaceOf(where)];
      checkEmbedding(embedding, identity);
      await recheck();
      await beginRead(where);
      const found = where.faces === 0 ? [] : await store.search(namespace, embedding, k);
      if (found.length === 0) await measure(where);
      return found.filter(({ similarity }) => similarity >= (where.threshold ?? -1));
    },
    async add(faces, where) {
      const namespace = namespaceOf(where);
      const stored = faces.map((face) => toStored(face, identity));
      if (stored.length === 0) return;
      await recheck();
      await check((await store.model()) ?? (await store.claimModel(identity)));
      await store.add(namespace, stored, where?.submittedAt);
    },
  };
  return versioned(gallery, async () => (await store.state()).version);
}

function toStored({ name, id, embedding, submittedAt }: NewFace, identity: ModelIdentity): StoredFace {
  checkEmbedding(embedding, identity);
  return {
    name: checkedName(name),
    id: id === undefined ? sha256Hex(bytesOf(embedding)) : checkedId(id),
    embedding,
    submittedAt,
  };
}

function checkEmbedding(embedding: unknown, { name, probe }: ModelIdentity): void {
  const fits = embedding instanceof Float32Array && embedding.length === probe.length;
  if (fits && Math.abs(Math.sqrt(dot(embedding, embedding)) - 1) <= LENGTH_TOLERANCE) return;
  throw invalidInput(
    `An embedding of "${name}" is a Float32Array of ${probe.length} values, scaled to length 1. Use the embedder's embedding().`,
  );
}
