/** Runs' records, as `runs list` and `runs show` print them. */
import type { ErrorInfo } from "../../core/errors.js";
import type { RunInfo } from "../../engine/run/info.js";
import { clip, drawColumns } from "./terminal.js";
import { timeOf } from "./values.js";

const LABELS_WIDTH = 40;
const DETAIL_WIDTH = 160;

/** What a failed step threw, and what caused that in turn. */
export interface Cause {
  readonly name: string;
  readonly message: string;
  readonly code?: string;
  readonly stack?: string;
  readonly cause?: Cause;
}

export function drawRunList(runs: readonly RunInfo[]): string[] {
  const rows = runs.map((run) => [
    run.id,
    run.pipeline,
    statusOf(run),
    run.priority,
    timeOf(run.createdAt),
    clip(labelsOf(run), LABELS_WIDTH) || "-",
    clip(detailOf(run), DETAIL_WIDTH),
  ]);
  return drawColumns([["ID", "PIPELINE", "STATUS", "PRIORITY", "CREATED", "LABELS", "DETAIL"], ...rows]);
}

export function drawRun(run: RunInfo, cause: Cause | undefined): string[] {
  const { webhook } = run;
  const fields = {
    id: run.id,
    pipeline: run.pipeline,
    plan: run.fingerprint,
    build: run.build,
    status: statusOf(run),
    "waiting for": run.waitingFor,
    priority: run.priority,
    labels: labelsOf(run),
    "retry of": run.retryOf,
    created: timeOf(run.createdAt),
    started: run.startedAt && timeOf(run.startedAt),
    ended: run.endedAt && timeOf(run.endedAt),
    deadline: timeOf(run.deadline),
    models: run.models.map(({ name, version }) => `${name} (version ${version})`).join(", "),
    error: run.error && describeError(run.error),
    webhook: webhook && `${webhook.status}, ${webhook.url}`,
    "webhook attempts": webhook?.attempts && String(webhook.attempts),
    "webhook error": webhook?.lastError,
    "webhook retry": webhook?.nextAttemptAt && timeOf(webhook.nextAttemptAt),
    "webhook waits for": webhook?.waitingFor,
  };
  const rows = Object.entries(fields).flatMap(([name, text]) => (text ? [[name, text]] : []));
  return drawColumns([...rows, ...causeRows(cause)]);
}

export function describeError({ code, step, message }: ErrorInfo): string {
  return `${code}${step === undefined ? "" : ` in ${step}`}: ${message}`;
}

function causeRows(cause: Cause | undefined): string[][] {
  if (cause === undefined) return [];
  const { name, code, message, stack = "" } = cause;
  const frames = stack.split("\n").filter((line) => /^\s+at /.test(line));
  return [
    ["caused by", `${name}${code === undefined ? "" : ` [${code}]`}: ${message}`],
    ...frames.map((frame) => ["", frame]),
    ...causeRows(cause.cause),
  ];
}

function detailOf({ error, waitingFor, openWaits, webhook }: RunInfo): string {
  if (error) return describeError(error);
  if (waitingFor) return `waiting: ${waitingFor}`;
  if (openWaits) return `needs ${openWaits === 1 ? "an answer" : `${openWaits} answers`}`;
  if (webhook === undefined || webhook.status === "delivered") return "";
  const trouble = webhook.waitingFor ?? webhook.lastError;
  return trouble === undefined ? "" : `webhook ${webhook.status}: ${trouble}`;
}

function statusOf({ status, stranded, openWaits }: RunInfo): string {
  return [status, openWaits && "waiting", stranded && "stranded"].filter(Boolean).join(", ");
}

function labelsOf({ labels }: RunInfo): string {
  return Object.entries(labels)
    .map(([name, value]) => `${name}=${value}`)
    .join(" ");
}

export function strandedAdvice(count: number): string {
  const [runs, them] = count === 1 ? ["1 run is", "it"] : [`${count} runs are`, "them"];
  return `${runs} stranded. Start a worker for ${them}, or move ${them} to the current plan with: tensorlane runs retry --stranded`;
}
