import { expect, it } from "vitest";
import { duration } from "../../src/cli/flags.js";
import { jsonLines, tensorlane } from "../support/cli.js";
import { project } from "./project.js";

const NOBODY = 'Wait "ask" needs an answer, and nobody can give one';

it("ends a run that waits, with no terminal and no Redis", async () => {
  const ended = await tensorlane(["run", "approval.mjs", "a.txt", "--json", "--deadline", "2h"], project());
  expect(ended.status).toBe(1);
  expect(jsonLines(ended)).toMatchObject([
    { status: "cancelled", error: { message: expect.stringContaining(NOBODY) } },
  ]);
});

it("ends a batch whose inputs wait, with no Redis", async () => {
  const ended = await tensorlane(
    ["batch", "approval.mjs", "*.txt", "--out", "o.jsonl", "--window", "1"],
    project(),
  );
  expect(ended).toMatchObject({ status: 1, stderr: expect.stringContaining(NOBODY) });
  expect(ended.stderr).toContain("0 succeeded, 2 failed");
});

it("reads a flag's duration as seconds or as text", () => {
  expect(["0.5", "30", "250ms", "1h30m"].map(duration(1))).toEqual([500, 30_000, 250, 5_400_000]);
  for (const text of ["", "0", "-1", "soon", "5 minutes", "1e999"])
    expect(() => duration(1)(text)).toThrow("30s or 2h");
});
