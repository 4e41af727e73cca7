/** A BullMQ flow with no Tensorlane in it: a `detect` child and a `recognise` parent. Bytes travel under Redis keys. */
import { randomUUID } from "node:crypto";
import { FlowProducer, QueueEvents, Worker } from "bullmq";
import { Redis } from "ioredis";
import { compete, task } from "../contender.js";
import { align, CROP, CROP_BYTES, decode, letterbox, SIDE } from "./pixels.js";
import { modelAt } from "./triton.js";
import { locate } from "./yunet.js";

const queueName = "by-hand";
const KEEP_SECONDS = 600;

const yunet = modelAt(task.triton, "yunet", "input", [1, 3, SIDE, SIDE]);
const sface = modelAt(task.triton, "sface", "data", [1, 3, CROP, CROP]);
const [producing, consuming] = [0, 1].map(() => new Redis(task.redis, { maxRetriesPerRequest: null }));

async function detect({ data: { id } }) {
  const frame = await decode(await consuming.getBuffer(`photo:${id}`));
  const { width, height, shrunk } = frame;
  const outputs = await yunet((tensor) => letterbox(shrunk, tensor));
  const faces = locate(outputs, width / shrunk.width, height / shrunk.height);
  await consuming.set(`crops:${id}`, await align(frame, faces), "EX", KEEP_SECONDS);
  return { width, height, faces };
}

async function recognise(job) {
  const { id, embeddings } = job.data;
  const [children, crops] = await Promise.all([job.getChildrenValues(), consuming.getBuffer(`crops:${id}`)]);
  const [found] = Object.values(children);
  const faces = found.faces.map(async (face, at) => {
    const { fc1 } = await sface((tensor) =>
      tensor.set(crops.subarray(at * CROP_BYTES, (at + 1) * CROP_BYTES)),
    );
    const length = Math.hypot(...fc1);
    const embedding = fc1.map((value) => value / length);
    return embeddings ? { ...face, embedding: [...embedding] } : face;
  });
  return { ...found, faces: await Promise.all(faces) };
}

const processors = { detect, recognise };
const worker = new Worker(queueName, (job) => processors[job.name](job), {
  connection: consuming,
  concurrency: task.inFlight,
});
// Not before, so that a job that is tried again still finds its bytes.
worker.on("completed", ({ name, data: { id } }) => {
  if (name === "recognise") void consuming.unlink(`photo:${id}`, `crops:${id}`);
});
const flows = new FlowProducer({ connection: producing }).setMaxListeners(0);
const events = new QueueEvents(queueName, { connection: producing }).setMaxListeners(0);
await Promise.all([worker, flows, events].map((part) => part.waitUntilReady()));

await compete(async (photo, embeddings) => {
  const data = { id: randomUUID(), embeddings };
  // One connection keeps the two in order, so they need only one round trip.
  const [, { job }] = await Promise.all([
    producing.set(`photo:${data.id}`, photo, "EX", KEEP_SECONDS),
    flows.add({
      name: "recognise",
      queueName,
      data,
      // waitUntilFinished fails on a job that is already removed.
      opts: { removeOnComplete: { count: 1000 } },
      children: [
        { name: "detect", queueName, data, opts: { removeOnComplete: true, failParentOnFailure: true } },
      ],
    }),
  ]);
  return job.waitUntilFinished(events);
});
process.exit();
