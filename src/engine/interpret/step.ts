/** What every node has in common, whatever its kind: attempts, timeouts and events. */
import { type ErrorCode, messageOf, TensorlaneError } from "../../core/errors.js";
import { backoffDelay } from "../../core/util/async.js";
import type { Lifetime } from "../../core/util/lifetime.js";
import { Finished } from "../../pipeline/context.js";
import { type Graph, isLeaf, type Node } from "../../pipeline/graph.js";
import { delayAskedBy, FatalError, Interruption } from "../errors.js";
import type { StepEventDetail } from "../events.js";
import { retryWhileUnavailable } from "../outage.js";
import type { Harness } from "../ports/harness.js";
import type { Inference } from "../ports/inference.js";
import type { Claim } from "../ports/run-store.js";
import { type JobRecorder, measureValue, type StepEntry } from "../profile-recorder.js";
import type { ModelVersion, RunSpec } from "../record.js";
import type { EventWriter } from "../task/event-writer.js";
import type { StallDetector } from "../task/processor.js";
import { traceStep } from "../tracing.js";
import { ArgumentCopier, type ValueTable } from "./values.js";

const LONGEST_BACKOFF = 60_000;
/** Other codes would only fail in the same way again. */
const RETRIED: ReadonlySet<ErrorCode> = new Set(["step_failed", "model_failed", "deadline_exceeded"]);
/** The codes that a failed `emit` keeps. Others, such as `unavailable`, would tell the caller to try again. */
const EMIT_CODES: ReadonlySet<ErrorCode> = new Set(["not_portable", "too_large"]);

/** A `retryAfter` up to this long is waited for in place, for up to `SHORT_WAITS` in all. A longer one frees the worker. */
const SHORT_WAIT = 1000;
const SHORT_WAITS = 5000;
/** A stage that repeats its earlier steps may use up the same quota each time, so it then waits in place for this long. */
const REPEATED_WAITS = 120_000;
/** How often `retryAfter` may put off one task of a live run. The default deadline stands still meanwhile. */
const MAX_DEFERRALS = 1000;

/** Nodes that have hit an outage in this process. They get copies, so that they can be repeated in place. */
const metOutage = new WeakSet<Node>();

/** The outages that a model call has waited for in vain, and then thrown to its step. */
export const waitedOut = new WeakSet<Error>();

/** The settings and services of a worker that steps use. */
export interface StepHost {
  readonly inference: Inference;
  readonly harness: Harness | undefined;
  readonly outageWait: number;
  readonly stalls: StallDetector | undefined;
}

/** What the interpreter sees of the `ClaimedTask` that it works for. All the task's steps share it. */
export interface TaskContext {
  readonly host: StepHost;
  readonly spec: RunSpec;
  readonly claim: Pick<Claim, "lease" | "readyAt" | "timer" | "memo" | "waits" | "build">;
  /** By this process's clock, which may differ from the backend's. */
  readonly submittedAt: number;
  /** The name of the stage that its events come from. */
  stage: string;
  /** Whether a step's function or a model call has succeeded in it. */
  hasProgressed: boolean;
  /** The failed tries of each node that is being retried. They are kept while `retryAfter` puts the task off. */
  readonly failedTries: Map<string, number>;
  /** Attempts that were lost to crashes. Attempt numbers continue from here. */
  readonly crashes: number;
  readonly events: EventWriter;
  readonly recorder: JobRecorder;
  /** Whether its steps get spans. */
  readonly traced: boolean;
  /** Aborting it stops the whole task. */
  readonly lifetime: Lifetime;
  /** The models that have answered, each version once. */
  readonly models: Map<string, ModelVersion>;
  /** By pipeline, since a called one declares its own. */
  readonly resources: ReadonlyMap<Graph, unknown>;
  /** Returns the run's input, only once and only to its first task. */
  takeInput(): Uint8Array | undefined;
  /** Reads values that earlier tasks stored. */
  load(keys: readonly string[]): Promise<(Uint8Array | undefined)[]>;
  /** When each of these tasks is due, if it is open. */
  dueTimes(tasks: readonly string[]): Promise<(number | undefined)[]>;
}

/** Where in a run a node executes. */
export interface Scope {
  readonly task: TaskContext;
  readonly graph: Graph;
  readonly lifetime: Lifetime;
  readonly table: ValueTable;
  /** Goes before the paths of a called pipeline's nodes. */
  readonly prefix: string;
  readonly index: readonly number[];
  /** In the first branch of a fallback, an outage fails at once. */
  readonly failFast: boolean;
  /** Whether a node around it has a timeout that runs in this job, and that releasing the job would start again. */
  readonly isTimed: boolean;
}

/** The step and attempt that an event comes from. */
export interface StepSite {
  readonly scope: Scope;
  readonly step: string;
  readonly attempt: number;
}

/** One attempt of one node. `scope.lifetime` ends with it. */
export interface Attempt extends StepSite {
  /** Whether it has logged a partial result, which a repeat must supersede. */
  emitted: boolean;
  readonly entry: StepEntry;
  /** Whether an earlier attempt of this node has failed. */
  readonly isRepeat: boolean;
  /** Set once the node's function has its arguments. */
  copier: ArgumentCopier | undefined;
  /** Set once its function has called a model: what ends those calls, and whether one has been answered. */
  calls?: { readonly lifetime: Lifetime; hasAnswer: boolean };
}

export type Evaluate = (node: Node, current: Attempt) => unknown;

/** Runs a node to its end: its events, retries and timeout, and its retries during an outage. */
export async function runNode(node: Node, scope: Scope, evaluate: Evaluate, after?: Node): Promise<unknown> {
  while (shouldYield()) await yieldToEventLoop(scope.task);
  const { recorder, events } = scope.task;
  // The node may hold the event loop for long.
  events.sendDue();
  const entry = recorder.start(
    scope.prefix + node.path,
    node.kind,
    scope.index,
    after && scope.prefix + after.path,
  );
  logStep(siteOf(node, scope), { type: "step.started" });
  const { failedTries } = scope.task;
  const key = node.options.retry && `${entry.step} ${scope.index.join()}`;
  for (let tries = 1 + ((key && failedTries.get(key)) || 0); ; tries++) {
    const site = siteOf(node, scope, tries);
    entry.attempts = tries;
    try {
      const value = await traceStep(site, entry, () => runAttempt(node, site, entry, evaluate));
      entry.cancelCalls?.();
      const logging = logCompleted(node, site, value, recorder.now() - entry.startedAt);
      if (logging !== undefined) await logging;
      if (isLeaf(node) && entry.listed)
        ({ bytes: entry.bytesOut, tensors: entry.outputs } = measureValue(value));
      if (isLeaf(node)) scope.task.hasProgressed = true;
      if (key) failedTries.delete(key);
      recorder.end(entry);
      return value;
    } catch (thrown) {
      if (thrown instanceof Interruption) throw thrown;
      if (key && !(scope.lifetime.reason?.cause instanceof Interruption)) failedTries.delete(key);
      if (!scope.lifetime.active) {
        // The run goes on in the fallback's second branch, and this step must not seem to run on with it.
        if (scope.failFast) logAbandoned(site);
        recorder.end(entry, "cancelled");
        throw thrown;
      }
      const error = attributeToStep(thrown, node, site.step);
      const pause = logFailure(node, scope, tries, error);
      if (pause === undefined) {
        recorder.end(entry, error.code);
        throw error;
      }
      if (key) failedTries.set(key, tries);
      await (delayAskedBy(error) ? waitAsAsked(scope, pause, error, 0) : scope.lifetime.sleep(pause));
    }
  }
}

/** Logs a failed try. Returns the milliseconds to pause before the next, or `undefined` if the node has failed. */
export function logFailure(
  node: Node,
  scope: Scope,
  tries: number,
  error: TensorlaneError,
): number | undefined {
  const { attempts = 1, backoff = 0 } = node.options.retry ?? {};
  if (tries >= attempts || !RETRIED.has(error.code) || error instanceof FatalError) {
    logStep(siteOf(node, scope, tries), { type: "step.failed", error: error.toJSON() });
    return undefined;
  }
  const next = siteOf(node, scope, tries + 1);
  logStep(next, { type: "step.retried", error: error.toJSON() });
  scope.task.recorder.observe?.({ type: "step.retried", step: next.step, attempt: next.attempt, error });
  return Math.max(backoff, backoffDelay(tries, backoff, LONGEST_BACKOFF), delayAskedBy(error) ?? 0);
}

/** Waits for an error's `retryAfter`, in place or by releasing the task. The step has already `waited` in place for that long. */
export async function waitAsAsked(
  scope: Scope,
  delay: number,
  error: TensorlaneError,
  waited: number,
): Promise<void> {
  const { claim, spec, hasProgressed, crashes } = scope.task;
  const repeatsWork = claim.memo !== undefined && hasProgressed;
  const allowed = repeatsWork ? REPEATED_WAITS : delay <= SHORT_WAIT ? SHORT_WAITS : 0;
  if (scope.isTimed || waited + delay <= allowed) return scope.lifetime.sleep(delay);
  if (spec.priority === "live" && claim.lease.epoch - crashes > MAX_DEFERRALS) throw error;
  throw new Interruption("outage", error.toJSON().message, delay);
}

/** Prepares the arguments of one attempt of a node's function. */
export function copierFor(node: Node, current: Attempt): ArgumentCopier {
  const { scope, step, isRepeat } = current;
  return (current.copier = new ArgumentCopier(scope.table, {
    node,
    // A test counts calls, which starting the stage again would add to.
    mayMove: !metOutage.has(node) && scope.task.host.harness === undefined,
    reader: isRepeat ? undefined : { step, isEmit: false },
  }));
}

/** Returns a promise only if the node has a value to show: most have none, and a promise is much of a step's cost. */
export function logCompleted(
  node: Node,
  site: StepSite,
  value: unknown,
  elapsed: number,
): Promise<void> | void {
  const { emit } = node.options;
  const durationMs = Math.round(elapsed * 100) / 100;
  if (emit === undefined || value instanceof Finished)
    return logStep(site, { type: "step.completed", durationMs });
  return logEmitted(emit, site, value, durationMs);
}

/** The node has succeeded, so a failure here must not repeat it, or anything around it. */
async function logEmitted(
  emit: (value: unknown) => unknown,
  site: StepSite,
  value: unknown,
  durationMs: number,
): Promise<void> {
  const { scope, step } = site;
  try {
    const reader = { step, isEmit: true };
    const shown = await emit(
      new ArgumentCopier(scope.table, { node: undefined, mayMove: false, reader }).copy(value),
    );
    logStep(site, { type: "step.completed", durationMs, value: shown });
  } catch (cause) {
    if (cause instanceof TensorlaneError && EMIT_CODES.has(cause.code))
      throw new FatalError(cause.code, cause.message, { step });
    throw new FatalError("step_failed", `The emit of step "${step}" failed: ${messageOf(cause)}`, {
      step,
      cause,
    });
  }
}

/** An error names the innermost step of this pipeline that it came through. */
export function attributeToStep(thrown: unknown, node: Node, step: string): TensorlaneError {
  if (!(thrown instanceof TensorlaneError)) {
    return new TensorlaneError("step_failed", messageOf(thrown), {
      step,
      cause: thrown,
      retryAfter: delayAskedBy(thrown),
    });
  }
  if (thrown instanceof FatalError || (thrown.step !== undefined && !isLeaf(node))) return thrown;
  const { code, message, cause = thrown, retryAfter } = thrown;
  return new TensorlaneError(code, message, { step, cause, retryAfter });
}

/** One try of a node, which is repeated for as long as an outage may be waited for. */
export function runAttempt(
  node: Node,
  site: StepSite,
  entry: StepEntry,
  evaluate: Evaluate,
): Promise<unknown> {
  const { task, lifetime, failFast } = site.scope;
  let current: Attempt | undefined;
  let waited = 0;
  const once = (): Promise<unknown> =>
    lifetime.runWithin(node.options.timeout, `Step "${site.step}"`, (own) => {
      const { graph, table, prefix, index } = site.scope;
      const isTimed = site.scope.isTimed || node.options.timeout !== undefined;
      const scope = { task, graph, lifetime: own, table, prefix, index, failFast, isTimed };
      const { step, attempt } = site;
      const isRepeat = current !== undefined || entry.attempts > 1;
      current = { scope, step, attempt, emitted: false, entry, isRepeat, copier: undefined };
      const running = current;
      const watched = task.host.stalls !== undefined && (node.kind === "step" || node.kind === "guard");
      return watched
        ? task.host.stalls.observe(site.step, () => evaluate(node, running))
        : evaluate(node, running);
    });
  const maxWait = failFast ? 0 : task.spec.priority === "batch" ? "park" : task.host.outageWait;
  return retryWhileUnavailable(once, {
    lifetime,
    maxWait,
    // A step or a model call inside this node has already waited.
    exempt: (error) => (error.step !== undefined && !isLeaf(node)) || waitedOut.has(error),
    onWait(error) {
      if (current?.emitted)
        logStep(site, { type: "step.retried", error: attributeToStep(error, node, site.step).toJSON() });
      reportOutage(task, site.step, error, "model" in node ? error.message : undefined);
      const asked = delayAskedBy(error);
      if (maxWait === "park" && asked === undefined) return;
      metOutage.add(node);
      // The attempt may have changed an original. Releasing the task restarts the stage, which makes its values again.
      if (current?.copier?.hasMoved)
        throw new Interruption(asked ? "outage" : "shutdown", error.toJSON().message, asked);
    },
    async waitAsAsked(delay, error) {
      await waitAsAsked(site.scope, delay, error, waited);
      waited += delay;
    },
  });
}

/** `reason` is for the worker's log, which takes only a model's words. */
export function reportOutage(
  task: TaskContext,
  step: string,
  error: TensorlaneError,
  reason: string | undefined,
): void {
  task.events.waiting(error.toJSON().message, step);
  task.recorder.observe?.({ type: "outage", step, reason });
}

export function siteOf(node: Node, scope: Scope, tries = 1): StepSite {
  return { scope, step: scope.prefix + node.path, attempt: scope.task.crashes + tries };
}

/** Completes `detail` in place: copying it with a spread costs more than the rest of a step. */
export function logStep({ scope, step, attempt }: StepSite, detail: StepEventDetail): void {
  const { task, index } = scope;
  const inMap = index.length > 0;
  if (!scope.lifetime.active || (inMap && !("value" in detail || "error" in detail || "until" in detail)))
    return;
  const event = detail as StepEventDetail & {
    step: string;
    stage: string;
    attempt: number;
    index?: readonly number[];
  };
  event.step = step;
  event.stage = task.stage;
  event.attempt = attempt;
  if (inMap) event.index = index;
  task.events.write(event);
}

function logAbandoned({ scope: { task, index }, step, attempt }: StepSite): void {
  const error = { code: "cancelled", message: "A step beside this one failed.", step } as const;
  if (index.length === 0) task.events.write({ type: "step.failed", error, step, stage: task.stage, attempt });
}

export function logSkipped(scope: Scope, nodes: readonly Node[]): void {
  for (const node of nodes) logStep(siteOf(node, scope), { type: "step.skipped" });
}

export function logPartial(current: Attempt, value: unknown): void {
  current.emitted = true;
  try {
    logStep(current, { type: "step.partial", value });
  } catch (cause) {
    // A value that cannot be logged is a fault in the code, which a fallback would hide.
    if (cause instanceof TensorlaneError)
      throw new FatalError(cause.code, cause.message, { step: current.step });
    throw cause;
  }
}

/** Steps that return at once chain through microtasks, which would starve timers, lock renewal and all I/O. */
const TIME_SLICE = 20;

let turn: { readonly startedAt: number } | undefined;
/** By task, since at the edge a timer dies with its request, and other tasks that waited for it would hang. */
const waits = new WeakMap<object, Promise<void>>();

/** Whether steps have had the event loop to themselves for too long. If so, await `yieldToEventLoop` and ask again. */
export function shouldYield(): boolean {
  if (turn !== undefined) return performance.now() - turn.startedAt > TIME_SLICE;
  const started = { startedAt: performance.now() };
  turn = started;
  setTimeout(() => {
    if (turn === started) turn = undefined;
  });
  return false;
}

export function yieldToEventLoop(task: object): Promise<void> {
  const over = turn;
  const next =
    waits.get(task) ??
    new Promise<void>((resolve) => {
      setTimeout(() => {
        if (turn === over) turn = undefined;
        waits.delete(task);
        resolve();
      });
    });
  waits.set(task, next);
  return next;
}
