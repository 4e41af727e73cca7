import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, it } from "vitest";

/** Prints the megabytes outside the heap that outlive young collections, after runs that made 100. */
const PROGRAM = `
  import { createRuntime, pipeline } from "tensorlane";
  import * as z from "zod";
  const kept = [];
  const big = pipeline("big", { input: z.boolean() }, (p, keep) => {
    const made = p.step("make", {}, async (_, { signal }) => new Uint8Array(signal.aborted ? 0 : 1e6));
    return p.step("read", { made, keep }, ({ made, keep }) => (keep ? kept.push(made) : made.length));
  });
  const runtime = createRuntime({ pipelines: [big] });
  gc();
  const before = process.memoryUsage().arrayBuffers;
  for (let run = 0; run < 100; run++) {
    await runtime.run(big, process.argv[1] === "keep");
    gc({ type: "minor" });
  }
  console.log((process.memoryUsage().arrayBuffers - before) / 1e6);
  await runtime.close();
`;

async function survivors(mode: string) {
  const flags = ["--expose-gc", "--initial-old-space-size=512", "--input-type=module"];
  const cwd = join(import.meta.dirname, "../..");
  const { stdout } = await promisify(execFile)(process.execPath, [...flags, "-e", PROGRAM, mode], { cwd });
  return Number(stdout);
}

it("lets a young collection free the values of a run that has ended", async () => {
  expect(await survivors("drop")).toBeLessThan(10);
  expect(await survivors("keep")).toBeGreaterThan(90);
});
