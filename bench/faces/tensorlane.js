/** The shipped `faces`. Flags: --redis, --shared-memory. */
import { createRuntime, createWorker } from "tensorlane";
import { faces } from "tensorlane/pipelines";
import { redis } from "tensorlane/redis";
import { compete, task } from "./contender.js";

const triton = process.argv.includes("--shared-memory")
  ? { url: task.triton, sharedMemory: true }
  : task.triton;
const work = { pipelines: [faces], triton };
const backend = process.argv.includes("--redis") ? redis(task.redis) : undefined;
const worker = backend && createWorker({ ...work, backend });
const runtime = createRuntime(backend ? { backend } : work);
await worker?.ready();

await compete((image, embeddings) => runtime.run(faces, { image, embeddings }));
await Promise.all([worker?.close(), runtime.close()]);
