import { TensorlaneError } from "tensorlane";

/** A classifier's logits as probabilities. */
export function softmax(logits: Float32Array): number[] {
  const highest = Math.max(...logits);
  // NaN is under every threshold, so a broken model would seem to have found nothing.
  if (!Number.isFinite(highest)) {
    throw new TensorlaneError(
      "model_failed",
      "The model gave no logits, NaN or infinity. Check its weights.",
    );
  }
  const weights = Array.from(logits, (logit) => Math.exp(logit - highest));
  const total = weights.reduce((sum, weight) => sum + weight);
  return weights.map((weight) => weight / total);
}
