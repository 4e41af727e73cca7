/** The events of a run's log, and their stored form. */
import { type ErrorInfo, messageOf, TensorlaneError } from "../core/errors.js";
import { hideSecrets } from "../core/util/secrets.js";
import { decodeValue, encodePlainJson, encodeValue } from "../core/value/codec.js";
import type { Outcome } from "../pipeline/context.js";
import type { LogBatch, LogEntry } from "./ports/run-store.js";

interface InStage {
  /** The name of the stage that logged it. */
  readonly stage: string;
  /** Counts from 1, through retries and crashes. */
  readonly attempt: number;
  /** The position in each enclosing map and loop, outermost first. */
  readonly index?: readonly number[];
}

interface OfStep extends InStage {
  /** The step's path, such as `recognise/embed`. */
  readonly step: string;
}

type LastEventBody<Output = unknown> =
  | { readonly type: "run.succeeded"; readonly output: Output }
  | { readonly type: "run.failed" | "run.cancelled"; readonly error: ErrorInfo };

export type StepEventDetail =
  | { readonly type: "step.started" }
  | { readonly type: "step.skipped" }
  /**
   * A sleep has begun, or the wait with the id `wait` has opened. It lasts at most `until` then, in milliseconds since 1970.
   * With `error`, the wait has opened again, because its schema refused an answer.
   */
  | {
      readonly type: "step.waiting";
      readonly until: number;
      readonly wait?: string;
      readonly error?: ErrorInfo;
    }
  /** A value from `ctx.emit`, or one reply of a streaming model. */
  | { readonly type: "step.partial"; readonly value: unknown }
  /** It has a `value` if the step has the option `emit`. */
  | { readonly type: "step.completed"; readonly durationMs: number; readonly value?: unknown }
  | { readonly type: "step.failed"; readonly error: ErrorInfo }
  /** Supersedes the earlier events of this step, and of the steps inside it. */
  | { readonly type: "step.retried"; readonly error: ErrorInfo };

export type EventBody<Output = unknown> =
  | { readonly type: "run.started" }
  /** The run has moved to other workers, and starts again. Supersedes all earlier events of steps. */
  | { readonly type: "run.restarted"; readonly reason: string }
  /** A model or a resource is unavailable, and the run waits for it. */
  | { readonly type: "run.waiting"; readonly reason: string; readonly step?: string }
  | (StepEventDetail & OfStep)
  /** Supersedes the earlier events of this stage or, with `index`, those whose own index starts with it. */
  | ({ readonly type: "stage.retried" } & InStage)
  /** The log is full. Later events have no `value`; the last one still has its `output`. */
  | { readonly type: "log.truncated" }
  | LastEventBody<Output>;

/**
 * One entry in a run's log, told apart by `type`. The last is `run.succeeded`, `run.failed` or `run.cancelled`.
 *
 * A partial result is written at once, a step's value before the next step begins or the event loop turns, and other
 * events within 20 ms. A step that blocks the event loop delays them. A step that is stopped because another failed logs
 * nothing more, except in a fallback, where it fails with `cancelled`. A stage that is retried during an outage logs
 * nothing until it succeeds or has run for a minute.
 */
export type RunEvent<Output = unknown> = EventBody<Output> & {
  /** Counts from 1, with no gaps. */
  readonly seq: number;
  /** The id of the run. */
  readonly runId: string;
  /** Milliseconds since 1970. */
  readonly time: number;
};

const CAUSES_KEPT = 4;

interface StoredCause {
  readonly name: string;
  readonly message: string;
  readonly stack?: string;
  readonly code?: string;
  readonly cause?: StoredCause;
}

/** An event as stored. Its `seq` and `runId` follow from its position in the log. */
export type StoredEvent = EventBody & {
  readonly time: number;
  /** What a failed step threw. `result()` sets it as its error's `cause`; events never show it. */
  readonly cause?: StoredCause;
};

/** How a run ends, as the process that ends it knows it. */
export type Ending =
  | { readonly status: "succeeded"; readonly output: unknown }
  | { readonly status: "failed" | "cancelled"; readonly error: TensorlaneError };

export function encodeBatch(events: readonly StoredEvent[], what = "An event"): LogBatch {
  // A lone event is stored bare, so that an error about its value shows a path that the user knows.
  return { count: events.length, bytes: encodeValue(events.length === 1 ? events[0] : events, what) };
}

/** For events with no value, which hold only text and finite numbers. */
export function encodePlainBatch(events: readonly StoredEvent[]): LogBatch {
  return { count: events.length, bytes: encodePlainJson(events) };
}

export function decodeEntry({ lastSeq, bytes }: LogEntry, runId: string, decode = decodeValue): RunEvent[] {
  const events = [decode(bytes)].flat() as StoredEvent[];
  return events.map(({ cause: _, ...event }, index) => ({
    seq: lastSeq - events.length + index + 1,
    runId,
    ...event,
  }));
}

/** The last event is a batch of its own, so that reading a result decodes nothing else. */
export function encodeEnding(ending: Ending, time: number): LogBatch {
  if (ending.status === "succeeded") {
    return encodeBatch([{ type: "run.succeeded", time, output: ending.output }], "The run's result");
  }
  const cause = storeCause(ending.error.cause, CAUSES_KEPT);
  return encodeBatch([{ type: `run.${ending.status}`, time, error: ending.error.toJSON(), cause }]);
}

export function decodeEnding(bytes: Uint8Array, decode = decodeValue): Ending {
  const event = decode(bytes) as StoredEvent & LastEventBody;
  if (event.type === "run.succeeded") return { status: "succeeded", output: event.output };
  const { code, message, step } = event.error;
  const error = new TensorlaneError(code, message, { step, cause: reviveCause(event.cause) });
  return { status: event.type === "run.failed" ? "failed" : "cancelled", error };
}

export function resultOf(ending: Ending): unknown {
  if (ending.status !== "succeeded") throw ending.error;
  return ending.output;
}

export function outcomeOf(ending: Ending): Outcome {
  return ending.status === "succeeded" ? ending : { status: ending.status, error: ending.error.toJSON() };
}

function storeCause(thrown: unknown, depth: number): StoredCause | undefined {
  if (typeof thrown !== "object" || thrown === null || depth === 0) return undefined;
  const { name, stack, code, cause } = thrown as Record<string, unknown>;
  const text = (field: unknown): string | undefined =>
    typeof field === "string" ? hideSecrets(field) : undefined;
  const described = {
    name: text(name) ?? "Error",
    message: hideSecrets(messageOf(thrown)),
    stack: text(stack),
    code: text(code),
  };
  return { ...described, cause: storeCause(cause, depth - 1) };
}

function reviveCause(stored: StoredCause | undefined): Error | undefined {
  if (stored === undefined) return undefined;
  const fields = Object.entries({ ...stored, cause: reviveCause(stored.cause) }).filter(
    ([, field]) => field !== undefined,
  );
  return Object.assign(new Error(), { stack: undefined }, Object.fromEntries(fields));
}
