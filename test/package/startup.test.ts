import { expect, it } from "vitest";
import { loadedBy } from "./loaded.js";

const HEAVY = /^(sharp|bullmq|ioredis|onnxruntime-\w+|dist\/onnxruntime-web\/.*)$/;

async function heavyPartsOf(...specifiers: string[]) {
  const source = specifiers.map((specifier) => `import "${specifier}";`).join("");
  return (await loadedBy("--input-type=module", "--eval", source)).filter((name) => HEAVY.test(name));
}

it("loads only the declarations of commands for --help", async () => {
  expect(await loadedBy("dist/src/cli/main.js", "--help")).toEqual([
    "commander",
    "dist/src/cli/flags.js",
    "dist/src/cli/main.js",
    "dist/src/cli/own-package.js",
    "dist/src/cli/program.js",
    "dist/src/cli/shipped.js",
    "dist/src/core/errors.js",
    "dist/src/core/host/files.js",
    "dist/src/core/util/duration.js",
  ]);
});

it("loads no sharp, BullMQ or ONNX Runtime with the core, the test runtime or the client", async () => {
  expect(await heavyPartsOf("tensorlane", "tensorlane/testing", "tensorlane/client")).toEqual([]);
});

it("loads no gRPC code or Triton messages with the core", async () => {
  const loaded = await loadedBy("--input-type=module", "--eval", 'import "tensorlane";');
  expect(loaded).toContain("dist/src/models/calls/connect.js");
  expect(loaded.filter((name) => /@connectrpc|models\/(protocol|triton|server)/.test(name))).toEqual([]);
});

it("sees sharp, BullMQ and ONNX Runtime where they are loaded", async () => {
  expect(await heavyPartsOf("tensorlane/vision", "tensorlane/redis", "#onnxruntime-web")).toEqual(
    expect.arrayContaining(["bullmq", "ioredis", "dist/onnxruntime-web/index.mjs", "sharp"]),
  );
});
