import { OncePerKey } from "../../core/util/async.js";
import { checkOptionNames } from "../../core/util/option-names.js";
import type { ResourceContext } from "../../pipeline/resource.js";
import type { FaceDetector, FaceEmbedder } from "../face.js";
import { readOnlyGallery, readOnlyRoster } from "./folder.js";
import type { Gallery, InNamespace, Roster } from "./gallery.js";
import { isPathResolver, type PathResolver, readOnlyError, resolveLocation } from "./location.js";
import { modelInUse } from "./model-check.js";
import { namespaceOf } from "./names.js";
import { thresholdFor } from "./scope.js";
import { storedGallery, storedRoster } from "./stored.js";
import { type VersionedGallery, versioned, versionOf } from "./versioned.js";

/** The models and settings with which `openGallery` opens a gallery for matching and adding. */
export interface GalleryOptions {
  /** The `infer` that a resource's factory receives. */
  readonly infer: ResourceContext["infer"];
  /** Finds the faces in a folder gallery's photos. */
  readonly detector: FaceDetector;
  /** The embedder that the pipeline uses. Embeddings of different models cannot be compared. */
  readonly embedder: FaceEmbedder;
  /** Creates the gallery if it does not exist. It refuses to `match` until it has a namespace. Default: false. */
  readonly create?: boolean;
  /** The lowest cosine that is a match. Default: the embedder's, raised for the number of faces searched. */
  readonly threshold?: number;
  /**
   * Called for each photo in a folder that was skipped, or whose face was guessed. Default: a process warning, on
   * stderr.
   */
  readonly onWarning?: (message: string) => void;
}

/**
 * Opens a gallery: a file, a postgres:// URL, or a read-only folder with a subfolder of photos for each person. With
 * `undefined`, the gallery is empty and every match is null. A location with no gallery, or with one that another
 * model made, is `invalid_config`.
 *
 * @example
 * ```ts
 * const gallery = resource({
 *   create: ({ infer }) => openGallery("people.gallery", { detector: yunet, embedder: sface, infer }),
 *   dispose: (gallery) => gallery.close(),
 * });
 * ```
 */
export function openGallery(
  location: unknown,
  options: GalleryOptions,
): Promise<Gallery & Required<Pick<Gallery, "search">>>;
/**
 * Opens a gallery without loading any model, to list and remove its people.
 *
 * @example
 * ```ts
 * const gallery = await openGallery("people.gallery");
 * for await (const { name, faces } of gallery.list()) console.log(name, faces);
 * await gallery.close();
 * ```
 */
export function openGallery(location: unknown): Promise<Roster>;
export async function openGallery(location: unknown, options?: GalleryOptions): Promise<Roster> {
  if (options) {
    checkOptionNames("openGallery", options, [
      "infer",
      "detector",
      "embedder",
      "create",
      "threshold",
      "onWarning",
    ]);
    return openWithModels(location, options);
  }
  const place = await resolveLocation(location);
  if (place?.kind !== "store") return readOnlyRoster(place, warnOnStderr);
  return storedRoster(await place.open({ create: false }));
}

async function openWithModels(location: unknown, options: GalleryOptions): Promise<VersionedGallery> {
  const place = await resolveLocation(location);
  const { create = false, onWarning = warnOnStderr } = options;
  const threshold = (faces: number): number =>
    options.threshold ?? thresholdFor(faces, options.embedder.threshold);
  if (place?.kind !== "store") {
    const gallery = await readOnlyGallery(place, { ...options, threshold, onWarning });
    if (place || !isPathResolver(location)) return gallery;
    return lazyGallery(location, gallery, (path) => openWithModels(path, options));
  }
  const store = await place.open({ create });
  try {
    const { title } = place;
    return await storedGallery(store, { title, ...(await modelInUse(title, options)), threshold, create });
  } catch (error) {
    await store.close();
    throw error;
  }
}

/** Creates a gallery file or PostgreSQL schema if there is none, and an empty namespace in it. Safe to repeat. */
export async function createGallery(location: unknown, options: InNamespace = {}): Promise<void> {
  const namespace = namespaceOf(options);
  checkOptionNames("createGallery", options, ["namespace"]);
  const place = await resolveLocation(location);
  if (place?.kind !== "store") throw readOnlyError(place);
  const store = await place.open({ create: true });
  await store.createNamespace(namespace).finally(() => store.close());
}

function warnOnStderr(message: string): void {
  process.emitWarning(message, "GalleryWarning");
}

/** Acts as `empty` until `resolvePath` returns a path, and as the gallery there from then on. */
function lazyGallery(
  resolvePath: PathResolver,
  empty: VersionedGallery,
  open: (path: string) => Promise<VersionedGallery>,
): VersionedGallery {
  const opened = new OncePerKey<string, VersionedGallery>();
  let path: string | undefined;
  const current = async (): Promise<VersionedGallery> => {
    const found = (path ??= resolvePath());
    return found === undefined ? empty : opened.get(found, () => open(found));
  };
  const gallery: Required<Gallery> = {
    match: async (embedding, options) => (await current()).match(embedding, options),
    search: async (embedding, options) => (await current()).search(embedding, options),
    scope: async (options) => (await current()).scope(options),
    add: async (faces, options) => (await current()).add(faces, options),
    remove: async (name, options) => (await current()).remove(name, options),
    namespaces: async () => (await current()).namespaces(),
    async *list(options) {
      yield* (await current()).list(options);
    },
    async close() {
      for (const each of await opened.values()) await each.close();
    },
  };
  return versioned(gallery, async () => versionOf(await current()));
}
