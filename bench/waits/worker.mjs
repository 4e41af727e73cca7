// A worker process for the benchmark of waits.
import { createWorker, pipeline } from "tensorlane";
import { redis } from "tensorlane/redis";
import * as z from "zod";

const approval = pipeline("approval", { input: z.number() }, (p, n) => {
  const answer = p.wait("approve", { n }, { answer: z.number(), key: "approve" });
  return p.step("resume", { n, answer }, ({ n, answer }) => ({
    sum: n + answer,
    resumedAt: performance.timeOrigin + performance.now(),
  }));
});

process.on("disconnect", () => process.exit());
await createWorker({
  pipelines: [approval],
  backend: redis(process.argv[2]),
  concurrency: 32,
  onError() {},
}).ready();
process.send("ready");
