/** Adds up sampled run profiles by lane, step and model. */

import { getOrCreate } from "../../core/util/objects.js";
import { type JobProfile, PROFILED_ITEMS, type StepProfile } from "../../engine/profile.js";
import { isAmongFirst } from "../../engine/task-id.js";
import { enclosingPaths, ownSpans } from "../../observe/step-tree.js";
import { isLeaf, NODE_KINDS } from "../../pipeline/graph.js";
import type { LaneUsage, StepUsage } from "./types.js";

/** After a job's record come its commit and BullMQ's call to finish it. If a job follows, a third queues that. */
const UNRECORDED_TRIPS = 2;

class LaneSums {
  readonly workers = new Set<string>();
  jobs = 0;
  queue = 0;
  duration = 0;
  backend = 0;
  unrecorded = 0;
  claim = 0;
  loop = 0;
}

class StepSums {
  readonly lane: string;
  model: string | undefined;
  calls = 0;
  duration = 0;
  own = 0;
  /** The sums below are over the calls that are listed. */
  listed = 0;
  blocking = 0;
  wait = 0;
  rows = 0;

  constructor(lane: string) {
    this.lane = lane;
  }
}

/** Sums over a model's requests. A call that was merged with others counts as its fraction of one request. */
export class RequestSums {
  readonly versions = new Set<string>();
  streams = false;
  listed = 0;
  /** The requests, including those of the calls that are not listed. */
  count = 0;
  wait = 0;
  duration = 0;
  rows = 0;
}

/** Adds up the profiles of some runs. */
export class Totals {
  runs = 0;
  /** Whether a map or a loop had more jobs than keep a profile. */
  partial = false;
  /** The sum of the waits and sleeps. */
  pausedMs = 0;
  readonly models = new Map<string, RequestSums>();
  readonly #lanes = new Map<string, LaneSums>();
  readonly #steps = new Map<string, StepSums>();
  #first = Number.POSITIVE_INFINITY;
  #last = 0;

  get spanMs(): number {
    return Math.max(0, this.#last - this.#first);
  }

  add(jobs: readonly JobProfile[]): void {
    this.runs++;
    for (const job of jobs) {
      this.#addJob(job, UNRECORDED_TRIPS + (job === jobs.at(-1) ? 0 : 1));
      this.#addSteps(job);
    }
  }

  /** `pace` turns a sum over these runs into a share of the batch's time. */
  usage(pace: number): { lanes: LaneUsage[]; steps: StepUsage[] } {
    const lanes = Array.from(this.#lanes, ([lane, sums]): LaneUsage => {
      const { jobs, duration, unrecorded } = sums;
      const inHand = this.partial ? undefined : ((duration + unrecorded) * pace) / sums.workers.size;
      return {
        lane,
        workers: sums.workers.size,
        jobsPerRun: jobs / this.runs,
        queueMs: sums.queue / jobs,
        slotMs: (duration + unrecorded) / jobs,
        backendMs: (sums.backend + unrecorded) / jobs,
        roundTripMs: sums.claim / jobs,
        inHand,
        // The loop is watched only during jobs, and a worker may often have none.
        loop: Math.min(1, sums.loop / duration || 0) * Math.min(1, inHand ?? 1),
      };
    });
    const steps = Array.from(this.#steps, ([step, sums]): StepUsage => {
      const { lane, model, calls, listed } = sums;
      const { duration, unrecorded, workers } = this.#lanes.get(lane) as LaneSums;
      return {
        step,
        lane,
        callsPerRun: calls / this.runs,
        durationMs: sums.duration / calls,
        blockingMs: sums.blocking / listed,
        ...(model !== undefined && { model, waitMs: sums.wait / listed, batchSize: sums.rows / listed }),
        share: sums.own / (duration + unrecorded) || 0,
        loop: Math.min(1, ((sums.blocking / listed) * calls * pace) / workers.size),
      };
    });
    return { lanes, steps };
  }

  #addJob(job: JobProfile, laterTrips: number): void {
    const sums = getOrCreate(this.#lanes, job.lane, () => new LaneSums());
    sums.workers.add(job.worker);
    sums.jobs++;
    sums.queue += job.startedAt - job.readyAt;
    sums.duration += job.durationMs;
    sums.backend += job.backendMs;
    sums.unrecorded += laterTrips * job.claimMs;
    sums.claim += job.claimMs;
    sums.loop += job.loopMs ?? 0;
    this.#first = Math.min(this.#first, job.startedAt);
    this.#last = Math.max(this.#last, job.startedAt + job.durationMs);
    if (typeof job.part === "number")
      this.partial ||= !isAmongFirst(
        { index: [...(job.index?.slice(0, -1) ?? []), job.part + 1] },
        PROFILED_ITEMS,
      );
    for (const { kind, durationMs } of job.steps)
      if (NODE_KINDS[kind] === "pause") this.pausedMs += durationMs;
  }

  #addSteps(job: JobProfile): void {
    for (const [step, own] of ownTimes(job)) {
      const sums = getOrCreate(this.#steps, step, () => new StepSums(job.lane));
      const listed = job.steps.filter((each) => each.step === step && isLeaf(each));
      const rest = job.unlisted.find((each) => each.step === step) ?? { count: 0, durationMs: 0 };
      sums.own += own;
      sums.listed += listed.length;
      sums.calls += listed.length + rest.count;
      sums.duration += rest.durationMs;
      for (const call of listed) {
        sums.model ??= call.model?.name;
        sums.duration += call.durationMs;
        sums.blocking += call.blockingMs;
        sums.wait += call.model?.waitMs ?? 0;
        sums.rows += call.model?.batchSize ?? 1;
        this.#addRequest(call, 1 + rest.count / listed.length);
      }
    }
  }

  #addRequest({ model, kind, inputs, durationMs }: StepProfile, standsFor: number): void {
    if (model === undefined) return;
    const { name, version, batchSize = 1, waitMs = 0 } = model;
    const rows = inputs[0]?.shape[0] ?? 1;
    // A call with no rows is answered without the server.
    if (rows === 0 && model.batchSize === undefined) return;
    const part = batchSize === 1 ? 1 : rows / batchSize;
    const sums = getOrCreate(this.models, name, () => new RequestSums());
    sums.versions.add(version);
    sums.streams ||= kind === "stream";
    sums.listed += part;
    sums.count += part * standsFor;
    sums.wait += part * waitMs;
    // The parts of a call that was split share its time.
    sums.duration += Math.min(1, part) * (durationMs - waitMs);
    sums.rows += part * batchSize;
  }
}

/** Divides a job's time among its steps. Those that overlap, as a map's items do, share each moment equally. */
export function ownTimes(job: JobProfile): Map<string, number> {
  const { unlisted, durationMs, backendMs } = job;
  const edges = ownSpans(job)
    .flatMap(({ of: { step }, startedAt, durationMs }) => [
      { step, time: startedAt, change: 1 },
      { step, time: startedAt + durationMs, change: -1 },
    ])
    .sort((a, b) => a.time - b.time);
  const own = new Map<string, number>();
  const add = (step: string, time: number): unknown => own.set(step, (own.get(step) ?? 0) + time);
  let [running, last, covered] = [0, 0, 0];
  // What a step that had always been running would have been given so far.
  let given = 0;
  for (const { step, time, change } of edges) {
    if (running > 0) {
      given += (time - last) / running;
      covered += time - last;
    }
    add(step, -change * given);
    running += change;
    last = time;
  }

  // The items past those that are listed ran in the time that is left.
  const rest = unlisted.filter(({ step, durationMs }) => own.has(step) && durationMs > 0);
  const inRest = rest.reduce((sum, each) => sum + each.durationMs, 0);
  const left = Math.min(inRest, Math.max(0, durationMs - backendMs - covered));
  for (const each of rest) add(each.step, (left * each.durationMs) / inRest);
  // A step's own time still holds those of its model calls that are not listed.
  for (const { step, durationMs } of rest) {
    const [caller = ""] = enclosingPaths(step);
    if (!own.has(caller)) continue;
    const moved = Math.min(durationMs, own.get(caller) as number);
    add(caller, -moved);
    add(step, moved);
  }
  return own;
}
