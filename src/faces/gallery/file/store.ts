/**
 * The `GalleryStore` in a local file. Reads take no lock, so a read-only mount works. A full disk is `unavailable`,
 * and a removal needs room for a copy of the file.
 */
import { resolve } from "node:path";
import pLimit from "p-limit";
import { invalidConfig, messageOf, TensorlaneError } from "../../../core/errors.js";
import type { Match, Person } from "../gallery.js";
import {
  checkSubmittedAfter,
  type GalleryState,
  type GalleryStore,
  type ModelIdentity,
  type StoredFace,
} from "../store.js";
import type { Contents } from "./contents.js";
import { errnoOf, followLinks, TO_READ, withFile } from "./disk.js";
import { LogReader } from "./reader.js";
import { append, createFile, Draft, fileSystemTime, isMissingOrEmpty, rewrite, withLock } from "./writer.js";

const WRITE_ATTEMPTS = 20;
/** System errors that a retry will not fix. */
const MISCONFIGURED = new Set(["EACCES", "EPERM", "EROFS", "EISDIR", "ENOTDIR", "ELOOP", "ENAMETOOLONG"]);

/** Opens the gallery file at `path`. With `create`, creates an empty one if there is none. */
export async function openFileStore(
  path: string,
  { create = false }: { readonly create?: boolean } = {},
): Promise<GalleryStore> {
  const store = new FileStore(resolve(path));
  try {
    await store.open(create);
  } catch (error) {
    if (errnoOf(error) !== "ENOENT") throw toGalleryError(error, "open", path);
    const message = create
      ? `The gallery ${path} cannot be made, since its folder does not exist. Make the folder first.`
      : `There is no gallery at ${path}. Check the path, or make one with "tensorlane gallery add".`;
    throw invalidConfig(message, error);
  }
  return store;
}

class FileStore implements GalleryStore {
  readonly #path: string;
  #reader: LogReader | undefined;
  /**
   * Serialises use of the reader. A write enters only once it has the file lock, so reads do not wait for that lock.
   */
  readonly #readerMutex = pLimit(1);
  readonly #writeMutex = pLimit(1);

  constructor(path: string) {
    this.#path = path;
    this.#reader = new LogReader(path);
  }

  async open(create: boolean): Promise<void> {
    if (create && (await isMissingOrEmpty(this.#path))) await this.#underLock(createFile);
    await this.#current(() => {});
  }

  model(): Promise<ModelIdentity | undefined> {
    return this.#read(({ model }) => structuredClone(model));
  }

  state(): Promise<GalleryState> {
    return this.#read((contents) => ({ model: structuredClone(contents.model), version: contents.version }));
  }

  async claimModel(identity: ModelIdentity): Promise<ModelIdentity> {
    const claim = async (file: string, reader: LogReader): Promise<ModelIdentity | undefined> =>
      structuredClone((await append(file, reader, () => ({ model: identity })))?.model);
    return (await this.model()) ?? this.#write(claim);
  }

  async createNamespace(namespace: string): Promise<void> {
    if ((await this.count(namespace)) !== undefined) return;
    await this.#write((file, reader) => append(file, reader, () => ({ namespace, faces: [] })));
  }

  async add(namespace: string, faces: readonly StoredFace[], submittedAt?: number): Promise<void> {
    if (faces.length === 0) return;
    await this.#write(async (file, reader) => {
      const contents = await append(file, reader, async (before) => {
        const removalOf = (name: string): number | undefined => before.lastRemoval(namespace, name);
        await checkSubmittedAfter(faces, submittedAt, removalOf, () => fileSystemTime(file));
        return before.additionOf(namespace, faces);
      });
      // The faces are already stored. If there is no room to compact the file, a later add will do it.
      if (contents?.needsCompaction) await rewrite(file, reader).catch(() => {});
      return contents;
    });
  }

  count(namespace: string): Promise<number | undefined> {
    return this.#read((contents) => contents.count(namespace));
  }

  nearest(namespace: string, embedding: Float32Array): Promise<Match | undefined> {
    return this.#read((contents) => contents.nearest(namespace, embedding));
  }

  search(namespace: string, embedding: Float32Array, k: number): Promise<Match[]> {
    return this.#read((contents) => contents.search(namespace, embedding, k));
  }

  async *people(namespace: string, name?: string): AsyncIterable<Person> {
    yield* await this.#read((contents) => contents.people(namespace, name));
  }

  namespaces(): Promise<string[]> {
    return this.#read((contents) => contents.namespaces());
  }

  remove(namespace: string, name: string): Promise<number> {
    return this.#write((file, reader) => rewrite(file, reader, { namespace, name }));
  }

  /** Lets the calls in progress finish. */
  close(): Promise<void> {
    return this.#writeMutex(() =>
      this.#readerMutex(() => {
        this.#reader = undefined;
      }),
    );
  }

  #read<Result>(select: (contents: Contents) => Result | Promise<Result>): Promise<Result> {
    return this.#current(select).catch((error) => {
      throw toGalleryError(error, "read", this.#path);
    });
  }

  #write<Result>(attempt: (file: string, reader: LogReader) => Promise<Result | undefined>): Promise<Result> {
    return this.#writeMutex(async () => {
      // Any long read is better done before the lock is taken.
      await this.#current(() => {});
      return this.#underLock(attempt);
    }).catch((error) => {
      throw toGalleryError(error, "write to", this.#path);
    });
  }

  #current<Result>(select: (contents: Contents) => Result | Promise<Result>): Promise<Result> {
    return this.#withReader(async (reader) => {
      await withFile(this.#path, TO_READ, (handle) => reader.catchUp(handle));
      return select(reader.contents);
    });
  }

  async #underLock<Result>(
    attempt: (file: string, reader: LogReader) => Promise<Result | undefined>,
  ): Promise<Result> {
    const file = await followLinks(this.#path);
    for (let tried = 0; tried < WRITE_ATTEMPTS; tried++) {
      const result = await withLock(file, () => this.#withReader((reader) => attempt(file, reader)));
      if (result !== undefined) return result;
    }
    throw new TensorlaneError("unavailable", `Other writers keep changing the gallery ${file}. Try again.`);
  }

  #withReader<Result>(use: (reader: LogReader) => Promise<Result>): Promise<Result> {
    return this.#readerMutex(() => {
      if (!this.#reader) throw invalidConfig(`The gallery ${this.#path} is closed. Open it again.`);
      return use(this.#reader);
    });
  }
}

function toGalleryError(error: unknown, action: string, path: string): TensorlaneError {
  if (error instanceof TensorlaneError) return error;
  const [code, fix] = MISCONFIGURED.has(errnoOf(error) ?? "")
    ? (["invalid_config", "Check the path, and the permissions of the file and its folder."] as const)
    : (["unavailable", "Check that the file is in place and that its disk has room."] as const);
  return new TensorlaneError(code, `Could not ${action} the gallery ${path} (${messageOf(error)}). ${fix}`, {
    cause: error,
  });
}

/** Copies what comes before the damage in a gallery file to a new one, and returns the number of faces. */
export async function recoverFile(damaged: string, target: string): Promise<number> {
  const reader = new LogReader(damaged);
  await withFile(damaged, TO_READ, (handle) => reader.catchUp(handle)).catch((error) => {
    if (!reader.isDamaged) throw toGalleryError(error, "read", damaged);
  });
  const isWritten = await Draft.of(
    target,
    async (draft) => (await isMissingOrEmpty(target)) && draft.publish(reader.contents.entries(), undefined),
  ).catch((error) => {
    throw toGalleryError(error, "write to", target);
  });
  if (!isWritten) throw invalidConfig(`${target} exists, and was left as it is. Give a new path.`);
  return reader.contents.size;
}
