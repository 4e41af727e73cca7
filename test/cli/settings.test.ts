import { join } from "node:path";
import { afterEach, expect, it, vi } from "vitest";
import { readSettings } from "../../src/cli/settings.js";
import { project } from "./project.js";

afterEach(() => void vi.unstubAllEnvs());

it("layers durable and build", async () => {
  const { cwd } = project({ "own.mjs": 'export default { durable: false, build: "file" };' });
  const config = join(cwd, "own.mjs");
  // Commander gives `durable: true` where there is no --no-durable.
  expect(await readSettings({ config, durable: true })).toMatchObject({ durable: false, build: "file" });
  expect((await readSettings({ durable: true })).durable).toBeUndefined();
  vi.stubEnv("TENSORLANE_DURABLE", "true");
  vi.stubEnv("TENSORLANE_BUILD", "variable");
  expect(await readSettings({ config })).toMatchObject({ durable: true, build: "variable" });
  const flags = { durable: false, build: "flag" };
  expect(await readSettings({ config, ...flags })).toMatchObject(flags);
  vi.stubEnv("TENSORLANE_DURABLE", "no");
  await expect(readSettings({ config })).rejects.toThrow("TENSORLANE_DURABLE must be true or false");
});

it("layers concurrency and maxDepth as it does the other settings", async () => {
  const { cwd } = project({ "own.mjs": "export default { concurrency: 2, maxDepth: { live: 5 } };" });
  const config = join(cwd, "own.mjs");
  expect(await readSettings({ config })).toMatchObject({ concurrency: 2, maxDepth: { live: 5 } });
  vi.stubEnv("TENSORLANE_CONCURRENCY", "3");
  expect((await readSettings({ config })).concurrency).toBe(3);
  expect(await readSettings({ config, concurrency: 4, maxDepth: 6 })).toMatchObject({
    concurrency: 4,
    maxDepth: { live: 6, batch: 6 },
  });
  vi.stubEnv("TENSORLANE_CONCURRENCY", "many");
  await expect(readSettings({ config })).rejects.toThrow("TENSORLANE_CONCURRENCY must be");
});
