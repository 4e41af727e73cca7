/** What the accuracy tests and the accuracy benchmark both measure. */
import { readFileSync } from "node:fs";
import { blob, pipeline } from "tensorlane";
import { alignFaces, type Box, sface, yunet } from "tensorlane/vision";
import * as z from "zod";
import { dataPath } from "./data.js";

type Label = { top: number; left: number; width: number; height: number };

export function cosine(a: readonly number[], b: readonly number[]): number {
  return a.reduce((sum, value, index) => sum + value * b[index]!, 0);
}

/** The nine photos in which a person marked every face. */
export function labelledPhotos(): { path: string; labels: Label[] }[] {
  const boxes: Record<string, Label[]> = JSON.parse(readFileSync(dataPath("faces-boxes/boxes.json"), "utf8"));
  return Object.entries(boxes).map(([file, labels]) => ({ path: dataPath("faces-boxes", file), labels }));
}

/** A box counts if its centre is within half the label's width of the label's. */
export function recall(
  labels: readonly Label[],
  faces: readonly { box: Box }[],
): { found: number; extra: number } {
  const hits = labels.flatMap(({ left, top, width, height }) => {
    const isNear = ({ box }: { box: Box }): boolean =>
      Math.hypot(box.x + (box.width - width) / 2 - left, box.y + (box.height - height) / 2 - top) < width / 2;
    return faces.find(isNear) ?? [];
  });
  const found = new Set(hits).size;
  return { found, extra: faces.length - found };
}

const landmarks = z.array(z.tuple([z.number(), z.number()]).readonly()).readonly();
const input = z.object({ image: blob(), faces: z.array(z.object({ landmarks })) });

/** Embeds the faces at landmarks that something else found. */
export const embedAt = pipeline("embed-at", { input }, (p, { image, faces }) => {
  const aligned = p.step("align", { image, faces }, async ({ image, faces }) =>
    alignFaces(await yunet.preprocess(image), faces, sface.alignment),
  );
  return p.map("each", aligned, (p, { crop }) => {
    const data = p.step("normalise", { crop }, ({ crop }) => sface.normalise(crop).data);
    const reply = p.infer("embed", sface.model, { data });
    return p.step("scale", { reply }, ({ reply }) => [...sface.embedding(reply)]);
  });
});
