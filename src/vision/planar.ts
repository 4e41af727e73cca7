import { deferredTensor } from "../tensor/deferred.js";
import type { Tensor } from "../tensor/tensor.js";
import type { Size } from "./geometry.js";
import type { Image } from "./image.js";

/** One image as most vision models take it: `[1, 3, height, width]`. */
export type PlanarTensor = Tensor<"FP32", readonly [1, 3, number, number]>;

type PerPlane = number | readonly [number, number, number];

/** Each value is `(byte - mean) / std`. A list gives one number for each plane, in the order of `channels`. */
export interface PlanarOptions {
  /** Default: `"rgb"`. */
  readonly channels?: "rgb" | "bgr";
  /** Default: 0. */
  readonly mean?: PerPlane;
  /** Default: 1. */
  readonly std?: PerPlane;
}

export function toPlanar(image: Image, options: PlanarOptions = {}): PlanarTensor {
  return toPaddedPlanar(copied(image), image, options);
}

/** For pixels that the caller may go on to change. */
export function copied({ width, height, data }: Image): Image {
  return { width, height, data: new Uint8Array(data) };
}

/** The image in the top left corner of a black canvas. Its pixels are read later, and must stay as they are. */
export function toPaddedPlanar(image: Image, { width, height }: Size, options: PlanarOptions): PlanarTensor {
  const planes = ([0, 1, 2] as const).map((index): Plane => {
    const ofPlane = (value: PerPlane): number => (typeof value === "number" ? value : value[index]);
    const channel = options.channels === "bgr" ? 2 - index : index;
    return { channel, mean: ofPlane(options.mean ?? 0), gain: 1 / ofPlane(options.std ?? 1) };
  });
  return deferredTensor([1, 3, height, width], (into) => {
    const area = width * height;
    for (const [index, plane] of planes.entries()) {
      writePlane(image, plane, into.subarray(index * area, (index + 1) * area), width);
    }
  });
}

interface Plane {
  readonly channel: number;
  readonly mean: number;
  readonly gain: number;
}

/** The value of each byte in the plane that is being written. A look-up is faster than two conversions. */
const VALUES = new Float32Array(256);

/** This loop runs for every pixel of every photo, and takes four at a time. */
function writePlane(image: Image, { channel, mean, gain }: Plane, into: Float32Array, stride: number): void {
  const { data, width, height } = image;
  const values = VALUES;
  for (let byte = 0; byte < 256; byte++) values[byte] = (byte - mean) * gain;
  const black = values[0]!;
  for (let row = 0, from = channel; row < height; row++) {
    let to = row * stride;
    const end = to + width;
    for (; to + 3 < end; to += 4, from += 12) {
      into[to] = values[data[from]!]!;
      into[to + 1] = values[data[from + 3]!]!;
      into[to + 2] = values[data[from + 6]!]!;
      into[to + 3] = values[data[from + 9]!]!;
    }
    for (; to < end; to++, from += 3) into[to] = values[data[from]!]!;
    if (width < stride) into.fill(black, end, end + stride - width);
  }
  into.fill(black, height * stride);
}
