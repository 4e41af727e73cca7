import { fork } from "node:child_process";
import { once } from "node:events";
import { Queue } from "bullmq";
import { expect, it, onTestFinished, vi } from "vitest";
import * as z from "zod";
import { redis } from "../../src/backends/redis/index.js";
import { blob, createRuntime, createWorker, pipeline, plan } from "../../src/index.js";
import { deploy, eventsOf, gate, outline, runtimeOn, workerOn } from "../support/backends.js";
import { describeWith } from "../support/needs.js";
import { redisServer } from "../support/redis.js";
import { freePort } from "../support/scratch.js";
import { ownRedis } from "./own-redis.js";

const echo = pipeline("echo", { input: z.number() }, (_, n) => n);
const quiet = { onError: () => {} };

it.each(["", "http://host", "redis://", "redis://user:p#ss@host"])(
  "refuses the Redis address %j",
  (address) => {
    expect(() => redis(address)).toThrow("The Redis address must be");
  },
);

it("names the address of a Redis that is not there, and never its password", async () => {
  const address = `127.0.0.1:${await freePort()}`;
  const backend = redis(`redis://:secret@${address}`);
  const attempts = [runtimeOn(backend).submit(echo, 1), createWorker({ backend, pipelines: [echo] }).ready()];
  for (const { reason } of await Promise.allSettled(attempts)) {
    expect(reason).toMatchObject({ code: "unavailable", message: expect.stringContaining(address) });
    expect(reason.stack + String(reason.cause)).not.toContain("secret");
  }
});

describeWith([redisServer], "faults of Redis and of workers", () => {
  it("calls a wrong password a wrong setting", async () => {
    const { port } = await ownRedis(["--requirepass", "right"]);
    for (const credentials of [":wrong@", ""]) {
      const attempt = runtimeOn(redis(`redis://${credentials}127.0.0.1:${port}`)).submit(echo, 1);
      await expect(attempt).rejects.toMatchObject({ code: "invalid_config" });
    }
    expect(await (await deploy(redis(`redis://:right@127.0.0.1:${port}/3`), [echo])).run(echo, 1)).toBe(1);
  });

  it("fails a submit while Redis is frozen, and works again afterwards", async () => {
    const server = await ownRedis();
    const runtime = await deploy(redis(server.url), [echo], quiet);
    await runtime.run(echo, 1);
    server.signal("SIGSTOP");
    await expect(runtime.submit(echo, 2)).rejects.toMatchObject({ code: "unavailable" });
    server.signal("SIGCONT");
    expect(await runtime.run(echo, 3)).toBe(3);
  });

  it("ends a wait, and closes, when Redis dies for good", async () => {
    const server = await ownRedis();
    const started = gate();
    const stuck = pipeline("stuck", { input: z.null() }, (p) =>
      p.step("wait", {}, () => new Promise(() => started.open())),
    );
    const worker = await workerOn(redis(server.url), [stuck], quiet);
    const result = runtimeOn(redis(server.url)).run(stuck, null);
    await started.opened;
    await server.kill();
    await Promise.all([
      expect(result).rejects.toMatchObject({
        code: "unavailable",
        message: expect.stringContaining(`:${server.port}`),
      }),
      worker.close({ timeout: 0 }),
    ]);
  });

  it("finishes a run across a restart of a Redis that persists", async () => {
    const server = await ownRedis(["--appendonly", "yes", "--appendfsync", "always"]);
    const [started, resume] = [gate(), gate()];
    const work = vi.fn(async (_, ctx) => {
      started.open();
      await resume.opened;
      ctx.emit("while Redis was down");
      return "done";
    });
    const steady = pipeline("steady", { input: z.null() }, (p) => p.step("work", {}, work));
    const run = await (await deploy(redis(server.url), [steady], quiet)).submit(steady, null);
    const events = eventsOf(run);
    await started.opened;
    await server.kill();
    resume.open();
    await server.revive();
    expect(outline(await events)).toEqual([
      "run.started",
      "step.started work",
      "step.partial work",
      "step.completed work",
      "run.succeeded",
    ]);
    expect(work).toHaveBeenCalledOnce();
  });

  it("publishes a worker's plan again when Redis comes back empty", async () => {
    const server = await ownRedis();
    const runtime = await deploy(redis(server.url), [echo], quiet);
    await server.kill();
    await server.revive();
    await expect.poll(() => runtime.run("echo", 4), { timeout: 30_000, interval: 250 }).toBe(4);
  });

  it("resumes a killed worker's run from its checkpoint", async () => {
    const { url } = await ownRedis();
    const start = async () => {
      const child = fork(new URL("../fixtures/workers/mortal.mjs", import.meta.url), [url], { execArgv: [] });
      onTestFinished(() => void child.kill("SIGKILL"));
      await once(child, "message");
      return child;
    };
    const doomed = await start();
    const died = once(doomed, "exit");
    const run = await runtimeOn(redis(url)).submit("mortal", { deaths: 1 });
    await died;
    const heir = await start();
    expect(await run.result()).toEqual({ firstPid: doomed.pid, secondPid: heir.pid, attempt: 2 });
    expect(await eventsOf(run)).toContainEqual(
      expect.objectContaining({ type: "stage.retried", stage: "second", attempt: 2 }),
    );
  });

  it("sweeps up a run whose job was lost, and one that nobody waits for", async () => {
    const { url, client } = await ownRedis();
    const runtime = runtimeOn(redis(url));
    const lost = await runtime.submit(echo, 5);
    const queue = new Queue(`{echo.${plan(echo).fingerprint}.default}`, {
      connection: client,
      prefix: "tensorlane:queue",
    });
    expect(await queue.count()).toBe(1);
    await queue.drain();
    await queue.close();
    const orphan = await runtime.submit(
      pipeline("orphan", { input: z.null() }, () => 0),
      null,
      { deadline: 1 },
    );
    await workerOn(redis(url), [echo]);
    expect(await lost.result()).toBe(5);
    expect((await orphan.info()).error?.code).toBe("deadline_exceeded");
  });

  it("leaves only keys that expire, and no input, after success", async () => {
    const { url, client } = await ownRedis();
    const size = pipeline("size", { input: blob() }, (p, file) =>
      p.step("size", { file }, async ({ file }) => (await file.bytes()).length),
    );
    const run = await (await deploy(redis(url), [size])).submit(size, new Uint8Array(100_000));
    expect(await run.result()).toBe(100_000);
    const keys = (await client.keys(`*${run.id}*`)).filter((key) => !key.includes(":queue:")).sort();
    expect(keys.map((key) => key.split(run.id)[1])).toEqual(["", ":log", ":profile"]);
    for (const key of keys) expect(await client.pttl(key)).toBeGreaterThan(0);
    expect(await client.keys("*:urgent")).toEqual([]);
  });

  it("gives onEnd to the current plan when a deploy has taken the run's, and leaves no job behind", async () => {
    const { url, client } = await ownRedis();
    const ended = [];
    const [old, current] = ["old", "new"].map((version) =>
      pipeline(
        "service",
        { input: z.null(), version, onEnd: ({ status }) => ended.push(`${version} ${status}`) },
        () => 0,
      ),
    );
    const runtime = runtimeOn(redis(url));
    const [before, after] = [await runtime.submit(old, null), await runtime.submit(old, null)];
    await before.cancel();
    await workerOn(redis(url), [current], quiet);
    await after.cancel();
    await expect.poll(() => ended, { timeout: 45_000 }).toEqual(["new cancelled", "new cancelled"]);
    for (const run of [before, after])
      await expect.poll(() => client.keys(`*:queue:*${run.id}*`)).toEqual([]);
  });

  it("keeps prefixes apart", async () => {
    const { url } = await ownRedis();
    const run = await (await deploy(redis(url, { prefix: "staging" }), [echo])).submit("echo", 1);
    const production = runtimeOn(redis(url, { prefix: "production" }));
    await expect(production.get(run.id)).rejects.toMatchObject({ code: "not_found" });
    await expect(production.submit("echo", 1)).rejects.toMatchObject({ code: "not_found" });
  });

  it("lets a submit finish, and ends a wait, when the runtime closes", async () => {
    const { url } = await ownRedis();
    const runtime = createRuntime({ backend: redis(url) });
    const waiting = expect(runtime.run(echo, 1)).rejects.toThrow("The runtime is closed.");
    const submitted = runtime.submit(echo, 2);
    await runtime.close();
    await waiting;
    expect(await (await (await deploy(redis(url), [echo])).get((await submitted).id)).result()).toBe(2);
  });
});
