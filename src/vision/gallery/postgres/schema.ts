import pg from "pg";
import { invalidConfig, TensorlaneError } from "../../../errors.js";
import type { Database, Query } from "./database.js";

const VERSION = 1;
/** Any number would do, so long as every process uses it. */
const CREATION_LOCK = 0x74_6c_67_61_6c;
/** The most that pgvector's HNSW takes, and that fit in a page with their row. */
const MOST_INDEXED_DIMENSIONS = 2000;

/** For vectors of length 1, L2 gives the order of the cosine, and can still tell near copies apart. */
export const CREATE_INDEX =
  "CREATE INDEX faces_nearest ON tensorlane.faces USING hnsw (embedding vector_l2_ops) " +
  "WITH (m = 24, ef_construction = 100)";

/**
 * The collation "C" orders UTF-8 by code point. For erasure's sake, one removed row is enough
 * to bring autovacuum, and the planner's statistics keep no samples of people.
 */
const CREATE_TABLES = `
  CREATE TABLE tensorlane.gallery (version integer PRIMARY KEY, model text, probe bytea);
  INSERT INTO tensorlane.gallery (version) VALUES (${VERSION});
  CREATE TABLE tensorlane.faces (
    namespace text COLLATE "C",
    name text COLLATE "C",
    id text COLLATE "C",
    embedding vector NOT NULL,
    PRIMARY KEY (namespace, name, id)
  ) WITH (autovacuum_vacuum_threshold = 0, autovacuum_vacuum_scale_factor = 0);
  ALTER TABLE tensorlane.faces
    ALTER name SET STATISTICS 0, ALTER id SET STATISTICS 0, ALTER embedding SET STATISTICS 0`;

/** Checks that the database has a gallery that this version can use, after making one if asked to. */
export function prepareSchema(database: Database, create: boolean): Promise<void> {
  return database.transaction(async (query) => {
    if (!(await hasGallery(query))) {
      if (!create) {
        const fix = 'Check the URL, or start one with "tensorlane gallery add".';
        throw invalidConfig(`There is no gallery at ${database.place}. ${fix}`);
      }
      // IF NOT EXISTS is not enough: it fails when two sessions reach it together.
      await query(`SELECT pg_advisory_xact_lock(${CREATION_LOCK})`);
      if (!(await hasGallery(query))) await createSchema(query, database.place);
    }
    const [newer] = await query<{ version: number }>(
      `SELECT version FROM tensorlane.gallery WHERE version > ${VERSION}`,
    );
    if (newer) {
      throw new TensorlaneError(
        "unsupported_version",
        `The gallery at ${database.place} has schema version ${newer.version}, ` +
          `and this Tensorlane reads version ${VERSION}. Upgrade Tensorlane.`,
      );
    }
  });
}

/** An index needs the size of the embeddings, which is known only once there is a model. */
export async function fixDimensions(query: Query, dimensions: number): Promise<void> {
  await query(`ALTER TABLE tensorlane.faces ALTER embedding TYPE vector(${dimensions})`);
  if (dimensions > MOST_INDEXED_DIMENSIONS) return;
  // By default 512 dimensions are stored out of line, at the cost of a look-up for each face scanned.
  await query(`ALTER TABLE tensorlane.faces ALTER embedding SET STORAGE MAIN; ${CREATE_INDEX}`);
}

async function hasGallery(query: Query): Promise<boolean> {
  const found = await query(
    "SELECT FROM pg_tables WHERE schemaname = 'tensorlane' AND tablename = 'gallery'",
  );
  return found.length > 0;
}

async function createSchema(query: Query, place: string): Promise<void> {
  await createExtension(query, place);
  // IF NOT EXISTS would demand CREATE on the database even of a user who was given the schema.
  const schemas = await query("SELECT FROM pg_namespace WHERE nspname = 'tensorlane'");
  if (schemas.length === 0) await query("CREATE SCHEMA tensorlane");
  await query(CREATE_TABLES);
}

async function createExtension(query: Query, place: string): Promise<void> {
  const refusal = (fix: string): TensorlaneError =>
    invalidConfig(`The gallery at ${place} needs the extension pgvector. ${fix}`);

  const offered = await query("SELECT FROM pg_available_extensions WHERE name = 'vector'");
  if (offered.length === 0) {
    throw refusal("Install it on the server: https://github.com/pgvector/pgvector#installation");
  }
  await query("CREATE EXTENSION IF NOT EXISTS vector").catch((thrown: unknown) => {
    if (!(thrown instanceof pg.DatabaseError && thrown.code === "42501")) throw thrown;
    throw refusal(
      'This user may not add it. Have a superuser run "CREATE EXTENSION vector" in that database.',
    );
  });
}
