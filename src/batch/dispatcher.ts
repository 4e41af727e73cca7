/** Submits a batch's items as runs and follows them to their end, through outages, restarts and deploys. */

import pLimit from "p-limit";
import { hasCode, TensorlaneError } from "../core/errors.js";
import type { Lifetime } from "../core/util/lifetime.js";
import { Deployment } from "../engine/deployment.js";
import type { Ending } from "../engine/events.js";
import { retryWhileUnavailable } from "../engine/outage.js";
import type { Connection } from "../engine/ports/backend.js";
import { hasEnded, type RunSpec } from "../engine/record.js";
import { describeRun, type RunInfo, StrandedCheck } from "../engine/run/info.js";
import { cancelRun } from "../engine/run/lifecycle.js";
import { prepareRun, type SubmitOptions, startAndFollow } from "../engine/run/submit.js";
import { DEFAULT_RETENTION } from "../pipeline/pipeline.js";
import type { Manifest } from "../plan/manifest.js";
import { holdsWait } from "../plan/plan.js";
import type { Baseline } from "./baseline.js";
import type { Provenance } from "./provenance.js";
import type { RunResult } from "./types.js";
import type { WaitingRuns } from "./waiting.js";
import type { Window } from "./window.js";

const UNCOLLECTED_RETENTION = 30 * 24 * 60 * 60 * 1000;
/** Limits how many inputs are encoded at once, and how many retry against a backend that is down or full. */
const SUBMITS_AT_ONCE = 32;
const ITEM_ERRORS = ["invalid_input", "too_large", "not_portable"] as const;
/** A run's input holds only the URLs of objects on S3, so this label says what they held when it was submitted. */
const ETAG_LABEL = "etag";
/** The cause of a cancellation by `move`. It is stored with the run, so a batch in another process sees it too. */
const MOVED = { code: "batch_moved", message: "Another plan is now current." };

export interface DispatcherParts {
  readonly connection: Connection;
  readonly manifest: Manifest;
  /** Keeps this batch's idempotency keys apart from any other's. */
  readonly scope: string;
  /** When the batch first began, by the backend's clock. */
  readonly began: number;
  readonly submitOptions: SubmitOptions;
  readonly baseline: Baseline;
  /** Whether there is a result file, whose lines need each outcome's provenance. */
  readonly hasFile: boolean;
  readonly blockers: Blockers;
  readonly lifetime: Lifetime;
}

export interface ActiveRun {
  /** The item's key. */
  readonly key: string;
  readonly spec: RunSpec;
  readonly ending: Promise<Ending>;
  readonly wasFound: boolean;
  /** Lets go of the item's input, if it can be read again. Returns whether it did. */
  dropInput(): boolean;
}

export interface Item {
  readonly key: string;
  input: unknown;
  /** Reads the input again, should a run that has dropped it have to be submitted anew. */
  readonly reload: (() => Promise<unknown>) | undefined;
  /** The ETags of the S3 objects that its input names. */
  readonly etags: string | undefined;
}

export interface Outcome {
  readonly result: RunResult;
  readonly made: Provenance | undefined;
  /** Its run existed already, usually from an earlier call. */
  readonly wasFound?: boolean;
}

/** Runs each item to its end. Idempotency keys let a restarted batch find the runs that it left behind. */
export class Dispatcher {
  /** The plan of the runs that it starts from now on. */
  manifest: Manifest;
  /** Whether any run has succeeded, on any plan. */
  hasSucceeded = false;
  /** Oldest first. */
  readonly activeRuns = new Set<ActiveRun>();
  readonly #parts: DispatcherParts;
  readonly #submitting = pLimit(SUBMITS_AT_ONCE);

  constructor(parts: DispatcherParts) {
    this.#parts = parts;
    this.manifest = parts.manifest;
  }

  /** Rejects only with an error that must stop the whole batch. */
  async run(item: Item): Promise<Outcome> {
    const { connection, baseline, hasFile, blockers, lifetime } = this.#parts;
    const stale: RunSpec[] = [];
    const since = connection.clock.now();
    for (;;) {
      try {
        const start = (): Promise<ActiveRun> => this.#start(item, since, stale);
        const active = await this.#submitting(() => blockers.retryWhileUnavailable(start));
        const { spec, wasFound } = active;
        const result = await this.#awaitResult(active);
        if (result === "moved") {
          stale.push(spec);
          continue;
        }
        const made =
          hasFile || wasFound ? await blockers.retryWhileUnavailable(() => baseline.madeBy(spec)) : undefined;
        if (!wasFound || (await this.#accepts(item, spec, result, made!))) return { result, made, wasFound };
        stale.push(spec);
      } catch (error) {
        if (!lifetime.active) throw error;
        if (error instanceof TensorlaneError && ITEM_ERRORS.some((code) => code === error.code)) {
          return this.failure(error);
        }
        // Submitting the same key again finds a run that was only unreachable, and restarts one that was lost.
        if (!hasCode(error, "unavailable") && !hasCode(error, "not_found")) throw error;
      }
    }
  }

  /** The outcome of an item that never became a run. */
  failure(error: TensorlaneError): Outcome {
    const made = this.#parts.baseline.partsOn(this.manifest);
    return { result: { runId: null, status: "failed", error: error.toJSON() }, made };
  }

  /** Cancels an item's run, so that `run` starts it again on the current plan. */
  async move({ spec }: ActiveRun): Promise<void> {
    await cancelRun(this.#parts.connection, spec, "The batch moved this item to a newer plan.", MOVED);
  }

  async #awaitResult(active: ActiveRun): Promise<RunResult | "moved"> {
    const runId = active.spec.id;
    this.activeRuns.add(active);
    const ending = await active.ending.finally(() => this.activeRuns.delete(active));
    if (
      ending.status === "cancelled" &&
      (ending.error.cause as typeof MOVED | undefined)?.code === MOVED.code
    )
      return "moved";
    if (ending.status !== "succeeded") return { runId, status: ending.status, error: ending.error.toJSON() };
    this.hasSucceeded = true;
    return { runId, ...ending };
  }

  /** Whether an existing run's result stands in for that of a new one. */
  async #accepts(
    item: Item,
    { labels, stages }: RunSpec,
    { status }: RunResult,
    made: Provenance,
  ): Promise<boolean> {
    const { baseline, blockers } = this.#parts;
    // Workers of 0.1.0 recorded no build, so such a line could never be detected as stale.
    if (status === "succeeded" && made.code === undefined && !made.version) return false;
    if (labels[ETAG_LABEL] !== this.#labelsOf(item)?.[ETAG_LABEL]) return false;
    if (await blockers.retryWhileUnavailable(() => baseline.isCurrent(made))) return true;
    // A new run would discard people's answers, and those may be what changed a resource.
    return holdsWait(stages) && baseline.keepsAnswered();
  }

  #labelsOf({ etags }: Item): SubmitOptions["labels"] {
    const { baseline, submitOptions } = this.#parts;
    const all = [etags, ...baseline.shared.etags].filter((etag) => etag !== undefined);
    return all.length === 0 ? submitOptions.labels : { ...submitOptions.labels, [ETAG_LABEL]: all.join() };
  }

  /**
   * Starts an item's run, or finds its existing one. If an unusable run holds the key, it tries the next serial
   * number.
   */
  async #start(item: Item, since: number, stale: readonly RunSpec[]): Promise<ActiveRun> {
    const { key, reload } = item;
    const input = item.input === undefined ? await reload?.() : item.input;
    const labels = this.#labelsOf(item);
    const { connection, scope, began, submitOptions, lifetime } = this.#parts;
    for (let serial = 0; ; ) {
      if (lifetime.reason !== undefined) throw lifetime.reason;
      const idempotencyKey = JSON.stringify(["batch", scope, key, serial]);
      const prepared = await prepareRun(connection, this.manifest, input, {
        ...submitOptions,
        labels,
        idempotencyKey,
      });
      // An item has its batch's start time, so it cannot undo a removal from a gallery that was made since.
      const run = {
        ...prepared,
        spec: { ...prepared.spec, submittedAt: began, ...untilCollected(prepared.spec) },
      };
      const rejectUnusable = async (found: RunSpec): Promise<void> => {
        const isStale = stale.some(({ id, createdAt }) => id === found.id && createdAt === found.createdAt);
        if (isStale || (await this.#isObsolete(found, since)))
          throw new TensorlaneError("conflict", `Run ${found.id} is left from an earlier try.`);
      };
      try {
        const { spec, ending } = await startAndFollow({ connection, lifetime }, run, rejectUnusable);
        return { key, spec, ending, wasFound: spec !== run.spec, dropInput: () => dropInput(item) };
      } catch (error) {
        if (!hasCode(error, "conflict")) throw error;
        if (!(await this.#freeId(run.spec.id))) serial++;
      }
    }
  }

  /** Whether an existing run is a failure from an earlier call. */
  async #isObsolete({ id, createdAt }: RunSpec, since: number): Promise<boolean> {
    const record = await this.#parts.connection.runs.read(id);
    if (record === undefined || !hasEnded(record.status) || record.status === "succeeded") return false;
    return createdAt < since;
  }

  /** Erases a run, and returns whether its id is now free. It is not while the run, or its `onEnd`, is unfinished. */
  async #freeId(runId: string): Promise<boolean> {
    const { runs } = this.#parts.connection;
    // A cancelled run may still have a job, or a worker, that would take a new run with its id for the old one.
    if ((await runs.read(runId))?.status === "cancelled") return false;
    await runs.erase(runId);
    return (await runs.read(runId)) === undefined;
  }
}

/** People may answer while no call is running, and a result that expired would have them asked again. */
function untilCollected({ stages, retention }: RunSpec): Pick<RunSpec, "keepResultFor"> {
  const isDefault = retention.succeeded === DEFAULT_RETENTION.succeeded;
  return isDefault && holdsWait(stages) ? { keepResultFor: UNCOLLECTED_RETENTION } : {};
}

function dropInput(item: Item): boolean {
  if (item.reload !== undefined) item.input = undefined;
  return item.reload !== undefined;
}

const FULL_OF_WAITS = "The batch holds as many waiting inputs as it can, and goes on as they are answered.";
const MONITOR_INTERVAL = 1000;
/** Blocked runs soon become the oldest, so a few of the oldest are representative. */
const SAMPLE_SIZE = 16;

export interface MonitorParts {
  readonly connection: Connection;
  readonly dispatcher: Dispatcher;
  readonly blockers: Blockers;
  readonly lifetime: Lifetime;
  readonly window: Window;
  readonly waiting: WaitingRuns;
  /** Whether the batch was given the pipeline's name, and so has no plan of its own. */
  readonly byName: boolean;
  readonly onWarning: (message: string) => void;
}

/**
 * Polls the batch's runs until `lifetime` ends. It records what they wait for, moves those that a deploy has
 * stranded, and frees the window slots of parked and waiting ones.
 */
export async function monitorRuns(parts: MonitorParts): Promise<never> {
  const { blockers, lifetime, waiting, window } = parts;
  for (;;) {
    await lifetime.sleep(MONITOR_INTERVAL);
    try {
      // Read first, since an update that frees slots takes effect only a moment later.
      const full = window.isFullOfWaits ? [FULL_OF_WAITS] : [];
      await waiting.update();
      const runs = await oldestRuns(parts);
      const stranded = new Set(runs.flatMap((run) => (run.stranded ? [run.fingerprint] : [])));
      if (stranded.size > 0) await followDeploy(parts, stranded);
      blockers.ofRuns = [...runs.flatMap(({ waitingFor }) => waitingFor ?? []), ...full];
      await releaseParked(parts);
    } catch (error) {
      if (!hasCode(error, "unavailable") && !hasCode(error, "overloaded")) throw error;
      blockers.ofRuns = [error.message];
    }
  }
}

async function oldestRuns({ connection, waiting }: MonitorParts): Promise<RunInfo[]> {
  const check = new StrandedCheck(connection);
  const oldest = waiting.others().slice(0, SAMPLE_SIZE);
  const records = await Promise.all(oldest.map(({ spec }) => connection.runs.read(spec.id)));
  return Promise.all(records.flatMap((record) => (record ? [describeRun(record, check)] : [])));
}

/** Inputs that stay parked, such as URLs that always answer 500, would otherwise come to fill the window. */
async function releaseParked({ connection, dispatcher, waiting, window }: MonitorParts): Promise<void> {
  const releaseIfParked = async (active: ActiveRun): Promise<boolean> => {
    const parked = (await connection.runs.read(active.spec.id))?.waitingFor !== undefined;
    if (parked && dispatcher.activeRuns.has(active)) window.park(active.key);
    return parked;
  };
  const candidates = waiting.others().filter(({ key }) => window.canPark(key));
  const oldest = await Promise.all(candidates.slice(0, SAMPLE_SIZE).map(releaseIfParked));
  if (oldest.includes(true)) await Promise.all(candidates.slice(SAMPLE_SIZE).map(releaseIfParked));
}

/** Once the batch's plan has no worker, moves its unfinished items to the plan that has one, after a rollback too. */
async function followDeploy(parts: MonitorParts, stranded: ReadonlySet<string>): Promise<void> {
  const { connection, dispatcher, waiting, byName, onWarning } = parts;
  const { pipeline, fingerprint: own } = dispatcher.manifest;
  const deployment = await Deployment.read(connection);
  const served = new Set(deployment.plans.map((plan) => plan.fingerprint));
  // Code that no worker has served yet is more likely ahead of the workers than behind them.
  if (!served.has(own) && (byName || dispatcher.hasSucceeded)) {
    const latest = await connection.workers.current(pipeline);
    if (latest !== undefined && served.has(latest.fingerprint)) {
      dispatcher.manifest = latest;
      onWarning(`Plan ${own} has no worker left, so the batch goes on with plan ${latest.fingerprint}.`);
    }
  }
  const current = dispatcher.manifest.fingerprint;
  if (!served.has(current)) return;
  const left = waiting
    .others()
    .filter(({ spec }) => spec.fingerprint !== current && stranded.has(spec.fingerprint))
    // A run that moves by itself keeps its answers, and a new one would ask again.
    .filter(({ spec }) => !holdsWait(spec.stages) || deployment.destination(spec) === undefined);
  await Promise.all(left.map((active) => dispatcher.move(active)));
}

/** Tracks what a batch is waiting for, which its progress reports show as `waitingFor`. */
export class Blockers {
  /** What the active runs were last seen to wait for. */
  ofRuns: readonly string[] = [];
  readonly #lifetime: Lifetime;
  readonly #errors = new Map<object, string>();

  constructor(lifetime: Lifetime) {
    this.#lifetime = lifetime;
  }

  get reasons(): string[] {
    return [...new Set([...this.#errors.values(), ...this.ofRuns])];
  }

  /** Retries a call for as long as its server is down or full. `onWait` is called at the first failure. */
  async retryWhileUnavailable<T>(call: () => Promise<T>, onWait?: (reason: string) => void): Promise<T> {
    const lifetime = this.#lifetime;
    try {
      return await retryWhileUnavailable(call, {
        lifetime,
        maxWait: Number.POSITIVE_INFINITY,
        also: "overloaded",
        onWait: ({ message }) => {
          if (!this.#errors.has(call)) onWait?.(message);
          this.#errors.set(call, message);
        },
      });
    } catch (error) {
      // The batch ended during the outage, so report why it ended.
      throw hasCode(error, "unavailable") || hasCode(error, "overloaded") ? lifetime.reason : error;
    } finally {
      this.#errors.delete(call);
    }
  }
}
