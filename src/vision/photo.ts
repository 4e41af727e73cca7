import sharp, { type Metadata, type Sharp, type SharpOptions } from "sharp";
import { bmpHeader } from "./formats/bmp.js";
import type { Header } from "./formats/header.js";
import { heicHeader, lacksData } from "./formats/heic.js";
import { withinMemory } from "./formats/memory.js";
import { checkPixels, type PixelLimit } from "./formats/pixel-limit.js";
import { transcode } from "./formats/transcode.js";
import { type Box, type Size, whole } from "./geometry.js";
import { checkedImage, type Image, type ImageSource } from "./image.js";
import { emptyFile, refuseCameraRaw, unreadable, unsupportedFormat } from "./unreadable.js";

export type { PixelLimit };

/** A source of which only the header has been read. Its size is upright. */
export interface Photo extends Header {
  readonly source: Uint8Array | Image;
}

/** Kept beside the photo and not in it, so that a checkpoint stores the file and not its pixels. */
const transcoded = new WeakMap<Uint8Array, Promise<Uint8Array>>();

export async function openPhoto(image: ImageSource, limit: PixelLimit): Promise<Photo> {
  if ("data" in image)
    return { source: checkedImage(image), width: image.width, height: image.height, orientation: 1 };
  const bytes = image instanceof Uint8Array ? image : await image.bytes();
  const header = await readHeader(bytes);
  checkPixels(header, limit);
  // A view of its own, so that transcoded pixels live as long as the photo, not as long as the caller's bytes.
  return { ...header, source: bytes.subarray() };
}

/** The pixels of a region of the upright photo, stretched to `size`. */
export async function readPixels(photo: Photo, size: Size, region: Box = whole(photo)): Promise<Image> {
  const { source } = photo;
  const { width, height } = size;
  const isWhole = region.width === photo.width && region.height === photo.height;
  const isResized = width !== region.width || height !== region.height;
  if ("data" in source && isWhole && !isResized) return source;

  // Converting sRGB to sRGB would take longer than decoding a small photo.
  const steps = load(await readable(photo), { ignoreIcc: photo.colours === "srgb" });
  // Left as it is, the fourth byte of packed Lab would be taken for transparency.
  if (photo.colours === "lab") steps.pipelineColourspace("srgb");
  // Cutting before turning spares libvips a turned copy of the whole photo.
  if (!isWhole) steps.extract(storedRegion(photo, region));
  steps.autoOrient().flatten({ background: "white" });
  // Cubic is faster than the default, Lanczos, and nearer to the area averaging that detectors are used to.
  if (isResized) steps.resize(width, height, { fit: "fill", kernel: "cubic" });
  try {
    const pixels = await withinMemory(photo, () => steps.toColourspace("srgb").raw().toBuffer());
    return { width, height, data: new Uint8Array(pixels.buffer, pixels.byteOffset, pixels.length) };
  } catch (cause) {
    throw source instanceof Uint8Array ? await unreadable(source, cause) : cause;
  }
}

export function load(source: Uint8Array | Image, options: SharpOptions = {}): Sharp {
  if (source instanceof Uint8Array) {
    // The default, "warning", refuses sound JPEGs that some phones write. "error" still refuses cut-off ones.
    return sharp(source, { ...options, failOn: "error", limitInputPixels: false });
  }
  const { data, width, height } = source;
  return sharp(data, { raw: { width, height, channels: 3 }, limitInputPixels: false });
}

/** The photo in a form that sharp reads. A BMP or HEIC is decoded once, however often it is read. */
function readable({ source, foreign }: Photo): Uint8Array | Image | Promise<Uint8Array> {
  if (!foreign || "data" in source) return source;
  let tiff = transcoded.get(source);
  if (!tiff) {
    tiff = transcode(source, foreign);
    transcoded.set(source, tiff);
    tiff.catch(() => transcoded.delete(source));
  }
  return tiff;
}

async function readHeader(bytes: Uint8Array): Promise<Header> {
  if (bytes.length === 0) throw emptyFile();
  const bmp = bmpHeader(bytes);
  if (bmp) return bmp;
  const metadata = await load(bytes)
    .metadata()
    .catch(async (cause: unknown) => {
      throw await unreadable(bytes, cause);
    });
  if (metadata.format === "svg") throw unsupportedFormat("SVG");
  if (metadata.format === "heif" && lacksData(bytes)) throw await unreadable(bytes);
  if (metadata.compression === "hevc") return heicHeader(bytes, metadata);
  if (metadata.subifds) await refuseCameraRaw(bytes);
  return {
    ...metadata.autoOrient,
    orientation: metadata.orientation ?? 1,
    colours: coloursOf(metadata),
    isHeldWhole: metadata.isProgressive || metadata.format === "heif" || metadata.format === "gif",
  };
}

function coloursOf({ space, icc }: Metadata): Photo["colours"] {
  if (space === "lab") return "lab";
  // The standard profile, as most cameras and editors embed it.
  return icc?.length === 3144 && icc.includes("sRGB IEC61966-2.1\0") ? "srgb" : undefined;
}

/** Where a region of the upright photo lies in the file. */
function storedRegion(photo: Photo, { x, y, width, height }: Box): Parameters<Sharp["extract"]>[0] {
  const left = [2, 3, 6, 7].includes(photo.orientation) ? photo.width - x - width : x;
  const top = [3, 4, 7, 8].includes(photo.orientation) ? photo.height - y - height : y;
  const isTurned = photo.orientation >= 5;
  return isTurned ? { left: top, top: left, width: height, height: width } : { left, top, width, height };
}
