/** A snapshot of the worker registry, and the routing decisions that follow from it. */
import { sha256Hex } from "../core/util/hash.js";
import { type Manifest, pinsRuns } from "../plan/manifest.js";
import { lanesIn } from "../plan/plan.js";
import {
  type Connection,
  GONE_GRACE,
  type ServedPlan,
  type WorkerPlan,
  type WorkerRecord,
} from "./ports/backend.js";
import type { Route } from "./ports/run-store.js";
import type { RunSpec } from "./record.js";

/** Which workers serve which plans, builds and lanes, at one moment. */
export class Deployment {
  /** The plans of live workers, newest first. A revision is as old as its first worker, so a restart changes nothing. */
  readonly plans: readonly WorkerPlan[];
  readonly deliversWebhooks: boolean;
  /** Also those of workers that left within `GONE_GRACE`. */
  readonly #recent: readonly WorkerPlan[];
  #complete: WorkerPlan[] | undefined;

  static async read({ workers }: Pick<Connection, "workers">): Promise<Deployment> {
    return new Deployment(await workers.list());
  }

  constructor(workers: readonly WorkerRecord[]) {
    const live = workers.filter((worker) => worker.live);
    this.plans = live.flatMap(({ plans }) => plans).sort((a, b) => b.since - a.since);
    this.deliversWebhooks = live.some(({ webhooks }) => webhooks);
    this.#recent = workers.flatMap(({ plans }) => plans);
  }

  /** What a submit by name uses, if the pipeline has a live worker. */
  current(pipeline: string): WorkerPlan | undefined {
    return this.plans.find((plan) => plan.pipeline === pipeline);
  }

  serves(route: Route): boolean {
    return this.plans.some((plan) => isOn(plan, route));
  }

  /** Whether the route has had no worker for `GONE_GRACE`. A new build gets that long to start those of all its lanes. */
  isAbandoned(route: Route, now: number): boolean {
    const { fingerprint, build } = route;
    const isStarting = (plan: WorkerPlan): boolean =>
      plan.fingerprint === fingerprint && plan.build === build && now - plan.since < GONE_GRACE;
    return !this.#recent.some((plan) => isOn(plan, route) || isStarting(plan));
  }

  /** The newest build of a plan that could take a run from start to end. */
  newestComplete(fingerprint: string): WorkerPlan | undefined {
    this.#complete ??= completeAmong(this.plans);
    return this.#complete.find((plan) => plan.fingerprint === fingerprint);
  }

  /** Where a run would go if its own workers did not come back. It changes its plan only if it was submitted by name, or the current plan replaces its own. */
  destination({ pipeline, fingerprint, byName }: RunSpec): WorkerPlan | undefined {
    const current = this.current(pipeline);
    const mayChange = current !== undefined && (byName ?? current.replaces?.includes(fingerprint));
    return (
      (mayChange ? this.newestComplete(current.fingerprint) : undefined) ?? this.newestComplete(fingerprint)
    );
  }

  runsEndHook(route: Route): boolean {
    return this.plans.some((plan) => plan.hasEndHook && isOn(plan, route));
  }

  /** Where a run's onEnd should go: to `own` if it can, else to its plan's newest build that has one, else to any. */
  endHookRoute(pipeline: string, own: Route): Route | undefined {
    const able = this.plans.filter((plan) => plan.pipeline === pipeline && plan.hasEndHook);
    const samePlan = able.filter(({ fingerprint }) => fingerprint === own.fingerprint);
    const sameBuild = samePlan.filter(({ build }) => build === own.build);
    const [chosen] = [...sameBuild, ...samePlan, ...able];
    return (
      chosen && { fingerprint: chosen.fingerprint, lane: chosen.lanes[0] as string, build: chosen.build }
    );
  }

  /** The builds whose runs have no reason to move, as `FINGERPRINT` and `FINGERPRINT BUILD`. */
  settledBuilds(): string[] {
    const names = completeAmong(this.#recent).flatMap(({ fingerprint, build }) => [
      fingerprint,
      `${fingerprint} ${build}`,
    ]);
    return [...new Set(names)].sort();
  }
}

/** All of a worker's record that follows from the plan alone. */
export function describeServed({ manifest, build, lanes }: ServedPlan): Omit<WorkerPlan, "since"> {
  const { pipeline, fingerprint, hasEndHook, replaces } = manifest;
  // The paths in `sources` depend on the folder in which the worker was started.
  const digest = sha256Hex(JSON.stringify([build, { ...manifest, sources: undefined }])).slice(0, 16);
  return {
    pipeline,
    fingerprint,
    build,
    revision: `${fingerprint}.${digest}`,
    lanes,
    allLanes: lanesOf(manifest),
    pins: pinsRuns(manifest) === true,
    replaces,
    hasEndHook,
  };
}

export function lanesOf({ stages }: Manifest): string[] {
  return lanesIn(stages.unfused);
}

function isOn(plan: WorkerPlan, { fingerprint, lane, build = plan.build }: Route): boolean {
  return plan.fingerprint === fingerprint && plan.build === build && plan.lanes.includes(lane);
}

/** One for each revision whose every lane is served: by its own build, if it pins its runs. */
function completeAmong(plans: readonly WorkerPlan[]): WorkerPlan[] {
  const revisions = new Map(plans.map((plan) => [plan.revision, plan]));
  return [...revisions.values()].filter(({ fingerprint, build, pins, allLanes }) =>
    allLanes.every((lane) =>
      plans.some((plan) => isOn(plan, { fingerprint, lane, build: pins ? build : undefined })),
    ),
  );
}
