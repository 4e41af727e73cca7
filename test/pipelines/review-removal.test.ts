import { join } from "node:path";
import { Readable } from "node:stream";
import { type Backend, blob, type Pipeline, pipeline, type RunHandle } from "tensorlane";
import { review } from "tensorlane/pipelines";
import { type Gallery, removePerson } from "tensorlane/vision";
import { expect, it, onTestFinished, vi } from "vitest";
import * as z from "zod";
import { madeUp } from "../faces/gallery/made-up.js";
import { face } from "../faces/gallery/store-contract.js";
import { astronaut as image } from "../media/image/images.js";
import { altered, describeBackends, gate, runtimeOn, workerOn } from "../support/backends.js";
import { dataPath, testData } from "../support/data.js";
import { describeWith } from "../support/needs.js";
import { scratchDir } from "../support/scratch.js";

const caller = pipeline("caller", { input: z.object({ photos: z.array(blob()) }) }, (p, { photos }) =>
  p.map("each", photos, (p, image) => p.call("inner", review, { image, margin: 1 })),
);

/** Ada and Bo are candidates for every face, in both namespaces. */
async function setUp(backend: Backend) {
  const gallery = await madeUp(join(scratchDir(), "people.gallery"));
  for (const namespace of ["default", "acme"])
    await gallery.add([face("Ada", 1), face("Bo", 2)], { namespace });
  const hooks = { searched: async () => {}, adding: async () => {} };
  const held: Gallery = {
    ...gallery,
    async search(embedding, where) {
      const found = await gallery.search(embedding, where);
      await hooks.searched();
      return found;
    },
    async add(faces, where) {
      if (faces.length > 0) await hooks.adding();
      return gallery.add(faces, where);
    },
  };
  const models = dataPath("models/face-repository");
  const worker = await workerOn(backend, [review, caller], { models, resources: { gallery: () => held } });
  const loaded: string[] = [];
  const runtime = runtimeOn(
    altered(backend, ({ runs }) => ({
      runs: {
        ...runs,
        load: (id, keys) => (keys.includes("$input") && loaded.push(id), runs.load(id, keys)),
        readCheckpoints: (id) => (loaded.push(id), runs.readCheckpoints(id)),
      },
    })),
  );
  const ask = async (input: object = { image, margin: 1 }, of: Pipeline = review) => {
    const run = await runtime.submit(of, input as never);
    return { run, wait: await waitOf(run) };
  };
  const ids = async () => (await Readable.from(runtime.list()).toArray()).map(({ id }) => id);
  return { gallery, hooks, worker, runtime, loaded, ask, ids };
}

const waitOf = (run: RunHandle) =>
  vi.waitUntil(async () => (await run.info()).waits?.[0]?.id, { timeout: 60_000, interval: 10 });

describeWith([testData], "review", () => {
  describeBackends("removing a person", (fresh) => {
    it("erases the unfinished reviews that have them as a candidate, and no others", async () => {
      const { gallery, hooks, runtime, loaded, ask, ids } = await setUp(fresh());
      const [, called, answered, failed, cancelled, other] = await Promise.all([
        ask(),
        ask({ photos: [image] }, caller),
        ask(),
        ask(),
        ask(),
        ask({ image, margin: 1, namespace: "acme" }),
      ]);
      hooks.adding = () => Promise.reject(new Error("No room."));
      await failed.run.answer(failed.wait, { confirm: true });
      await expect(failed.run.result()).rejects.toThrow("No room.");
      const [adding, release] = [gate(), gate()];
      onTestFinished(() => release.open());
      hooks.adding = () => (adding.open(), release.opened);
      await answered.run.answer(answered.wait, { confirm: true });
      await adding.opened;
      await cancelled.run.cancel();
      const retried = await cancelled.run.retry();

      loaded.length = 0;
      expect(await removePerson(gallery, "Cy", { runtime })).toEqual({ faces: 0, runs: 0, keptRuns: [] });
      expect(new Set(loaded)).toEqual(new Set([called.run.id, retried.id]));
      expect(await removePerson(gallery, " ADA", { runtime })).toEqual({ faces: 1, runs: 6, keptRuns: [] });
      expect(await ids()).toEqual([other.run.id]);
      expect(await removePerson(gallery, "bo", { runtime, namespace: "acme" })).toMatchObject({ runs: 1 });
    });

    it("stops a review that has found them, and has not yet recorded that", async () => {
      const { gallery, hooks, runtime } = await setUp(fresh());
      const [searched, release] = [gate(), gate()];
      hooks.searched = () => (searched.open(), release.opened);
      const run = await runtime.submit(review, { image, margin: 1 });
      await searched.opened;
      expect(await removePerson(gallery, "Ada", { runtime })).toMatchObject({ faces: 1, runs: 0 });
      release.open();
      await expect(run.result()).rejects.toMatchObject({ code: "conflict" });
      expect((await runtime.connection.runs.readCheckpoints(run.id)).values.size).toBe(0);
    });

    it("erases a review that has started again, and has lost its values", async () => {
      const { gallery, worker, runtime, ask, ids } = await setUp(fresh());
      const { run } = await ask();
      await worker.close();
      const { runs } = runtime.connection;
      const { spec } = await runs.read(run.id);
      expect(await runs.restart({ spec: { ...spec, generation: 9 }, replaces: 0, keep: [], log: [] })).toBe(
        true,
      );
      expect(await removePerson(gallery, "Ada", { runtime })).toMatchObject({ runs: 1 });
      expect(await ids()).toEqual([]);
    });
  });
});
