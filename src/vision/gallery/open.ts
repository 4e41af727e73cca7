import type { ResourceContext } from "../../pipeline/resource.js";
import { checkOptionNames } from "../../util/option-names.js";
import type { FaceDetector, FaceEmbedder } from "../face.js";
import type { Gallery, Roster } from "./gallery.js";
import { locate } from "./location.js";
import { markOf } from "./mark.js";
import { readOnlyGallery, readOnlyRoster } from "./read-only.js";
import { storedGallery, storedRoster } from "./stored.js";

export interface GalleryOptions {
  /** The `infer` that a resource's factory receives. */
  readonly infer: ResourceContext["infer"];
  readonly detector: FaceDetector;
  /** The one that the pipeline uses: embeddings of two models cannot be compared. */
  readonly embedder: FaceEmbedder;
  /** Starts a gallery that does not exist. It refuses to `match` until its first face is added. Default: false. */
  readonly create?: boolean;
  /** The lowest cosine that is a match. Default: the embedder's. */
  readonly threshold?: number;
  /** Told of each photo in a folder that was skipped or took a guess. Default: a process warning, on stderr. */
  readonly onWarning?: (message: string) => void;
}

/**
 * Opens a gallery file, a postgres:// URL, or a folder with a folder for each person, which is read-only.
 * With `undefined`, the gallery is empty and every match is null.
 */
export function openGallery(location: unknown, options: GalleryOptions): Promise<Gallery>;
/** Without models, its people can be listed and removed. */
export function openGallery(location: unknown): Promise<Roster>;
export async function openGallery(location: unknown, options?: GalleryOptions): Promise<Roster> {
  checkOptionNames("openGallery", options ?? {}, [
    "infer",
    "detector",
    "embedder",
    "create",
    "threshold",
    "onWarning",
  ]);
  const place = await locate(location);
  if (!options) {
    if (place?.kind !== "store") return readOnlyRoster(place, warnOnStderr);
    return storedRoster(await place.open({ create: false }));
  }

  const { create = false, threshold = options.embedder.threshold, onWarning = warnOnStderr } = options;
  if (place?.kind !== "store") return readOnlyGallery(place, { ...options, threshold, onWarning });
  const store = await place.open({ create });
  try {
    return await storedGallery(store, { title: place.title, mark: await markOf(options), threshold, create });
  } catch (error) {
    await store.close();
    throw error;
  }
}

function warnOnStderr(message: string): void {
  process.emitWarning(message, "GalleryWarning");
}
