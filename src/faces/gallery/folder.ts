/** A folder of photos as a read-only gallery, and the empty gallery that is used when none is set. */
import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { invalidConfig, messageOf } from "../../core/errors.js";
import { fsPath, hasEscapedBytes, pathFromBytes, printablePath, realPath } from "../../core/host/files.js";
import { sha256Hex } from "../../core/util/hash.js";
import { isSystemFile } from "../../core/util/system-files.js";
import type { EmbedPhotoOptions } from "../detection/detect.js";
import {
  checkedK,
  type Gallery,
  type InNamespace,
  type MatchOptions,
  nearest,
  type Roster,
  ranked,
  type Scope,
} from "./gallery.js";
import { type FolderLocation, readOnlyError } from "./location.js";
import { modelInUse } from "./model-check.js";
import { DEFAULT_NAMESPACE, inCodePointOrder, nameKey, namespaceOf } from "./names.js";
import { type EmbeddedFace, embedPeople } from "./photos.js";
import { onReadOf, type VersionedGallery, versioned } from "./versioned.js";

export interface FolderOptions extends EmbedPhotoOptions {
  /** The default threshold for this many faces. */
  readonly threshold: (faces: number) => number;
  readonly onWarning: Warn;
}

/** It counts photos, since faces cannot be found without the models. */
export async function readOnlyRoster(folder: FolderLocation | undefined, warn: Warn): Promise<Roster> {
  const people = folder ? await listPeople(folder.path, warn) : [];
  return rosterOf(
    folder,
    people.flatMap(({ name, photos }) => photos.map(() => name)),
  );
}

export async function readOnlyGallery(
  folder: FolderLocation | undefined,
  options: FolderOptions,
): Promise<VersionedGallery> {
  const known = folder ? await embedFolder(folder.path, options) : [];
  const model = folder && (await modelInUse(`The gallery ${folder.path}`, options));
  const names = known.map(({ name }) => name);
  // The version hashes the photos, since their embeddings differ in the low bits between machines.
  const photos = known.map(({ name, id }) => `${name}\n${id}`).sort();
  const version = folder ? sha256Hex(photos.join("\n")).slice(0, 12) : "none";
  const measure = (where: MatchOptions | undefined): Scope => {
    checkDefaultNamespace(folder, where);
    onReadOf(where)?.(version);
    const faces = known.length;
    return { namespace: DEFAULT_NAMESPACE, faces, threshold: where?.threshold ?? options.threshold(faces) };
  };
  const gallery: Required<Gallery> = {
    ...rosterOf(folder, names),
    scope: async (where) => measure(where),
    async match(embedding, where) {
      await model?.recheck();
      return nearest(where?.faces === 0 ? [] : known, embedding, measure(where).threshold);
    },
    async search(embedding, where) {
      const k = checkedK(where);
      await model?.recheck();
      if (measure(where).faces === 0 || where.faces === 0) return [];
      return ranked(known, embedding, where.threshold ?? -1).slice(0, k);
    },
    add: () => Promise.reject(readOnlyError(folder)),
  };
  return versioned(gallery, async () => version);
}

/** `names` has an entry for each face. */
function rosterOf(folder: FolderLocation | undefined, names: readonly string[]): Roster {
  const counts = new Map<string, number>();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  return {
    async *list(where) {
      if (folder) checkDefaultNamespace(folder, where);
      for (const name of inCodePointOrder(counts.keys())) yield { name, faces: counts.get(name) as number };
    },
    namespaces: async () => (folder ? [DEFAULT_NAMESPACE] : []),
    remove: () => Promise.reject(readOnlyError(folder)),
    async close() {},
  };
}

function checkDefaultNamespace(folder: FolderLocation | undefined, where: InNamespace | undefined): void {
  const namespace = namespaceOf(where);
  if (namespace === DEFAULT_NAMESPACE) return;
  throw invalidConfig(
    folder
      ? `The gallery ${folder.path} is a folder of photos, which has no namespaces. Import it with \`tensorlane gallery add\` and --namespace.`
      : `No gallery is set, so there is no namespace "${namespace}". Give --gallery (in code, options.gallery).`,
  );
}

async function embedFolder(path: string, options: FolderOptions): Promise<EmbeddedFace[]> {
  const { onWarning } = options;
  const known: EmbeddedFace[] = [];
  const unusable: string[] = [];
  // A face in a group is compared with one person's only.
  const models = { ...options, threshold: options.threshold(1) };
  const people = await embedPeople(await listPeople(path, onWarning), models, {
    onPerson: (choice, name) => ({ name, ...choice }),
  });
  for (const { name, chosen, warnings } of people) {
    known.push(...chosen);
    if (chosen.length === 0) unusable.push(`The gallery has no usable photo of "${name}".`, ...warnings);
    else for (const warning of warnings) onWarning(warning);
  }
  // Leaving a person out would report them as a stranger in every photo.
  if (unusable.length > 0) {
    const fix = "Add a photo with only that person's face, or remove their folder.";
    throw invalidConfig([...unusable, fix].join("\n"));
  }
  return known;
}

export interface PersonFolder {
  readonly name: string;
  /** Paths, in order of name. */
  readonly photos: readonly string[];
}

type Warn = (message: string) => void;

const LAYOUT = "A gallery has a folder for each person, with their photos in it: gallery/Ada Lovelace/1.jpg.";
const PHOTO_NAME = /\.(jpe?g|jfif|png|webp|gif|tiff?|avif|hei[cf]|bmp)$/i;

/**
 * Returns the people in a gallery folder who have photos, following subfolders and links. Throws if there is nobody.
 */
export async function listPeople(gallery: string, warn: Warn): Promise<PersonFolder[]> {
  const people = new Map<string, { name: string; photos: string[] }>();
  try {
    for (const { name, path, isFolder } of await entriesOf(gallery, warn)) {
      if (!isFolder) {
        if (await isPhoto(path)) warn(`Skipped ${path}: it is in no person's folder.`);
        continue;
      }
      const photos = await photosUnder(path, new Set([await realPath(gallery)]), warn);
      const known = people.get(nameKey(name));
      if (photos.length === 0) warn(`Skipped ${path}: it holds no photo.`);
      else if (known) known.photos = known.photos.concat(photos);
      // macOS can store an accented letter as two characters.
      else people.set(nameKey(name), { name: name.normalize("NFC").trim(), photos });
    }
  } catch (cause) {
    const message = `The gallery ${gallery} cannot be read (${messageOf(cause)}). ${LAYOUT}`;
    throw invalidConfig(message, cause);
  }
  const unnamed = [...people.values()]
    .filter(({ name }) => hasEscapedBytes(name))
    .map(({ name }) => printablePath(name));
  if (unnamed.length > 0) {
    throw invalidConfig(
      `The gallery ${gallery} has folders whose names are not UTF-8, so the people's names cannot be read: ${unnamed.join(", ")}. Rename them, by hand or with convmv.`,
    );
  }
  if (people.size === 0) {
    throw invalidConfig(`The gallery ${gallery} has nobody in it. ${LAYOUT}`);
  }
  return [...people.values()];
}

/** `visited` holds real paths, so that a link back to a folder above ends the walk. */
async function photosUnder(folder: string, visited: Set<string>, warn: Warn): Promise<string[]> {
  const real = await realPath(folder);
  if (visited.has(real)) return [];
  visited.add(real);
  const photos: string[] = [];
  for (const { path, isFolder } of await entriesOf(folder, warn)) {
    if (isFolder) photos.push(...(await photosUnder(path, visited, warn)));
    else if (await isPhoto(path)) photos.push(path);
  }
  return photos;
}

interface Entry {
  readonly name: string;
  readonly path: string;
  readonly isFolder: boolean;
}

async function entriesOf(folder: string, warn: Warn): Promise<Entry[]> {
  const entries: Entry[] = [];
  const names = (await readdir(fsPath(folder), "buffer")).map(pathFromBytes);
  for (const name of names.filter((each) => !isSystemFile(each)).sort()) {
    const path = join(folder, name);
    try {
      const target = await stat(fsPath(path));
      if (target.isDirectory() || target.isFile())
        entries.push({ name, path, isFolder: target.isDirectory() });
    } catch (cause) {
      warn(`Skipped ${path}: ${messageOf(cause)}.`);
    }
  }
  return entries;
}

/** Judges by the extension as well as the content, so that a broken photo is reported rather than ignored. */
export async function isPhoto(path: string): Promise<boolean> {
  if (PHOTO_NAME.test(path)) return true;
  const { fileTypeFromFile } = await import("file-type");
  // The library passes the path to `fs.open`, which accepts bytes too.
  const type = await fileTypeFromFile(fsPath(path) as string).catch(() => undefined);
  return type?.mime.startsWith("image/") ?? false;
}
