import { mkdirSync, statSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join, parse } from "node:path";
import * as z from "zod";
import { invalidConfig, messageOf } from "../../errors.js";
import type { BlobValue } from "../../value/blob.js";
import { annotate } from "../../vision/annotate.js";
import type { Input } from "./inputs.js";

const drawable = z.object({
  faces: z.array(
    z.object({
      box: z.object({ x: z.number(), y: z.number(), width: z.number(), height: z.number() }),
      match: z.object({ name: z.string(), similarity: z.number() }).nullish(),
    }),
  ),
});

/** Draws a run's faces on its photo, and gives the path that it wrote. */
export type Annotator = (input: Input, photo: BlobValue, output: unknown) => Promise<string>;

export function createAnnotator(folder: string, inputs: readonly Input[]): Annotator {
  if (inputs.some(({ source }) => source === null))
    throw invalidConfig("--annotate needs a photo to draw on.");
  try {
    mkdirSync(folder, { recursive: true });
  } catch (error) {
    throw invalidConfig(`--annotate needs a folder: ${messageOf(error)}`);
  }
  const targets = chooseTargets(folder, inputs);
  return async (input, photo, output) => {
    const { data } = drawable.safeParse(output);
    if (data === undefined) throw new Error("the output has no `faces`, each with a `box`.");
    const target = targets.get(input) as string;
    await writeFile(target, await annotate(photo, data.faces));
    return target;
  };
}

/** Chosen before any run ends, so that the same call always writes the same names. */
function chooseTargets(folder: string, inputs: readonly Input[]): Map<Input, string> {
  const originals = new Set(inputs.flatMap(({ paths }) => [...paths.values()].flatMap(identityOf)));
  const taken = new Set<string>();
  const targetOf = ({ source }: Input): string => {
    const { name } = parse(source ?? "");
    for (let copy = 1; ; copy++) {
      const target = join(folder, `${name}${copy > 1 ? `-${copy}` : ""}.annotated.jpg`);
      // To some file systems, names that differ only in case or in Unicode form are one name.
      const key = target.normalize().toLowerCase();
      if (taken.has(key) || identityOf(target).some((file) => originals.has(file))) continue;
      taken.add(key);
      return target;
    }
  };
  return new Map(inputs.map((input) => [input, targetOf(input)]));
}

/** The same for every name and link of one file. Empty if there is no such file. */
function identityOf(path: string): string[] {
  try {
    const { dev, ino } = statSync(path, { bigint: true });
    return [`${dev}:${ino}`];
  } catch {
    return [];
  }
}
