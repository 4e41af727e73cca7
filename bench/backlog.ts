/** Times the reading of a queue's depth and age, with a million jobs waiting. Run it with: npm run bench -- backlog */
import { redis } from "../src/backends/redis/index.js";
import { startDurableRedis } from "./support/redis.js";

const JOBS = 1_000_000;
const READS = 50;

/** BullMQ's own `add` would take minutes. */
const FILL = `
for n = 1, ${JOBS} do
  local id = string.format('%036d.1.g0', n)
  redis.call('HSET', ARGV[1] .. id, 'timestamp', ARGV[2] + n, 'priority', 0)
  redis.call('LPUSH', ARGV[1] .. 'wait', id)
end`;

const server = await startDurableRedis();
const connection = redis(server.url, { prefix: "bench" }).connect(console.error);
try {
  await server.client.eval(FILL, 0, "bench:queue:{p.f.default}:", Date.now() - JOBS);
  const count = (): Promise<object> =>
    connection.jobs.count({ pipeline: "p", fingerprint: "f", lane: "default" });
  console.log(await count());
  const cpu = async (): Promise<number> =>
    [...(await server.client.info("cpu")).matchAll(/^used_cpu_(?:sys|user):(.*)$/gm)].reduce(
      (sum, [, seconds]) => sum + Number(seconds),
      0,
    );
  const before = await cpu();
  for (let read = 0; read < READS; read++) await count();
  console.log(
    `${((((await cpu()) - before) * 1000) / READS).toFixed(2)} ms of Redis's CPU time for each read`,
  );
} finally {
  await connection.close();
  await server.stop();
}
