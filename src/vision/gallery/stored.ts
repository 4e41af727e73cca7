/** A gallery in a file or a database. */
import { invalidConfig, invalidInput } from "../../errors.js";
import { bytesOf } from "../../tensor/bytes.js";
import { sha256Hex } from "../../util/hash.js";
import { dot } from "../embedding.js";
import type { Gallery, NewFace, Roster } from "./gallery.js";
import { checkSameModel } from "./mark.js";
import { checkedId, checkedName, namespaceOf } from "./names.js";
import type { GalleryStore, ModelMark, StoredFace } from "./store.js";
import { onReadOf, versioned } from "./versioned.js";

export interface StoredOptions {
  readonly title: string;
  /** That of the model in use. */
  readonly mark: ModelMark;
  readonly threshold: number;
  /** Whether it may still be waiting for its first face. */
  readonly create: boolean;
}

/** Far above the rounding of FP16. */
const LENGTH_TOLERANCE = 0.01;

export function storedRoster(store: GalleryStore): Roster {
  return {
    async *list(options) {
      yield* store.people(namespaceOf(options));
    },
    namespaces: () => store.namespaces(),
    remove: async (name, options) => store.remove(namespaceOf(options), checkedName(name)),
    close: () => store.close(),
  };
}

export async function storedGallery(store: GalleryStore, options: StoredOptions): Promise<Gallery> {
  const { title, mark, threshold, create } = options;
  const check = (recorded: ModelMark | undefined): void => {
    if (recorded) return checkSameModel(title, recorded, mark);
    // A slip in the path must not make a stranger of everybody.
    throw invalidConfig(
      `${title} is new: no face has ever been added to it. Check its location, or add somebody with ` +
        "`tensorlane gallery add` or the pipeline enrol.",
    );
  };
  const atOpening = await store.model();
  if (atOpening || !create) check(atOpening);

  // Each call reads the mark again, since another process may have started or replaced the gallery.
  const gallery: Gallery = {
    ...storedRoster(store),
    async match(embedding, where) {
      const namespace = namespaceOf(where);
      checkEmbedding(embedding, mark);
      const onRead = onReadOf(where);
      // Read before the search, so that a face added in between makes the result look stale, never fresh.
      const state = onRead && (await store.state());
      if (state) onRead(state.version);
      check(state ? state.model : await store.model());
      const best = await store.nearest(namespace, embedding);
      if (!best || !(best.similarity >= (where?.threshold ?? threshold))) return null;
      return { name: best.name, similarity: Math.min(1, best.similarity) };
    },
    async add(faces, where) {
      const namespace = namespaceOf(where);
      const stored = faces.map((face) => toStored(face, mark));
      if (stored.length === 0) return;
      check((await store.model()) ?? (await store.claimModel(mark)));
      await store.add(namespace, stored);
    },
  };
  return versioned(gallery, async () => (await store.state()).version);
}

function toStored({ name, id, embedding }: NewFace, mark: ModelMark): StoredFace {
  checkEmbedding(embedding, mark);
  return {
    name: checkedName(name),
    id: id === undefined ? sha256Hex(bytesOf(embedding)) : checkedId(id),
    embedding,
  };
}

function checkEmbedding(embedding: unknown, { name, probe }: ModelMark): void {
  const fits = embedding instanceof Float32Array && embedding.length === probe.length;
  if (fits && Math.abs(Math.sqrt(dot(embedding, embedding)) - 1) <= LENGTH_TOLERANCE) return;
  throw invalidInput(
    `An embedding of "${name}" is a Float32Array of ${probe.length} values, scaled to length 1. Use the embedder's embedding().`,
  );
}
