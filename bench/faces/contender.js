/** What the contenders in Node share. Each is a process that runs one round for every line of its input. */
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

export const task = JSON.parse(process.argv.at(-1));

/** `analyse(photo, embeddings)` gives an object with `faces`. */
export async function compete(analyse) {
  const photos = task.photos.map((path) => readFileSync(path));
  for await (const line of createInterface({ input: process.stdin })) {
    const { seconds, embeddings } = JSON.parse(line);
    const results = [];
    const start = performance.now();
    let taken = 0;
    const lane = async () => {
      // Photos differ in their work, so a round is whole passes over them.
      while (taken === 0 || taken % photos.length > 0 || performance.now() - start < seconds * 1000) {
        const [photo, sent] = [taken++ % photos.length, performance.now()];
        const { faces } = await analyse(photos[photo], embeddings);
        results.push({
          photo,
          ms: performance.now() - sent,
          count: faces.length,
          ...(embeddings && { faces }),
        });
      }
    };
    await Promise.all(Array.from({ length: task.inFlight }, lane));
    console.log(JSON.stringify({ seconds: (performance.now() - start) / 1000, results }));
  }
}
