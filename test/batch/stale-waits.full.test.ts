import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { Redis } from "ioredis";
import { expect, it, onTestFinished } from "vitest";
import * as z from "zod";
import { redis } from "../../src/backends/redis/index.js";
import { pipeline, resource } from "../../src/index.js";
import { workerOn } from "../support/backends.js";
import { describeWith } from "../support/needs.js";
import { redisServer, startRedis } from "../support/redis.js";
import { scratchDir } from "../support/scratch.js";
import { all, numbers, open, outputsIn, PATIENT } from "./support.js";

describeWith([redisServer], "a batch that is answered between two calls", () => {
  it.each([false, true])("asks again for a stale run only with redoStale (%s)", async (redoStale) => {
    let version = "1";
    const resources = { people: resource({ create: () => ({}), version: () => version }) };
    const asks = pipeline("asks", { input: z.object({ n: z.number() }), resources }, (p, { n }) =>
      p.wait("ask", n, { answer: z.string() }),
    );
    const server = await startRedis();
    onTestFinished(() => server.stop());
    const backend = redis(server.url, { prefix: randomUUID() });
    const worker = await workerOn(backend, [asks]);
    const [runtime, out, stop] = [open({ backend }), join(scratchDir(), "out.jsonl"), new AbortController()];
    const answer = async (value: string) => {
      await expect.poll(() => all(runtime.waits()), PATIENT).toHaveLength(1);
      for (const { runId, id } of await all(runtime.waits()))
        await (await runtime.get(runId)).answer(id, value);
    };
    const first = runtime.batch(asks, numbers(1), { out, signal: stop.signal });
    await expect.poll(() => all(runtime.waits()), PATIENT).toHaveLength(1);
    stop.abort();
    await first.catch(() => {});
    const [{ runId }] = await all(runtime.waits());
    await answer("first");
    await (await runtime.get(runId)).result();
    const client = new Redis(server.url);
    onTestFinished(() => client.disconnect());
    const kept = await Promise.all((await client.keys(`*${runId}*`)).map((key) => client.pttl(key)));
    expect(Math.round(Math.min(...kept) / 86_400_000)).toBe(30);
    await worker.close();
    version = "2";
    await workerOn(backend, [asks]);

    const warnings: string[] = [];
    const second = runtime.batch(asks, numbers(1), {
      out,
      redoStale,
      onWarning: (text) => warnings.push(text),
    });
    if (redoStale) await answer("second");
    await second;
    expect(outputsIn(out)).toEqual([redoStale ? "second" : "first"]);
    expect(warnings.some((text) => text.includes("asked twice"))).toBe(!redoStale);
  });
});
