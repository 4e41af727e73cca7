/** What the manual's shorter examples take for granted. `ASSUMED` in examples.test.ts says which page may use which. */
import {
  type Backend,
  type BlobValue,
  model,
  type PipelineBuilder,
  pipeline,
  type Ref,
  type RunHandle,
  type Runtime,
  tensor,
} from "tensorlane";
import type { createClient } from "tensorlane/client";
import type { createTritonClient } from "tensorlane/triton";
import type { yunet } from "tensorlane/vision";
import * as z from "zod";

export { readFileSync } from "node:fs";
export { readFile } from "node:fs/promises";
export {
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

export const input = z.string();
export declare function build(p: PipelineBuilder): string;
export const pipelines = [pipeline("any", { input }, build)];

const row = tensor("FP32", [-1, 4]);
export const unary = model("unary", { inputs: { x: row }, outputs: { y: row } });
export const minus = model("minus", { inputs: { x: row, w: row }, outputs: { y: row } });
export const diamondInput = z.object({ IN: row });
export const diamondOutput = z.object({ OUT: row, LEFT: row });
