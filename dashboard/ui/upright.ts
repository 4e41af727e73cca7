const RIFF_HEADER = 12;
const EXIF_MARK = "Exif\0\0";
/** All that a JPEG's segment can hold. The orientation is near the start. */
const LONGEST_EXIF = 65_000;

/**
 * The photo in a form that the browser will turn upright, as the pipelines do. Chromium applies the EXIF of a JPEG or PNG
 * but not of a WebP, so that becomes a JPEG with the same EXIF.
 */
export async function upright(file: Blob): Promise<Blob> {
  if (!/^RIFF.*WEBP$/s.test(await file.slice(0, RIFF_HEADER).text())) return file;
  for (let at = RIFF_HEADER; at + 8 <= file.size; ) {
    const size = new DataView(await file.slice(at + 4, at + 8).arrayBuffer()).getUint32(0, true);
    if ((await file.slice(at, at + 4).text()) === "EXIF") {
      // Under another name, the chunk is ignored by every browser.
      const pixels = new Blob([file.slice(0, at), "SKIP", file.slice(at + 4)]);
      return asJpeg(pixels, file.slice(at + 8, at + 8 + Math.min(size, LONGEST_EXIF)));
    }
    at += 8 + size + (size % 2);
  }
  return file;
}

async function asJpeg(pixels: Blob, exif: Blob): Promise<Blob> {
  const bitmap = await createImageBitmap(pixels);
  const canvas = new OffscreenCanvas(bitmap.width, bitmap.height);
  canvas.getContext("2d")?.drawImage(bitmap, 0, 0);
  const jpeg = await canvas.convertToBlob({ type: "image/jpeg" });
  const isMarked = (await exif.slice(0, EXIF_MARK.length).text()) === EXIF_MARK;
  const segment = new Blob([isMarked ? "" : EXIF_MARK, exif]);
  const length = segment.size + 2;
  return new Blob([jpeg.slice(0, 2), Uint8Array.of(0xff, 0xe1, length >> 8, length), segment, jpeg.slice(2)]);
}
