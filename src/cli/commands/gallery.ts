/** The `gallery` commands that need no model: `create`, `recover`, `list` and `remove`. */
import { distance } from "fastest-levenshtein";
import { invalidConfig, messageOf, TensorlaneError } from "../../core/errors.js";
import { quoteAll } from "../../core/util/objects.js";
import { hideUrlSecrets } from "../../core/util/secrets.js";
import { recoverFile } from "../../faces/gallery/file/store.js";
import type { Person, Roster } from "../../faces/gallery/gallery.js";
import { isAddress } from "../../faces/gallery/location.js";
import { checkedLookupName, namespaceOf } from "../../faces/gallery/names.js";
import { createGallery, openGallery } from "../../faces/gallery/open.js";
import { removePerson } from "../../faces/gallery/people.js";
import { checkNamespace } from "../../faces/gallery/scope.js";
import type { Config } from "../config.js";
import { inline, note, paint, print, stdoutClosed, warn } from "../display/terminal.js";
import {
  backendOf,
  DEFAULT_GALLERY,
  newGalleryPath,
  readSettings,
  type SharedFlags,
  workOptionsOf,
} from "../settings.js";

export async function create(flags: GalleryFlags): Promise<void> {
  const namespace = namespaceIn(flags);
  const location = (await readSettings(flags)).gallery ?? newGalleryPath(flags);
  await createGallery(location, { namespace });
  const place = isAddress(location) ? "in PostgreSQL" : location;
  print(
    flags.json
      ? JSON.stringify({ namespace })
      : inline(`The gallery ${place} has the namespace "${namespace}".`),
  );
}

export async function recover(target: string, flags: SharedFlags): Promise<void> {
  const damaged = galleryIn(await readSettings(flags));
  if (isAddress(damaged) || isAddress(target))
    throw invalidConfig("Only a gallery file can be recovered, into a file.");
  const faces = await recoverFile(damaged, target);
  print(inline(`Copied ${faces} face${faces === 1 ? "" : "s"} to ${target}. Add again whoever it lacks.`));
}

const SUGGESTIONS = 3;
const NO_REDIS =
  "No Redis is set, so no runs were erased. If enrol or review runs on workers, repeat this with --redis: a run that did not succeed keeps its photo and name.";

export function list(flags: GalleryFlags & { readonly namespaces?: boolean }): Promise<void> {
  return withRoster(flags, async (roster, namespace) => {
    if (flags.namespaces) {
      for (const each of await roster.namespaces())
        print(flags.json ? JSON.stringify({ namespace: each }) : each);
      return;
    }
    let listed = 0;
    for await (const { name, faces } of roster.list({ namespace })) {
      if (stdoutClosed.aborted) return;
      // With the name last, rows line up without waiting for the widest.
      if (listed++ === 0 && !flags.json) print("FACES  NAME");
      print(flags.json ? JSON.stringify({ name, faces }) : `${String(faces).padStart(5)}  ${inline(name)}`);
    }
    if (listed > 0) return;
    checkNamespace(namespace, await roster.namespaces());
    note(`Nobody is in the namespace "${namespace}". --namespaces lists the others.`, paint.dim);
  });
}

export function remove(argument: string, flags: GalleryFlags): Promise<void> {
  const name = nameIn(argument, checkedLookupName);
  return withRoster(flags, async (roster, namespace, settings) => {
    const backend = await backendOf(settings, flags);
    const runtime =
      backend &&
      (await import("../../runtime/runtime.js")).createRuntime({
        backend,
        onError: workOptionsOf(settings).onError,
      });
    const { faces, runs, keptRuns } = await removePerson(roster, name, { namespace, runtime }).finally(() =>
      runtime?.close(),
    );
    if (runs === null) note(NO_REDIS, paint.yellow);
    if (keptRuns.length > 0) {
      const why =
        "These runs use a gallery and hold the name, but may be about somebody else, so they were not erased.";
      note(
        `${why} Look at them with \`runs show\`. To erase them:\n  ${deletionOf(keptRuns, flags)}`,
        paint.yellow,
      );
    }
    if (faces === 0 && !runs) {
      // A batch's later rows and other processes' enrolments cannot be seen from here, so the removal is recorded anyway.
      const effect = `runs submitted and batches started before now cannot add "${name}"`;
      const fix = "`gallery add`, a new run or a batch with a new result file can.";
      warn(`Nothing was erased, but the removal is recorded: ${effect}. ${fix}`);
      checkNamespace(namespace, await roster.namespaces());
    }
    if (faces === 0 && !runs && keptRuns.length === 0) {
      const near = await nearNames(name, roster.list({ namespace }));
      const advice =
        near.length > 0 ? `Did you mean ${quoteAll(near)}?` : "`tensorlane gallery list` shows who is there.";
      throw new TensorlaneError(
        "not_found",
        `There is no "${name}" in the namespace "${namespace}". ${advice}`,
      );
    }
    const erased = `${count(faces, "face")}${runs ? `, and ${count(runs, "run")} of enrol or review` : ""}`;
    print(
      flags.json ? JSON.stringify({ name, namespace, faces, runs, keptRuns }) : `Removed ${name}: ${erased}`,
    );
  });
}

function deletionOf(ids: readonly string[], flags: GalleryFlags): string {
  const where = (["config", "redis", "prefix"] as const).flatMap((flag) => {
    const value = flags[flag];
    return value ? [`--${flag}`, hideUrlSecrets(value)] : [];
  });
  const quoted = (word: string): string =>
    /^[\w@:./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return ["tensorlane runs delete", ...[...ids, ...where].map(quoted)].join(" ");
}

function count(number: number, noun: string): string {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}

async function withRoster(
  flags: GalleryFlags,
  work: (roster: Roster, namespace: string, settings: Config) => Promise<void>,
): Promise<void> {
  const namespace = namespaceIn(flags);
  const settings = await readSettings(flags);
  const roster = await openGallery(galleryIn(settings));
  try {
    await work(roster, namespace, settings);
  } finally {
    await roster.close();
  }
}

/** Returns the names that are a few edits from `meant` or contain it, ignoring case and accents. Nearest first. */
async function nearNames(meant: string, people: AsyncIterable<Person>): Promise<string[]> {
  const fold = (name: string): string =>
    name
      .normalize("NFD")
      .replace(/\p{Mark}/gu, "")
      .toLowerCase();
  const wanted = fold(meant);
  let near: { name: string; edits: number }[] = [];
  for await (const { name } of people) {
    const folded = fold(name);
    const edits = distance(wanted, folded);
    if (edits > Math.max(2, wanted.length / 4) && !folded.includes(wanted)) continue;
    near = [...near, { name, edits }].sort((a, b) => a.edits - b.edits).slice(0, SUGGESTIONS);
  }
  return near.map(({ name }) => name);
}

export interface GalleryFlags extends SharedFlags {
  readonly namespace?: string;
  readonly json?: boolean;
}

function galleryIn({ gallery }: Config): string {
  if (gallery !== undefined) return gallery;
  throw invalidConfig(
    `There is no ${DEFAULT_GALLERY} in this folder or above it. Name a gallery with --gallery, or start one with \`tensorlane gallery add\`.`,
  );
}

export function namespaceIn(flags: GalleryFlags): string {
  return asArgument(() => namespaceOf(flags));
}

export function nameIn(argument: string, check: (name: string) => string): string {
  return asArgument(() => check(argument));
}

/** Makes a failed check a usage error, which exits with 2. */
function asArgument(check: () => string): string {
  try {
    return check();
  } catch (error) {
    throw invalidConfig(messageOf(error));
  }
}
