import { copyFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import * as z from "zod";
import { blob, pipeline } from "../../src/index.js";
import { open } from "../batch/support.js";
import { scratchDir } from "../support/scratch.js";

const fixture = join(import.meta.dirname, "../fixtures/formats/results-of-files-v1.jsonl");
const input = z.object({ file: blob().optional(), n: z.number().optional(), tone: z.string() });
const count = pipeline("count", { input }, (p, { n }) => p.step("count", { n }, ({ n = 0 }) => n));

const FILES = {
  "in/a.txt": "a",
  "in/é b.txt": "b",
  "rows.csv": "id,file,n\nfirst,in/a.txt,1\nsecond,,2\n,,3\n,,3\n",
  "rows.jsonl": '{"n":4}\n{"file":"in/a.txt","n":5}\nnot JSON\n',
};

// An item is known by a hash of its path or its cells. If that changed, an upgrade would redo a whole batch.
it.each([
  ["in", 2],
  ["in/*.txt", 2],
  ["rows.csv", 4],
  ["rows.jsonl", 3],
])("knows the items of %s in a result file of version 1", async (source, skipped) => {
  const before = process.cwd();
  process.chdir(scratchDir());
  onTestFinished(() => process.chdir(before));
  mkdirSync("in");
  for (const [path, text] of Object.entries(FILES)) writeFileSync(path, text);
  copyFileSync(fixture, "out.jsonl");
  const summary = await open().batch(count, source, { out: "out.jsonl", input: { tone: "dry" } });
  expect(summary).toMatchObject({ skipped, succeeded: 8, failed: 1 });
});
