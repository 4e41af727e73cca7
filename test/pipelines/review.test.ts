import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import sharp from "sharp";
import { blob, createRuntime, pipeline, type RunHandle } from "tensorlane";
import { enrol, faces, review } from "tensorlane/pipelines";
import { detectFaces, imageSize, openGallery, yunet } from "tensorlane/vision";
import { expect, it, onTestFinished, vi } from "vitest";
import * as z from "zod";
import { questionAbout } from "../../pipelines/review/question.js";
import { ownGallery } from "../faces/gallery/made-up.js";
import { astronaut, samples } from "../media/image/images.js";
import { dataPath, testData } from "../support/data.js";
import { BLURS, lfwPhotos } from "../support/hard-photos.js";
import { describeWith } from "../support/needs.js";
import { scratchDir } from "../support/scratch.js";

const models = dataPath("models/face-repository");
const photo = (name: string) => readFileSync(dataPath(`faces-public/${name}.jpg`));

function waitsOf(run: RunHandle, count = 1) {
  const open = async () => {
    const { waits, error } = await run.info();
    if (error) throw new Error(error.message);
    return waits.length === count && waits;
  };
  return vi.waitUntil(open, { timeout: 60_000, interval: 10 });
}

describeWith([testData], "review", () => {
  it("asks only about unsure faces, and enrols only those that are confirmed", async () => {
    const path = join(scratchDir(), "people.gallery");
    const runtime = createRuntime({ pipelines: [enrol, faces, review], models, options: { gallery: path } });
    onTestFinished(() => runtime.close());
    for (const name of ["obama", "biden"]) await runtime.run(enrol, { image: photo(`${name}-1`), name });
    const roster = await openGallery(path);
    onTestFinished(() => roster.close());
    const counts = async () => (await Readable.from(roster.list()).toArray()).map(({ faces }) => faces);
    const outcomes = async (
      run: RunHandle<{ faces: { outcome: string; match: { name: string } | null }[] }>,
    ) =>
      (await run.result()).faces.map(({ outcome, match }) => `${outcome} ${match?.name ?? ""}`.trim()).sort();

    const stranger = await runtime.submit(review, { image: astronaut });
    expect(await outcomes(stranger)).toEqual(["stranger"]);
    expect((await stranger.profile()).jobs).toHaveLength(1);

    // Biden scores about 0.40 here, and Obama 0.77.
    const input = { image: photo("group-two"), threshold: 0.4 };
    const ignored = await runtime.submit(review, { ...input, timeout: "1ms" });
    expect(await outcomes(ignored)).toEqual(["matched obama", "unanswered"]);

    const runs = await Promise.all([1, 2, 3, 4].map(() => runtime.submit(review, input)));
    const waits = (await Promise.all(runs.map((run) => waitsOf(run)))).flat();
    const [{ id, shown }] = waits;
    expect(waits.map(({ id }) => id)).toEqual([id, id, id, id]);
    expect(shown).toEqual({
      face: expect.anything(),
      name: "biden",
      namespace: "default",
      candidates: [{ name: "biden", similarity: expect.closeTo(0.4, 1) }],
    });
    expect((await imageSize(shown.face)).width).toBeLessThanOrEqual(160);
    const { values } = await runtime.connection.runs.readCheckpoints(runs[0].id);
    values.delete("$input");
    expect([...values.values()].reduce((sum, bytes) => sum + bytes.length, 0)).toBeLessThan(70_000);

    await expect(runs[0].answer(id, { confirm: true, name: "obama" })).rejects.toMatchObject({
      code: "invalid_input",
    });
    await runs[0].answer(id, { confirm: false });
    expect(await outcomes(runs[0])).toEqual(["matched obama", "rejected"]);
    expect(await counts()).toEqual([1, 1]);

    for (const run of runs.slice(1, 3)) {
      await run.answer(id, { confirm: true });
      expect(await outcomes(run)).toEqual(["confirmed biden", "matched obama"]);
      expect(await counts()).toEqual([2, 1]);
    }
    const again = await runtime.run(faces, input);
    expect(again.faces.find(({ match }) => match.name === "biden").match.similarity).toBeGreaterThan(0.99);

    await roster.remove("Biden");
    await runs[3].answer(id, { confirm: true });
    await expect(runs[3].result()).rejects.toMatchObject({ code: "conflict" });
    await expect(runs[3].retry()).rejects.toThrow(/dropped its input/);
    expect(await counts()).toEqual([1]);

    const blurred = await BLURS["out of focus"](sharp(lfwPhotos()[20].path)).jpeg().toBuffer();
    expect(await outcomes(await runtime.submit(review, { image: blurred, margin: 1, timeout: 1 }))).toEqual([
      "unusable",
    ]);
  });

  it("asks nobody if the gallery cannot search, or is read-only", async () => {
    const input = { image: astronaut, margin: 1 };
    for (const [options, reason] of [
      [{ resources: { gallery: ownGallery } }, /search\(\)/],
      [{ options: { gallery: join(samples, "gallery") } }, /folder/],
    ] as const) {
      const runtime = createRuntime({ pipelines: [review], models, ...options });
      onTestFinished(() => runtime.close());
      await expect(runtime.run(review, input)).rejects.toMatchObject({
        code: "invalid_config",
        message: expect.stringMatching(reason),
      });
    }
  });

  it("shows the same for numbers that differ in the low bits", async () => {
    const image = blob().parse(astronaut);
    const crop = { width: 8, height: 8, data: new Uint8Array(192) };
    const [first, second] = await Promise.all(
      [0, 1e-3].map(async (noise) => {
        const box = { x: 178.5 + noise, y: 63 - noise, width: 90 + noise, height: 113 - noise };
        const face = { box, crop, candidates: [{ name: "Ada", similarity: 0.371 + noise }] };
        const { shown, toEnrol } = await questionAbout(face, {
          image,
          namespace: "a",
          signal: new AbortController().signal,
        });
        return [shown.face.content, shown.candidates, toEnrol.id];
      }),
    );
    expect(second).toEqual(first);
  });

  it("can use detectFaces twice, in groups", async () => {
    const twice = pipeline("twice", { input: z.object({ one: blob(), two: blob() }) }, (p, { one, two }) => [
      p.group("one", (p) => detectFaces(p, yunet, { image: one }).faces),
      p.group("two", (p) => detectFaces(p, yunet, { image: two })).faces,
    ]);
    const runtime = createRuntime({ pipelines: [twice], models });
    onTestFinished(() => runtime.close());
    const found = await runtime.run(twice, { one: astronaut, two: photo("group-two") });
    expect(found.map((faces) => faces.length)).toEqual([1, 2]);
  });
});
