/** The `gallery` commands that need no model. */
import { distance } from "fastest-levenshtein";
import { invalidConfig, TensorlaneError } from "../../errors.js";
import { quoteAll } from "../../util/objects.js";
import type { Person, Roster } from "../../vision/gallery/gallery.js";
import { openGallery } from "../../vision/gallery/open.js";
import { inline, note, paint, print, stdoutClosed } from "../display/terminal.js";
import { DEFAULT_GALLERY, readSettings } from "../settings.js";
import { type GalleryFlags, nameIn, namespaceIn } from "./gallery-flags.js";

const SUGGESTIONS = 3;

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
    if (listed === 0)
      note(`Nobody is in the namespace "${namespace}". --namespaces lists those in use.`, paint.dim);
  });
}

export function remove(argument: string, flags: GalleryFlags): Promise<void> {
  const name = nameIn(argument);
  return withRoster(flags, async (roster, namespace) => {
    const faces = await roster.remove(name, { namespace });
    if (faces === 0) {
      const near = await nearNames(name, roster.list({ namespace }));
      const advice =
        near.length > 0 ? `Did you mean ${quoteAll(near)}?` : "`tensorlane gallery list` shows who is there.";
      throw new TensorlaneError(
        "not_found",
        `There is no "${name}" in the namespace "${namespace}". ${advice}`,
      );
    }
    const count = `${faces} face${faces === 1 ? "" : "s"}`;
    print(flags.json ? JSON.stringify({ name, namespace, faces }) : `Removed ${name}: ${count}`);
  });
}

async function withRoster(
  flags: GalleryFlags,
  work: (roster: Roster, namespace: string) => Promise<void>,
): Promise<void> {
  const namespace = namespaceIn(flags);
  const { gallery } = await readSettings(flags);
  if (gallery === undefined) {
    throw invalidConfig(
      `There is no ${DEFAULT_GALLERY} in this folder. Name a gallery with --gallery, or start one with \`tensorlane gallery add\`.`,
    );
  }
  const roster = await openGallery(gallery);
  try {
    await work(roster, namespace);
  } finally {
    await roster.close();
  }
}

/** Those that are a few slips away or that contain it, whatever their case and accents. Nearest first. */
async function nearNames(meant: string, people: AsyncIterable<Person>): Promise<string[]> {
  const fold = (name: string): string =>
    name
      .normalize("NFD")
      .replace(/\p{Mark}/gu, "")
      .toLowerCase();
  const wanted = fold(meant);
  let near: { name: string; slips: number }[] = [];
  for await (const { name } of people) {
    const folded = fold(name);
    const slips = distance(wanted, folded);
    if (slips > Math.max(2, wanted.length / 4) && !folded.includes(wanted)) continue;
    near = [...near, { name, slips }].sort((a, b) => a.slips - b.slips).slice(0, SUGGESTIONS);
  }
  return near.map(({ name }) => name);
}
