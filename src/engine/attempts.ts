import { type ErrorCode, messageOf, TensorlaneError } from "../errors.js";
import { Finished } from "../pipeline/context.js";
import type { Node } from "../pipeline/graph.js";
import { Interruption } from "./lifetime.js";
import { throughOutage } from "./outage.js";
import type { StepEntry } from "./profile/recorder.js";
import { weigh } from "./profile/weigh.js";
import { logAbandoned, logStep, type Place, placeOf, type Scope, type Try } from "./scope.js";
import { traceStep } from "./tracing/steps.js";
import { nextTurn, turnIsOver } from "./turns.js";

const LONGEST_BACKOFF = 60_000;
/** Other codes would only fail in the same way again. */
const RETRIED: ReadonlySet<ErrorCode> = new Set(["step_failed", "model_failed", "deadline_exceeded"]);
const LEAVES: ReadonlySet<Node["kind"]> = new Set(["step", "guard", "infer", "stream"]);

export type Evaluate = (node: Node, current: Try) => unknown;

/** Whether it does work itself, rather than holding other nodes. */
export function isLeaf({ kind }: Pick<Node, "kind">): boolean {
  return LEAVES.has(kind);
}

/** Runs a node to its end: its events, retries and timeout, and the wait for an outage to pass. */
export async function runNode(node: Node, scope: Scope, evaluate: Evaluate, after?: Node): Promise<unknown> {
  const { attempts = 1, backoff = 0 } = node.options.retry ?? {};
  while (turnIsOver()) await nextTurn(scope.task);
  const { recorder, events } = scope.task;
  // The node may hold the event loop for long.
  events.sendDue();
  const entry = recorder.start(
    scope.prefix + node.path,
    node.kind,
    scope.index,
    after && scope.prefix + after.path,
  );
  logStep(placeOf(node, scope), { type: "step.started" });
  for (let tries = 1; ; tries++) {
    const place = placeOf(node, scope, tries);
    entry.attempts = tries;
    try {
      const value = await traceStep(place, entry, () => tryThroughOutage(node, place, entry, evaluate));
      const logging = logCompleted(node, place, value, recorder.now() - entry.startedAt);
      if (logging !== undefined) await logging;
      if (isLeaf(node) && entry.listed) ({ bytes: entry.bytesOut, tensors: entry.outputs } = weigh(value));
      recorder.end(entry);
      return value;
    } catch (thrown) {
      if (thrown instanceof Interruption) throw thrown;
      if (!scope.lifetime.active) {
        // The run goes on in the fallback's second branch, and this step must not seem to run on with it.
        if (scope.failFast) logAbandoned(place);
        recorder.end(entry, "cancelled");
        throw thrown;
      }
      const error = blame(thrown, node, place.step);
      if (tries >= attempts || !RETRIED.has(error.code)) {
        logStep(place, { type: "step.failed", error: error.toJSON() });
        recorder.end(entry, error.code);
        throw error;
      }
      logStep(placeOf(node, scope, tries + 1), { type: "step.retried", error: error.toJSON() });
      recorder.observe?.({ type: "step.retried", step: place.step, attempt: place.attempt + 1, error });
      await scope.lifetime.sleep(Math.min(backoff * 2 ** (tries - 1), Math.max(backoff, LONGEST_BACKOFF)));
    }
  }
}

/** Gives a promise only if the node has a value to show: most have none, and a promise is much of a step's cost. */
export function logCompleted(
  node: Node,
  place: Place,
  value: unknown,
  elapsed: number,
): Promise<void> | void {
  const { emit } = node.options;
  const durationMs = Math.round(elapsed * 100) / 100;
  if (emit === undefined || value instanceof Finished)
    return logStep(place, { type: "step.completed", durationMs });
  return Promise.resolve(emit(value)).then((shown) =>
    logStep(place, { type: "step.completed", durationMs, value: shown }),
  );
}

/** An error names the innermost step of this pipeline that it came through. */
export function blame(thrown: unknown, node: Node, step: string): TensorlaneError {
  if (!(thrown instanceof TensorlaneError)) {
    return new TensorlaneError("step_failed", messageOf(thrown), { step, cause: thrown });
  }
  if (thrown.step !== undefined && !isLeaf(node)) return thrown;
  return new TensorlaneError(thrown.code, thrown.message, { step, cause: thrown.cause ?? thrown });
}

function tryThroughOutage(node: Node, place: Place, entry: StepEntry, evaluate: Evaluate): Promise<unknown> {
  const { task, lifetime, failFast } = place.scope;
  let current: Try | undefined;
  const once = (): Promise<unknown> =>
    lifetime.runWithin(node.options.timeout, `Step "${place.step}"`, (own) => {
      const { graph, frame, prefix, index } = place.scope;
      const scope = { task, graph, lifetime: own, frame, prefix, index, failFast };
      current = { scope, step: place.step, attempt: place.attempt, emitted: false, entry };
      const running = current;
      const watched = task.stalls !== undefined && (node.kind === "step" || node.kind === "guard");
      return watched
        ? task.stalls.observe(place.step, () => evaluate(node, running))
        : evaluate(node, running);
    });
  return throughOutage(once, {
    lifetime,
    patience: failFast ? 0 : task.spec.priority === "batch" ? "park" : task.outageWait,
    // A step inside this node has already waited.
    exempt: (error) => error.step !== undefined && !isLeaf(node),
    onWait(error) {
      if (current?.emitted)
        logStep(place, { type: "step.retried", error: blame(error, node, place.step).toJSON() });
      task.events.waiting(error.message, place.step);
      const reason = "model" in node ? error.message : undefined;
      task.recorder.observe?.({ type: "outage", step: place.step, reason });
    },
  });
}
