export type { BatchProfile } from "./batch/profile/types.js";
export type {
  BatchItem,
  BatchOptions,
  BatchProgress,
  BatchResult,
  BatchSource,
  BatchSummary,
} from "./batch/types.js";
export type { Config } from "./cli/config.js";
export { type ErrorCode, type ErrorInfo, TensorlaneError } from "./core/errors.js";
export type { TlsOptions } from "./core/net/tls-options.js";
export type { Datatype, Shape, TensorData } from "./core/tensor/tensor.js";
export { Tensor } from "./core/tensor/tensor.js";
export type { Duration } from "./core/util/duration.js";
export { BlobValue } from "./core/value/blob.js";
export { stringifyValue } from "./core/value/json.js";
export type { RunEvent } from "./engine/events.js";
export type { Backend } from "./engine/ports/backend.js";
export type { RunStatus } from "./engine/record.js";
export type { RunFilter, RunInfo } from "./engine/run/info.js";
export type { SubmitOptions } from "./engine/run/submit.js";
export type { OpenWait, WaitInfo } from "./engine/run/waits.js";
export type { DownloadProgress } from "./models/calls/sources.js";
export type { TritonOptions } from "./models/triton/options.js";
export type { Logger } from "./observe/log.js";
export type { RunProfile } from "./observe/run-profile.js";
export type { Builder, PipelineBuilder } from "./pipeline/builder-types.js";
export type { EndContext, GuardContext, ItemResult, Outcome, StepContext } from "./pipeline/context.js";
export type { InputOf, OutputOf, Pipeline } from "./pipeline/graph.js";
export {
  type Model,
  model,
  type PinnedFile,
  type TensorOf,
  type TensorSpec,
  type TensorsOf,
} from "./pipeline/model.js";
export type { Priority } from "./pipeline/options.js";
export { pipeline } from "./pipeline/pipeline.js";
export type { Ref } from "./pipeline/ref.js";
export { type Resource, type ResourceContext, type ResourceFactory, resource } from "./pipeline/resource.js";
export { type BlobInput, blob, type TensorInput, type TensorSchema, tensor } from "./pipeline/schemas.js";
export { type Plan, plan, type Stage } from "./plan/plan.js";
export type { RuntimeOptions, WorkerOptions } from "./runtime/options.js";
export type { RunHandle } from "./runtime/run-handle.js";
export { createRuntime, type Runtime } from "./runtime/runtime.js";
export { createWorker, type Worker } from "./runtime/worker.js";
