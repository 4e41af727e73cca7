import { readFileSync } from "node:fs";
import sharp from "sharp";
import { dataPath } from "../../test/support/data.js";
import { photos } from "../support/faces-batch.js";

export const SIZES = ["small", "12MP"] as const;
export type PhotoSize = (typeof SIZES)[number];

export interface PhotoSet {
  readonly photos: readonly Buffer[];
  /** The one, of six faces, for which instant models answer. */
  readonly recorded: Buffer;
}

const LARGE = { width: 4256, height: 2826 };
/** In levels either way. It brings the file to about 1.6 MB, since a smooth one decodes faster than a camera's. */
const NOISE = 7;

export async function photoSet(size: PhotoSize): Promise<PhotoSet> {
  const group = readFileSync(dataPath("faces-boxes", "2008_002470.jpg"));
  if (size === "small") return { photos, recorded: group };
  const large = await enlarged(group);
  return { photos: [large], recorded: large };
}

async function enlarged(photo: Buffer): Promise<Buffer> {
  const pixels = await sharp(photo).resize(LARGE).raw().toBuffer();
  const clamped = new Uint8ClampedArray(pixels.buffer, pixels.byteOffset, pixels.length);
  // A linear congruential generator, so that the file is the same every time.
  for (let at = 0, state = 1; at < clamped.length; at++) {
    state = (Math.imul(state, 1664525) + 1013904223) | 0;
    clamped[at]! += (NOISE * state) / 2 ** 31;
  }
  return sharp(pixels, { raw: { ...LARGE, channels: 3 } })
    .jpeg({ quality: 88 })
    .toBuffer();
}
