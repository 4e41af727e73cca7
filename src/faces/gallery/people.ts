/** Adding and removing one person, in a gallery of any kind. */
import { invalidConfig, messageOf, TensorlaneError, toTensorlaneError } from "../../core/errors.js";
import { checkOptionNames } from "../../core/util/option-names.js";
import { ErasingError } from "../../engine/errors.js";
import type { Runtime } from "../../runtime/runtime.js";
import type { AddOptions, Gallery, InNamespace, NewFace, Roster } from "./gallery.js";
import { checkedLookupName, checkedName, nameKey, namespaceOf } from "./names.js";
import { runOf } from "./versioned.js";

/**
 * Adds a face to a person, who keeps the gallery's existing spelling of their name. Returns that spelling.
 *
 * @example
 * ```ts
 * const name = await addPerson(gallery, { name: "Ada Lovelace", embedding }, { submittedAt: ctx.submittedAt });
 * ```
 */
export async function addPerson(gallery: Gallery, face: NewFace, options: AddOptions = {}): Promise<string> {
  const given = checkedName(face.name);
  const [name = given] = await spellingsOf(gallery, given, namespaceOf(options));
  await gallery.add([{ ...face, name }], options);
  return name;
}

/**
 * Checks that a face could be added to each of a search's candidates. If one has been removed, the run fails with
 * `conflict` and drops its input and values. A read-only gallery is `invalid_config`.
 *
 * Call it just before a `p.wait`, in a later job than the search. That covers a removal which came between the two,
 * when `removePerson` could not yet tell whom the run was about.
 */
export async function checkCandidates(
  gallery: Gallery,
  candidates: readonly { readonly name: string }[],
  options: InNamespace = {},
): Promise<void> {
  const namespace = namespaceOf(options);
  for (const { name } of candidates) {
    if ((await spellingsOf(gallery, name, namespace)).length > 0) continue;
    throw new ErasingError(
      "conflict",
      "A candidate was removed from the gallery after the search. Submit the photo again.",
    );
  }
  // A read-only gallery refuses even this.
  await gallery.add([], { namespace });
}

export interface RemoveOptions extends InNamespace {
  /** A runtime on the backend where `enrol` and `review` run. Without it, no runs are erased. */
  readonly runtime?: Runtime;
}

export interface Removal {
  /** How many faces were erased. */
  readonly faces: number;
  /**
   * How many runs of `enrol` and `review` were erased. Null without a `runtime`, in which case they still hold the photo and name.
   */
  readonly runs: number | null;
  /** The ids of other runs that use a gallery and hold the name. They may be about somebody else, so they are not erased. */
  readonly keptRuns: readonly string[];
}

/**
 * Erases a person's faces and, given a `runtime`, their unfinished, failed and cancelled runs of `enrol`, and those
 * of `review` that have them as a candidate. Called with a step's gallery, it leaves that step's own run alone.
 * Safe to repeat.
 *
 * @example
 * ```ts
 * const { faces, runs } = await removePerson(gallery, "Grace Hopper", { runtime });
 * ```
 */
export async function removePerson(
  gallery: Roster,
  name: string,
  options: RemoveOptions = {},
): Promise<Removal> {
  const [given, namespace] = [checkedLookupName(name), namespaceOf(options)];
  checkOptionNames("removePerson", options, ["namespace", "runtime"]);
  const removeAll = async (spellings: readonly string[]): Promise<number> => {
    let faces = 0;
    for (const spelling of spellings) faces += await gallery.remove(spelling, { namespace });
    return faces;
  };
  const spellings = await spellingsOf(gallery, given, namespace);
  // Record the removal even for an unknown name, since an enrolment may be in progress.
  let faces = await removeAll(spellings.length > 0 ? spellings : [given]);
  if (!options.runtime) return { faces, runs: null, keptRuns: [] };
  // The gallery comes first: a review that records its candidates too late to be found then fails `checkCandidates`.
  const erased = await eraseRuns(options.runtime, gallery, namespace, given).catch((thrown) =>
    toTensorlaneError(thrown, "unavailable"),
  );
  // A custom gallery may have accepted a face from one of those runs meanwhile.
  faces += await removeAll(await spellingsOf(gallery, given, namespace));
  if (!(erased instanceof TensorlaneError)) return { faces, ...erased };
  throw new TensorlaneError(
    erased.code,
    `The person is out of the gallery, but their runs of enrol and review could not be erased, and may hold their photo and name. ${messageOf(erased)} Then repeat the removal.`,
    { cause: erased },
  );
}

async function eraseRuns(
  runtime: Runtime,
  gallery: Roster,
  namespace: string,
  name: string,
): Promise<Omit<Removal, "faces">> {
  const { RuntimeImpl } = await import("../../runtime/runtime.js");
  if (!RuntimeImpl.is(runtime)) throw invalidConfig("Give a runtime that createRuntime made.");
  const { eraseEnrolments } = await import("./enrolments.js");
  return eraseEnrolments(runtime.connection, { name, namespace }, runOf(gallery));
}

async function spellingsOf(roster: Roster, name: string, namespace: string): Promise<string[]> {
  const [key, spellings] = [nameKey(name), [] as string[]];
  for await (const person of roster.list({ namespace, name })) {
    if (nameKey(person.name) === key) spellings.push(person.name);
  }
  return spellings;
}
