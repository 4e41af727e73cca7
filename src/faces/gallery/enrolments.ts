/**
 * Erases the runs that enrol or review a person, which still hold their photo. A pipeline counts as a copy of `enrol` if it has
 * a resource named `gallery`, a step named `add`, and an input of only a photo, `name` and `namespace`.
 */
import pLimit from "p-limit";
import { OncePerKey } from "../../core/util/async.js";
import { isPlainObject } from "../../core/util/objects.js";
import { decodeValue } from "../../core/value/codec.js";
import type { Connection } from "../../engine/ports/backend.js";
import { INPUT_KEY } from "../../engine/ports/run-store.js";
import type { RunSpec } from "../../engine/record.js";
import { deleteRun } from "../../engine/run/lifecycle.js";
import { type Enrolment, enrolmentOf } from "../../plan/manifest.js";
import { DEFAULT_NAMESPACE, nameKey } from "./names.js";
import { asksAbout, hasInputOfReview, mayReview } from "./reviews.js";

/** An enrolment is read whole, with its photo. */
const RUNS_AT_ONCE = 8;
const RUNS_PER_PAGE = 256;

type Use = Pick<RunSpec, "resources" | "enrols">;

/**
 * Deletes the unfinished, failed and cancelled runs that certainly enrol the person or have them as a candidate, and
 * lists the others that use a gallery and hold the name. A run that succeeds drops its input.
 */
export async function eraseEnrolments(
  connection: Connection,
  person: { readonly name: string; readonly namespace: string },
  ownRun: string | undefined,
): Promise<{ runs: number; keptRuns: string[] }> {
  const key = nameKey(person.name);
  const published = new OncePerKey<string, Use>();
  const nameless = new OncePerKey<string, boolean>();
  const failures: unknown[] = [];
  const kept = new Set<string>();
  let runs = 0;
  const remove = async (spec: RunSpec): Promise<void> => {
    await deleteRun(connection, spec);
    runs++;
  };
  const erase = async (spec: RunSpec): Promise<void> => {
    // `faces` only searches, and may have very many photos to read.
    if (spec.id === ownRun || spec.pipeline === "faces") return;
    const { resources, enrols } =
      spec.version === 1
        ? await published.get(`${spec.pipeline} ${spec.fingerprint}`, () => publishedUse(connection, spec))
        : spec;
    if (!enrols && spec.pipeline !== "enrol" && !resources?.includes("gallery")) return;
    if (mayReview(spec)) {
      if (await asksAbout(connection, spec, person)) return remove(spec);
      if (await nameless.get(spec.fingerprint, () => hasInputOfReview(connection, spec))) return;
    }
    const [bytes] = await connection.runs.load(spec.id, [INPUT_KEY]);
    const input = bytes && decodeValue(bytes);
    if (!containsName(input, key)) return;
    const enrolled = enrols && enrolledBy(input, enrols);
    if (!enrolled) kept.add(spec.id);
    else if (enrolled.key === key && enrolled.namespace === person.namespace) await remove(spec);
  };
  // A run that cannot be read must not stop the others from being erased.
  const eraseAll = (specs: RunSpec[]): Promise<unknown> =>
    pLimit(RUNS_AT_ONCE).map(specs, (spec) => erase(spec).catch((error) => failures.push(error)));

  // In this order, a run that fails meanwhile is still found.
  for (const index of ["active", "stopped"] as const) {
    const page: RunSpec[] = [];
    for await (const { record } of connection.runs.list({ index })) {
      if (record && page.push(record.spec) === RUNS_PER_PAGE) await eraseAll(page.splice(0));
    }
    await eraseAll(page);
  }
  if (failures.length > 0) throw failures[0];
  return { runs, keptRuns: [...kept].sort() };
}

/** A version 1 run record does not list its resources, so they are read from the published manifest. */
async function publishedUse({ workers }: Connection, spec: RunSpec): Promise<Use> {
  const current = await workers.current(spec.pipeline);
  const own = (await workers.manifest(spec)) ?? current;
  if (!own) return spec.pipeline === "enrol" ? { enrols: { namespace: DEFAULT_NAMESPACE } } : {};
  const resources = current?.resources;
  return { resources, enrols: enrolmentOf({ ...own, resources }) };
}

function enrolledBy(input: unknown, enrols: Enrolment): { key: string; namespace: string } | undefined {
  const { name, namespace = enrols.namespace, ...rest } = isPlainObject(input) ? input : {};
  // A loose schema lets other fields through, which may change who is enrolled.
  if (typeof name !== "string" || typeof namespace !== "string" || Object.keys(rest).length > 1) return;
  // The input is stored as submitted, and an untrimmed namespace may be why the run failed.
  const trimmed = namespace.normalize("NFC").trim();
  return trimmed ? { key: nameKey(name), namespace: trimmed } : undefined;
}

function containsName(value: unknown, key: string): boolean {
  if (typeof value === "string") return nameKey(value) === key;
  const parts = isPlainObject(value) ? Object.entries(value) : value;
  return Array.isArray(parts) && parts.some((part) => containsName(part, key));
}
