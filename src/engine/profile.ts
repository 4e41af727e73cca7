/** A job's profile, and its stored form. Times are milliseconds since 1970, by the backend's clock. */
import type { ErrorCode } from "../core/errors.js";
import type { Datatype, Shape } from "../core/tensor/tensor.js";
import { checkFormatVersion } from "../core/util/version.js";
import type { NodeKind } from "../pipeline/graph.js";
import { isAmongFirst } from "./task-id.js";

/** A tensor in a step's arguments or value. */
export interface TensorProfile {
  /** The fields that lead to it, such as `frame.tensor`. */
  readonly name: string;
  /** The type of its elements. */
  readonly datatype: Datatype;
  /** The size of each dimension. */
  readonly shape: Shape;
}

/** The model call that a step made. */
export interface ModelProfile {
  /** The model's name. */
  readonly name: string;
  /** The version that answered. */
  readonly version: string;
  /** The rows of the request that carried the call, with those of the calls that merged with it. */
  readonly batchSize?: number;
  /** How long the call waited in the worker for the model to have room. */
  readonly waitMs?: number;
}

/** One execution of a node, with its retries, or one call of a step's `context.infer`. */
export interface StepProfile {
  /** The step's path, such as `recognise/embed`. A call inside a step is `STEP/MODEL`. */
  readonly step: string;
  /** The builder method that declared it. */
  readonly kind: NodeKind;
  /** The position in each enclosing map and loop, outermost first. */
  readonly index: readonly number[];
  /** The step beside it whose end let it start. */
  readonly after?: string;
  /** Milliseconds since 1970. */
  readonly startedAt: number;
  /** From its start to its end, by a monotonic clock, to the microsecond. */
  readonly durationMs: number;
  /**
   * For how long its function held the event loop: exactly up to its first `await`, and by estimate after its last.
   * It is 0 for a node with no function of the user's.
   */
  readonly blockingMs: number;
  /** 1, plus its retries within this job or, if it is `durable`, in all. */
  readonly attempts: number;
  /** `cancelled` also for a step that was still running when its job ended. */
  readonly error?: ErrorCode;
  /**
   * The bytes of tensors, typed arrays, blobs' content and text (one for each character) in its arguments.
   * It is 0 for a node that only holds others.
   */
  readonly bytesIn: number;
  /** As `bytesIn`, for its value. */
  readonly bytesOut: number;
  /** The first 32 tensors in its arguments. */
  readonly inputs: readonly TensorProfile[];
  /** The first 32 tensors in its value. */
  readonly outputs: readonly TensorProfile[];
  /** Present if a model answered it. */
  readonly model?: ModelProfile;
  /**
   * Marks a wait, a sleep, or a node that holds a cut. It spans several jobs, and the queues between them, and is listed
   * by the job that ended it. One that was cut short is not listed.
   */
  readonly durable?: true;
}

/** The executions of a step beyond the first 100 and the first failure, which a job lists. */
export interface UnlistedSteps {
  /** The step's path. */
  readonly step: string;
  /** How many they are. */
  readonly count: number;
  /** The sum of their durations. */
  readonly durationMs: number;
}

/** The attempt of a job that was recorded. Time lost to a crash or an outage shows as a wait in the queue. */
export interface JobProfile {
  /** The name of the stage that it ran. */
  readonly stage: string;
  /** Its place among the run's child plans, such as `2.17/1`. The form may change. Absent in older profiles. */
  readonly task?: string;
  /**
   * The position of the item or round that it starts. `"join"` gathers a map's items, or ends a wait or a sleep.
   * `"timeout"` fails a node whose time is up.
   */
  readonly part?: number | "join" | "timeout";
  /** Its position in each enclosing map and loop, outermost first. */
  readonly index?: readonly number[];
  /** The lane of that stage. */
  readonly lane: string;
  /** `HOST:PID`. */
  readonly worker: string;
  /** Counts from 1, through crashes. */
  readonly attempt: number;
  /** When the run was submitted, or the last job, wait or sleep that this one waited for ended. */
  readonly readyAt: number;
  /** When the worker received the job. */
  readonly startedAt: number;
  /** Up to the write that records it. */
  readonly durationMs: number;
  /** The part of that spent waiting for the backend: to claim the job, load its values and store its events. */
  readonly backendMs: number;
  /** The first of those waits, which is one round trip. */
  readonly claimMs: number;
  /** For how long the worker's event loop was busy meanwhile, with this job or others. Unknown at the edge. */
  readonly loopMs?: number;
  /** The bytes that it loaded from the backend. */
  readonly bytesIn: number;
  /** The bytes that it stored for later jobs. */
  readonly bytesOut: number;
  /** The pause that it began, which held no worker: a wait, a sleep, or the backoff before a `durable` node's next try. */
  readonly pause?: "wait" | "sleep" | "backoff";
  /** In the order that they started, and then the `durable` ones that it ended, innermost first. */
  readonly steps: readonly StepProfile[];
  /** Totals for the executions that `steps` leaves out. */
  readonly unlisted: readonly UnlistedSteps[];
}

/** Of the items and rounds that are jobs, only the first keep their profile, and one that ends its node or fails the run. */
export const PROFILED_ITEMS = 500;

/** Whether a job's profile is stored, if the job does not fail the run. */
export function isProfiled({ index = [], steps }: JobProfile): boolean {
  return (
    isAmongFirst({ index }, PROFILED_ITEMS) ||
    steps.some((step) => step.durable && isAmongFirst(step, PROFILED_ITEMS))
  );
}

/**
 * Every run stores a profile for each job, so the JSON is terse: what the executions of a step have in common is written
 * once, and their times are microseconds from the job's start.
 */
const PROFILE_VERSION = 1;

type StoredTensor = [name: string, datatype: TensorProfile["datatype"], ...shape: number[]];

type Traits = [
  step: string,
  kind: StepProfile["kind"],
  after: string | null,
  inputs: StoredTensor[],
  outputs: StoredTensor[],
  attempts: number,
  error: StepProfile["error"] | null,
  model?: [name: string, version: string] | null,
  durable?: true,
];

type Row = [
  traits: number,
  index: readonly number[],
  start: number,
  duration: number,
  blocking: number,
  bytesIn: number,
  bytesOut: number,
  batch?: [size: number, wait: number],
];

interface Stored {
  readonly version: typeof PROFILE_VERSION;
  readonly job: Omit<JobProfile, "steps">;
  readonly traits: readonly Traits[];
  readonly rows: readonly Row[];
}

export function encodeProfile(profile: JobProfile): string {
  const traits: Traits[] = [];
  const known = new Map<string, number>();
  const placeTraits = (step: StepProfile): number => {
    const own = traitsOf(step);
    // Outside a map a step runs once, so there is nothing to deduplicate.
    if (step.index.length === 0) return traits.push(own) - 1;
    const key = JSON.stringify(own);
    if (!known.has(key)) known.set(key, traits.push(own) - 1);
    return known.get(key) as number;
  };
  const rows = profile.steps.map((step): Row => {
    const { index, startedAt, durationMs, blockingMs, bytesIn, bytesOut, model } = step;
    const start = toMicros(startedAt - profile.startedAt);
    const row: Row = [
      placeTraits(step),
      index,
      start,
      toMicros(durationMs),
      toMicros(blockingMs),
      bytesIn,
      bytesOut,
    ];
    if (model?.batchSize !== undefined) row[7] = [model.batchSize, toMicros(model.waitMs ?? 0)];
    return row;
  });
  const job = {
    ...profile,
    steps: undefined,
    durationMs: rounded(profile.durationMs),
    backendMs: rounded(profile.backendMs),
    claimMs: rounded(profile.claimMs),
    loopMs: profile.loopMs && rounded(profile.loopMs),
    unlisted: profile.unlisted.map((sum) => ({ ...sum, durationMs: rounded(sum.durationMs) })),
  };
  return JSON.stringify({ version: PROFILE_VERSION, job, traits, rows } satisfies Stored);
}

export function decodeProfile(json: string): JobProfile {
  const { version, job, traits, rows } = JSON.parse(json) as Stored;
  checkFormatVersion("profile", version, PROFILE_VERSION);
  const steps = rows.map(([at, index, start, duration, blocking, bytesIn, bytesOut, batch]): StepProfile => {
    const [step, kind, after, inputs, outputs, attempts, error, model, durable] = traits[at] as Traits;
    const request = batch && { batchSize: batch[0], waitMs: batch[1] / 1000 };
    return {
      step,
      kind,
      index,
      ...(after !== null && { after }),
      startedAt: job.startedAt + start / 1000,
      durationMs: duration / 1000,
      blockingMs: blocking / 1000,
      attempts,
      ...(error !== null && { error }),
      bytesIn,
      bytesOut,
      inputs: inputs.map(readTensor),
      outputs: outputs.map(readTensor),
      ...(model && { model: { name: model[0], version: model[1], ...request } }),
      ...(durable && { durable }),
    };
  });
  return { ...job, steps };
}

function traitsOf({
  step,
  kind,
  after,
  inputs,
  outputs,
  attempts,
  error,
  model,
  durable,
}: StepProfile): Traits {
  const [taken, given] = [inputs.map(writeTensor), outputs.map(writeTensor)];
  const traits: Traits = [step, kind, after ?? null, taken, given, attempts, error ?? null];
  if (model !== undefined) traits[7] = [model.name, model.version];
  if (durable) traits[8] = true;
  return traits;
}

function writeTensor({ name, datatype, shape }: TensorProfile): StoredTensor {
  return [name, datatype, ...shape];
}

function readTensor([name, datatype, ...shape]: StoredTensor): TensorProfile {
  return { name, datatype, shape };
}

function toMicros(milliseconds: number): number {
  return Math.round(milliseconds * 1000);
}

function rounded(milliseconds: number): number {
  return toMicros(milliseconds) / 1000;
}
