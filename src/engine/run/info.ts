/** Describes and lists runs, and finds the stranded ones: those that wait for a worker that does not exist. */
import { type ErrorInfo, TensorlaneError } from "../../core/errors.js";
import { quoteAll } from "../../core/util/objects.js";
import { checkOptionNames } from "../../core/util/option-names.js";
import { withoutSecrets } from "../../core/value/allow-list.js";
import type { Priority } from "../../pipeline/options.js";
import { lanesIn } from "../../plan/plan.js";
import { Deployment } from "../deployment.js";
import { type Connection, GONE_GRACE } from "../ports/backend.js";
import type { Listed, OpenTicket, RunIndex, RunQuery } from "../ports/run-store.js";
import {
  type Delivery,
  hasEnded,
  isModel,
  type ListPosition,
  pinnedBuild,
  type RunRecord,
  type RunStatus,
} from "../record.js";
import { currentDeadline, isDue, routeOf } from "./lifecycle.js";
import { deliveryOf } from "./webhook.js";

interface WebhookInfo extends Delivery {
  /** Without its query. */
  readonly url: string;
  /** The missing worker that holds it up. */
  readonly waitingFor?: string;
}

/** A run's state, from `info()` or `runtime.list`. Times are milliseconds since 1970, by the backend's clock. */
export interface RunInfo {
  /** The run's id, a UUID. */
  readonly id: string;
  /** The pipeline's name. */
  readonly pipeline: string;
  /** Identifies the plan that it runs on. */
  readonly fingerprint: string;
  /** The build of the worker that recorded its first stage. */
  readonly build?: string;
  /** `queued`, `running`, or how it ended. */
  readonly status: RunStatus;
  /** The priority that it was submitted with. */
  readonly priority: Priority;
  /** The labels that it was submitted with. */
  readonly labels: Readonly<Record<string, string>>;
  /** When it was submitted. */
  readonly createdAt: number;
  /** When it fails, unless it has ended. The default deadline moves on as the run makes progress. */
  readonly deadline: number;
  /** When a worker claimed its first job. */
  readonly startedAt?: number;
  /** When it succeeded, failed or was cancelled. */
  readonly endedAt?: number;
  /** Why it failed or was cancelled. */
  readonly error?: ErrorInfo;
  /** The run that this one repeats. */
  readonly retryOf?: string;
  /** Each model that answered a recorded stage. */
  readonly models: readonly { readonly name: string; readonly version: string }[];
  /** The outage, or the missing worker, that holds it up. */
  readonly waitingFor?: string;
  /** It is unfinished, and no live worker has its plan and lane, or its build with no other to move to. */
  readonly stranded: boolean;
  /** How many of its waits are open, if any are. `info()` and `runtime.waits` list them. */
  readonly openWaits?: number;
  /** The progress of its webhook, if it has one. */
  readonly webhook?: WebhookInfo;
}

/** Which runs `runtime.list` yields. A run must match every field that is given. */
export interface RunFilter {
  /** Only runs with this status. */
  readonly status?: RunStatus;
  /** Only runs of the pipeline with this name. */
  readonly pipeline?: string;
  /** A run must have all of these. */
  readonly labels?: Readonly<Record<string, string>>;
  /** `true` for only the unfinished runs that no live worker can continue, and `false` for only the others. */
  readonly stranded?: boolean;
}

const INDEX_OF: Readonly<Record<RunStatus, RunIndex>> = {
  queued: "active",
  running: "active",
  succeeded: "all",
  failed: "stopped",
  cancelled: "stopped",
};

export async function describeRun(record: RunRecord, check: StrandedCheck): Promise<RunInfo> {
  const { spec, status, startedAt, endedAt, error } = record;
  const { id, pipeline, fingerprint, priority, labels, createdAt, retryOf } = spec;
  const tickets = record.asleep || record.waitingFor ? await check.connection.runs.tickets(id) : undefined;
  const deadline = currentDeadline({ record, tickets: tickets ?? [] });
  const missing = await check.missingWorker(record, tickets);
  const models = record.models.filter(isModel).map(([name, version]) => ({ name, version }));
  models.sort((a, b) => a.name.localeCompare(b.name) || a.version.localeCompare(b.version));
  const state = {
    error,
    retryOf,
    models,
    waitingFor: missing?.reason ?? record.waitingFor,
    stranded: missing !== undefined && missing.needs !== "none",
    build: record.build,
    openWaits: record.waits || undefined,
    webhook: await describeWebhook(record, check),
  };
  return {
    id,
    pipeline,
    fingerprint,
    status,
    priority,
    labels,
    createdAt,
    deadline,
    startedAt,
    endedAt,
    ...state,
  };
}

async function describeWebhook(record: RunRecord, check: StrandedCheck): Promise<WebhookInfo | undefined> {
  const delivery = deliveryOf(record);
  if (delivery === undefined) return undefined;
  const { url, ...progress } = delivery;
  return { url: withoutSecrets(url), ...progress, waitingFor: await check.missingSender(record) };
}

export async function* listRuns(connection: Connection, filter: RunFilter): AsyncGenerator<RunInfo, void> {
  checkOptionNames("A list of runs", filter, ["status", "pipeline", "labels", "stranded"]);
  for await (const { match } of scanRuns(connection, filter)) if (match !== undefined) yield match;
}

/** Also yields the runs that it skips, so that a caller can limit the search and resume it. */
export async function* scanRuns(
  connection: Connection,
  filter: RunFilter & Pick<RunQuery, "id">,
  after?: ListPosition,
): AsyncGenerator<Listed & { match?: RunInfo }, void> {
  const { stranded, ...criteria } = filter;
  const { status } = criteria;
  if (status !== undefined && !Object.hasOwn(INDEX_OF, status)) {
    throw new TensorlaneError(
      "invalid_config",
      `"${status}" is not a status. Use one of ${quoteAll(Object.keys(INDEX_OF))}.`,
    );
  }
  const check = new StrandedCheck(connection);
  const index = stranded ? "active" : status ? INDEX_OF[status] : "all";
  for await (const listed of connection.runs.list({ ...criteria, index }, after)) {
    const info = listed.record && (await describeRun(listed.record, check));
    yield { ...listed, match: (stranded ?? info?.stranded) === info?.stranded ? info : undefined };
  }
}

const NO_SENDER =
  "No worker delivers webhooks. Start one with the webhooks option, or with TENSORLANE_WEBHOOK_SECRET and --allow-webhook.";

/** The worker that a run lacks. */
export interface MissingWorker {
  /** A message for the operator. */
  readonly reason: string;
  /** `plan`: its lane has no worker at all. `build`: it has only other builds. `none`: the run is about to move to one. */
  readonly needs: "plan" | "build" | "none";
}

/** Finds out whether runs lack a worker. It reads the worker registry once. */
export class StrandedCheck {
  readonly connection: Connection;
  #deployment: Promise<Deployment> | undefined;

  constructor(connection: Connection) {
    this.connection = connection;
  }

  deployment(): Promise<Deployment> {
    return (this.#deployment ??= Deployment.read(this.connection));
  }

  async missingWorker(record: RunRecord, known?: readonly OpenTicket[]): Promise<MissingWorker | undefined> {
    const { spec } = record;
    if (hasEnded(record.status) || (await this.isServed(record))) return undefined;
    const deployment = await this.deployment();
    const tickets = known ?? (await this.connection.runs.tickets(spec.id));
    const due = tickets.filter((ticket) => isDue(ticket, this.connection.clock.now()));
    const route = due.map((ticket) => routeOf(record, ticket)).find((one) => !deployment.serves(one));
    if (route === undefined) return undefined;
    const { fingerprint, lane, build } = route;
    const where = `lane "${lane}" of pipeline "${spec.pipeline}"`;
    if (!deployment.serves({ fingerprint, lane }))
      return { needs: "plan", reason: `No worker serves ${where} at plan ${fingerprint}.` };
    const missing = `No worker of build ${build} serves ${where}.`;
    if (deployment.destination(spec) !== undefined)
      return {
        needs: "none",
        reason: `${missing} Its runs move to another build after ${GONE_GRACE / 1000} s.`,
      };
    return {
      needs: "build",
      reason: `${missing} No other build serves all its lanes either. Give the workers of all lanes the same code, or the same TENSORLANE_BUILD (the option build).`,
    };
  }

  /** Whether each of the run's lanes has a worker that may take it. */
  async isServed(record: RunRecord): Promise<boolean> {
    const deployment = await this.deployment();
    const { fingerprint, stages } = record.spec;
    return lanesIn(stages).every((lane) =>
      deployment.serves({ fingerprint, lane, build: pinnedBuild(record) }),
    );
  }

  /** Returns a message if no worker could deliver the run's webhook. */
  async missingSender(record: RunRecord): Promise<string | undefined> {
    if (deliveryOf(record)?.status !== "pending") return undefined;
    return (await this.deployment()).deliversWebhooks ? undefined : NO_SENDER;
  }
}
