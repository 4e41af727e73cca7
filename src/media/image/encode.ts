import { invalidInput } from "../../core/errors.js";
import { type DecodeOptions, decode } from "./decode.js";
import type { ImageSource } from "./image.js";
import { encode } from "./photo.js";

/** Options for `encodeJpeg`. */
export interface JpegOptions extends DecodeOptions {
  /** From 1 to 100. Default: 80. */
  readonly quality?: number;
}

/**
 * Returns an image as an upright JPEG file with no metadata.
 *
 * @example
 * ```ts
 * const thumbnail = await encodeJpeg(image, { maxSide: 160 });
 * ```
 */
export async function encodeJpeg(source: ImageSource, options: JpegOptions = {}): Promise<Uint8Array> {
  const { quality = 80, signal } = options;
  if (!Number.isInteger(quality) || quality < 1 || quality > 100)
    throw invalidInput(`A JPEG's quality is a whole number from 1 to 100, not ${quality}.`);
  return encode(await decode(source, options), (pixels) => pixels.jpeg({ quality }), signal);
}
