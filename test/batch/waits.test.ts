import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import * as z from "zod";
import { redis } from "../../src/backends/redis/index.js";
import { cancelRun } from "../../src/engine/run/lifecycle.js";
import { type BatchProgress, blob, pipeline } from "../../src/index.js";
import type { RuntimeImpl } from "../../src/runtime/runtime.js";
import { workerOn } from "../support/backends.js";
import { describeWith } from "../support/needs.js";
import { redisServer, startRedis } from "../support/redis.js";
import { scratchDir } from "../support/scratch.js";
import { all, open, outputsIn, PATIENT } from "./support.js";

const review = pipeline("review", { input: z.object({ file: blob() }) }, (p, { file }) => {
  const text = p.step("read", { file }, ({ file }) => file.text());
  return p.wait("ask", text, { answer: z.string() });
});

describeWith([redisServer], "a batch whose runs wait", () => {
  it("frees their slots and bytes, counts them, and reads a file again for a run that must start anew", async () => {
    const server = await startRedis();
    onTestFinished(() => server.stop());
    const backend = redis(server.url, { prefix: randomUUID() });
    await workerOn(backend, [review]);
    const [runtime, folder, out] = [open({ backend }), scratchDir(), join(scratchDir(), "out.jsonl")];
    for (const name of ["a", "b"]) writeFileSync(join(folder, name), name);
    let progress: BatchProgress | undefined;
    const onProgress = (latest: BatchProgress) => void (progress = latest);
    const batch = runtime.batch(review, folder, { out, window: 1, windowBytes: 1, onProgress });
    await expect.poll(() => progress, PATIENT).toMatchObject({ done: 0, waiting: 2, timeLeftMs: undefined });

    // As the batch does itself after a deploy.
    const client = runtime as RuntimeImpl;
    const { spec } = await client.read((await all(runtime.waits()))[0]?.runId as string);
    await cancelRun(client.connection, spec, "Moved.", { code: "batch_moved", message: "Moved." });
    await expect.poll(() => all(runtime.waits()), PATIENT).toHaveLength(2);
    for (const { runId, id, shown } of await all(runtime.waits()))
      await (await runtime.get(runId)).answer(id, `${String(shown)}!`);
    expect(await batch).toMatchObject({ succeeded: 2 });
    expect(outputsIn(out)).toEqual(["a!", "b!"]);
    expect(progress).toMatchObject({ done: 2, waiting: 0 });
  });
});
