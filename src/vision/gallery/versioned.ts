/** Lets a batch's runs record which state of a gallery they read. */
import { VERSIONING, type Versioning } from "../../pipeline/resource.js";
import { isPlainObject } from "../../util/objects.js";
import type { Gallery, MatchOptions } from "./gallery.js";

/** Travels in `match`'s options, so that a store can report its version from a read that it makes anyway. */
const ON_READ = Symbol("onRead");

type OnRead = (version: string) => void;

export function onReadOf(options: MatchOptions | undefined): OnRead | undefined {
  return (options as { [ON_READ]?: OnRead } | undefined)?.[ON_READ];
}

/** The gallery's `match` must call `onReadOf` its options. */
export function versioned(gallery: Gallery, version: () => Promise<string>): Gallery {
  // `outer` may be a user's wrapper around the gallery, so each call goes through it.
  const track = (outer: Gallery, onRead: OnRead): Gallery => {
    const reads: Pick<Gallery, "match" | "list" | "namespaces"> = {
      async match(embedding, options = {}) {
        let read: string | undefined;
        const tracking = { ...options, [ON_READ]: (version: string) => (read = version) };
        const match = await outer.match(embedding, isPlainObject(options) ? tracking : options);
        // A wrapper may not pass its options on.
        onRead(read ?? (await version()));
        return match;
      },
      async *list(options) {
        onRead(await version());
        yield* outer.list(options);
      },
      async namespaces() {
        onRead(await version());
        return outer.namespaces();
      },
    };
    return { __proto__: outer, ...outer, ...reads } as Gallery;
  };
  return Object.assign(gallery, { [VERSIONING]: { version, track } satisfies Versioning<Gallery> });
}
