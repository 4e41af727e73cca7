import { SIDE } from "./pixels.js";

const MIN_SCORE = 0.7;
const MAX_IOU = 0.3;

/** The faces in YuNet's outputs, best first. The scales take its pixels to the photo's. */
export function locate(outputs, scaleX, scaleY) {
  const candidates = [];
  for (const stride of [8, 16, 32]) {
    const [cls, obj, bbox, kps] = ["cls", "obj", "bbox", "kps"].map((name) => outputs[`${name}_${stride}`]);
    const columns = SIDE / stride;
    const point = (cell, offsets, at) => [
      ((cell % columns) + offsets[at]) * stride * scaleX,
      (Math.floor(cell / columns) + offsets[at + 1]) * stride * scaleY,
    ];
    for (let cell = 0; cell < cls.length; cell++) {
      if (cls[cell] * obj[cell] < MIN_SCORE * MIN_SCORE) continue;
      const [x, y] = point(cell, bbox, 4 * cell);
      const width = Math.exp(bbox[4 * cell + 2]) * stride * scaleX;
      const height = Math.exp(bbox[4 * cell + 3]) * stride * scaleY;
      candidates.push({
        box: { x: x - width / 2, y: y - height / 2, width, height },
        score: Math.sqrt(cls[cell] * obj[cell]),
        landmarks: [0, 2, 4, 6, 8].map((at) => point(cell, kps, 10 * cell + at)),
      });
    }
  }
  const kept = [];
  for (const face of candidates.sort((a, b) => b.score - a.score)) {
    if (kept.every(({ box }) => iou(box, face.box) <= MAX_IOU)) kept.push(face);
  }
  return kept;
}

function iou(a, b) {
  const width = Math.max(0, Math.min(a.x + a.width, b.x + b.width) - Math.max(a.x, b.x));
  const height = Math.max(0, Math.min(a.y + a.height, b.y + b.height) - Math.max(a.y, b.y));
  return (width * height) / (a.width * a.height + b.width * b.height - width * height);
}
