/** Submits a run: checks its options and input, records it, and queues its first job. */
import { hasCode, invalidConfig, TensorlaneError } from "../../core/errors.js";
import { sizeOf } from "../../core/util/bytes.js";
import { checkedDuration, type Duration, FINITE } from "../../core/util/duration.js";
import { sha256Hex } from "../../core/util/hash.js";
import { checkOptionNames } from "../../core/util/option-names.js";
import type { TraceHeaders } from "../../core/util/trace-headers.js";
import { type AllowList, ANY_PUBLIC, checkAllowUrls } from "../../core/value/allow-list.js";
import type { Priority } from "../../pipeline/options.js";
import { enrolmentOf, type Manifest, pinsRuns } from "../../plan/manifest.js";
import { lanesIn } from "../../plan/plan.js";
import type { Ending } from "../events.js";
import type { Connection } from "../ports/backend.js";
import { INPUT_KEY, type NewRun } from "../ports/run-store.js";
import { RECORD_VERSION, type RunSpec } from "../record.js";
import { FIRST_TASK } from "../task-id.js";
import { traceSubmit } from "../tracing.js";
import { type Follower, followOwnRun } from "./follow.js";
import { digestInput, encodeInput } from "./input.js";
import { enqueue, firstTicket, requeue } from "./lifecycle.js";

const DEFAULT_DEADLINE: Readonly<Record<Priority, number>> = {
  live: 10 * 60_000,
  batch: 7 * 24 * 60 * 60_000,
};

/** Options of one run, for `runtime.run` and `runtime.submit`. */
export interface SubmitOptions {
  /** Workers take the jobs of `"live"` runs before those of `"batch"` runs. Default: `"live"`. */
  readonly priority?: Priority;
  /**
   * When the run fails with `deadline_exceeded`: a duration from now, or a time by the backend's clock. Queues and waits
   * count. By default only the time without progress is limited, to 10 minutes if live and 7 days if batch: it starts
   * again whenever a job ends, and stands still while the run only waits or sleeps.
   */
  readonly deadline?: Duration | Date;
  /**
   * A repeat with the same key and input is the same run, with the first submit's webhook, for as long as that run is
   * stored. The same key with another input is a `conflict`.
   */
  readonly idempotencyKey?: string;
  /** Tags that are stored with the run. `runtime.list` can filter by them. */
  readonly labels?: Readonly<Record<string, string>>;
  /** An http or https URL that gets a signed POST when the run ends. */
  readonly webhook?: string;
  /** `false` makes a job of every top-level node. Default: `true`. */
  readonly fuse?: boolean;
  /** The trace to join where no OpenTelemetry span is active, as in a process with no SDK. Ignored if invalid. */
  readonly trace?: TraceHeaders;
  /** Private hosts and S3 folders that a blob's `{url}` may name or redirect to. Public addresses need no entry. */
  readonly allowUrls?: readonly string[];
  /** @internal For an outside caller's run: the whole list, in place of `allowUrls`. */
  readonly onlyUrls?: AllowList;
}

/** Builds a new run's record, without storing it. */
export async function prepareRun(
  { clock }: Connection,
  manifest: Manifest,
  input: unknown,
  options: SubmitOptions,
): Promise<NewRun> {
  checkSubmitOptions(options);
  const { priority = "live", idempotencyKey, labels = {}, fuse = true, allowUrls = [] } = options;
  const deadline = checkedDeadline(options.deadline) ?? DEFAULT_DEADLINE[priority];
  const { value, bytes } = await encodeInput(manifest, input, allowUrls);
  await clock.sync();
  const createdAt = clock.now();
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
    sliding: options.deadline === undefined || undefined,
    retention: manifest.retention,
    hasEndHook: manifest.hasEndHook,
    resources: manifest.resources,
    keyedWaits: manifest.keyedWaits,
    enrols: enrolmentOf(manifest),
    allowUrls: options.onlyUrls ?? [ANY_PUBLIC, ...allowUrls],
    webhook: options.webhook,
    inputDigest: idempotencyKey === undefined ? undefined : await digestInput(value),
    pins: pinsRuns(manifest),
    byName: manifest.published,
  };
  return {
    spec,
    values: new Map([[INPUT_KEY, bytes]]),
    open: [{ task: FIRST_TASK }],
    watched: false,
    trace: options.trace,
  };
}

/** Records and queues a run. Returns its own `spec`, or that of the run that it repeats. */
export function startRun(
  connection: Connection,
  run: NewRun,
  onceAdmitted?: () => Promise<void>,
): Promise<RunSpec> {
  return traceSubmit(run.spec, run.trace, async (trace) => {
    const spec = trace === run.spec.trace ? run.spec : { ...run.spec, trace };
    const started = await recordAndEnqueue(connection, { ...run, spec }, onceAdmitted);
    return started === spec ? run.spec : started;
  });
}

async function recordAndEnqueue(
  connection: Connection,
  run: NewRun,
  onceAdmitted?: () => Promise<void>,
): Promise<RunSpec> {
  const { spec } = run;
  if (spec.webhook !== undefined) connection.checkWebhook?.(new URL(spec.webhook));
  const existing = await create(connection, run, onceAdmitted);
  if (existing === undefined) {
    // Only the store knows which of a retry's tasks are awake.
    await (spec.retryOf === undefined
      ? enqueue(connection, run, [firstTicket(spec)])
      : requeue(connection, spec.id));
    return spec;
  }
  if (existing.inputDigest !== spec.inputDigest) {
    throw new TensorlaneError(
      "conflict",
      `That idempotency key already started run ${existing.id}, with another input. Use a new key.`,
    );
  }
  // The first submitter may have died between recording the run and queueing it.
  await requeue(connection, existing.id);
  return existing;
}

async function create(
  { runs, admission }: Connection,
  run: NewRun,
  onceAdmitted?: () => Promise<void>,
): Promise<RunSpec | undefined> {
  const { id, pipeline, fingerprint, stages, priority } = run.spec;
  const queues = lanesIn(stages).map((lane) => ({ pipeline, fingerprint, lane }));
  try {
    await admission.admit(queues, priority, sizeOf([...run.values.values()]));
  } catch (error) {
    // A repeat adds nothing to the queues, so it is not refused.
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

/** If `run` repeats another, `checkRepeat` may refuse that one before it is followed. */
export function startAndFollow(
  { connection, lifetime }: Omit<Follower, "spec">,
  run: NewRun,
  checkRepeat?: (found: RunSpec) => Promise<void>,
): Promise<{ spec: RunSpec; ending: Promise<Ending> }> {
  return followOwnRun({ connection, spec: run.spec, lifetime }, async () => {
    const spec = await startRun(connection, { ...run, watched: true });
    if (spec !== run.spec) await checkRepeat?.(spec);
    return spec;
  });
}

const MAX_WEBHOOK_LENGTH = 4096;

const OPTIONS = [
  "priority",
  "deadline",
  "idempotencyKey",
  "labels",
  "webhook",
  "fuse",
  "trace",
  "allowUrls",
] as const;

function checkSubmitOptions(options: SubmitOptions): void {
  const { onlyUrls, ...given } = options;
  checkOptionNames("A run", given, OPTIONS);
  const { priority, idempotencyKey, labels, webhook, allowUrls = [] } = given;
  checkAllowUrls(allowUrls);
  const refuse = (message: string): never => {
    throw invalidConfig(message);
  };
  if (priority !== undefined && priority !== "live" && priority !== "batch")
    refuse('priority must be "live" or "batch".');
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

export function checkedDeadline(deadline: SubmitOptions["deadline"]): number | Date | undefined {
  if (!(deadline instanceof Date))
    return deadline === undefined ? undefined : checkedDuration("deadline", deadline, FINITE);
  if (deadline.getTime() > 0) return deadline;
  throw invalidConfig("deadline must be a valid Date after 1970, or a duration.");
}

function isWebhookUrl(text: unknown): boolean {
  if (typeof text !== "string" || text.length > MAX_WEBHOOK_LENGTH || !URL.canParse(text)) return false;
  const { protocol, username, password } = new URL(text);
  return /^https?:$/.test(protocol) && username === "" && password === "";
}
