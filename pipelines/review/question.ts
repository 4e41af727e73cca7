import { createHash } from "node:crypto";
import { BlobValue } from "tensorlane";
import { type Box, crop, encodeJpeg, type Image, type Match } from "tensorlane/vision";

export interface Question {
  /** A wait's id is a digest of this. Models differ in the low bits between machines, so its numbers are rounded. */
  readonly shown: { face: BlobValue; name: string; namespace: string; candidates: Match[] };
  /** The aligned crop is embedded again once it is confirmed, so no embedding is stored with the run. */
  readonly toEnrol: { best: Match; id: string; aligned: Uint8Array };
}

/** All that a run keeps of an unsure face while it waits. */
export async function questionAbout(
  { box, crop: aligned, candidates }: { box: Box; crop: Image; candidates: Match[] },
  { image, namespace, signal }: { image: BlobValue; namespace: string; signal: AbortSignal },
): Promise<Question> {
  const snap = (pixels: number): number => 8 * Math.round(pixels / 8);
  const side = snap(1.4 * Math.max(box.width, box.height));
  const [x, y] = [snap(box.x + (box.width - side) / 2), snap(box.y + (box.height - side) / 2)];
  const piece = await crop(image, { x, y, width: side, height: side }, { signal });
  const face = new BlobValue(await encodeJpeg(piece, { maxSide: 160, signal }), "face.jpg");
  const rounded = candidates.map((each) => ({
    ...each,
    similarity: Math.round(each.similarity * 100) / 100,
  }));
  const best = candidates[0]!;
  // With this id, a repeat replaces the face.
  const id = createHash("sha256")
    .update(await image.bytes())
    .update(`${x} ${y}`)
    .digest("hex");
  return {
    shown: { face, name: best.name, namespace, candidates: rounded },
    toEnrol: { best, id, aligned: await encodeJpeg(aligned, { quality: 98, signal }) },
  };
}
