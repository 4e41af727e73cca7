/** The `GalleryStore` in PostgreSQL, with pgvector. */
import { hasCode, invalidConfig } from "../../../core/errors.js";
import { sha256Hex } from "../../../core/util/hash.js";
import type { Match, Person } from "../gallery.js";
import { nameKey } from "../names.js";
import {
  checkSubmittedAfter,
  digestOf,
  type GalleryState,
  type GalleryStore,
  type ModelIdentity,
  type StoredFace,
} from "../store.js";
import { Database, type Query } from "./database.js";
import { claimPeople, fixDimensions, NAMESPACES_IN_USE, NOW, prepareSchema, readSchema } from "./schema.js";
import {
  DEFAULT_SEARCH,
  findNearest,
  findPeople,
  fromVector,
  nudge,
  type Search,
  toVector,
} from "./vectors.js";

export interface PostgresOptions {
  /** Whether to create the gallery if the database has none. */
  readonly create?: boolean;
  /**
   * Milliseconds for one statement, after which it is `unavailable`. Connecting gets a third of it. Default: 30,000.
   */
  readonly timeout?: number;
  readonly search?: Search;
}

/** Few enough that growing a large index by them stays well inside the timeout. */
const FACES_PER_STATEMENT = 100;
const PEOPLE_PER_PAGE = 1000;
/** How long the size of a namespace that is too large to scan is cached, in milliseconds. */
const COUNT_TTL = 10_000;

const COUNT = "SELECT count(*)::integer AS faces FROM tensorlane.faces WHERE namespace = $1";
const CREATE_NAMESPACE = "INSERT INTO tensorlane.namespaces VALUES ($1) ON CONFLICT DO NOTHING";
const PERSON = `
  SELECT name, count(*)::integer AS faces FROM tensorlane.faces
  WHERE namespace = $1 AND name = coalesce((SELECT name FROM tensorlane.people WHERE digest = $2), $3) GROUP BY name`;

const PEOPLE_AFTER = `
  SELECT name, count(*)::integer AS faces FROM tensorlane.faces
  WHERE namespace = $1 AND ($2::text IS NULL OR name > $2)
  GROUP BY name ORDER BY name LIMIT ${PEOPLE_PER_PAGE}`;

/**
 * Each write that changes a face ends with this. The row's `xmin`, the id of the transaction that last wrote it, is
 * then the gallery's version, and needs no column that older galleries lack. A user's own SQL does not change the
 * version, and a restored dump has another.
 */
const RAISE_VERSION = "UPDATE tensorlane.gallery SET version = version";
const STATE = "SELECT model, probe, tableoid || '.' || xmin::text AS written FROM tensorlane.gallery";

export async function openPostgresStore(url: string, options: PostgresOptions = {}): Promise<GalleryStore> {
  const { create = false, timeout = 30_000, search = DEFAULT_SEARCH } = options;
  const database = new Database(url, timeout);
  try {
    await prepareSchema(database, create);
  } catch (thrown) {
    await database.close();
    throw thrown;
  }
  return new PostgresStore(database, search);
}

class PostgresStore implements GalleryStore {
  readonly #database: Database;
  readonly #search: Search;
  #server: string | undefined;
  readonly #largeCounts = new Map<string, { readonly faces: number; readonly until: number }>();

  constructor(database: Database, search: Search) {
    this.#database = database;
    this.#search = search;
  }

  model(): Promise<ModelIdentity | undefined> {
    return this.#database.transaction(readModel);
  }

  async state(): Promise<GalleryState> {
    this.#server ??= await serverIdOf(this.#database);
    const [row] = await this.#database.query<{ model: string | null; probe: Buffer; written: string }>(STATE);
    return {
      model: row?.model ? { name: row.model, probe: fromVector(row.probe) } : undefined,
      version: sha256Hex(`${this.#server} ${row?.written}`).slice(0, 12),
    };
  }

  claimModel(identity: ModelIdentity): Promise<ModelIdentity> {
    return this.#database.transaction(async (query) => {
      const claimed = await query(
        "UPDATE tensorlane.gallery SET model = $1, probe = $2 WHERE model IS NULL RETURNING version",
        [identity.name, toVector(identity.probe)],
      );
      if (claimed.length > 0) await fixDimensions(query, identity.probe.length);
      return (await readModel(query)) ?? identity;
    });
  }

  async createNamespace(namespace: string): Promise<void> {
    await this.#change(namespace, (query) => query(CREATE_NAMESPACE, [namespace]).then(() => 0));
  }

  add(namespace: string, faces: readonly StoredFace[], submittedAt?: number): Promise<void> {
    if (faces.length === 0) return Promise.resolve();
    return this.#change(namespace, async (query, salt) => {
      const people = await claimPeople(
        query,
        salt,
        namespace,
        faces.map(({ name }) => name),
      );
      const now = async (): Promise<number> => (await query<{ now: number }>(`SELECT ${NOW} AS now`))[0]!.now;
      await checkSubmittedAfter(faces, submittedAt, (name) => people.get(name)?.removedAt ?? undefined, now);
      // A statement cannot write one row twice.
      const spelt = faces.map((face) => ({ ...face, name: people.get(face.name)!.name }));
      const unique = [...new Map(spelt.map((face) => [`${face.name}\n${face.id}`, face])).values()];
      let changed = 0;
      for (let start = 0; start < unique.length; start += FACES_PER_STATEMENT) {
        changed += await insert(query, namespace, unique.slice(start, start + FACES_PER_STATEMENT));
      }
      await query(CREATE_NAMESPACE, [namespace]);
      return changed;
    }).then(() => {});
  }

  /** Counting costs less than the exact search that follows, and more than a search of the index. */
  async count(namespace: string): Promise<number | undefined> {
    const known = this.#largeCounts.get(namespace);
    if (known && performance.now() < known.until) return known.faces;
    const { faces } = (await this.#database.query<{ faces: number }>(COUNT, [namespace]))[0]!;
    if (faces > this.#search.exactUpTo)
      this.#largeCounts.set(namespace, { faces, until: performance.now() + COUNT_TTL });
    if (faces > 0) return faces;
    if ((await this.#currentSalt()) === null) return undefined;
    const made = await this.#database.query("SELECT FROM tensorlane.namespaces WHERE namespace = $1", [
      namespace,
    ]);
    return made.length > 0 ? 0 : undefined;
  }

  nearest(namespace: string, embedding: Float32Array): Promise<Match | undefined> {
    return this.#database.transaction((query) => findNearest(query, namespace, embedding, this.#search));
  }

  search(namespace: string, embedding: Float32Array, k: number): Promise<Match[]> {
    return this.#database.transaction((query) => findPeople(query, namespace, embedding, k, this.#search));
  }

  /** No connection is held between pages, so the reader may take its time. */
  async *people(namespace: string, name?: string): AsyncIterable<Person> {
    const salt = name === undefined ? null : await this.#currentSalt();
    if (name !== undefined && salt !== null) {
      yield* await this.#database.query<Person>(PERSON, [namespace, digestOf(salt, namespace, name), name]);
      return;
    }
    let page: Person[] = [];
    do {
      page = await this.#database.query<Person>(PEOPLE_AFTER, [namespace, page.at(-1)?.name]);
      yield* page.filter((person) => name === undefined || nameKey(person.name) === nameKey(name));
    } while (page.length === PEOPLE_PER_PAGE);
  }

  async namespaces(): Promise<string[]> {
    // Faces that were loaded with SQL make a namespace too.
    const made =
      (await this.#currentSalt()) === null ? "" : "UNION SELECT namespace FROM tensorlane.namespaces";
    const rows = await this.#database.query<{ namespace: string }>(`${NAMESPACES_IN_USE} ${made} ORDER BY 1`);
    return rows.map((row) => row.namespace);
  }

  remove(namespace: string, name: string): Promise<number> {
    return this.#change(namespace, async (query, salt) => {
      const person = (await claimPeople(query, salt, namespace, [name])).get(name)!;
      const removed = await query(
        "DELETE FROM tensorlane.faces WHERE namespace = $1 AND name IN ($2, $3) RETURNING 1",
        [namespace, name, person.name],
      );
      await query(`UPDATE tensorlane.people SET name = NULL, removed_at = ${NOW} WHERE digest = $1`, [
        digestOf(salt, namespace, name),
      ]);
      if (removed.length > 0) await query(CREATE_NAMESPACE, [namespace]);
      return removed.length;
    });
  }

  close(): Promise<void> {
    return this.#database.close();
  }

  /** Read each time, since the gallery may have been upgraded or restored. Null for version 1. */
  async #currentSalt(): Promise<string | null> {
    return (await this.#database.transaction((query) => readSchema(query, this.#database.place))).salt;
  }

  /** `write` returns the number of faces that it changed. */
  #change(namespace: string, write: (query: Query, salt: string) => Promise<number>): Promise<number> {
    return this.#database.transaction(async (query) => {
      const { salt } = await readSchema(query, this.#database.place);
      if (salt === null) {
        throw invalidConfig(
          `The gallery at ${this.#database.place} has schema version 1, which this user may read but not upgrade. ` +
            "Run `tensorlane gallery list` once as the user who owns its tables.",
        );
      }
      const changed = await write(query, salt);
      if (changed > 0) await query(RAISE_VERSION);
      this.#largeCounts.delete(namespace);
      return changed;
    });
  }
}

async function readModel(query: Query): Promise<ModelIdentity | undefined> {
  const [row] = await query<{ model: string; probe: Buffer }>(
    "SELECT model, probe FROM tensorlane.gallery WHERE model IS NOT NULL",
  );
  return row && { name: row.model, probe: fromVector(row.probe) };
}

/** Two servers that were set up alike give out the same transaction ids. Not every host lets a user read this. */
async function serverIdOf(database: Database): Promise<string> {
  try {
    const [row] = await database.query<{ id: string }>(
      "SELECT system_identifier::text AS id FROM pg_control_system()",
    );
    return row?.id ?? "";
  } catch (error) {
    if (hasCode(error, "unavailable")) throw error;
    return "";
  }
}

/** Returns how many faces changed. An unchanged one is left alone: rewriting it would leave a dead row for autovacuum. */
async function insert(query: Query, namespace: string, faces: readonly StoredFace[]): Promise<number> {
  const rows = faces.map((_, index) => `($1, $${3 * index + 2}, $${3 * index + 3}, $${3 * index + 4})`);
  const changed = await query(
    `INSERT INTO tensorlane.faces (namespace, name, id, embedding) VALUES ${rows.join(", ")}
     ON CONFLICT (namespace, name, id) DO UPDATE SET embedding = excluded.embedding
     WHERE faces.embedding <> excluded.embedding RETURNING 1`,
    [
      namespace,
      ...faces.flatMap(({ name, id, embedding }) => [
        name,
        id,
        toVector(nudge(embedding, [namespace, name, id])),
      ]),
    ],
  );
  return changed.length;
}
