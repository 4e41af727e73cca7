import type { Box } from "./geometry.js";
import type { Image } from "./image.js";
import type { Similarity } from "./similarity.js";

/** A region of a photo, decoded at any resolution. */
export interface View {
  readonly region: Box;
  readonly image: Image;
}

/** What lies beyond a view: black, or its nearest pixel. */
export type Border = "black" | "nearest";

/** A square whose pixels lie where `toPhoto` takes them. Bilinear, as in OpenCV. */
export function warp(
  { region, image }: View,
  toPhoto: Similarity,
  side: number,
  border: Border = "black",
): Image {
  const scaleX = image.width / region.width;
  const scaleY = image.height / region.height;
  // Coordinates name the centres of pixels, while scaling keeps their edges in place: hence the halves.
  const originX = (toPhoto.dx - region.x + 0.5) * scaleX - 0.5;
  const originY = (toPhoto.dy - region.y + 0.5) * scaleY - 0.5;
  const stepX = toPhoto.a * scaleX;
  const stepY = toPhoto.b * scaleY;
  const pixels = new DataView(image.data.buffer, image.data.byteOffset, image.data.length);
  const warped = new Uint8Array(3 * side * side);

  const line: Line = { x: originX, y: originY, stepX, stepY, start: 0, length: side };
  for (let row = 0; row < side; row++) {
    line.x = originX - row * toPhoto.b * scaleX;
    line.y = originY + row * toPhoto.a * scaleY;
    line.start = 3 * side * row;
    if (isInside(image, line)) sampleInside(pixels, 3 * image.width, line, warped);
    else sampleAnywhere(image, line, border, warped);
  }
  return { width: side, height: side, data: warped };
}

/** One row of the square: where it runs in the image, and where its bytes start in the square. */
interface Line {
  x: number;
  y: number;
  readonly stepX: number;
  readonly stepY: number;
  start: number;
  readonly length: number;
}

/** Positions have 16 bits after the point, which leaves 15 before it. */
const ONE = 2 ** 16;
const MAX_SIDE = 2 ** 15;
const MAX_LINE = 1024;

/** With a pixel to spare for rounding, which adds up along the line. */
function isInside({ width, height }: Image, { x, y, stepX, stepY, length }: Line): boolean {
  const endX = x + length * stepX;
  const endY = y + length * stepY;
  return (
    length <= MAX_LINE &&
    Math.min(x, endX, y, endY) >= 1 &&
    Math.max(x, endX) < Math.min(width, MAX_SIDE) - 2 &&
    Math.max(y, endY) < Math.min(height, MAX_SIDE) - 2
  );
}

/** In whole numbers, with weights in 256ths. Red and blue lie 16 bits apart, so one multiplication serves both. */
function sampleInside(pixels: DataView, stride: number, line: Line, into: Uint8Array): void {
  const stepX = Math.round(line.stepX * ONE) | 0;
  const stepY = Math.round(line.stepY * ONE) | 0;
  let x = (line.x * ONE + 128) | 0;
  let y = (line.y * ONE + 128) | 0;
  for (let to = line.start, end = to + 3 * line.length; to < end; to += 3) {
    const from = Math.imul(y >> 16, stride) + Math.imul(x >> 16, 3);
    const right = (x >> 8) & 0xff;
    const down = (y >> 8) & 0xff;
    const weight4 = (Math.imul(right, down) + 128) >> 8;
    const weight3 = down - weight4;
    const weight2 = right - weight4;
    const weight1 = 256 - right - weight3;
    const pixel1 = pixels.getInt32(from, true);
    const pixel2 = pixels.getInt32(from + 3, true);
    const pixel3 = pixels.getInt32(from + stride, true);
    const pixel4 = pixels.getInt32(from + stride + 3, true);
    const redAndBlue =
      (Math.imul(pixel1 & 0xff00ff, weight1) +
        Math.imul(pixel2 & 0xff00ff, weight2) +
        Math.imul(pixel3 & 0xff00ff, weight3) +
        Math.imul(pixel4 & 0xff00ff, weight4) +
        0x800080) |
      0;
    const green =
      (Math.imul(pixel1 & 0xff00, weight1) +
        Math.imul(pixel2 & 0xff00, weight2) +
        Math.imul(pixel3 & 0xff00, weight3) +
        Math.imul(pixel4 & 0xff00, weight4) +
        0x8000) |
      0;
    into[to] = redAndBlue >> 8;
    into[to + 1] = green >> 16;
    into[to + 2] = redAndBlue >> 24;
    x = (x + stepX) | 0;
    y = (y + stepY) | 0;
  }
}

function sampleAnywhere({ data, width, height }: Image, line: Line, border: Border, into: Uint8Array): void {
  const { stepX, stepY } = line;
  const clamps = border === "nearest";
  const stride = 3 * width;
  let { x: exactX, y: exactY } = line;
  for (let to = line.start, end = to + 3 * line.length; to < end; to += 3, exactX += stepX, exactY += stepY) {
    const x = clamps ? Math.min(Math.max(exactX, 0), width - 1) : exactX;
    const y = clamps ? Math.min(Math.max(exactY, 0), height - 1) : exactY;
    if (!(x > -1 && y > -1 && x < width && y < height)) continue;
    const left = Math.floor(x) | 0;
    const top = Math.floor(y) | 0;
    // A neighbour beyond the edge gets no weight, and the index of the one beside it.
    const hasLeft = left >= 0;
    const hasTop = top >= 0;
    const hasRight = left + 1 < width;
    const hasBottom = top + 1 < height;
    const leftWeight = hasLeft ? left + 1 - x : 0;
    const topWeight = hasTop ? top + 1 - y : 0;
    const rightWeight = hasRight ? x - left : 0;
    const bottomWeight = hasBottom ? y - top : 0;
    const right = hasLeft && hasRight ? 3 : 0;
    const down = hasTop && hasBottom ? stride : 0;
    const from = (hasTop ? top : 0) * stride + (hasLeft ? left : 0) * 3;
    for (let channel = 0; channel < 3; channel++) {
      const at = from + channel;
      const upper = data[at]! * leftWeight + data[at + right]! * rightWeight;
      const lower = data[at + down]! * leftWeight + data[at + down + right]! * rightWeight;
      into[to + channel] = upper * topWeight + lower * bottomWeight + 0.5;
    }
  }
}
