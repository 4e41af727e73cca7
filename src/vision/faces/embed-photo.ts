import pLimit from "p-limit";
import type { ResourceContext } from "../../pipeline/resource.js";
import { alignFaces } from "../align.js";
import type { Detail, Face, FaceDetector, FaceEmbedder } from "../face.js";
import type { ImageSource } from "../image.js";
import type { Frame } from "../letterbox.js";
import { onlyInput } from "../only-input.js";
import type { PixelLimit } from "../photo.js";
import { readView } from "../views.js";
import { afterFirstPass, afterSearch, afterSecondLooks, type PassResult, SHEETS_AT_ONCE } from "./passes.js";
import type { SearchOptions } from "./search.js";
import { drawSheet, type Pass, readSheet } from "./sheets.js";

export interface EmbedPhotoOptions extends PixelLimit {
  readonly detector: FaceDetector;
  readonly embedder: FaceEmbedder;
  /** The `infer` that a resource's factory receives. */
  readonly infer: ResourceContext["infer"];
  /** Default: `"standard"`. */
  readonly detail?: Detail;
  /** As for `detectFaces`. */
  readonly closeUp?: boolean;
}

const FACES_AT_ONCE = 8;

/**
 * Finds and embeds the faces in a photo outside a pipeline, as `faces` does inside one. Best score first.
 * A fault of the photo is `invalid_input` or `too_large`.
 */
export async function embedPhoto(
  source: ImageSource,
  { detector, embedder, infer, detail, closeUp, maxPixels }: EmbedPhotoOptions,
): Promise<(Face & { readonly embedding: Float32Array })[]> {
  const detect: Detect = async (image) => {
    const frame = await detector.preprocess(image, { maxPixels });
    const raw = await infer(detector.model, onlyInput(detector.model, frame.tensor));
    return { frame, faces: detector.locate(raw, frame) };
  };
  const { frame, faces } = await findFaces(detect, source, { detail, closeUp });
  const aligned = await alignFaces(frame, faces, embedder.alignment);
  return pLimit(FACES_AT_ONCE).map(aligned, async ({ crop, ...face }) => {
    const reply = await infer(embedder.model, embedder.normalise(crop));
    return { ...face, embedding: embedder.embedding(reply) };
  });
}

type Detect = (image: ImageSource) => Promise<{ frame: Frame; faces: Face[] }>;

async function findFaces(detect: Detect, source: ImageSource, options: SearchOptions): ReturnType<Detect> {
  const { frame, faces } = await detect(source);
  const search = afterFirstPass(frame, faces, options);
  if (!search) return { frame, faces };
  const { found, pass } = afterSearch(frame, search.found, await makePass(detect, frame, search.pass));
  return { frame, faces: afterSecondLooks(found, await makePass(detect, frame, pass)) };
}

function makePass(detect: Detect, frame: Frame, pass: Pass): Promise<PassResult> {
  // One decode in memory at a time.
  return pLimit(1).map(pass, async (plan) => {
    const view = await readView(frame, plan);
    return pLimit(SHEETS_AT_ONCE).map(plan.serves, async (sheet) => {
      const { faces } = await detect(await drawSheet(view, sheet));
      return readSheet(sheet, faces);
    });
  });
}
