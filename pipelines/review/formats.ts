import { blob } from "tensorlane";
import { namespaceSchema } from "tensorlane/vision";
import * as z from "zod";
import { detail, threshold } from "../faces.js";

const duration = z.string().regex(/^(\d+(\.\d+)? ?(ms|s|m|h|d) ?)+$/, 'must be a time, such as "2h"');

// Strict, or a misspelt namespace would put a tenant's face in the default one.
export const input = z.strictObject({
  image: blob(),
  detail,
  namespace: namespaceSchema,
  threshold,
  margin: z.number().min(0).max(1).default(0.05),
  timeout: z.union([z.number().positive(), duration]).default("7d"),
});

// It holds no name, so it can confirm only the one that was shown.
export const answer = z.strictObject({ confirm: z.boolean().describe("Is this the person who is named?") });

const face = z.object({
  box: z.object({ x: z.number(), y: z.number(), width: z.number(), height: z.number() }),
  outcome: z.enum(["matched", "stranger", "unusable", "confirmed", "rejected", "unanswered"]),
  match: z.object({ name: z.string(), similarity: z.number() }).nullable(),
});
export const output = z.object({ faces: z.array(face) });

export type Result = z.output<typeof face>;
