import { randomBytes, randomUUID } from "node:crypto";
import {
  DeleteObjectCommand,
  type ListObjectsV2Output,
  paginateListObjectsV2,
  S3Client,
} from "@aws-sdk/client-s3";
import { afterAll, beforeAll, beforeEach, expect, it, onTestFinished, vi } from "vitest";
import * as z from "zod";
import { redis } from "../../../src/backends/redis/index.js";
import { withS3 } from "../../../src/backends/s3/index.js";
import { s3ObjectStore } from "../../../src/backends/s3/with-s3.js";
import type { Claim } from "../../../src/engine/ports/run-store.js";
import { RunObjects } from "../../../src/engine/run-objects.js";
import { type Backend, blob, createWorker, pipeline } from "../../../src/index.js";
import { project } from "../../cli/project.js";
import { deploy, eventsOf, gate, runtimeOn, workerOn } from "../../support/backends.js";
import { outputsOf, startWorker, tensorlane } from "../../support/cli.js";
import { describeWith } from "../../support/needs.js";
import { type RedisServer, redisServer, startRedis } from "../../support/redis.js";
import { type S3Server, s3Environment, s3Server, startS3 } from "../../support/s3.js";
import { cut, faultyStore, only, refusal } from "./faulty-store.js";

const file = new Uint8Array(randomBytes(200_000));
const failure = (code: string, message: RegExp) => ({ code, message: expect.stringMatching(message) });
const until = (check: () => Promise<void>) => vi.waitFor(check, { timeout: 30_000 });

/** Reverses a file, and after a cut reverses it back. */
function mirror(hooks: { first?: () => unknown; second?: (attempt: number) => unknown } = {}) {
  return pipeline("mirror", { input: z.object({ file: blob() }) }, (p, input) => {
    const reverse = async ({ file }) => {
      await hooks.first?.();
      return (await file.bytes()).toReversed();
    };
    const reversed = p.step("reverse", { file: input.file }, reverse, { checkpoint: true });
    return p.step("restore", { reversed }, async ({ reversed }, { attempt }) => {
      await hooks.second?.(attempt);
      return Buffer.from(reversed.toReversed()).equals(file);
    });
  });
}

const failing = mirror({ second: () => Promise.reject(new Error("broken")) });

describeWith([redisServer, s3Server], "blobs in S3", () => {
  let server: RedisServer;
  let s3: S3Server;
  let store: Awaited<ReturnType<typeof faultyStore>>;
  let prefix: string;
  let bare: Backend;
  let backend: Backend;

  beforeAll(async () => {
    [server, s3] = await Promise.all([startRedis(), startS3()]);
    store = await faultyStore(s3.endpoint);
    for (const [name, value] of Object.entries(s3Environment(store.endpoint))) vi.stubEnv(name, value);
  });
  afterAll(async () => {
    store.stop();
    await Promise.all([server.stop(), s3.stop()]);
  });
  beforeEach(() => {
    store.fault = undefined;
    prefix = randomUUID();
    bare = redis(server.url, { prefix });
    backend = withS3(bare, { bucket: s3.bucket, prefix });
  });

  async function objects() {
    const keys: string[] = [];
    for await (const page of paginateListObjectsV2(
      { client: s3.client },
      { Bucket: s3.bucket, Prefix: prefix },
    )) {
      keys.push(...(page.Contents ?? []).map(({ Key }) => Key as string));
    }
    return keys.filter((key) => !key.endsWith("/")).sort();
  }
  const noObjects = () => until(async () => expect(await objects()).toEqual([]));

  function connect(to: Backend) {
    const connection = to.connect(() => {});
    onTestFinished(() => connection.close());
    return connection;
  }

  async function failedRun() {
    const worker = await workerOn(backend, [failing]);
    const run = await runtimeOn(backend).submit(failing, { file });
    await expect(run.result()).rejects.toThrow("broken");
    await worker.close();
    return run;
  }

  it("keeps large values in S3 and pointers in Redis, until the run succeeds", async () => {
    const [reached, proceed] = [gate(), gate()];
    const held = mirror({ second: () => (reached.open(), proceed.opened) });
    const run = await (await deploy(backend, [held])).submit(held, { file });
    await reached.opened;
    const { values } = await connect(bare).runs.readCheckpoints(run.id);
    expect([...values.values()].map((bytes) => bytes.length < 300)).toEqual([true, true]);
    expect(await objects()).toHaveLength(2);
    proceed.open();
    expect(await run.result()).toBe(true);
    await noObjects();
  });

  it("leaves a large input in S3 until a worker has room for it", async () => {
    const size = pipeline("size", { input: blob() }, (p, file) =>
      p.step("size", file, async (file) => (await file.bytes()).length),
    );
    const run = await runtimeOn(backend).submit(size, new Uint8Array(9e6));
    const { runs } = connect(backend);
    const claim = (await runs.claim((await runs.tickets(run.id))[0]!, "test")) as Claim;
    expect(claim.input).toBeUndefined();
    expect(claim.largeInputBytes).toBeGreaterThan(9e6);
    await runs.release(claim.lease);
    await workerOn(backend, [size]);
    expect(await run.result()).toBe(9e6);
  });

  it("needs no S3 for small values", async () => {
    const small = mirror();
    const runtime = await deploy(backend, [small]);
    store.fault = cut;
    expect(await runtime.run(small, { file: Uint8Array.of(1) })).toBe(false);
  });

  it("removes the items of a spread map, which their results replace", async () => {
    const spread = pipeline("spread", { input: z.object({}) }, (p) => {
      const items = p.step("make", {}, () => [file, file, file]);
      const cropped = p.map(
        "each",
        items,
        (p, item) => p.step("crop", { item }, ({ item }) => item.slice(100)),
        {
          spread: true,
        },
      );
      return p.step("measure", { cropped }, ({ cropped }) => cropped.map((bytes) => bytes.length));
    });
    expect(await (await deploy(backend, [spread])).run(spread, {})).toEqual([199_900, 199_900, 199_900]);
    await noObjects();
  });

  it("keeps a failed run's objects, and gives its retry its own", async () => {
    const original = await failedRun();
    expect(await objects()).toHaveLength(2);
    const retry = await original.retry();
    await original.delete();
    expect((await objects()).map((key) => key.includes(retry.id))).toEqual([true, true]);
    const first = vi.fn();
    await workerOn(backend, [mirror({ first })]);
    expect(await retry.result()).toBe(true);
    expect(first).not.toHaveBeenCalled();
    await noObjects();
  });

  it("leaves one object for submits that repeat each other", async () => {
    const runtime = runtimeOn(backend);
    await Promise.all([1, 2, 3].map(() => runtime.submit(failing, { file }, { idempotencyKey: "same" })));
    expect(await objects()).toHaveLength(1);
    const whole = mirror();
    expect(await (await deploy(backend, [whole])).run(whole, { file }, { idempotencyKey: "same" })).toBe(
      true,
    );
  });

  it("lets a worker that is fenced out as it uploads change nothing", async () => {
    const { id } = await runtimeOn(backend).submit(failing, { file });
    const connection = connect(backend);
    const claim = async () =>
      (await connection.runs.claim({ runId: id, task: "0", generation: 0 }, randomUUID())).lease;
    const commit = (lease, fill: number) =>
      connection.runs.commit(lease, {
        values: new Map([["value", new Uint8Array(100_000).fill(fill)]]),
        advance: {},
        log: [],
        models: [],
      });
    const [uploading, resume] = [gate(), gate()];
    store.fault = (request, response) => {
      store.fault = undefined;
      uploading.open();
      void resume.opened.then(() => refusal(503, "SlowDown")(request, response));
    };
    const late = commit(await claim(), 1);
    await uploading.opened;
    expect(await commit(await claim(), 2)).toEqual({ opened: [], closed: [] });
    resume.open();
    expect(await late).toBeUndefined();
    await until(async () => expect(await objects()).toHaveLength(2));
    const [value] = await connection.runs.load(id, ["value"]);
    expect(new Set(value)).toEqual(new Set([2]));
  });

  it.each([
    ["reading its input", () => void (store.fault = cut), undefined],
    ["writing a value", undefined, () => only("PUT", refusal(503, "SlowDown"))],
    ["reading a value", undefined, () => only("GET", refusal(400, "ExpiredToken"))],
  ])("parks a run, at no cost in attempts, when S3 fails while %s", async (_, atStart, inFirstStage) => {
    const attempts: number[] = [];
    const first = vi.fn().mockImplementationOnce(() => void (store.fault = inFirstStage?.()));
    const parked = mirror({ first, second: (attempt) => attempts.push(attempt) });
    const runtime = runtimeOn(backend);
    const run = await runtime.submit(parked, { file }, { priority: "batch" });
    atStart?.();
    await workerOn(backend, [parked], { concurrency: 1, onError: () => {} });
    await until(async () => expect((await run.info()).waitingFor).toContain(`s3://photos/${prefix}`));
    expect(await runtime.run(parked, { file: Uint8Array.of(1) })).toBe(false);
    store.fault = undefined;
    expect(await run.result()).toBe(true);
    expect(attempts).toEqual([1, 1]);
    expect((await eventsOf(run)).filter(({ type }) => type === "run.started")).toHaveLength(1);
  });

  it("fails a submit and a delete while S3 is down, and changes nothing", async () => {
    const run = await failedRun();
    const runtime = runtimeOn(backend);
    store.fault = cut;
    await expect(runtime.submit(failing, { file })).rejects.toMatchObject(
      failure("unavailable", /write s3:/),
    );
    await expect(run.delete()).rejects.toMatchObject(failure("unavailable", /delete s3:/));
    const ids = [];
    for await (const { id } of runtime.list()) ids.push(id);
    expect(ids).toEqual([run.id]);
    store.fault = undefined;
    await run.delete();
    expect(await objects()).toEqual([]);
  });

  it("fails a run whose object is gone", async () => {
    const run = await runtimeOn(backend).submit(failing, { file });
    await s3.client.send(new DeleteObjectCommand({ Bucket: s3.bucket, Key: (await objects())[0] }));
    await workerOn(backend, [failing]);
    await expect(run.result()).rejects.toMatchObject(failure("not_found", /is gone/));
  });

  it("tells a worker without withS3 what it lacks", async () => {
    await workerOn(bare, [failing]);
    await expect(runtimeOn(backend).run(failing, { file })).rejects.toMatchObject(
      failure("invalid_config", /--blobs.*withS3/),
    );
  });

  it("does not start a worker with wrong credentials", async () => {
    const credentials = { accessKeyId: "dummy-key", secretAccessKey: "wrong" };
    const client = new S3Client({ endpoint: s3.endpoint, region: "us-east-1", credentials });
    const worker = createWorker({
      pipelines: [failing],
      backend: withS3(bare, { bucket: s3.bucket, client }),
    });
    await expect(worker.ready()).rejects.toMatchObject(failure("invalid_config", /SignatureDoesNotMatch/));
  });

  it("does not count offloaded bytes against Redis's memory", async () => {
    const small = await startRedis(["--maxmemory", "10mb"]);
    onTestFinished(() => small.stop());
    const input = { file: new Uint8Array(12 * 2 ** 20) };
    await expect(runtimeOn(redis(small.url)).submit(failing, input)).rejects.toMatchObject({
      code: "too_large",
    });
    await runtimeOn(withS3(redis(small.url), { bucket: s3.bucket, prefix })).submit(failing, input);
    expect(await objects()).toHaveLength(1);
  });

  /** A client to which every object seems two hours old. */
  function agingClient() {
    const client = new S3Client({});
    client.middlewareStack.add((next) => async (call) => {
      const reply = await next(call);
      for (const object of (reply.output as ListObjectsV2Output).Contents ?? []) {
        object.LastModified = new Date(Date.now() - 2 * 3_600_000);
      }
      return reply;
    });
    return client;
  }

  it("sweeps old objects that nothing points to, and no others", async () => {
    const [kept, expired] = [await failedRun(), await failedRun()];
    await runtimeOn(
      withS3(redis(server.url, { prefix: randomUUID() }), { bucket: s3.bucket, prefix }),
    ).submit(failing, { file });
    const connection = connect(bare);
    const root = `${prefix}/${await connection.deploymentId()}`;
    const foreign = [
      `${root}/notes.txt`,
      `${root}/${expired.id}/notes.txt`,
      `${root}/x/${randomUUID()}/${randomUUID()}`,
    ];
    for (const key of foreign) await s3.put(key, "not ours");
    await connection.runs.erase(expired.id);
    const needed = (await objects()).filter((key) => foreign.includes(key) || !key.includes(expired.id));
    const through = (client: S3Client) =>
      new RunObjects(s3ObjectStore({ bucket: s3.bucket, prefix: `${prefix}/`, client }), connection);
    const ours = through(s3.client);
    for (const unrecorded of [kept.id, randomUUID()])
      await ours.upload(unrecorded, new Map([["value", file]]));

    await ours.sweep("");
    expect([needed.length, (await objects()).length]).toEqual([6, 10]);
    await through(agingClient()).sweep("");
    expect(await objects()).toEqual(needed);
  });

  it("sweeps from a worker", async () => {
    const root = `${prefix}/${await connect(bare).deploymentId()}`;
    for (let share = 0; share < 256; share++) {
      await s3.put(
        `${root}/${share.toString(16).padStart(2, "0")}${randomUUID().slice(2)}/${randomUUID()}`,
        "x",
      );
    }
    await workerOn(withS3(bare, { bucket: s3.bucket, prefix, client: agingClient() }), [failing]);
    await until(async () => expect((await objects()).length).toBeLessThan(256));
  });

  it("takes the place from the command line's settings", async () => {
    const blobs = `s3://${s3.bucket}/${prefix}`;
    const env = { ...s3Environment(store.endpoint), TENSORLANE_REDIS: server.url, TENSORLANE_PREFIX: prefix };
    const { cwd } = project({
      "long.txt": "w".repeat(100_000),
      "worker.config.mjs": `export default { blobs: "${blobs}" };`,
    });
    await startWorker(["words.ts", "--config", "worker.config.mjs"], { cwd, env });
    const written: string[] = [];
    store.fault = ({ method, url }) => (method === "PUT" && written.push(url as string), false);
    const run = (place: string, ...flags: string[]) =>
      tensorlane(["run", "words.ts", "long.txt", "--json", ...flags], {
        cwd,
        env: { ...env, TENSORLANE_BLOBS: place },
      });
    const [good, bad] = await Promise.all([run("overruled", "--blobs", blobs), run("photos")]);
    expect(outputsOf(good)[0].words[0].length).toBe(100_000);
    expect(written[0]).toContain(`/${s3.bucket}/${prefix}/`);
    expect([bad.status, bad.stderr]).toEqual([2, expect.stringContaining("must be s3://bucket/prefix")]);
  });
});
