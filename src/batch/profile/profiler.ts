/** Profiles a batch: samples its runs, and compares the workers' view of each model with its server's statistics. */

import { messageOf } from "../../core/errors.js";
import { unlessAborted } from "../../core/util/async.js";
import { mapValues } from "../../core/util/objects.js";
import type { ModelCounters, ServerStatistics } from "../../engine/ports/inference.js";
import { decodeProfile, PROFILED_ITEMS } from "../../engine/profile.js";
import { duration } from "../../observe/labels.js";
import type { BatchRuntime } from "../batch.js";
import type { BatchOptions } from "../types.js";
import { findBottleneck } from "./bottleneck.js";
import { type RequestSums, Totals } from "./totals.js";
import type { BatchProfile, ModelUsage, SubmitterUsage } from "./types.js";

const NO_TRITON =
  "Triton's statistics are missing, so a model's time includes the wire. Give the workers' Triton with --triton, or the runtime's triton option.";
const PARTIAL = `Only about the first ${PROFILED_ITEMS} items of a spread map, or rounds of a loop, keep a profile, so the counts for a run are too low.`;

/** Profiles one call of a batch. What it cannot read becomes a note, and never fails the batch. */
export class Profiler {
  readonly #client: BatchRuntime;
  readonly #sample = new Sample();
  readonly #waited = { window: 0, rate: 0, source: 0, onResult: 0 };
  #before: ServerStatistics | undefined;
  #startedAt = 0;
  #lapAt = 0;
  #unread: string | undefined;

  constructor(client: BatchRuntime) {
    this.#client = client;
  }

  /** Rejects if the Triton that it was given is no valid address. */
  async start(signal: AbortSignal): Promise<void> {
    this.#before = await unlessAborted(signal, () => this.#client.modelStatistics()).catch(
      (error: unknown) => {
        if (!signal.aborted) throw error;
        return undefined;
      },
    );
    this.#startedAt = this.#lapAt = performance.now();
  }

  /** Attributes the time since the last call to one of the submitter's waits. */
  waitedFor(what: "source" | "window" | "rate"): void {
    const now = performance.now();
    this.#waited[what] += now - this.#lapAt;
    this.#lapAt = now;
  }

  timed(onResult: BatchOptions["onResult"]): BatchOptions["onResult"] {
    if (onResult === undefined) return undefined;
    return async (result) => {
      const began = performance.now();
      await onResult(result);
      this.#waited.onResult += performance.now() - began;
    };
  }

  /** Call it before the run is erased. */
  async offer(runId: string): Promise<void> {
    try {
      await this.#sample.offer(() => this.#client.connection.runs.readProfile(runId));
    } catch (error) {
      this.#unread = messageOf(error);
    }
  }

  async report(): Promise<BatchProfile> {
    const batchMs = performance.now() - this.#startedAt;
    const totals = this.#addUp();
    const after =
      this.#before && totals.models.size > 0
        ? await this.#client.modelStatistics().catch(() => undefined)
        : undefined;
    const statistics = this.#before && after && difference(this.#before, after);
    const runs = this.#sample.offered;
    // Runs that an earlier call began, or a worker's wrong clock, stretch the span.
    const elapsedMs = Math.min(totals.spanMs, batchMs);
    const runsPerSample = runs / totals.runs;
    const tolerance = totals.partial ? Number.POSITIVE_INFINITY : runsPerSample === 1 ? 1.1 : 1.5;
    const models = Array.from(totals.models, ([model, sums]) =>
      modelUsage(model, sums, statistics, { runsPerSample, elapsedMs, tolerance }),
    );
    const notes = [
      this.#unread && `Some profiles could not be read. ${this.#unread}`,
      totals.partial && PARTIAL,
      totals.pausedMs > 0 &&
        `A run's waits and sleeps took ${duration(totals.pausedMs / totals.runs)} on average. They hold no worker, but a run that sleeps keeps its place in --window.`,
      models.length > 0 && statistics === undefined && NO_TRITON,
      ...Array.from(
        statistics?.failures ?? [],
        ([replica, why]) => `The statistics of ${replica} are missing. ${why}`,
      ),
      ...models.map(({ note }) => note),
    ];
    const figures = {
      runs,
      sampled: totals.runs,
      elapsedMs,
      submitter: mapValues(this.#waited, (waited) => waited / batchMs) as SubmitterUsage,
      ...totals.usage(elapsedMs > 0 ? runsPerSample / elapsedMs : 0),
      models: models.map(({ usage }) => usage),
      notes: notes.filter((note) => typeof note === "string"),
    };
    return { ...figures, bottleneck: findBottleneck(figures, this.#client.local === undefined) };
  }

  #addUp(): Totals {
    const totals = new Totals();
    for (const jobs of this.#sample.runs) {
      try {
        totals.add(jobs.map(decodeProfile));
      } catch (error) {
        this.#unread = messageOf(error);
      }
    }
    return totals;
  }
}

const MAX_RUNS = 256;
/** Runs with very long profiles get a smaller sample. */
const MAX_CHARACTERS = 32 * 2 ** 20;

/** A reservoir sample: every run is equally likely to be in it. Of a million runs it reads about 2,400. */
export class Sample {
  offered = 0;
  /** Each run's jobs, as they are stored. Nothing is decoded while the batch runs. */
  readonly runs: (readonly string[])[] = [];
  #capacity = MAX_RUNS;
  #characters = 0;

  async offer(read: () => Promise<readonly string[]>): Promise<void> {
    if (Math.random() * ++this.offered >= this.#capacity) return;
    const jobs = await read();
    if (jobs.length === 0) return;
    if (this.runs.length >= this.#capacity) this.#dropOne();
    this.runs.push(jobs);
    this.#characters += lengthOf(jobs);
    while (this.#characters > MAX_CHARACTERS && this.runs.length > 1) {
      this.#dropOne();
      this.#capacity = this.runs.length;
    }
  }

  #dropOne(): void {
    this.#characters -= lengthOf(this.runs.splice(Math.floor(Math.random() * this.runs.length), 1).flat());
  }
}

function lengthOf(jobs: readonly string[]): number {
  return jobs.reduce((sum, job) => sum + job.length, 0);
}

const COUNTERS = ["requests", "totalMs", "queueMs", "computeMs", "busyMs"] as const;

export interface Scale {
  /** The batch's runs for each sampled one. */
  readonly runsPerSample: number;
  readonly elapsedMs: number;
  /** The factor by which the server's count of requests may differ from ours before a note says so. */
  readonly tolerance: number;
}

/** What the servers did between two readings. */
export function difference(before: ServerStatistics, after: ServerStatistics): ServerStatistics {
  const failures = new Map([...before.failures, ...after.failures]);
  const models = after.models.flatMap((now) => {
    if (failures.has(now.replica)) return [];
    const then = before.models.find(
      ({ name, version, replica }) => name === now.name && version === now.version && replica === now.replica,
    );
    // A model that was loaded again counts from 0.
    if (then === undefined || then.requests > now.requests) return [now];
    return [{ ...now, ...Object.fromEntries(COUNTERS.map((name) => [name, now[name] - then[name]])) }];
  });
  return { models, failures };
}

export function modelUsage(
  model: string,
  ours: RequestSums,
  statistics: ServerStatistics | undefined,
  { runsPerSample, elapsedMs, tolerance }: Scale,
): { usage: ModelUsage; note?: string } {
  const theirs = (statistics?.models ?? []).filter(
    ({ name, version, requests }) => name === model && ours.versions.has(version) && requests > 0,
  );
  const seen = {
    model,
    batchSize: ours.rows / ours.listed,
    waitMs: ours.wait / ours.listed,
    requestMs: ours.duration / ours.listed,
    replicas: theirs.map(({ replica, requests, queueMs, computeMs, busyMs }) => ({
      replica,
      requests,
      queueMs: queueMs / requests,
      computeMs: computeMs / requests,
      busy: busyMs / elapsedMs,
    })),
  };
  const requests = sum(theirs, "requests");
  if (requests === 0) {
    const answered = statistics !== undefined && statistics.failures.size === 0;
    const note = `Triton counted no request for model "${model}". Is it the server that the workers call?`;
    return { usage: seen, note: answered ? note : undefined };
  }
  const usage = {
    ...seen,
    // A decoupled model may go on replying after the server has stopped its clock.
    wireMs: ours.streams ? undefined : Math.max(0, seen.requestMs - sum(theirs, "totalMs") / requests),
    queueMs: sum(theirs, "queueMs") / requests,
    computeMs: sum(theirs, "computeMs") / requests,
  };
  const sent = Math.round(ours.count * runsPerSample);
  const counts = `The server counted ${requests} requests for model "${model}", and this batch made about ${sent}`;
  if (requests > sent * tolerance + 1)
    return { usage, note: `${counts}: its figures include other clients' calls.` };
  if (sent > requests * tolerance + 1) return { usage, note: `${counts}: a replica's figures are missing.` };
  return { usage };
}

function sum(counters: readonly ModelCounters[], name: (typeof COUNTERS)[number]): number {
  return counters.reduce((total, each) => total + each[name], 0);
}
