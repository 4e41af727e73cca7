// One worker process, of Tensorlane or of bare BullMQ. It tells its parent how many items it has done.
import { Worker } from "bullmq";
import { Redis } from "ioredis";
import { createWorker, pipeline } from "tensorlane";
import { redis } from "tensorlane/redis";
import * as z from "zod";

const [url, kind] = process.argv.slice(2);
let done = 0;
const work = () => {
  done++;
};

const spread = pipeline("spread", { input: z.number() }, (p, width) => {
  const items = p.step("list", width, (length) => Array.from({ length }, (_, index) => index));
  return p.map("each", items, (p, item) => p.step("item", item, work), { spread: true }).length;
});

if (kind === "bare") {
  const connection = new Redis(url, { maxRetriesPerRequest: null });
  const options = { connection, concurrency: 16, removeOnComplete: { count: 0 } };
  await new Worker("bare", async () => work(), options).waitUntilReady();
} else {
  await createWorker({ pipelines: [spread], backend: redis(url) }).ready();
}
process.on("disconnect", () => process.exit());
process.send("ready");
setInterval(() => process.send(done), 50);
