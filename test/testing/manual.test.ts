import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { faces } from "../../pipelines/index.js";
import { Tensor } from "../../src/index.js";
import { createTestRuntime, fakeModel } from "../../src/testing/index.js";
import { sface, yunet } from "../../src/vision.js";
import { root } from "../support/cli.js";

const [section] = /^## Testing$.*?^## /ms.exec(readFileSync(join(root, "docs/pipelines.md"), "utf8"));
const examples = Array.from(section.matchAll(/```js\n([^`]+)```/g), ([, code]) => code);

it.each(examples)("runs the manual's example %# under node:test", (input) => {
  const options = { cwd: root, input, encoding: "utf8" } as const;
  const { status, stdout } = spawnSync(
    process.execPath,
    ["--test-reporter=tap", "--input-type=module"],
    options,
  );
  expect(stdout).toContain("# pass 1");
  expect(status).toBe(0);
});

it("finds no changed argument and no unserialisable value in faces", async () => {
  const ones = (shape) => new Tensor("FP32", shape, new Float32Array(shape.reduce((a, b) => a * b)).fill(1));
  const nothing = Object.entries(yunet.model.outputs).map(([name, { shape }]) => [
    name,
    ones([1, ...shape.slice(1)]),
  ]);
  for (const [, { data }] of nothing) data.fill(0);
  const landmarks = [
    [200, 101],
    [247, 102],
    [220, 124],
    [198, 142],
    [239, 143],
  ];
  const face = { box: { x: 178, y: 63, width: 90, height: 113 }, score: 0.93, landmarks };
  const runtime = createTestRuntime({
    pipelines: [faces],
    models: [
      fakeModel(yunet.model, () => Object.fromEntries(nothing)),
      fakeModel(sface.model, () => ({ fc1: ones([1, 128]) })),
    ],
    steps: { read: () => [face] },
  });
  const image = readFileSync(join(root, "samples/astronaut.jpg"));
  expect((await runtime.run(faces, { image, detail: "high" })).faces).toEqual([{ ...face, match: null }]);
  await runtime.close();
});
