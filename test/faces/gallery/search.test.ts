import { join } from "node:path";
import { expect, it } from "vitest";
import { ranked } from "../../../src/faces/gallery/gallery.js";
import { scratchDir } from "../../support/scratch.js";
import { madeUp } from "./made-up.js";
import { face, nearestPeople, vector } from "./store-contract.js";

const newGallery = () => madeUp(join(scratchDir(), "people.gallery"));

it("searches a file that is large enough for the kernel, and leaves its faces as they were", async () => {
  const gallery = await newGallery();
  const faces = Array.from({ length: 2500 }, (_, seed) => face(`p${seed % 40}`, seed));
  await gallery.add(faces);
  for (const query of [vector(7), vector(-5), vector(7)]) {
    const found = await gallery.search(query, { k: 100 });
    expect(found).toEqual(nearestPeople(faces, query, 40));
    expect(ranked(faces, query, -1)).toEqual(nearestPeople(faces, query, 40));
    expect(found[0]).toEqual(await gallery.match(query, { threshold: -1 }));
  }
});

it("takes the options of match", async () => {
  const gallery = await newGallery();
  await gallery.add([face("Ada", 1), face("Bo", 2)], { namespace: "acme" });
  const names = async (options: object) =>
    (await gallery.search(vector(2), { k: 5, namespace: "acme", ...options })).map(({ name }) => name);
  expect(await names({})).toEqual(["Bo", "Ada"]);
  expect(await names(await gallery.scope({ namespace: "acme" }))).toEqual(["Bo"]);
  expect(await names({ faces: 0 })).toEqual([]);
  await expect(names({ namespace: "acne" })).rejects.toThrow(/no namespace "acne"/);
  await expect(gallery.search(vector(2, 64), { k: 1 })).rejects.toThrow(/128 values/);
});

it("refuses a bad k, even with no gallery set", async () => {
  for (const gallery of [await newGallery(), await madeUp(undefined)]) {
    for (const options of [undefined, {}, 3, ...[0, -1, 1.5, 101, "3", Number.NaN].map((k) => ({ k }))])
      await expect(gallery.search(vector(1), options as never)).rejects.toMatchObject({
        code: "invalid_input",
        message: expect.stringContaining("from 1 to 100"),
      });
  }
});
