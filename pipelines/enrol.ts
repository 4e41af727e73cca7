import { createHash } from "node:crypto";
import { blob, pipeline, TensorlaneError } from "tensorlane";
import { alignFaces, detectFaces, namespaceSchema, personNameSchema } from "tensorlane/vision";
import * as z from "zod";
import { detector, embedder, gallery } from "./faces.js";

// Strict, or a misspelt namespace would put a tenant's person in the default one.
const input = z.strictObject({ image: blob(), name: personNameSchema, namespace: namespaceSchema });

export default pipeline("enrol", { input, resources: { gallery } }, (p, { image, name, namespace }) => {
  // Without closeUp, a subject who overfills the frame would be missed, and someone behind them enrolled.
  const { frame, faces } = detectFaces(p, detector, { image, closeUp: true });
  const found = p.step("locate", { frame, faces }, ({ frame, faces }) => {
    if (faces.length === 1) return alignFaces(frame, faces, embedder.alignment);
    const problem =
      faces.length === 0 ? "No face was found in the photo" : `The photo has ${faces.length} faces`;
    throw new TensorlaneError("invalid_input", `${problem}. Enrol a photo with only that person's face.`);
  });
  // With the photo's hash as the face's id, a repeat replaces the face.
  const id = p.step("hash", { image }, async ({ image }) =>
    createHash("sha256")
      .update(await image.bytes())
      .digest("hex"),
  );

  // No cut falls inside a map, so the embedding is never stored with the run.
  const boxes = p.map("remember", found, (p, { crop, box }) => {
    const inputs = p.step("normalise", { crop }, ({ crop }) => embedder.normalise(crop));
    const reply = p.infer("embed", embedder.model, inputs);
    return p.step(
      "add",
      { reply, name, namespace, id, box },
      async ({ reply, name, namespace, id, box }, { resources }) => {
        await resources.gallery.add([{ name, id, embedding: embedder.embedding(reply) }], { namespace });
        return box;
      },
    );
  });
  return { name, box: p.step("answer", { boxes }, ({ boxes }) => boxes[0]!) };
});
