import { blob, pipeline, resource } from "tensorlane";
import { alignFaces, detectFaces, namespaceSchema, openGallery, sface, yunet } from "tensorlane/vision";
import * as z from "zod";

export const detector = yunet;
export const embedder = sface;

export const detail = z.enum(["standard", "high"]).default("standard");
export const threshold = z.number().min(-1).max(1).optional();
const embeddings = z.boolean().default(false);
const input = z.strictObject({ image: blob(), detail, namespace: namespaceSchema, threshold, embeddings });
export const gallery = resource({
  create: ({ options, infer, pipelines }) =>
    openGallery(options.gallery, { detector, embedder, infer, create: pipelines.includes("enrol") }),
  dispose: (gallery) => gallery.close(),
});

export default pipeline("faces", { input, resources: { gallery } }, (p, input) => {
  const { frame, faces: detected } = detectFaces(p, detector, input);
  const found = p.step(
    "locate",
    { frame, detected },
    ({ frame, detected }) => alignFaces(frame, detected, embedder.alignment),
    { emit: (faces) => faces.map((face) => face.box) },
  );

  const where = { namespace: input.namespace, threshold: input.threshold };
  const faces = p.map("recognise", found, (p, face) => {
    const inputs = p.step("normalise", { crop: face.crop }, ({ crop }) => embedder.normalise(crop));
    const reply = p.infer("embed", embedder.model, inputs);
    return p.step(
      "match",
      { face, reply, where, embeddings: input.embeddings },
      async ({ face: { box, score, landmarks }, reply, where, embeddings }, { resources }) => {
        const embedding = embedder.embedding(reply);
        const match = await resources.gallery.match(embedding, where);
        return { box, score, landmarks, match, ...(embeddings && { embedding: [...embedding] }) };
      },
      { emit: ({ box, match }) => ({ box, match }) },
    );
  });

  return { width: frame.width, height: frame.height, faces };
});
