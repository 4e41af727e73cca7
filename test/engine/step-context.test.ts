import { expect, it, onTestFinished } from "vitest";
import * as z from "zod";
import { createRuntime, pipeline } from "../../src/index.js";

it("keeps every field of a step's context when it is spread", async () => {
  let copy;
  const spreading = pipeline("spreading", { input: z.number() }, (p, input) =>
    p.step("copy", input, (_, context) => void (copy = Object.assign({}, context))),
  );
  const runtime = createRuntime();
  onTestFinished(() => runtime.close());
  await runtime.run(spreading, 0);
  expect(Object.keys(copy).sort()).toEqual([
    "attempt",
    "emit",
    "idempotencyKey",
    "infer",
    "resources",
    "runId",
    "signal",
    "submittedAt",
  ]);
  expect(copy.signal).toBeInstanceOf(AbortSignal);
});
