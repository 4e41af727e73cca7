/**
 * Wraps a gallery for one job. Its adds default to the run's submission time, and in a bulk job its reads report the
 * gallery's version, so that stale results can be detected.
 */
import { isPlainObject } from "../../core/util/objects.js";
import { VERSIONING, type Versioning } from "../../pipeline/resource.js";
import type { Gallery, MatchOptions, Roster } from "./gallery.js";
import { checkedName, nameKey, namespaceOf } from "./names.js";

/** A key in `match`'s options, so that a store can report its version from a read that it makes anyway. */
const ON_READ = Symbol("onRead");

/** Registered, since `removePerson` may come from another copy of this package than the worker does. */
const RUN_ID = Symbol.for("tensorlane.runId");

type OnRead = (version: string) => void;

export type VersionedGallery = Required<Gallery> & { readonly [VERSIONING]: Versioning<Gallery> };

export function onReadOf(options: MatchOptions | undefined): OnRead | undefined {
  return (options as { [ON_READ]?: OnRead } | undefined)?.[ON_READ];
}

/** The id of the run that this gallery was wrapped for. */
export function runOf(gallery: Roster): string | undefined {
  return (gallery as { [RUN_ID]?: string })[RUN_ID];
}

export function versionOf(gallery: VersionedGallery): Promise<string> {
  return gallery[VERSIONING].version();
}

/** The gallery's `match`, `search` and `scope` must call `onReadOf` their options. */
export function versioned(gallery: Required<Gallery>, version: () => Promise<string>): VersionedGallery {
  const versioning: Versioning<Gallery> = {
    version,
    // `outer` may be a user's wrapper around the gallery, so each call goes through it.
    track(outer, { runId, submittedAt, onRead }) {
      const reads = onRead && reportedReads(outer, version, onRead);
      return overlaid(outer, { ...datedWrites(outer, submittedAt), ...reads, [RUN_ID]: runId });
    },
  };
  return Object.assign(gallery, { [VERSIONING]: versioning });
}

/**
 * Overlays `own` on `outer`. Other properties are read from and written to `outer`, since a user may keep state on it.
 */
function overlaid(outer: Gallery, own: Readonly<Record<PropertyKey, unknown>>): Gallery {
  // A proxy cannot override the properties of a frozen target.
  const target: Gallery = Object.isFrozen(outer) ? ({ __proto__: outer, ...outer } as Gallery) : outer;
  return new Proxy(target, {
    get(_, key) {
      if (Object.hasOwn(own, key)) return own[key];
      const value: unknown = Reflect.get(outer, key);
      // A class's private fields cannot be reached through a proxy.
      const isOfClass = typeof value === "function" && key !== "constructor" && !Object.hasOwn(outer, key);
      return isOfClass ? value.bind(outer) : value;
    },
    set: (_, key, value) => Reflect.set(outer, key, value),
  });
}

function datedWrites(outer: Gallery, runSubmittedAt: number): Pick<Gallery, "add" | "remove"> {
  // A job that removes a person in order to replace their faces must not be refused for that.
  const removedAt = new Map<string, number>();
  const keyOf = (name: string, namespace: string): string => `${namespace}\n${nameKey(name)}`;
  return {
    async add(faces, options = {}) {
      const namespace = namespaceOf(options);
      const { submittedAt = runSubmittedAt } = options;
      if (removedAt.size === 0) return outer.add(faces, { ...options, submittedAt });
      const dated = faces.map((face) => ({
        ...face,
        submittedAt: Math.max(
          submittedAt,
          removedAt.get(keyOf(checkedName(face.name), namespace)) ?? submittedAt,
        ),
      }));
      // The fallback, for a wrapper that rebuilds the faces and drops their times.
      const earliest = dated.reduce((time, face) => Math.min(time, face.submittedAt), Date.now());
      return outer.add(dated, { ...options, submittedAt: earliest });
    },
    async remove(name, options) {
      const faces = await outer.remove(name, options);
      removedAt.set(keyOf(name, namespaceOf(options)), Date.now());
      return faces;
    },
  };
}

function reportedReads(
  outer: Gallery,
  version: () => Promise<string>,
  onRead: OnRead,
): Pick<Gallery, "match" | "search" | "scope" | "list" | "namespaces"> {
  const tracked = async <Options extends MatchOptions, T>(
    options: Options,
    call: (options: Options) => Promise<T>,
  ): Promise<T> => {
    let read: string | undefined;
    const tracking = { ...options, [ON_READ]: (version: string) => (read = version) };
    const result = await call(isPlainObject(options) ? tracking : options);
    // A wrapper may not pass its options on.
    onRead(read ?? (await version()));
    return result;
  };
  const [search, scope] = [outer.search?.bind(outer), outer.scope?.bind(outer)];
  return {
    match: (embedding, options = {}) => tracked(options, (given) => outer.match(embedding, given)),
    search: search && ((embedding, options) => tracked(options, (given) => search(embedding, given))),
    scope: scope && ((options = {}) => tracked(options, scope)),
    async *list(options) {
      // An enrolment looks its own name up, and is not made stale by the next one.
      if (options?.name === undefined) onRead(await version());
      yield* outer.list(options);
    },
    async namespaces() {
      onRead(await version());
      return outer.namespaces();
    },
  };
}
