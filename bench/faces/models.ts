import { copyFileSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createRuntime, pipeline } from "tensorlane";
import { alignFaces, detectFaces, sface, yunet } from "tensorlane/vision";
import * as z from "zod";
import { dataPath } from "../../test/support/data.js";

export const realModels = dataPath("models/face-repository");

/** Triton gives an ONNX model two instances by default, and a Python model one. */
const PYTHON_BACKEND = 'backend: "python"\ninstance_group [{ count: 2, kind: KIND_CPU }]';

/**
 * Writes a Triton repository whose `yunet` and `sface` answer at once, whatever they are asked,
 * as the real ones do for `photo` and for its best face. Gives the folder.
 */
export async function writeInstantModels(folder: string, photo: Uint8Array): Promise<string> {
  for (const [name, input] of Object.entries(await inputsFor(photo))) {
    const version = join(folder, name, "1");
    mkdirSync(version, { recursive: true });
    const config = readFileSync(join(realModels, name, "config.pbtxt"), "utf8");
    writeFileSync(join(folder, name, "config.pbtxt"), config.replace(/^platform: .*/m, PYTHON_BACKEND));
    copyFileSync(join(import.meta.dirname, "instant-model.py"), join(version, "model.py"));
    symlinkSync(join(realModels, name, "1/model.onnx"), join(version, "real.onnx"));
    writeFileSync(join(version, "input.bin"), input);
  }
  return folder;
}

async function inputsFor(image: Uint8Array): Promise<Record<string, Float32Array>> {
  const inputs = pipeline("inputs", { input: z.null() }, (p) => {
    const photo = p.step("photo", {}, () => image);
    return p.step("inputs", { ...detectFaces(p, yunet, { image: photo }) }, async ({ frame, faces }) => {
      const [best] = await alignFaces(frame, faces, sface.alignment);
      return { yunet: frame.tensor.data.slice(), sface: sface.normalise(best!.crop).data.data.slice() };
    });
  });
  const runtime = createRuntime({ pipelines: [inputs], models: realModels });
  try {
    return await runtime.run(inputs, null);
  } finally {
    await runtime.close();
  }
}
