/** What the manual's shorter examples take for granted. `ASSUMED` in examples.test.ts says which page may use which. */
import {
  type Backend,
  type BlobValue,
  blob,
  model,
  type PipelineBuilder,
  pipeline,
  type Ref,
  type RunHandle,
  type Runtime,
  type TensorOf,
  tensor,
} from "tensorlane";
import type { createClient } from "tensorlane/client";
import type { createTritonClient } from "tensorlane/triton";
import type { yunet } from "tensorlane/vision";
import * as z from "zod";

export { readFileSync } from "node:fs";
export { readFile } from "node:fs/promises";
export {
  blob,
  createRuntime,
  createWorker,
  model,
  pipeline,
  resource,
  Tensor,
  TensorlaneError,
  tensor,
} from "tensorlane";
export { createClient } from "tensorlane/client";
export { createGateway } from "tensorlane/gateway";
export { faces } from "tensorlane/pipelines";
export { redis } from "tensorlane/redis";
export { createTritonClient } from "tensorlane/triton";
export { detectFaces, letterbox, yunet } from "tensorlane/vision";
export * as z from "zod";

export declare const url: string, apiKey: string, secret: string, id: string, token: string;
export declare const image: Uint8Array;
export declare const backend: Backend;
export declare const runtime: Runtime;
export declare const run: RunHandle;
export declare const request: Request;
export declare const gatewayClient: ReturnType<typeof createClient>;
export declare const tritonClient: ReturnType<typeof createTritonClient>;
export declare function draw(event: unknown): void;
export declare function askModerator(shown: unknown): Promise<boolean>;

export declare const db: {
  photosAfter(cursor: string): AsyncIterable<{ id: string; url: string }>;
  loadCursor(): Promise<string | undefined>;
  saveCursor(cursor: string): Promise<void>;
  save(result: unknown): Promise<void>;
};
export declare class Pool {
  end(): Promise<void>;
}
export declare function findUser(pool: Pool, id: string): Promise<{ name: string }>;

export declare const p: PipelineBuilder;
export declare const photoInput: Ref<{ image: BlobValue }>;
export declare const foundFaces: Ref<ReturnType<typeof yunet.locate>>;

export declare const photo: Ref<BlobValue>, photos: Ref<BlobValue[]>;
export declare const amount: Ref<number>, userId: Ref<string>;
export declare const prompt: Ref<TensorOf<typeof text>>;
export declare function argmax(values: Float32Array): number;
export declare function charge(
  amount: number,
  options: { idempotencyKey: string; signal: AbortSignal },
): void;

const text = tensor("BYTES", [1]);
export const languageModel = model("language", { inputs: { prompt: text }, outputs: { text } });
export const classifier = model("classifier", {
  inputs: { pixels: tensor("FP32", [-1, 3, 224, 224]) },
  outputs: { logits: tensor("FP32", [-1, 1000]) },
});
export const classify = pipeline("classify", { input: z.object({ photo: blob() }) }, () => 0);

export const input = z.string();
export declare function build(p: PipelineBuilder): string;
export const pipelines = [pipeline("any", { input }, build)];

const row = tensor("FP32", [-1, 4]);
export const unary = model("unary", { inputs: { x: row }, outputs: { y: row } });
export const minus = model("minus", { inputs: { x: row, w: row }, outputs: { y: row } });
export const diamondInput = z.object({ IN: row });
export const diamondOutput = z.object({ OUT: row, LEFT: row });
