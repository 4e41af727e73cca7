/**
 * OpenTelemetry spans for a run's submit, its jobs and its steps, by the conventions for messaging.
 * A run stores its W3C trace context, but never baggage.
 */
import {
  type Attributes,
  type Context,
  context,
  createTraceState,
  diag,
  INVALID_SPAN_CONTEXT,
  isSpanContextValid,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  type SpanOptions,
  SpanStatusCode,
  trace,
} from "@opentelemetry/api";
import { type ErrorCode, TensorlaneError } from "../core/errors.js";
import { OPENTELEMETRY, type TraceHeaders } from "../core/util/trace-headers.js";
import { PACKAGE_VERSION } from "../core/util/version.js";
import { decodeValue, encodePlainJson } from "../core/value/codec.js";
import { Interruption } from "./errors.js";
import type { Scope, StepSite } from "./interpret/step.js";
import type { ModelCall } from "./ports/inference.js";
import type { Claim, Commit, RunStore } from "./ports/run-store.js";
import type { JobProfile, StepProfile } from "./profile.js";
import { readyTime, type StepEntry } from "./profile-recorder.js";
import type { RunSpec } from "./record.js";
import { END_TASK, FIRST_TASK, isAmongFirst, placeOf } from "./task-id.js";

/** Of the items and rounds that are jobs, only the first have spans, and one that fails the run. */
const TRACED_ITEMS = 100;
/** Among a run's values: the span of its first job, where the submitter gave it no trace. */
const ROOT_KEY = "$trace";

/**
 * Calls `send` in the `send` span, with the headers to store. `given` is the parent where no span is active.
 * A retry links to the original run, and a repeated idempotency key to the run that it found.
 */
export function traceSubmit(
  spec: RunSpec,
  given: TraceHeaders | undefined,
  send: (stored: TraceHeaders | undefined) => Promise<RunSpec>,
): Promise<RunSpec> {
  if (given === undefined && !(OPENTELEMETRY in globalThis)) return send(undefined);
  const active = context.active();
  const parent = trace.getSpan(active) ? active : contextFrom(given, active);
  // A retry's spec comes with the trace of the original.
  const original = trace.getSpanContext(contextFrom(spec.trace));
  const options = {
    kind: SpanKind.PRODUCER,
    attributes: messaging("send", spec),
    links: original && [{ context: original }],
  };
  const span = startSpan(`send ${spec.pipeline}`, options, parent);
  return within(span, parent, "unavailable", async () => {
    const started = await send(headersOf(span));
    const repeated = started === spec ? undefined : trace.getSpanContext(contextFrom(started.trace));
    if (repeated) span.addLink({ context: repeated });
    return started;
  });
}

/** The `process` span of one attempt at a job. Its parent is what the run stored, never what is active. */
export class JobSpan {
  /** Whether its steps get spans. */
  recording = false;
  readonly #claim: Claim;
  readonly #runs: RunStore;
  readonly #startedAt = Date.now();
  readonly #waited: number;
  /** From the backend's clock to this process's. */
  readonly #clockOffset: number;
  #parent = ROOT_CONTEXT;
  #span: Span | undefined;

  constructor(claim: Claim, runs: RunStore, now: number) {
    this.#waited = Math.max(now - readyTime(claim), 0);
    this.#clockOffset = this.#startedAt - now;
    this.#claim = claim;
    this.#runs = runs;
  }

  run<T>(work: () => Promise<T>): Promise<T> {
    return OPENTELEMETRY in globalThis ? this.#runTraced(work) : work();
  }

  async #runTraced<T>(work: () => Promise<T>): Promise<T> {
    const { spec, lease } = this.#claim;
    const parent = (this.#parent = contextFrom(spec.trace ?? (await this.#loadRoot())));
    if (!isAmongFirst(placeOf(spec, lease.task), TRACED_ITEMS)) return context.with(parent, work);
    const span = (this.#span = this.#start());
    return within(span, parent, "unavailable", () => {
      // With no context manager, each step would begin a trace of its own.
      this.recording = span.isRecording() && trace.getActiveSpan() === span;
      return work();
    });
  }

  /** What the job commits, with its own span if the later jobs have no other to descend from. */
  withRootSpan(values: Commit["values"]): Commit["values"] {
    const { spec, lease } = this.#claim;
    const root = this.#span && spec.trace === undefined && lease.task === FIRST_TASK && headersOf(this.#span);
    return root ? new Map([...values, [ROOT_KEY, encodePlainJson(root)]]) : values;
  }

  /** Gives each node that spans jobs, and that this one has ended, a span beside those of the jobs. */
  traceDurable({ steps }: JobProfile): void {
    if (!(OPENTELEMETRY in globalThis)) return;
    for (const node of steps) {
      if (!node.durable || !isAmongFirst(node, TRACED_ITEMS)) continue;
      const startTime = node.startedAt + this.#clockOffset;
      const attributes = stepAttributes(this.#claim.spec, node, node.attempts);
      const span = startSpan(node.step, { attributes, startTime }, this.#parent);
      if (node.error !== undefined) markFailed(span, node.error);
      endSpan(span);
    }
  }

  /** Notes what ended the job early. */
  stopped(error: unknown): void {
    const step = error instanceof TensorlaneError ? error.step : undefined;
    const span = this.#span ?? (step === undefined ? undefined : this.#start(this.#startedAt));
    if (span === undefined) return;
    markThrown(span.setAttributes({ "tensorlane.step": step }), error, "step_failed");
    if (span !== this.#span) endSpan(span);
  }

  async #loadRoot(): Promise<TraceHeaders | undefined> {
    const { runId, task } = this.#claim.lease;
    if (task === FIRST_TASK) return undefined;
    // The job retries during an outage by itself, and must not fail for the sake of its trace.
    const [bytes] = await this.#runs.load(runId, [ROOT_KEY]).catch(() => []);
    return bytes && (decodeValue(bytes) as TraceHeaders);
  }

  #start(startTime?: number): Span {
    const { spec, lease, crashes } = this.#claim;
    const { stage, index } = placeOf(spec, lease.task);
    const attributes = messaging("process", spec);
    attributes["messaging.message.id"] = `${spec.id}.${lease.task}`;
    attributes["tensorlane.stage"] = lease.task === END_TASK ? "onEnd" : stage?.name;
    attributes["tensorlane.lane"] = stage?.lane;
    attributes["tensorlane.attempt"] = crashes + 1;
    attributes["tensorlane.queue_wait_ms"] = this.#waited;
    if (index.length > 0) attributes["tensorlane.index"] = [...index];
    const options = { kind: SpanKind.CONSUMER, attributes, startTime };
    return startSpan(`process ${spec.pipeline}`, options, this.#parent);
  }
}

function messaging(operation: "send" | "process", spec: RunSpec): Attributes {
  return {
    "messaging.system": "tensorlane",
    "messaging.operation.name": operation,
    "messaging.operation.type": operation,
    "messaging.destination.name": spec.pipeline,
    "messaging.message.conversation_id": spec.id,
    "tensorlane.run.id": spec.id,
    "tensorlane.priority": spec.priority,
  };
}

/** The span of one attempt of one node. */
export function traceStep<T>(
  { scope, step, attempt }: StepSite,
  entry: StepEntry,
  work: () => Promise<T>,
): Promise<T> {
  if (!hasSpan(scope, entry)) return work();
  const attributes = stepAttributes(scope.task.spec, entry, attempt);
  const parent = context.active();
  return within(startSpan(step, { attributes }, parent), parent, "step_failed", work);
}

function stepAttributes({ id }: RunSpec, { step, kind, index }: StepProfile, attempt: number): Attributes {
  return {
    "tensorlane.run.id": id,
    "tensorlane.step": step,
    "tensorlane.step.kind": kind,
    "tensorlane.attempt": attempt,
    ...(index.length > 0 && { "tensorlane.index": [...index] }),
  };
}

/** Taken while the step is active, since its request may be sent while another run's context is active. */
export function callTrace(scope: Scope, entry: StepEntry): ModelCall["trace"] {
  return { context: context.active(), recorded: hasSpan(scope, entry) };
}

/** Bounds the spans of a huge map. */
function hasSpan({ task }: Scope, { early }: StepEntry): boolean {
  return task.traced && early;
}

/** With no SDK, the span records nothing and stands for its parent. */
export function startSpan(name: string, options: SpanOptions, parent: Context): Span {
  try {
    // A tracer that was kept would miss an SDK that registers later, through another copy of the API.
    return trace.getTracer("tensorlane", PACKAGE_VERSION).startSpan(name, options, parent);
  } catch (error) {
    diag.error(`Tensorlane could not start the span "${name}".`, error);
    return trace.wrapSpanContext(trace.getSpanContext(parent) ?? INVALID_SPAN_CONTEXT);
  }
}

/** The SDK passes on what a user's sampler or processor throws, which must not fail the work. */
export function endSpan(span: Span): void {
  try {
    span.end();
  } catch (error) {
    diag.error("Tensorlane could not end a span.", error);
  }
}

/** Never given a message, which may quote an input. */
export function markFailed(span: Span, type: string): void {
  span.setAttribute("error.type", type).setStatus({ code: SpanStatusCode.ERROR, message: type });
}

/** `fallback` is the code of an error that has none. Work that was only stopped has not failed. */
export function markThrown(span: Span, thrown: unknown, fallback: ErrorCode): void {
  const code = thrown instanceof TensorlaneError ? thrown.code : fallback;
  if (thrown instanceof Interruption) span.setAttribute("tensorlane.stopped", thrown.kind);
  else if (code === "cancelled") span.setAttribute("tensorlane.stopped", code);
  else markFailed(span, code);
}

/** Does the work with `span` active, and ends the span with it. */
export async function within<T>(
  span: Span,
  parent: Context,
  fallback: ErrorCode,
  work: () => Promise<T>,
): Promise<T> {
  try {
    return await context.with(trace.setSpan(parent, span), work);
  } catch (thrown) {
    markThrown(span, thrown, fallback);
    throw thrown;
  } finally {
    endSpan(span);
  }
}

/** For work that serves many runs, and must not inherit the trace of the one that started it. */
export function detached<T>(work: () => T): T {
  return context.with(ROOT_CONTEXT, work);
}

// W3C Trace Context is parsed here because it must work with no SDK, and so with no propagator.

/** Versions after 00 may have more fields, and ff is invalid. */
const TRACEPARENT = /^(?!ff|00.{53}-)[\da-f]{2}-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})(-.*)?$/;

/** `base` with the span that the headers name. Invalid headers are ignored, as the standard asks. */
export function contextFrom(headers: TraceHeaders | undefined, base: Context = ROOT_CONTEXT): Context {
  const [, traceId, spanId, flags] = TRACEPARENT.exec(headers?.traceparent ?? "") ?? [];
  if (traceId === undefined || spanId === undefined) return base;
  const remote = {
    traceId,
    spanId,
    traceFlags: Number(`0x${flags}`),
    traceState: createTraceState(headers?.tracestate),
    isRemote: true,
  };
  return isSpanContextValid(remote) ? trace.setSpanContext(base, remote) : base;
}

export function headersOf(span: Span): TraceHeaders | undefined {
  const place = span.spanContext();
  if (!isSpanContextValid(place)) return undefined;
  const { traceId, spanId, traceFlags, traceState } = place;
  const traceparent = `00-${traceId}-${spanId}-${traceFlags.toString(16).padStart(2, "0")}`;
  // Parsing holds it to 512 characters and 32 entries, whichever propagator took it in.
  const tracestate = createTraceState(traceState?.serialize()).serialize();
  return tracestate === "" ? { traceparent } : { traceparent, tracestate };
}

export function traceIdOf(traceparent: string | undefined): string | undefined {
  return trace.getSpanContext(contextFrom({ traceparent }))?.traceId;
}
