import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import * as z from "zod";
import { Baseline } from "../../src/batch/baseline.js";
import {
  type Backend,
  model,
  type Pipeline,
  pipeline,
  type Runtime,
  resource,
  Tensor,
  type Worker,
} from "../../src/index.js";
import { serveModels } from "../../src/models/server/index.js";
import { openGallery, sface, yunet } from "../../src/vision.js";
import { onnx, writeFiles } from "../models/server/onnx-files.js";
import { describeBackends, workerOn } from "../support/backends.js";
import { scratchDir } from "../support/scratch.js";
import { all, linesIn, noDatabase, numbers, numeric, open, outputsIn, PATIENT } from "./support.js";

const input = z.object({ n: z.number(), unit: z.string().optional() });
const [dollars, cents, mills] = [(n: number) => n, (n: number) => n * 100, (n: number) => n * 1000];

/** `deploy` replaces whatever does the work. With a backend and `byName`, only the workers have the code. */
function setUp(backend: Backend | undefined, byName: boolean) {
  const out = join(scratchDir(), "out.jsonl");
  const warnings: string[] = [];
  let [runtime, worker, work]: [Runtime, Worker?, Pipeline?] = [open({ backend })];
  const stop = () => worker?.close();
  const deploy = async (next: Pipeline, options = {}) => {
    await stop();
    work = next;
    if (backend) worker = await workerOn(backend, [next], { onError() {}, ...options });
    else runtime = open({ pipelines: [next], ...options });
  };
  const batch = (options = {}, source: unknown = numbers(3)) =>
    runtime.batch(byName ? work.name : work, source, {
      out,
      onWarning: (text) => warnings.push(text),
      ...options,
    });
  /** Returns what the refusal names. */
  const refused = async (options = {}) => {
    const before = readFileSync(out, "utf8");
    const error = await batch(options).then(
      () => undefined,
      (thrown) => thrown,
    );
    expect(error).toMatchObject({
      code: "invalid_config",
      message: expect.stringMatching(/--redo-stale.*--keep-stale/),
    });
    expect(readFileSync(out, "utf8")).toBe(before);
    return /a change to (.*)\. Add/.exec(error.message)![1];
  };
  return { out, warnings, deploy, stop, batch, refused, runs: (filter?) => all(runtime.list(filter)) };
}

type SetUp = () => ReturnType<typeof setUp>;

function staleLines(start: SetUp) {
  it("refuses changed code by name, and remembers that it was kept until the next change", async () => {
    const { out, deploy, batch, refused } = start();
    await deploy(numeric(dollars));
    await batch({}, numbers(2));
    await deploy(numeric(cents));
    expect(await refused()).toMatch(/^the code \(build \w+, now \w+\)$/);
    await batch({ keepStale: true });
    expect(await batch()).toMatchObject({ succeeded: 3, skipped: 3 });
    expect(outputsIn(out)).toEqual([0, 1, 200]);
    expect(await batch({ redoStale: true })).toMatchObject({ succeeded: 3, skipped: 1 });
    expect(outputsIn(out)).toEqual([0, 100, 200]);
    await deploy(numeric(mills));
    await batch({ keepStale: true });
    await deploy(numeric(dollars));
    await refused();
  });

  it("accepts changed code under an equal version, but not a changed graph or shared input", async () => {
    const { deploy, batch, refused } = start();
    await deploy(numeric(dollars, "1"));
    await batch();
    await deploy(numeric(cents, "1"));
    expect(await batch({ redoStale: true })).toMatchObject({ skipped: 3 });
    expect(await refused({ input: { unit: "kg" } })).toBe("the shared input");
    await deploy(pipeline("numeric", { input, version: "1" }, (p, { n }) => p.step("other", n, dollars)));
    expect(await refused({ retryFailed: true })).toBe("the graph");
    await deploy(numeric(dollars, "2"));
    expect(await refused()).toMatch(/^the pipeline's version \(1, now 2\)/);
    await batch({ keepStale: true });
    await deploy(numeric(mills, "2"));
    expect(await batch()).toMatchObject({ skipped: 3 });
  });

  it("keeps what older code got right when it retries the failures", async () => {
    const { out, deploy, batch, refused } = start();
    await deploy(numeric((n) => (n === 2 ? Promise.reject(new Error("No.")) : n)));
    await batch();
    await deploy(numeric(cents));
    await refused();
    expect(await batch({ retryFailed: true })).toMatchObject({ succeeded: 3, failed: 0, skipped: 2 });
    expect(await batch()).toMatchObject({ skipped: 3 });
    expect(outputsIn(out)).toEqual([0, 1, 200]);
  });

  it("goes on redoing after an interruption, from the start of a source with cursors", async () => {
    const { out, deploy, batch } = start();
    const source = (after = "-1") =>
      numbers(3)
        .map((item) => ({ ...item, cursor: `${item.input.n}` }))
        .slice(Number(after) + 1);
    await deploy(numeric(dollars));
    await batch({}, source);
    await deploy(numeric(cents));
    const stop = new AbortController();
    const options = { redoStale: true, window: 1, signal: stop.signal, onCursor: () => stop.abort() };
    expect(await batch(options, source)).toMatchObject({ succeeded: 1, interrupted: true });
    expect(outputsIn(out)).toEqual([0, 1, 2]);
    expect(await batch({}, source)).toMatchObject({ succeeded: 3 });
    expect(outputsIn(out)).toEqual([0, 100, 200]);
  });
}

const unit = { datatype: "FP32", shape: [1, 1] } as const;
const sign = model("sign", { inputs: { x: unit }, outputs: { y: unit } });
const signFile = (operator: string) => onnx(operator, ["FP32", [1, 1]]);
const embedder = { ...sface, embedding: () => Float32Array.of(1, 0) };
const galleryAt = (path) =>
  openGallery(path, { detector: yunet, embedder, infer: (async () => ({})) as never, create: true });
// As a program written before resources had versions declares it.
const gallery = resource({
  create: ({ options }) => galleryAt(options.gallery),
  dispose: (made) => made.close(),
});
const faceOf = (n: number) => Float32Array.of(Math.cos(2 * n), Math.sin(2 * n));
const enrol = pipeline("enrol", { input, resources: { gallery } }, (p, { n }) =>
  p.step("add", n, (n, { resources }) => resources.gallery.add([{ name: `p${n}`, embedding: faceOf(n) }])),
);
const identify = pipeline("identify", { input, resources: { gallery } }, (p, { n }) => {
  const x = p.step("pack", n, (n) => new Tensor("FP32", [1, 1], Float32Array.of(n + 1)));
  return p.step("match", { n, reply: p.infer("sign", sign, { x }) }, async ({ n, reply }, { resources }) => {
    const match = await resources.gallery.match(faceOf(n));
    return `${match?.name ?? "nobody"} ${Number(reply.y.data[0])}`;
  });
});

async function addPerson(path: string, n: number) {
  const people = await galleryAt(path);
  await people.add([{ name: `p${n}`, embedding: faceOf(n) }]);
  await people.close();
}

async function modelsAndGallery(start: SetUp, source: (repository: string) => Promise<object>) {
  const { out, deploy, batch, refused } = start();
  const options = { gallery: join(scratchDir(), "people.gallery") };
  const repository = writeFiles(scratchDir(), { "sign/1/model.onnx": signFile("Identity") });
  await addPerson(options.gallery, 0);
  await deploy(identify, { options, ...(await source(repository)) });
  await batch();
  writeFiles(repository, { "sign/2/model.onnx": signFile("Neg") });
  await deploy(identify, { options, ...(await source(repository)) });
  // After the worker's first report.
  await addPerson(options.gallery, 1);
  expect(await refused()).toBe('model "sign" (1, now 2) and resource "gallery"');
  return { out, batch };
}

async function replacedWeights(start: SetUp) {
  const { out, deploy, batch, refused } = start();
  const options = { gallery: join(scratchDir(), "people.gallery") };
  await addPerson(options.gallery, 0);
  const deployWith = (operator) =>
    deploy(identify, {
      options,
      models: writeFiles(scratchDir(), { "sign/1/model.onnx": signFile(operator) }),
    });
  await deployWith("Identity");
  await batch();
  await deployWith("Neg");
  expect(await refused()).toBe('the weights in "sign/1"');
  await batch({ redoStale: true });
  expect(outputsIn(out)).toEqual(["nobody -2", "nobody -3", "p0 -1"]);
  return { batch, deployWith };
}

const embedded = async (models: string) => ({ models });

describe("a resumed batch, in-process", () => {
  const start = () => setUp(undefined, true);
  staleLines(start);

  it("names a changed model version and gallery, and redoes their lines", async () => {
    const { out, batch } = await modelsAndGallery(start, embedded);
    await batch({ redoStale: true });
    expect(outputsIn(out)).toEqual(["nobody -3", "p0 -1", "p1 -2"]);
    expect(await batch()).toMatchObject({ skipped: 3 });
  });

  it("notices new weights under the same version, and not a copy of the same", async () => {
    const { batch, deployWith } = await replacedWeights(start);
    await deployWith("Neg");
    expect(await batch()).toMatchObject({ skipped: 3 });
  });

  const asking = (models) =>
    pipeline("asking", { input }, (p, { n }) => {
      const ask = async (n, { infer }) =>
        (await infer(sign, { x: new Tensor("FP32", [1, 1], Float32Array.of(n)) })).y.data[0];
      return p.step("ask", n, ask, { models });
    });
  const holding = (operator) => ({
    models: writeFiles(scratchDir(), { "sign/1/model.onnx": signFile(operator) }),
  });

  it("notices new weights of a model that a step lists", async () => {
    const { deploy, batch, refused } = start();
    await deploy(asking([sign]), holding("Identity"));
    await batch();
    expect(await batch()).toMatchObject({ skipped: 3 });
    await deploy(asking([sign]), holding("Neg"));
    expect(await refused()).toBe('the weights in "sign/1"');
  });

  it("does not vouch for a model that a step calls without listing it", async () => {
    const { warnings, deploy, batch, refused } = start();
    await deploy(asking([]), holding("Identity"));
    await batch();
    expect(warnings).toEqual([expect.stringContaining('calls model "sign" without listing it')]);
    expect(await refused()).toContain('perhaps model "sign"');
    await batch({ keepStale: true });
    expect(await batch()).toMatchObject({ skipped: 3 });
  });

  it("is not made stale by a gallery that it only adds to", async () => {
    const { deploy, batch } = start();
    await deploy(enrol, { options: { gallery: join(scratchDir(), "people.gallery") } });
    await batch({}, numbers(2));
    expect(await batch()).toMatchObject({ succeeded: 3, skipped: 2 });
  });

  it("labels each line with the version of a resource that its run had", async () => {
    const { out, warnings, deploy, batch, refused } = start();
    let rate = 1;
    const rates = resource({ create: () => ({ get: () => rate }), version: (made) => `v${made.get()}` });
    await deploy(
      pipeline("price", { input, resources: { rates } }, (p, { n }) =>
        p.step("price", n, (_, { resources }) => resources.rates.get()),
      ),
    );
    await batch({ window: 1, onResult: () => (rate = 2) });
    expect(warnings).toEqual([expect.stringContaining('change to resource "rates" during the batch')]);
    expect(await refused()).toBe('resource "rates"');
    expect(await batch({ redoStale: true })).toMatchObject({ skipped: 2 });
    expect(outputsIn(out)).toEqual([2, 2, 2]);
  });

  it("waits for a version that cannot be read at first, to tell which lines to redo", async () => {
    const { out, deploy, batch } = start();
    const version = vi.fn(() => "1");
    const rates = resource({ create: () => ({}), version });
    await deploy(
      pipeline("price", { input, resources: { rates } }, (p, { n }) => p.step("price", n, () => version())),
    );
    await batch({}, numbers(2));
    version.mockReturnValue("2").mockImplementationOnce(noDatabase as never);
    await batch({ redoStale: true });
    expect(outputsIn(out)).toEqual(["2", "2", "2"]);
  });

  it("keeps a stale line whose input has left the source, and does not count it", async () => {
    const { out, deploy, batch } = start();
    await deploy(numeric(dollars));
    await batch();
    await deploy(numeric(cents));
    expect(await batch({ redoStale: true }, numbers(2))).toMatchObject({ succeeded: 2 });
    expect(outputsIn(out)).toEqual([0, 2, 100]);
    await deploy(numeric(dollars));
    expect(await batch({ redoStale: true })).toMatchObject({ succeeded: 3, skipped: 1 });
  });

  it("refuses to mix two pipelines, whatever the flags", async () => {
    const { deploy, batch } = start();
    await deploy(numeric(dollars));
    await batch();
    await deploy(pipeline("other", { input }, (p, { n }) => p.step("work", n, dollars)));
    await expect(batch({ redoStale: true })).rejects.toThrow('another pipeline, "numeric"');
  });

  it.each([
    [{ redoStale: true, keepStale: true }, /not both/],
    [{ redoStale: true, cursor: "1" }, /Leave cursor out/],
    [{ keepStale: true, out: undefined }, /keepStale needs out/],
  ])("refuses %j", async (options, message) => {
    const { deploy, batch } = start();
    await deploy(numeric(dollars));
    await expect(batch(options)).rejects.toThrow(message);
  });
});

describeBackends("a resumed batch", (fresh) => {
  describe.each([
    ["with the code", false],
    ["by name", true],
  ])("%s", (_, byName) => staleLines(() => setUp(fresh(), byName)));

  it("detects new weights from the workers' reports", () => replacedWeights(() => setUp(fresh(), true)));

  it("detects a changed model version and gallery from the workers' reports", async () => {
    const served = async (repository: string) => {
      const server = await serveModels({ repository, grpcPort: 0 });
      onTestFinished(() => server.close());
      return { triton: server.address };
    };
    await modelsAndGallery(() => setUp(fresh(), true), served);
  });

  it.each([
    ["finds", dollars, 0],
    ["does again", cents, 3],
  ])("%s what an interrupted batch left in runs", async (_, next, redone) => {
    const { out, deploy, batch, runs } = setUp(fresh(), true);
    await deploy(numeric(dollars));
    const die = async () => {
      while ((await runs({ status: "succeeded" })).length < 3) await setTimeout(10);
      throw new Error("died");
    };
    await expect(batch({ onResult: die })).rejects.toThrow("died");
    const left = new Set((await runs()).map((run) => `${run.id} ${run.createdAt}`));
    await deploy(numeric(next));
    const used = [];
    const onResult = async ({ runId }) => used.push((await runs()).find((run) => run.id === runId));
    await batch({ keepStale: true, onResult });
    expect(used.filter((run) => !left.has(`${run.id} ${run.createdAt}`))).toHaveLength(redone);
    expect(outputsIn(out)).toEqual([0, 1, 2].map(next));
    expect(await runs()).toEqual([]);
  });

  it("does again a run that it finds with no build, as the first release left them", async () => {
    const { out, deploy, batch, runs } = setUp(fresh(), true);
    await deploy(numeric(dollars));
    const die = () => Promise.reject(new Error("died"));
    const source = numbers(2).slice(1);
    await expect(batch({ onResult: die }, source)).rejects.toThrow("died");
    expect(await runs({ status: "succeeded" })).toHaveLength(1);
    await deploy(numeric(cents));
    const madeBy = vi.spyOn(Baseline.prototype, "madeBy").mockImplementationOnce(async function (
      this: Baseline,
    ) {
      return this.partsOn(this.manifest);
    });
    onTestFinished(() => madeBy.mockRestore());
    await batch({}, source);
    expect(outputsIn(out)).toEqual([100]);
  });

  it("labels each line with the build that made it, through a deploy", async () => {
    const { out, deploy, batch, refused } = setUp(fresh(), true);
    await deploy(numeric(dollars), { build: "old" });
    const source = async function* () {
      yield* numbers(2);
      await expect.poll(() => linesIn(out), PATIENT).toHaveLength(2);
      await deploy(numeric(cents), { build: "new" });
      yield* numbers(3).slice(2);
    };
    await batch({}, source());
    expect(linesIn(out).map((line) => line.batch.made.code)).toEqual(["old", "old", "new"]);
    expect(await refused()).toBe("the code (build old, now new)");
    expect(await batch({ redoStale: true })).toMatchObject({ skipped: 1 });
  });

  it("says what it cannot check with no worker, and checks it before it records a result", async () => {
    const { out, warnings, deploy, stop, batch, runs } = setUp(fresh(), true);
    await deploy(numeric(dollars));
    await batch({}, numbers(2));
    await stop();
    expect(await batch({}, numbers(2))).toMatchObject({ skipped: 2 });
    expect(warnings).toEqual([expect.stringMatching(/may be stale.*No worker/)]);
    const resumed = batch().catch((error) => error.message);
    await expect.poll(runs, PATIENT).toHaveLength(1);
    await deploy(numeric(cents));
    expect(await resumed).toMatch(/2 stale line.*the code/);
    expect(outputsIn(out)).toEqual([0, 1]);

    await stop();
    const redone = batch({ redoStale: true });
    await expect.poll(() => warnings.at(-1), PATIENT).toMatch(/No worker.*waits/);
    await deploy(numeric(mills));
    await redone;
    expect(outputsIn(out)).toEqual([0, 1000, 2000]);
  });
});
