import { hasCode, TensorlaneError } from "../errors.js";
import type { Priority } from "../pipeline/options.js";
import type { Manifest } from "../plan/manifest.js";
import { sizeOf } from "../util/bytes.js";
import { sha256Hex } from "../util/hash.js";
import { checkOptionNames } from "../util/option-names.js";
import type { TraceHeaders } from "../util/trace-headers.js";
import { digestInput, encodeInput } from "./input.js";
import { enqueue, requeue } from "./lifecycle.js";
import type { Connection } from "./ports/backend.js";
import { INPUT_KEY, type NewRun } from "./ports/run-store.js";
import { RECORD_VERSION, type RunSpec } from "./record.js";
import { FIRST_TASK } from "./task.js";
import { traceSubmit } from "./tracing/queue.js";

const DEFAULT_DEADLINE: Readonly<Record<Priority, number>> = {
  live: 10 * 60_000,
  batch: 7 * 24 * 60 * 60_000,
};
const MAX_WEBHOOK_LENGTH = 4096;

export interface SubmitOptions {
  /** Default: `"live"`. */
  readonly priority?: Priority;
  /** Milliseconds from now, or a time. Default: 10 minutes if live, 7 days if batch. */
  readonly deadline?: number | Date;
  /** A repeat with the same key and input is the same run, for as long as that run is kept. */
  readonly idempotencyKey?: string;
  readonly labels?: Readonly<Record<string, string>>;
  /** An http or https URL that gets a signed POST when the run ends. */
  readonly webhook?: string;
  /** `false` makes a job of every top-level node. */
  readonly fuse?: boolean;
  /** The trace to join where no OpenTelemetry span is active, as in a process with no SDK. Ignored if invalid. */
  readonly trace?: TraceHeaders;
  /** @internal */
  readonly allowUrls?: RunSpec["allowUrls"];
}

const OPTIONS = [
  "priority",
  "deadline",
  "idempotencyKey",
  "labels",
  "webhook",
  "fuse",
  "trace",
] satisfies (keyof SubmitOptions)[];

export async function prepareRun(
  manifest: Manifest,
  input: unknown,
  options: SubmitOptions,
): Promise<NewRun> {
  checkOptions(options);
  const {
    priority = "live",
    deadline = DEFAULT_DEADLINE[priority],
    idempotencyKey,
    labels = {},
    fuse = true,
  } = options;
  const { value, bytes } = await encodeInput(manifest, input);
  const createdAt = Date.now();
  const spec: RunSpec = {
    version: RECORD_VERSION,
    id:
      idempotencyKey === undefined ? crypto.randomUUID() : derivedRunId([manifest.pipeline, idempotencyKey]),
    pipeline: manifest.pipeline,
    fingerprint: manifest.fingerprint,
    stages: fuse ? manifest.stages.fused : manifest.stages.unfused,
    priority,
    labels: { ...labels },
    createdAt,
    deadline: deadline instanceof Date ? deadline.getTime() : createdAt + Math.ceil(deadline),
    retention: manifest.retention,
    hasEndHook: manifest.hasEndHook,
    allowUrls: options.allowUrls,
    webhook: options.webhook,
    inputDigest: idempotencyKey === undefined ? undefined : await digestInput(value),
  };
  return {
    spec,
    values: new Map([[INPUT_KEY, bytes]]),
    doneStages: [],
    ready: [FIRST_TASK],
    watched: false,
    trace: options.trace,
  };
}

/** Records and queues a run. Gives its own `spec`, or that of the run that it repeats. */
export function startRun(
  connection: Connection,
  run: NewRun,
  onceAdmitted?: () => Promise<void>,
): Promise<RunSpec> {
  return traceSubmit(run.spec, run.trace, async (trace) => {
    const spec = trace === run.spec.trace ? run.spec : { ...run.spec, trace };
    const started = await send(connection, { ...run, spec }, onceAdmitted);
    return started === spec ? run.spec : started;
  });
}

async function send(
  connection: Connection,
  run: NewRun,
  onceAdmitted?: () => Promise<void>,
): Promise<RunSpec> {
  const { spec } = run;
  if (spec.webhook !== undefined) connection.checkWebhook?.(new URL(spec.webhook));
  const existing = await create(connection, run, onceAdmitted);
  if (existing === undefined) {
    await enqueue(connection, spec, run.ready);
    return spec;
  }
  if (existing.inputDigest !== spec.inputDigest) {
    throw new TensorlaneError(
      "conflict",
      `That idempotency key already started run ${existing.id}, with another input. Use a new key.`,
    );
  }
  // The first submitter may have died between recording the run and queueing it.
  await requeue(connection, existing);
  return existing;
}

async function create(
  { runs, admission }: Connection,
  run: NewRun,
  onceAdmitted?: () => Promise<void>,
): Promise<RunSpec | undefined> {
  const { id, pipeline, fingerprint, stages, priority } = run.spec;
  const lanes = [...new Set(stages.map(({ lane }) => lane))];
  const queues = lanes.map((lane) => ({ pipeline, fingerprint, lane }));
  try {
    await admission.admit(queues, priority, sizeOf([...run.values.values()]));
  } catch (error) {
    // A repeat takes no room.
    const existing = hasCode(error, "overloaded") ? await runs.read(id) : undefined;
    if (existing === undefined) throw error;
    return existing.spec;
  }
  await onceAdmitted?.();
  return runs.create(run);
}

export function isRunId(text: string): boolean {
  return /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/.test(text);
}

/** A version 8 UUID, so that it never equals a random id. */
export function derivedRunId(from: readonly unknown[]): string {
  const hash = sha256Hex(JSON.stringify(from));
  return hash.replace(/^(.{8})(.{4})(.{3})(.{3})(.{12}).*/, "$1-$2-8$3-8$4-$5");
}

function checkOptions({ allowUrls, ...given }: SubmitOptions): void {
  checkOptionNames("A run", given, OPTIONS);
  const { priority, deadline, idempotencyKey, labels, webhook } = given;
  const refuse = (message: string): never => {
    throw new TensorlaneError("invalid_config", message);
  };
  if (priority !== undefined && !Object.hasOwn(DEFAULT_DEADLINE, priority))
    refuse('priority must be "live" or "batch".');
  if (deadline !== undefined && !(Number(deadline) > 0 && Number.isFinite(Number(deadline)))) {
    refuse("deadline must be a Date, or a number of milliseconds above 0.");
  }
  if (idempotencyKey !== undefined && (typeof idempotencyKey !== "string" || idempotencyKey === "")) {
    refuse("idempotencyKey must be a string that is not empty.");
  }
  if (Object.values(labels ?? {}).some((value) => typeof value !== "string"))
    refuse("Every label must be a string.");
  if (webhook !== undefined && !isWebhookUrl(webhook)) {
    refuse(
      `webhook must be an http or https URL of at most ${MAX_WEBHOOK_LENGTH} characters, with no user name or password.`,
    );
  }
}

function isWebhookUrl(text: unknown): boolean {
  if (typeof text !== "string" || text.length > MAX_WEBHOOK_LENGTH || !URL.canParse(text)) return false;
  const { protocol, username, password } = new URL(text);
  return /^https?:$/.test(protocol) && username === "" && password === "";
}
