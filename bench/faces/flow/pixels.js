import sharp from "sharp";

export const SIDE = 640;
export const CROP = 112;
export const CROP_BYTES = 3 * CROP * CROP;

/** Crops may enlarge the pixels by a quarter, as Tensorlane's do. */
const MIN_DETAIL = 0.8;
const TEMPLATE = [
  [38.2946, 51.6963],
  [73.5318, 51.5014],
  [56.0252, 71.7366],
  [41.5493, 92.3655],
  [70.7299, 92.2041],
];

// No photo comes twice.
sharp.cache(false);

async function pixels(steps, side) {
  if (side) steps.resize(side, side, { fit: "inside", kernel: "cubic" });
  const { data, info } = await steps.raw().toBuffer({ resolveWithObject: true });
  return { data, width: info.width, height: info.height };
}

function opened(photo) {
  return sharp(photo, { autoOrient: true, ignoreIcc: true }).removeAlpha();
}

/** One decode, which a large JPEG shrinks as it goes, serves the detector and most crops. */
export async function decode(photo) {
  const { width, height } = (await sharp(photo).metadata()).autoOrient;
  const longer = Math.max(width, height);
  const preview = await pixels(opened(photo), longer > 2 * SIDE && 2 * SIDE);
  const raw = { width: preview.width, height: preview.height, channels: 3 };
  const shrunk = longer > SIDE ? await pixels(sharp(preview.data, { raw }), SIDE) : preview;
  return { photo, width, height, preview, shrunk };
}

/** Into planes of blue, green and red, padded with black. */
export function letterbox({ data, width, height }, tensor) {
  const plane = SIDE * SIDE;
  for (let row = 0, from = 0; row < height; row++) {
    for (let to = row * SIDE, end = to + width; to < end; to++, from += 3) {
      tensor[to] = data[from + 2];
      tensor[to + plane] = data[from + 1];
      tensor[to + 2 * plane] = data[from];
    }
  }
  for (let start = 0; start < 3 * plane; start += plane) {
    for (let row = 0; row < height; row++)
      tensor.fill(0, start + row * SIDE + width, start + (row + 1) * SIDE);
    tensor.fill(0, start + height * SIDE, start + plane);
  }
}

/** The faces' aligned crops, one after another, each in planes of red, green and blue. */
export async function align({ photo, width, preview }, faces) {
  const fits = faces.map(({ landmarks }) => fit(landmarks));
  const needed = Math.max(...fits.map(({ a, b }) => Math.min(1, 1 / Math.hypot(a, b))));
  const image = preview.width / width >= MIN_DETAIL * needed ? preview : await pixels(opened(photo));
  const crops = Buffer.alloc(faces.length * CROP_BYTES);
  for (const [at, each] of fits.entries()) warp(image, image.width / width, each, crops, at * CROP_BYTES);
  return crops;
}

/** The similarity from crop to photo: the inverse of the least-squares fit of the landmarks to the template. */
function fit(landmarks) {
  const mean = (points, axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length;
  const [x0, y0, u0, v0] = [mean(landmarks, 0), mean(landmarks, 1), mean(TEMPLATE, 0), mean(TEMPLATE, 1)];
  let [dot, cross, spread] = [0, 0, 0];
  for (const [at, point] of landmarks.entries()) {
    const [x, y, u, v] = [point[0] - x0, point[1] - y0, TEMPLATE[at][0] - u0, TEMPLATE[at][1] - v0];
    dot += x * u + y * v;
    cross += x * v - y * u;
    spread += x * x + y * y;
  }
  const gain = spread / (dot * dot + cross * cross);
  const [a, b] = [dot * gain, -cross * gain];
  return { a, b, dx: x0 - a * u0 + b * v0, dy: y0 - b * u0 - a * v0 };
}

/** Bilinear, in fixed point. What lies beyond the photo stays black. */
function warp({ data, width, height }, scale, { a, b, dx, dy }, crops, to) {
  const stride = 3 * width;
  for (let row = 0; row < CROP; row++) {
    let x = (dx - b * row + 0.5) * scale - 0.5;
    let y = (dy + a * row + 0.5) * scale - 0.5;
    for (let column = 0; column < CROP; column++, to++, x += a * scale, y += b * scale) {
      if (x < 0 || y < 0 || x >= width - 1 || y >= height - 1) continue;
      const fineX = (x * 256) | 0;
      const fineY = (y * 256) | 0;
      const right = fineX & 255;
      const down = fineY & 255;
      const from = (fineY >> 8) * stride + (fineX >> 8) * 3;
      for (let channel = 0; channel < 3; channel++) {
        const at = from + channel;
        const upper = data[at] * (256 - right) + data[at + 3] * right;
        const lower = data[at + stride] * (256 - right) + data[at + stride + 3] * right;
        crops[to + channel * CROP * CROP] = (upper * (256 - down) + lower * down + 32768) >> 16;
      }
    }
  }
}
