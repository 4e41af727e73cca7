/** The `runs` commands that change runs: `answer`, `cancel`, `delete` and `retry`. */
import { hasCode, invalidConfig, messageOf, TensorlaneError, toTensorlaneError } from "../../core/errors.js";
import { OncePerKey } from "../../core/util/async.js";
import { Deployment } from "../../engine/deployment.js";
import { listRuns, type RunInfo } from "../../engine/run/info.js";
import type { RunHandle } from "../../runtime/run-handle.js";
import type { RuntimeImpl } from "../../runtime/runtime.js";
import { inline, note, paint, print } from "../display/terminal.js";
import { FAILED, interruptSignal } from "../exit.js";
import { parseJsonArgument } from "../inputs.js";
import { withRunsClient } from "../open-runtime.js";
import type { SharedFlags } from "../settings.js";

interface RetryFlags extends SharedFlags {
  readonly stranded?: boolean;
  readonly pipeline?: string;
}

export function answer(id: string, wait: string, json: string, flags: SharedFlags): Promise<void> {
  const value = parseJsonArgument(json, "The answer");
  return withRunsClient(flags, async (client) => {
    await (await client.get(id)).answer(wait, value);
    note(`Answered ${inline(wait)}`);
  });
}

export function cancel(ids: readonly string[], flags: SharedFlags): Promise<void> {
  return withRunsClient(flags, (client) =>
    forEachRun(client, new Set(ids), async (run) => {
      note((await run.cancel()) ? `Cancelled ${run.id}` : `Run ${run.id} had already ended.`);
    }),
  );
}

export function erase(ids: readonly string[], flags: SharedFlags): Promise<void> {
  return withRunsClient(flags, (client) =>
    forEachRun(client, new Set(ids), async (run) => {
      await run.delete();
      note(`Deleted ${run.id}`);
    }),
  );
}

export function retry(ids: readonly string[], flags: RetryFlags): Promise<void> {
  const { stranded = false, pipeline } = flags;
  if (stranded === ids.length > 0) throw invalidConfig("Give either the ids of runs, or --stranded.");
  if (pipeline !== undefined && !stranded) throw invalidConfig("--pipeline needs --stranded.");
  return withRunsClient(flags, (client) =>
    forEachRun(client, stranded ? movableRuns(client, pipeline) : new Set(ids), async (run) => {
      const retried = await run.retry().catch((thrown: unknown) => {
        if (concernsOneRun(thrown)) throw thrown;
        // It may have been cancelled already, and then --stranded no longer finds it.
        const { code, message } = toTensorlaneError(thrown, "unavailable");
        throw new TensorlaneError(code, `${message} Then repeat: tensorlane runs retry ${run.id}`);
      });
      note(`Retried ${run.id}`, paint.dim);
      print(retried.id);
    }),
  );
}

/** Yields the ids of stranded runs that another plan's workers can take. It only reports the rest. */
async function* movableRuns(client: RuntimeImpl, pipeline: string | undefined): AsyncGenerator<string> {
  const currentPlans = new OncePerKey<string, string | undefined>();
  const left = new Map<RunInfo["waitingFor"], number>();
  const batches = new Map<string, number>();
  let moved = false;
  for await (const run of listRuns(client.connection, { stranded: true, pipeline })) {
    const batch = batchOf(run);
    if (batch !== undefined) {
      batches.set(batch, (batches.get(batch) ?? 0) + 1);
      continue;
    }
    const current = await currentPlans.get(run.pipeline, () => servedPlan(client, run.pipeline));
    if (current === undefined || current === run.fingerprint) {
      left.set(run.waitingFor, (left.get(run.waitingFor) ?? 0) + 1);
    } else {
      moved = true;
      yield run.id;
    }
  }
  if (!moved && left.size === 0 && batches.size === 0) note("No run is stranded.");
  for (const [batch, count] of batches) {
    note(
      `Skipped ${count} run(s) of batch "${inline(batch)}". A batch moves its own: if it has stopped, run it again.`,
    );
  }
  for (const [waitingFor, count] of left) {
    fail(`${waitingFor} There is no other plan to move to, so start a worker. Runs left waiting: ${count}.`);
  }
}

/** The batch that waits for this run. A retry keeps the label, but no batch knows of it. */
function batchOf({ priority, retryOf, labels }: RunInfo): string | undefined {
  return priority === "batch" && retryOf === undefined ? labels.batch : undefined;
}

/** The current plan's fingerprint, if it has a live worker. */
async function servedPlan({ connection }: RuntimeImpl, pipeline: string): Promise<string | undefined> {
  return (await Deployment.read(connection)).current(pipeline)?.fingerprint;
}

/** Ctrl-C takes effect between two runs, so that it leaves none cancelled and not yet retried. */
async function forEachRun(
  client: RuntimeImpl,
  ids: Iterable<string> | AsyncIterable<string>,
  act: (run: RunHandle) => Promise<void>,
): Promise<void> {
  const stop = interruptSignal();
  for await (const id of ids) {
    stop.throwIfAborted();
    try {
      await act(await client.get(id));
    } catch (error) {
      if (!concernsOneRun(error)) throw error;
      fail(messageOf(error));
    }
  }
}

function concernsOneRun(error: unknown): boolean {
  return hasCode(error, "not_found") || hasCode(error, "conflict");
}

function fail(message: string): void {
  note(`error: ${inline(message)}`, paint.red);
  process.exitCode = FAILED;
}
