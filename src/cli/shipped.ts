import type { Pipeline } from "../pipeline/graph.js";

/** The shipped pipelines by name. Each loads on demand, since `search` needs no sharp and `faces` no tokenizer. */
export const SHIPPED = new Map<string, () => Promise<{ readonly default: Pipeline }>>([
  ["faces", () => import("../../pipelines/faces.js")],
  ["verify", () => import("../../pipelines/verify.js")],
  ["search", () => import("../../pipelines/search.js")],
  ["enrol", () => import("../../pipelines/enrol.js")],
  ["review", () => import("../../pipelines/review.js")],
  ["generate", () => import("../../pipelines/generate.js")],
  ["digits", () => import("../../pipelines/digits.js")],
  ["objects", () => import("../../pipelines/objects.js")],
]);
