import { describe, expect, it, onTestFinished, vi } from "vitest";
import { ErasingError } from "../../../src/engine/errors.js";
import { dot, toUnitLength } from "../../../src/faces/embedding.js";
import type { Person } from "../../../src/faces/gallery/gallery.js";
import { type GalleryStore, type StoredFace, waitForClockMargin } from "../../../src/faces/gallery/store.js";

type Open = () => Promise<GalleryStore>;

/** A made-up embedding. Those of different seeds are far apart. */
export function vector(seed: number, width = 128): Float32Array {
  const noise = (index: number) =>
    (Math.abs(Math.sin(seed * 78.233 + index * 12.9898 + 1) * 43758.5453) % 1) - 0.5;
  return toUnitLength(Float32Array.from({ length: width }, (_, index) => noise(index)));
}

export const MARK = { name: "synthetic", probe: vector(-1) };

export function face(name: string, seed: number, id = `face-${seed}`): StoredFace {
  return { name, id, embedding: vector(seed) };
}

export async function peopleOf(store: GalleryStore, namespace: string, name?: string): Promise<Person[]> {
  const people = [];
  for await (const person of store.people(namespace, name)) people.push(person);
  return people;
}

/** What a search should find, worked out the plain way. */
export function nearestPeople(faces: readonly StoredFace[], query: Float32Array, k: number) {
  return faces
    .map(({ name, embedding }) => ({ name, similarity: dot(embedding, query) }))
    .sort((a, b) => b.similarity - a.similarity)
    .filter(({ name }, at, all) => all.findIndex((each) => each.name === name) === at)
    .slice(0, k)
    .map(({ name, similarity }) => ({ name, similarity: expect.closeTo(similarity, 4) }));
}

const axis = (index: number) => new Float32Array(4).fill(1, index, index + 1);

/** For the fixtures in which "Joe Biden" has the id x, "joe biden" x and y, and "Bo" x: one axis each. */
export async function opensTwoSpellings(open: Open): Promise<void> {
  for (const isChanged of [false, true]) {
    const store = await open();
    onTestFinished(() => store.close());
    for (const index of [0, 1, 2])
      expect(await store.nearest("a", axis(index))).toEqual({
        name: "Joe Biden",
        similarity: expect.closeTo(1, 4),
      });
    await store.add("a", [{ name: "JOE BIDEN", id: "y", embedding: axis(2) }]);
    expect(await peopleOf(store, "a")).toEqual([
      { name: "Bo", faces: 1 },
      { name: "Joe Biden", faces: 3 },
    ]);
    if (isChanged) expect(await store.remove("a", "joe biden")).toBe(3);
  }
}

/** For the fixtures in which "Ada" is in "a", and "Bo" was removed from "b". */
export async function opensVersion2(open: Open): Promise<void> {
  const store = await open();
  onTestFinished(() => store.close());
  expect(await store.namespaces()).toEqual(["a", "b"]);
  expect(await peopleOf(store, "a", "ADA")).toEqual([{ name: "Ada", faces: 1 }]);
  expect((await store.nearest("a", axis(0)))?.similarity).toBeCloseTo(1, 4);
  const bo = { name: "bo", id: "x", embedding: axis(1) };
  await expect(store.add("b", [bo], 0)).rejects.toMatchObject({ code: "conflict" });
  await store.add("a", [bo], 0);
}

/** What every `GalleryStore` does. `fresh`, called inside each test, gives the way to open one new, empty store. */
export function storeContract(name: string, fresh: () => Open | Promise<Open>): void {
  async function opener(): Promise<Open> {
    const open = await fresh();
    return async () => {
      const store = await open();
      onTestFinished(() => store.close());
      return store;
    };
  }

  async function claimed() {
    const open = await opener();
    const store = await open();
    await store.claimModel(MARK);
    return { store, open };
  }

  const exactly = (name: string) => ({ name, similarity: expect.closeTo(1, 4) });

  describe(`${name}: the gallery store's contract`, () => {
    it("starts with no model and nobody", async () => {
      const store = await (await opener())();
      expect(await store.model()).toBeUndefined();
      expect(await store.namespaces()).toEqual([]);
      expect(await peopleOf(store, "a")).toEqual([]);
      expect(await store.nearest("a", vector(1))).toBeUndefined();
      expect(await store.remove("a", "Ada")).toBe(0);
    });

    it("keeps the first model, bit for bit, even once everybody is removed", async () => {
      const { store, open } = await claimed();
      expect(await store.claimModel({ name: "other", probe: vector(2, 512) })).toEqual(MARK);
      await store.add("a", [face("Ada", 1)]);
      await store.remove("a", "Ada");
      expect(await (await open()).model()).toEqual(MARK);
    });

    it("has another version after each change by any handle, and only then", async () => {
      const { store, open } = await claimed();
      const other = await open();
      const versions = [(await store.state()).version];
      for (const change of [
        () => other.add("a", [face("Ada", 1, "x"), face("Bob", 2, "x")]),
        () => other.add("a", [face("Ada", 2, "x"), face("Bob", 1, "x")]),
        () => other.add("b", [face("Ada", 1)]),
        () => other.remove("a", "Ada"),
      ]) {
        await change();
        versions.push((await store.state()).version);
        expect((await (await open()).state()).version).toBe(versions.at(-1));
      }
      expect(new Set(versions).size).toBe(5);
      await other.add("b", [face("Ada", 1)]);
      await other.remove("b", "Nobody");
      expect(await store.state()).toEqual({ model: MARK, version: versions.at(-1) });
    });

    it("gives handles that open and claim at once the same model", async () => {
      const open = await opener();
      const marks = [1, 2, 3, 4].map((seed) => ({ name: `model-${seed}`, probe: vector(seed) }));
      const held = await Promise.all(marks.map(async (mark) => (await open()).claimModel(mark)));
      expect(marks).toContainEqual(held[0]);
      expect(held).toEqual(marks.map(() => held[0]));
    });

    it("finds the owner of the nearest face, with its cosine", async () => {
      const { store } = await claimed();
      await store.add("a", [face("Ada", 1), face("Ada", 2), face("Bo", 3)]);
      expect(await store.nearest("a", vector(2))).toEqual(exactly("Ada"));
      const between = toUnitLength(vector(3).map((value, index) => 2 * value + vector(1)[index]));
      const cosine = vector(3).reduce((sum, value, index) => sum + value * between[index], 0);
      expect(await store.nearest("a", between)).toEqual({
        name: "Bo",
        similarity: expect.closeTo(cosine, 4),
      });
    });

    it("searches for the nearest people, each once, and agrees with nearest", async () => {
      const { store } = await claimed();
      expect(await store.search("a", vector(1), 3)).toEqual([]);
      const faces = Array.from({ length: 30 }, (_, seed) => face(`p${seed % 7}`, seed));
      await store.add("a", faces);
      await store.add("b", [face("Other", 40)]);
      for (const k of [1, 3, 100]) {
        const found = await store.search("a", vector(40), k);
        expect(found).toEqual(nearestPeople(faces, vector(40), k));
        expect(found[0]).toEqual(await store.nearest("a", vector(40)));
      }
    });

    it("answers however far the nearest face is", async () => {
      const { store } = await claimed();
      await store.add("a", [face("Ada", 1)]);
      const opposite = vector(1).map((value) => -value);
      expect(await store.nearest("a", opposite)).toEqual({ name: "Ada", similarity: expect.closeTo(-1, 4) });
    });

    it("never gives a similarity over 1", async () => {
      const { store } = await claimed();
      const faces = Array.from({ length: 20 }, (_, seed) => face(`p${seed}`, seed));
      await store.add("a", faces);
      for (const { name, embedding } of faces) {
        const match = await store.nearest("a", embedding);
        expect(match).toEqual(exactly(name));
        expect(match?.similarity).toBeLessThanOrEqual(1);
      }
    });

    it("takes the width of its model", async () => {
      const store = await (await opener())();
      await store.claimModel({ name: "wide", probe: vector(0, 512) });
      await store.add(
        "a",
        [1, 2].map((seed) => ({ name: `p${seed}`, id: "x", embedding: vector(seed, 512) })),
      );
      expect(await store.nearest("a", vector(2, 512))).toEqual(exactly("p2"));
    });

    it("replaces a face of the same person and id, and no other", async () => {
      const { store } = await claimed();
      await store.add("a", [face("Ada", 1, "x"), face("Bo", 2, "x")]);
      await store.add("a", [face("Ada", 3, "x")]);
      await store.add("a", [face("Ada", 4, "x"), face("Ada", 5, "x")]);
      expect(await peopleOf(store, "a")).toEqual([
        { name: "Ada", faces: 1 },
        { name: "Bo", faces: 1 },
      ]);
      expect(await store.nearest("a", vector(5))).toEqual(exactly("Ada"));
      expect(await store.nearest("a", vector(2))).toEqual(exactly("Bo"));
      for (const gone of [1, 3, 4])
        expect((await store.nearest("a", vector(gone)))?.similarity).toBeLessThan(0.5);
    });

    it("adds all of a batch or none", async () => {
      const { store } = await claimed();
      const narrow = { name: "Bo", id: "x", embedding: vector(2, 64) };
      await expect(store.add("a", [face("Ada", 1), narrow])).rejects.toMatchObject({
        name: "TensorlaneError",
      });
      await store.add("a", []);
      expect(await store.namespaces()).toEqual([]);
    });

    it("keeps namespaces apart", async () => {
      const { store } = await claimed();
      await store.add("a", [face("Ada", 1)]);
      await store.add("b", [face("Ada", 1), face("Bo", 2)]);
      expect((await store.nearest("a", vector(2)))?.name).toBe("Ada");
      expect(await store.nearest("c", vector(2))).toBeUndefined();
      expect(await store.remove("a", "Bo")).toBe(0);
      expect(await store.remove("a", "Ada")).toBe(1);
      expect(await store.nearest("a", vector(1))).toBeUndefined();
      expect(await store.nearest("b", vector(1))).toEqual(exactly("Ada"));
      expect(await store.namespaces()).toEqual(["a", "b"]);
    });

    it("has a namespace from its creation on, even with nobody in it", async () => {
      const open = await opener();
      const store = await open();
      await store.createNamespace("made");
      await store.claimModel(MARK);
      await store.add("emptied", [face("Ada", 1)]);
      await store.add("used", [face("Ada", 1), face("Ada", 2)]);
      await store.createNamespace("used");
      await store.remove("emptied", "Ada");
      await store.remove("mistyped", "Ada");
      const again = await open();
      const counts = ["made", "emptied", "used", "mistyped"].map((namespace) => again.count(namespace));
      expect(await Promise.all(counts)).toEqual([0, 0, 2, undefined]);
      expect(await again.namespaces()).toEqual(["emptied", "made", "used"]);
    });

    it("gives a person their first spelling, whichever handle adds another", async () => {
      const { store, open } = await claimed();
      await store.add("a", [face("Joe Biden", 1), face("JOE BIDEN", 2), face("Bo", 9)]);
      await (await open()).add("a", [face("joe  biden", 3), face("joe biden", 4, "face-1")]);
      expect(await peopleOf(store, "a", "jOE bIDEN")).toEqual([{ name: "Joe Biden", faces: 3 }]);
      expect(await store.nearest("a", vector(4))).toEqual(exactly("Joe Biden"));
      expect(await store.remove("a", "joe biden")).toBe(3);
      const handles = [store, await open(), await open()];
      await Promise.all(
        ["JOE", "joe", "Joe"].map((name, seed) => handles[seed].add("a", [face(name, seed)])),
      );
      expect((await peopleOf(store, "a")).map(({ faces }) => faces)).toEqual([1, 3]);
    });

    it.each([0, -1, 1])(
      "refuses what was submitted before a removal, by a clock %i hours out",
      async (hours) => {
        const { store, open } = await claimed();
        const real = Date.now;
        const skewed = () => real() + hours * 3_600_000;
        const before = skewed();
        await store.remove("a", "Ada");
        await waitForClockMargin();
        const clock = vi.spyOn(Date, "now").mockImplementation(skewed);
        onTestFinished(() => clock.mockRestore());
        const worker = await open();
        const late = () => worker.add("a", [face("Bo", 2), face("ADA", 1)], before);
        await expect(late()).rejects.toMatchObject({ code: "conflict" });
        expect(await worker.namespaces()).toEqual([]);
        await worker.add("b", [face("Ada", 1)], before);
        await worker.add("a", [face("Ada", 3)], Date.now());
        await worker.remove("a", "Somebody else");
        await expect(late()).rejects.toBeInstanceOf(ErasingError);
        expect(await peopleOf(store, "a")).toEqual([{ name: "Ada", faces: 1 }]);
      },
    );

    it("dates a face by its own time, if it has one", async () => {
      const { store } = await claimed();
      const before = Date.now();
      await store.remove("a", "Ada");
      await waitForClockMargin();
      const faces = [{ ...face("Ada", 1), submittedAt: Date.now() }, face("Bo", 2)];
      await store.add("a", faces, before);
      await store.remove("a", "Bo");
      await expect(store.add("a", faces, before)).rejects.toMatchObject({ code: "conflict" });
      expect(await peopleOf(store, "a")).toEqual([{ name: "Ada", faces: 1 }]);
    });

    it("finds a small namespace's face among another's many nearer ones", async () => {
      const { store } = await claimed();
      await store.add(
        "crowd",
        Array.from({ length: 300 }, (_, seed) => face(`p${seed}`, seed)),
      );
      await store.add("a", [{ name: "Ada", id: "x", embedding: vector(7).map((value) => -value) }]);
      expect((await store.nearest("a", vector(7)))?.name).toBe("Ada");
      expect(await peopleOf(store, "crowd")).toHaveLength(300);
    });

    it("treats names and namespaces as plain text, in code point order", async () => {
      const { store } = await claimed();
      const ordered = ['"\\', "%", "'; --", "Zoe", "__proto__", "ada", "z", "é", "李", "\uff21", "😀"];
      for (const [seed, text] of ordered.toReversed().entries()) {
        await store.add("z", [face(text, seed, text)]);
        await store.add(text, [face("z", seed, "z")]);
      }
      expect((await peopleOf(store, "z")).map((person) => person.name)).toEqual(ordered);
      expect(await store.namespaces()).toEqual(ordered);
      expect(await store.remove("z", "Ad_")).toBe(0);
      expect(await store.remove("z", "%")).toBe(1);
    });

    it("removes all of a person's faces, and takes them again", async () => {
      const { store } = await claimed();
      await store.add("a", [face("Ada", 1), face("Bo", 2), face("Ada", 3)]);
      expect(await store.remove("a", "Ada")).toBe(2);
      expect(await store.remove("a", "Ada")).toBe(0);
      expect((await store.nearest("a", vector(1)))?.name).toBe("Bo");
      await store.add("a", [face("Ada", 1)]);
      expect(await peopleOf(store, "a")).toEqual([
        { name: "Ada", faces: 1 },
        { name: "Bo", faces: 1 },
      ]);
    });

    it("shows another handle's writes at the next call", async () => {
      const open = await opener();
      const [reader, writer] = [await open(), await open()];
      expect(await reader.model()).toBeUndefined();
      await writer.claimModel(MARK);
      await writer.add("a", [face("Ada", 1)]);
      expect(await reader.nearest("a", vector(1))).toEqual(exactly("Ada"));
      expect(await reader.model()).toEqual(MARK);
      await writer.remove("a", "Ada");
      await writer.add("a", [face("Eve", 1)]);
      expect(await reader.nearest("a", vector(1))).toEqual(exactly("Eve"));
    });

    it("loses nothing when handles add and remove at once", async () => {
      const { store, open } = await claimed();
      await store.add("a", [face("Gone", 100), face("Gone", 101)]);
      const handles = [store, await open(), await open()];
      const adds = Array.from({ length: 12 }, (_, seed) => handles[seed % 3].add("a", [face("Ada", seed)]));
      const [removed] = await Promise.all([
        Promise.all(handles.map((handle) => handle.remove("a", "Gone"))),
        ...adds,
      ]);
      expect(removed.reduce((sum, count) => sum + count)).toBe(2);
      expect(await peopleOf(store, "a")).toEqual([{ name: "Ada", faces: 12 }]);
    });

    it("keeps its own copy of an embedding, which may be a view of a larger array", async () => {
      const { store } = await claimed();
      const batch = Float32Array.from([...vector(1), ...vector(2)]);
      await store.add("a", [{ name: "Ada", id: "x", embedding: batch.subarray(128) }]);
      batch.fill(0);
      expect(await store.nearest("a", vector(2))).toEqual(exactly("Ada"));
    });

    it("closes more than once, and has everything when opened again", async () => {
      const { store, open } = await claimed();
      await store.add("a", [face("Ada", 1)]);
      await store.close();
      await store.close();
      expect(await (await open()).nearest("a", vector(1))).toEqual(exactly("Ada"));
    });
  });
}
