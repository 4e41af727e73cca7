import { pipeline, TensorlaneError } from "tensorlane";
import * as vision from "tensorlane/vision";
import { detector, embedder, gallery } from "./faces.js";
import { answer, input, output, type Result } from "./review/formats.js";
import { questionAbout } from "./review/question.js";

// With a version, a deploy keeps the search that a question came from. Change it if the stored values change.
const options = { version: "1", input, output, resources: { gallery } };

/**
 * Names the faces in `image`, asks a person about each whose best match is within `margin` of the threshold, and
 * enrols those that they confirm. Returns `{ faces }`, each with its `box`, `outcome` and `match`.
 */
export default pipeline("review", options, (p, { image, detail, namespace, threshold, margin, timeout }) => {
  const { frame, faces } = vision.detectFaces(p, detector, { image, detail });
  const found = p.step("locate", { frame, faces }, ({ frame, faces }, { signal }) =>
    vision.alignFaces(frame, faces, embedder.alignment, { keepUntrusted: true, signal }),
  );
  const scope = p.step("scope", { namespace, threshold }, (where, { resources: { gallery } }) => {
    if (typeof gallery.search === "function") return vision.scopeOf(gallery, embedder, where);
    throw new TensorlaneError("invalid_config", "review needs the gallery's search(). Add it to yours.");
  });

  const seen = p.map("recognise", found, (p, face) => {
    const inputs = p.step("normalise", face.crop, (crop) => embedder.normalise(crop));
    const args = { face, scope, margin, reply: p.infer("embed", embedder.model, inputs) };
    return p.step("search", args, async ({ face, scope, margin, reply }, { resources: { gallery } }) => {
      const near = { ...scope, threshold: scope.threshold - margin, k: 3 };
      const candidates = face.alignment ? [] : await gallery.search(embedder.embedding(reply), near);
      return { ...face, candidates, result: judge(face, candidates[0], scope.threshold + margin) };
    });
  });

  // A photo with no unsure face ends here, in its first job.
  const sorted = p.guard(
    "unsure",
    { image, namespace, seen },
    async ({ seen, ...photo }, { finish, signal }) => {
      const faces = seen.map(({ result }) => result);
      const unsure = [];
      for (const [index, face] of seen.entries()) {
        if (face.result.outcome !== "unanswered") continue;
        unsure.push({ index, ...(await questionAbout(face, { ...photo, signal })) });
      }
      return unsure.length > 0 ? { faces, unsure } : finish({ faces });
    },
    // Removing a person finds their reviews by this event.
    { emit: ({ unsure }) => unsure.map(({ shown: { face, ...question } }) => question) },
  );

  const reviewed = p.map("review", sorted.unsure, (p, { index, shown, toEnrol }) => {
    const checked = p.step("check", shown, async (shown, { resources }) => {
      await vision.checkCandidates(resources.gallery, shown.candidates, { namespace: shown.namespace });
      return shown;
    });
    const reply = p.wait("confirm", checked, { answer, timeout, otherwise: null });
    const match = p.when(
      "enrol",
      reply,
      (reply) => reply?.confirm,
      (p) => {
        const inputs = p.step("normalise", toEnrol, async ({ aligned }) =>
          embedder.normalise(await vision.decode(aligned)),
        );
        const args = { toEnrol, namespace, reply: p.infer("embed", embedder.model, inputs) };
        return p.step("add", args, async ({ toEnrol: { best, id }, namespace, reply }, context) => {
          const face = { name: best.name, id, embedding: embedder.embedding(reply) };
          await vision.addPerson(context.resources.gallery, face, {
            namespace,
            submittedAt: context.submittedAt,
          });
          return best;
        });
      },
    );
    return { index, reply, match };
  });

  return p.step("result", { faces: sorted.faces, reviewed }, ({ faces, reviewed }) => {
    for (const { index, reply, match = null } of reviewed)
      if (reply) faces[index] = { ...faces[index]!, outcome: match ? "confirmed" : "rejected", match };
    return { faces };
  });
});

/** An unsure face is `unanswered` until somebody answers. One that `enrol` would refuse is not asked about. */
function judge(
  face: vision.Face & { crop: vision.Image },
  best: vision.Match | undefined,
  sure: number,
): Result {
  const { box, alignment, crop } = face;
  if (!best) return { box, outcome: alignment ? "unusable" : "stranger", match: null };
  if (best.similarity >= sure) return { box, outcome: "matched", match: best };
  return { box, outcome: vision.isBlurred(crop) ? "unusable" : "unanswered", match: null };
}
