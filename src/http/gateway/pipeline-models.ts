/**
 * Serves a gateway's pipelines as Triton models, from their manifests alone. Each inference request is one run.
 * `NAME_stream` is the decoupled model that also sends the run's events.
 */
import { create } from "@bufbuild/protobuf";
import { ConnectError } from "@connectrpc/connect";
import type { Context } from "hono";
import * as z from "zod";
import { type ErrorCode, type ErrorInfo, hasCode, invalidInput, TensorlaneError } from "../../core/errors.js";
import { readInflatedBody } from "../../core/net/body.js";
import type { BodyShare } from "../../core/net/body-budget.js";
import type { Tensors } from "../../core/tensor/tensor.js";
import { toMilliseconds } from "../../core/util/duration.js";
import { redact } from "../../core/util/secrets.js";
import { outcomeOf } from "../../engine/events.js";
import type { RunSpec } from "../../engine/record.js";
import { followEvents, followToEnd } from "../../engine/run/follow.js";
import { cancelRun } from "../../engine/run/lifecycle.js";
import type { SubmitOptions } from "../../engine/run/submit.js";
import { type DataType, ModelConfigSchema } from "../../models/protocol/gen/model_config_pb.js";
import { toConfigDatatype } from "../../models/protocol/model-config.js";
import {
  type AdmittedRequest,
  type HostedModel,
  type ModelHost,
  Statistics,
} from "../../models/server/host.js";
import { unknownModel } from "../../models/server/inference.js";
import { type RestRoute, restError, restRoutes } from "../../models/server/rest.js";
import { toStatus } from "../../models/server/status.js";
import type { TensorSpec } from "../../pipeline/model.js";
import type { InferParameters } from "../../pipeline/options.js";
import { SchemaCursor } from "../../plan/input-schema.js";
import type { Manifest } from "../../plan/manifest.js";
import { publicError } from "./errors.js";
import { inputHeading, parseBinaryParts } from "./input.js";
import { eventTensors, type ModelInputs, modelInputs, outputSpecs, resultTensors } from "./model-tensors.js";
import { idempotencyKey, SECONDS_PER_YEAR } from "./parameters.js";
import { CLOSING, type Service, type Subscription } from "./service.js";

const STREAM = "_stream";
const VERSION = "1";

export function pipelineModels(service: Service): ModelHost {
  const known = new Map<string, { manifest: Manifest; model: HostedModel }>();

  /** Statistics survive a change of plan. They count this gateway's requests, with queue wait as compute time. */
  function hosted(name: string, manifest: Manifest): HostedModel {
    const last = known.get(name);
    if (last?.manifest === manifest) return last.model;
    const model = modelOf(service, name, manifest, last?.model.statistics ?? new Statistics());
    known.set(name, { manifest, model });
    return model;
  }

  /** A pipeline that is itself called `x_stream` keeps its name. */
  async function find(name: string): Promise<Manifest | undefined> {
    const own = await service.findManifest(name);
    return own ?? (name.endsWith(STREAM) ? service.findManifest(name.slice(0, -STREAM.length)) : undefined);
  }

  function throwPublicError(thrown: unknown): never {
    throw rejection(publicError(thrown, service.onError));
  }

  return {
    ready: async () => (await service.readinessError()) === undefined,
    async versions(name) {
      const manifest = await find(name).catch(throwPublicError);
      if (manifest === undefined) throw unknownModel(name, "is not found");
      return [hosted(name, manifest)];
    },
    async index() {
      const manifests = await service.manifests().catch(throwPublicError);
      const names = new Set(manifests.flatMap(({ pipeline }) => [pipeline, pipeline + STREAM]));
      return Array.from(names, (name) => ({ name, version: VERSION, state: "READY", reason: "" }));
    },
  };
}

function modelOf(service: Service, name: string, manifest: Manifest, statistics: Statistics): HostedModel {
  const streams = name !== manifest.pipeline;
  const inputs = modelInputs(SchemaCursor.of(manifest.input));
  const config = create(ModelConfigSchema, {
    name,
    platform: "tensorlane",
    backend: "tensorlane",
    input: inputs.fields.map((field) => ({ ...declared(field.name, field), optional: field.optional })),
    output: Object.entries(outputSpecs(manifest.output, streams)).map((output) => declared(...output)),
    modelTransactionPolicy: { decoupled: streams },
  });
  const run: HostedModel["run"] = (request) =>
    call(service, { manifest, inputs, streams, statistics }, request);
  return {
    config,
    version: VERSION,
    hasUnlistedOutputs: true,
    alwaysMarksEnd: true,
    classifiesByRank: true,
    statistics,
    run,
  };
}

function declared(
  name: string,
  { datatype, shape }: TensorSpec,
): { name: string; dataType: DataType; dims: bigint[] } {
  return { name, dataType: toConfigDatatype(datatype), dims: shape.map(BigInt) };
}

/** Triton's REST routes, under the gateway's limits. */
export function modelRoutes(models: ModelHost, service: Service): Record<"open" | "guarded", RestRoute[]> {
  const limit = { maxBytes: service.maxBodyBytes, advice: "Raise maxBodyBytes (--max-body)." };
  // A call keeps its tensors, and so its share, until it is answered.
  const shares = new WeakMap<Context, BodyShare>();
  const readBody = (c: Context): Promise<Uint8Array> => {
    const share = service.openShare(c.req.raw.signal);
    shares.set(c, share);
    return readInflatedBody(c.req.raw, limit, share);
  };
  const routes = restRoutes(models, readBody).map(
    ([method, path, handle]): RestRoute => [
      method,
      path,
      (c) =>
        handle(c)
          .catch(protocolError)
          .finally(() => shares.get(c)?.release()),
    ],
  );
  const isOpen = ([, path]: RestRoute): boolean => path.startsWith("/v2/health/");
  return { open: routes.filter(isOpen), guarded: routes.filter((route) => !isOpen(route)) };
}

/** Other errors are rethrown, to get the gateway's own statuses and headers. */
function protocolError(thrown: unknown): Response {
  if (thrown instanceof ConnectError || hasCode(thrown, "contract_mismatch")) return restError(thrown);
  throw thrown;
}

export interface PipelineModel {
  readonly manifest: Manifest;
  readonly inputs: ModelInputs;
  readonly streams: boolean;
  readonly statistics: Statistics;
}

type Result = { readonly output: unknown } | { readonly error: ErrorInfo };

/** The outputs are known only once the run has ended, so a wrong output name is rejected only then. */
async function* call(
  service: Service,
  model: PipelineModel,
  request: AdmittedRequest,
): AsyncGenerator<Tensors, Tensors> {
  const startedAt = performance.now();
  request.signal.throwIfAborted();
  const spec = await submit(service, model, request);
  request.annotate?.({ run_id: spec.id });
  const subscription = service.subscribe(spec, request.signal);
  let result: Result | undefined;
  let cancelling: Promise<unknown> | undefined;
  // Not in `finally`, which does not run while the caller has stopped reading.
  subscription.lifetime.signal.addEventListener("abort", () => {
    if (result === undefined) cancelling = cancelAbandoned(service, spec);
  });
  try {
    result = model.streams ? yield* events(subscription) : outcomeOf(await followToEnd(subscription));
  } catch (thrown) {
    request.signal.throwIfAborted();
    throw runFailure(interruptionError(service, subscription, thrown), spec);
  } finally {
    subscription.unsubscribe();
    await cancelling;
  }
  if ("error" in result) throw runFailure(result.error, spec);
  model.statistics.executed(1, [0], performance.now() - startedAt);
  return resultTensors(result.output, request);
}

async function submit(
  { closed, runtime, allowUrls, onError }: Service,
  { manifest, inputs }: PipelineModel,
  request: AdmittedRequest,
): Promise<RunSpec> {
  if (closed) throw rejection(CLOSING);
  try {
    const options = {
      ...submitOptions(request.parameters, manifest),
      trace: request.trace,
      onlyUrls: allowUrls,
    };
    const given = inputs.read(request.inputs);
    const input = parseBinaryParts(
      given,
      SchemaCursor.of(manifest.input),
      inputHeading(manifest.pipeline),
      allowUrls,
    );
    return await runtime.start(() => manifest, input, options);
  } catch (thrown) {
    throw rejection(publicError(thrown, onError));
  }
}

async function* events(subscription: Subscription): AsyncGenerator<Tensors, Result> {
  for await (const event of followEvents(subscription, 0)) {
    if (event.type === "run.succeeded" || event.type === "run.failed" || event.type === "run.cancelled")
      return event;
    const reply = await eventTensors(event);
    if (reply !== undefined) yield reply;
  }
  return outcomeOf(await followToEnd(subscription));
}

/** A run with an idempotency key may have other callers, on any gateway. A gateway that closes cancels no runs, as over HTTP. */
async function cancelAbandoned({ closed, runtime, onError }: Service, spec: RunSpec): Promise<void> {
  if (closed || spec.inputDigest !== undefined) return;
  await cancelRun(runtime.connection, spec, "The call that started the run has ended.").catch(onError);
}

function interruptionError(
  { closed, maxWait, onError }: Service,
  subscription: Subscription,
  thrown: unknown,
): ErrorInfo {
  if (closed) return CLOSING;
  if (subscription.lifetime.active) return publicError(thrown, onError);
  const message = `The run took longer than the gateway's maxWait of ${maxWait} ms.`;
  return { code: "deadline_exceeded", message };
}

const wholeNumber = z.union(
  [z.int().min(0), z.bigint().min(0n).transform(Number)],
  "give a whole number of 0 or more",
);

/** Other parameters are ignored, as by a model on Triton: clients add some of their own. */
const PARAMETERS = z
  .object({
    // To Triton, 1 goes first and 0 is the default.
    priority: wholeNumber.transform((level) => (level > 1 ? "batch" : "live")),
    // Microseconds, and 0 is none.
    timeout: z
      .preprocess((time) => (typeof time === "string" ? toMilliseconds(time) * 1000 : time), wholeNumber)
      .transform((time) => Math.min(time / 1000, SECONDS_PER_YEAR * 1000) || undefined),
    idempotency_key: idempotencyKey,
  })
  .partial();

function submitOptions(parameters: InferParameters, { input }: Manifest): SubmitOptions {
  const field = Object.keys(parameters).find(
    (name) => Object.hasOwn(input.properties ?? {}, name) && !Object.hasOwn(PARAMETERS.shape, name),
  );
  if (field !== undefined)
    throw invalidInput(`"${field}" is a field of the input. Send it as a tensor, not as a parameter.`);
  const { data, error } = PARAMETERS.safeParse(parameters);
  if (data) return { priority: data.priority, deadline: data.timeout, idempotencyKey: data.idempotency_key };
  const [issue] = error.issues;
  throw invalidInput(`The parameter "${String(issue?.path[0])}" is wrong: ${issue?.message}`);
}

/** Any other code would mislead: a step's `not_found` does not mean that the model is missing. */
const FORWARDED_CODES: readonly ErrorCode[] = [
  "invalid_input",
  "too_large",
  "deadline_exceeded",
  "unavailable",
  "step_failed",
  "model_failed",
];

/** For a request that started no run. */
function rejection({ code, message }: ErrorInfo): ConnectError {
  if (code === "conflict") return statusError(code, message);
  // As Triton answers when a queue is full.
  return code === "overloaded" ? statusError("unavailable", message) : forwardError({ code, message });
}

function runFailure({ code, message, step }: ErrorInfo, { pipeline, id }: RunSpec): ConnectError {
  const where = `pipeline "${pipeline}", ${step === undefined ? "" : `step "${step}", `}run ${id}`;
  return forwardError({ code, message: `${redact(message)} (${where})` });
}

function forwardError({ code, message }: ErrorInfo): ConnectError {
  return FORWARDED_CODES.includes(code)
    ? statusError(code, message)
    : statusError("model_failed", `${code}: ${message}`);
}

/** An error on a stream has no status, so the message starts with the code. */
function statusError(code: ErrorCode, message: string): ConnectError {
  return toStatus(new TensorlaneError(code, `${code}: ${message}`));
}
