import type { FileTypeResult } from "file-type";
import { invalidInput, type TensorlaneError } from "../errors.js";

/** By the extensions that file-type reports. */
const READABLE = new Set(["jpg", "png", "apng", "webp", "gif", "tif", "avif", "bmp", "heic"]);
const FORMATS = "JPEG, PNG, WebP, GIF, TIFF, AVIF, BMP or HEIC";

export function unsupportedFormat(format: string, cause?: unknown): TensorlaneError {
  return invalidInput(
    `The image is in ${format} format, which cannot be read. Convert it to JPEG or PNG.`,
    cause,
  );
}

/** Explains a decoder's failure from the bytes: libvips mixes up the messages of concurrent decodes. */
export async function unreadable(bytes: Uint8Array, cause?: unknown): Promise<TensorlaneError> {
  const type = await identify(bytes);
  if (!type?.mime.startsWith("image/")) {
    const found = type ? ` (it is ${type.mime})` : ", or too much of it is cut off to tell";
    return invalidInput(`The file is not an image${found}. Give a ${FORMATS} file.`, cause);
  }
  if (type.ext === "avif" && brandOf(bytes) === "avis") return unsupportedFormat("AVIF sequence", cause);
  const format = type.mime.replace(/^image\/(x-|vnd\.)?/, "").toUpperCase();
  return READABLE.has(type.ext) ? damaged(format, cause) : unsupportedFormat(format, cause);
}

export function damaged(format: string, cause: unknown): TensorlaneError {
  return invalidInput(
    `The ${format} image is cut off or damaged. Copy it again; if other programs can open it, convert it to JPEG or PNG.`,
    cause,
  );
}

/** A camera's raw file is a TIFF whose first image, the one that sharp reads, is only a thumbnail. */
export async function refuseCameraRaw(tiff: Uint8Array): Promise<void> {
  const type = await identify(tiff);
  if (type && type.ext !== "tif") throw unsupportedFormat(`${type.ext.toUpperCase()} (camera raw)`);
}

export function emptyFile(): TensorlaneError {
  return invalidInput(`The file is empty. Give a ${FORMATS} file.`);
}

function brandOf(heif: Uint8Array): string {
  return String.fromCharCode(...heif.subarray(8, 12));
}

async function identify(bytes: Uint8Array): Promise<FileTypeResult | undefined> {
  const { fileTypeFromBuffer } = await import("file-type");
  return fileTypeFromBuffer(bytes).catch(() => undefined);
}
