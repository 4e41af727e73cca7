/**
 * Runs the detection passes that passes.ts plans: `detectFaces` as nodes of a pipeline, and `embedPhoto` as direct
 * calls.
 */
import pLimit from "p-limit";
import type { ImageSource } from "../../media/image/image.js";
import type { Frame } from "../../media/image/letterbox.js";
import type { PixelLimit } from "../../media/image/photo.js";
import type { Builder } from "../../pipeline/builder-types.js";
import type { Arg, Ref, RefTo } from "../../pipeline/ref.js";
import type { ResourceContext } from "../../pipeline/resource.js";
import { alignFaces, isBlurred, UNTRUSTED_FACE } from "../align.js";
import type { Detail, Face, FaceDetector, FaceEmbedder } from "../face.js";
import { inferOnly, onlyInput } from "../models/adapter.js";
import type { Outputs } from "./candidates.js";
import { drawMosaic, type Pass, readMosaic, readPassView } from "./mosaic.js";
import {
  afterFirstPass,
  afterRefinement,
  afterSearch,
  MOSAICS_AT_ONCE,
  type PassResult,
  readFirstPass,
} from "./passes.js";

/** Each option may be a reference, so a pipeline can pass its whole input. */
export interface DetectOptions {
  /** The photo: a blob, a file's bytes or an `Image`. */
  readonly image: RefTo<ImageSource>;
  /** `"high"` also searches tiles of a large photo for small faces. Default: `"standard"`. */
  readonly detail?: Arg<Detail>;
  /**
   * Searches for a frame-filling or rotated face even if others were found, which costs one more detection. Default:
   * false.
   */
  readonly closeUp?: Arg<boolean>;
  /** A file with more pixels is `too_large`. Default: `TENSORLANE_MAX_PIXELS`, or 300 million. */
  readonly maxPixels?: Arg<number>;
}

export interface Detected {
  /** The preprocessed photo, which `alignFaces` crops from. */
  readonly frame: Ref<Frame>;
  /** Best score first. */
  readonly faces: Ref<Face[]>;
}

/**
 * Declares the nodes that find the faces in a photo: `preprocess`, `detect`, `read`, and the branch `closer` for a
 * hard photo. The names are fixed, so put each call in a `p.group` to use it twice in one pipeline.
 *
 * An easy photo costs one detection. A hard one adds:
 * - 1 if no face is clearly upright, one nearly fills the photo, or `closeUp` is set;
 * - 3 for the photo's quarter rotations, if a small face may be rotated or `detail` is `"high"`;
 * - up to 85 for the tiles of `detail: "high"`, which are not rotated;
 * - 1 for every 9 faces under 32 pixels wide at the detector, if the original is at least a quarter larger;
 * - 4 for every 9 faces that may be rotated, which are tried at 16 rotations.
 *
 * A candidate that scores from 0.35 up to the detector's minimum is kept only if it proves to be a rotated face. At
 * most 8 of a photo's further detector inputs are in memory at once.
 *
 * @example
 * ```ts
 * export default pipeline("boxes", { input: z.object({ image: blob() }) }, (p, { image }) => {
 *   const { faces } = detectFaces(p, yunet, { image });
 *   return p.step("boxes", { faces }, ({ faces }) => faces.map((face) => face.box));
 * });
 * ```
 */
export function detectFaces(p: Builder, detector: FaceDetector, options: DetectOptions): Detected {
  const { image, detail, closeUp, maxPixels } = options;
  const frame = p.step("preprocess", { image, maxPixels }, ({ image, maxPixels }, { signal }) =>
    detector.preprocess(image, { maxPixels, signal }),
  );
  const raw = inferOnly(p, "detect", detector.model, frame.tensor);
  const first = p.step("read", { raw, frame }, ({ raw, frame }) => readFirstPass(detector, raw, frame));

  const faces = p.when(
    "closer",
    { frame, first, detail, closeUp },
    ({ frame, first, ...options }) => afterFirstPass(detector, frame, first, options),
    (p, { found, pass }) => {
      const searched = declarePass(p, "search", detector, frame, pass);
      const next = p.step("merge", { frame, found, searched }, ({ frame, found, searched }) =>
        afterSearch(frame, found, searched),
      );
      const redetected = declarePass(p, "second-look", detector, frame, next.pass);
      return p.step("refine", { found: next.found, redetected }, ({ found, redetected }) =>
        afterRefinement(found, redetected),
      );
    },
    () => first,
  );
  return { frame, faces };
}

/** Step names, such as "sheets" for the mosaics, are part of the fingerprint of every pipeline that detects faces. */
function declarePass(
  p: Builder,
  name: string,
  detector: FaceDetector,
  frame: Ref<Frame>,
  pass: RefTo<Pass>,
): RefTo<PassResult> {
  return p.map(
    name,
    pass,
    (p, plan) => {
      const view = p.step("decode", { frame, plan }, ({ frame, plan }, { signal }) =>
        readPassView(frame, plan, signal),
      );
      return p.map(
        "sheets",
        plan.serves,
        (p, mosaic) => {
          const drawn = p.step("draw", { view, mosaic }, async ({ view, mosaic }) =>
            detector.preprocess(await drawMosaic(view, mosaic)),
          );
          const raw = inferOnly(p, "detect", detector.model, drawn.tensor);
          return p.step("read", { raw, drawn, mosaic }, ({ raw, drawn, mosaic }) =>
            readMosaic(mosaic, detector, raw, drawn),
          );
        },
        { concurrency: MOSAICS_AT_ONCE },
      );
    },
    // One decode in memory at a time.
    { concurrency: 1 },
  );
}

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
const BLURRED_FACE = "the face is too blurred or too small to recognise. Give a sharper or closer photo.";

/**
 * Finds and embeds the faces in a photo outside a pipeline, as `faces` does inside one. Best score first. A face that
 * is unfit for recognition has a `flaw` and no embedding. A bad photo throws `invalid_input` or `too_large`.
 */
export async function embedPhoto(
  source: ImageSource,
  options: EmbedPhotoOptions,
): Promise<(Face & { readonly embedding?: Float32Array; readonly flaw?: string })[]> {
  const { embedder, infer } = options;
  const { frame, faces } = await findFaces(source, options);
  const aligned = await alignFaces(frame, faces, embedder.alignment, { keepUntrusted: true });
  return pLimit(FACES_AT_ONCE).map(aligned, async ({ crop, ...face }) => {
    if (face.alignment) return { ...face, flaw: UNTRUSTED_FACE };
    if (isBlurred(crop)) return { ...face, flaw: BLURRED_FACE };
    const reply = await infer(embedder.model, embedder.normalise(crop));
    return { ...face, embedding: embedder.embedding(reply) };
  });
}

async function findFaces(
  source: ImageSource,
  options: EmbedPhotoOptions,
): Promise<{ frame: Frame; faces: Face[] }> {
  const { detector, maxPixels } = options;
  const frame = await detector.preprocess(source, { maxPixels });
  const faces = readFirstPass(detector, await detect(frame, options), frame);
  const search = afterFirstPass(detector, frame, faces, options);
  if (!search) return { frame, faces };
  const { found, pass } = afterSearch(frame, search.found, await runPass(frame, search.pass, options));
  return { frame, faces: afterRefinement(found, await runPass(frame, pass, options)) };
}

function runPass(frame: Frame, pass: Pass, options: EmbedPhotoOptions): Promise<PassResult> {
  // One decode in memory at a time.
  return pLimit(1).map(pass, async (plan) => {
    const view = await readPassView(frame, plan);
    return pLimit(MOSAICS_AT_ONCE).map(plan.serves, async (mosaic) => {
      const drawn = await options.detector.preprocess(await drawMosaic(view, mosaic));
      return readMosaic(mosaic, options.detector, await detect(drawn, options), drawn);
    });
  });
}

function detect({ tensor }: Frame, { detector, infer }: EmbedPhotoOptions): Promise<Outputs> {
  return infer(detector.model, onlyInput(detector.model, tensor));
}
