import { hasCode } from "../../../errors.js";
import { sha256Hex } from "../../../util/hash.js";
import type { Match } from "../gallery.js";
import type { GalleryState, GalleryStore, ModelMark, Person, StoredFace } from "../store.js";
import { Database, type Query } from "./database.js";
import { DEFAULT_SEARCH, findNearest, type Search } from "./nearest.js";
import { fixDimensions, prepareSchema } from "./schema.js";
import { fromVector, nudge, toVector } from "./vector.js";

export interface PostgresOptions {
  /** Whether to make the gallery if the database has none. */
  readonly create?: boolean;
  /** Milliseconds for one statement. Connecting gets a third of it. */
  readonly timeout?: number;
  readonly search?: Search;
}

/** Few enough that growing a large index by them stays well inside the timeout. */
const FACES_PER_STATEMENT = 100;
const PEOPLE_PER_PAGE = 1000;

/** Hops along the primary key from one namespace to the next, where DISTINCT would read every face. */
const NAMESPACES = `
  WITH RECURSIVE found AS (
    SELECT min(namespace) AS namespace FROM tensorlane.faces
    UNION ALL
    SELECT (SELECT min(namespace) FROM tensorlane.faces WHERE namespace > found.namespace)
    FROM found WHERE namespace IS NOT NULL
  )
  SELECT namespace FROM found WHERE namespace IS NOT NULL ORDER BY namespace`;

const PEOPLE_AFTER = `
  SELECT name, count(*)::integer AS faces FROM tensorlane.faces
  WHERE namespace = $1 AND ($2::text IS NULL OR name > $2)
  GROUP BY name ORDER BY name LIMIT ${PEOPLE_PER_PAGE}`;

/**
 * Each write that changes a face ends with this. The id of the transaction that last wrote the row, its `xmin`, is then
 * the gallery's version, and needs no column that older galleries lack.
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

  constructor(database: Database, search: Search) {
    this.#database = database;
    this.#search = search;
  }

  model(): Promise<ModelMark | undefined> {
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

  claimModel(mark: ModelMark): Promise<ModelMark> {
    return this.#database.transaction(async (query) => {
      const claimed = await query(
        "UPDATE tensorlane.gallery SET model = $1, probe = $2 WHERE model IS NULL RETURNING version",
        [mark.name, toVector(mark.probe)],
      );
      if (claimed.length > 0) await fixDimensions(query, mark.probe.length);
      return (await readModel(query)) ?? mark;
    });
  }

  add(namespace: string, faces: readonly StoredFace[]): Promise<void> {
    // A statement cannot write one row twice, and writers that lock rows in one order cannot deadlock.
    const byKey = new Map(faces.map((face) => [JSON.stringify([face.name, face.id]), face]));
    const ordered = [...byKey].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, face]) => face);
    return this.#database.transaction(async (query) => {
      let changed = 0;
      for (let start = 0; start < ordered.length; start += FACES_PER_STATEMENT) {
        changed += await insert(query, namespace, ordered.slice(start, start + FACES_PER_STATEMENT));
      }
      if (changed > 0) await query(RAISE_VERSION);
    });
  }

  nearest(namespace: string, embedding: Float32Array): Promise<Match | undefined> {
    return this.#database.transaction((query) => findNearest(query, namespace, embedding, this.#search));
  }

  /** No connection is held between pages, so the reader may take its time. */
  async *people(namespace: string): AsyncIterable<Person> {
    let page: Person[] = [];
    do {
      page = await this.#database.query<Person>(PEOPLE_AFTER, [namespace, page.at(-1)?.name]);
      yield* page;
    } while (page.length === PEOPLE_PER_PAGE);
  }

  async namespaces(): Promise<string[]> {
    const rows = await this.#database.query<{ namespace: string }>(NAMESPACES);
    return rows.map((row) => row.namespace);
  }

  remove(namespace: string, name: string): Promise<number> {
    return this.#database.transaction(async (query) => {
      const removed = await query(
        "DELETE FROM tensorlane.faces WHERE namespace = $1 AND name = $2 RETURNING 1",
        [namespace, name],
      );
      if (removed.length > 0) await query(RAISE_VERSION);
      return removed.length;
    });
  }

  close(): Promise<void> {
    return this.#database.close();
  }
}

async function readModel(query: Query): Promise<ModelMark | undefined> {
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
