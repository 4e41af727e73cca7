/** A worker's entry point for each job: claims its task, supervises it, and shares the worker fairly between tasks. */
import { hasCode, TensorlaneError } from "../../core/errors.js";
import { after } from "../../core/util/async.js";
import { Lifetime } from "../../core/util/lifetime.js";
import { getOrCreate, quoteAll } from "../../core/util/objects.js";
import { hasChildren } from "../../plan/plan.js";
import { Interruption } from "../errors.js";
import type { LoadedPlan } from "../interpret/loaded-plan.js";
import { retryWhileUnavailable } from "../outage.js";
import type { Claim, Ticket } from "../ports/run-store.js";
import { JobRecorder } from "../profile-recorder.js";
import { pinnedBuild } from "../record.js";
import { enqueue, requeue, reroute } from "../run/lifecycle.js";
import { END_TASK, laneOf, placeOf } from "../task-id.js";
import { ClaimedTask, type TaskHost } from "./claimed-task.js";
import { limitInputs } from "./input-limit.js";
import { Isolation } from "./isolation.js";

/** A running task checks its lease this often, in case the notice of a cancellation was lost. */
const LEASE_CHECK_INTERVAL = 3000;
const REDELIVERY_DELAY = 1000;
const LONGEST_PROTECTION = 10 * 60_000;

/** Turns delivered jobs into claimed tasks, and stops those that lose their lease or pass their deadline. */
export class Processor {
  readonly #host: TaskHost;
  /** Not a `Map`, whose outgrown tables would keep ended tasks until a full garbage collection. */
  readonly #active: { readonly task: ClaimedTask; readonly claimedAt: number }[] = [];
  readonly #lifetime = new Lifetime();
  readonly #isolation: Isolation;
  /** Made on first use: workerd has no random numbers while a module loads. */
  #id: string | undefined;
  #claims = 0;
  #lastEndedAt = 0;

  constructor(
    host: Omit<TaskHost, "withRetry" | "stalls" | "itemShare" | "admitInput">,
    concurrency: number,
  ) {
    const policy = { lifetime: this.#lifetime, maxWait: Number.POSITIVE_INFINITY, onWait: host.onError };
    const { lockDuration } = host.connection;
    this.#host = {
      ...host,
      itemShare: new ItemShare(concurrency),
      admitInput: limitInputs(concurrency),
      withRetry: (call) => retryWhileUnavailable(call, policy),
      stalls:
        lockDuration === undefined
          ? undefined
          : new StallDetector(lockDuration, (warning) => this.#stalled(warning)),
    };
    this.#isolation = new Isolation({
      lifetime: this.#lifetime,
      lockDuration: lockDuration ?? 0,
      runningSince: () => this.#active.map(({ claimedAt }) => claimedAt),
      suspect: (lease, suspected) =>
        this.#host.withRetry(() => host.connection.runs.suspect(lease, suspected)),
    });
  }

  /** Whether the worker should leave jobs in their queues for now. */
  readonly isPaused = (): boolean => this.#isolation.isExclusive;

  /** How many of its tasks only pause in place, as for a backoff. */
  pausedTasks(): number {
    return this.#active.filter(({ task }) => task.lifetime.isAsleep).length;
  }

  /** When it last ran a task, by `performance.now()`. */
  busyUntil(): number {
    return this.#active.length > 0 ? performance.now() : this.#lastEndedAt;
  }

  /** Never rejects. Returns the milliseconds after which the job should be delivered again, if it should. */
  async process(plan: LoadedPlan, ticket: Ticket, redelivered: boolean): Promise<number | undefined> {
    const { connection, withRetry, onError, keepsProfiles, loopClock, harness } = this.#host;
    const claimId = `${(this.#id ??= crypto.randomUUID())} ${++this.#claims}`;
    const recorder = new JobRecorder(keepsProfiles, loopClock, connection.clock.now(), harness?.time);
    try {
      const claim = await recorder.waitForBackend(() =>
        withRetry(() => connection.runs.claim(ticket, claimId, plan.likelyKeys(ticket.task))),
      );
      if (claim === "busy") return REDELIVERY_DELAY;
      if (typeof claim === "number") return claim;
      if (claim === undefined) {
        // The task is recorded. If this job did that, its worker may have died before it queued what follows.
        if (redelivered) await withRetry(() => requeue(connection, ticket.runId));
        return undefined;
      }
      if (!canRun(plan, claim)) {
        await withRetry(() => connection.runs.release(claim.lease));
        await withRetry(() => reroute(connection, ticket));
        return undefined;
      }
      if (claim.opened.length === 0) return await this.#run(plan, claim, recorder);
      const ahead = this.#host.itemShare.goesAhead(claim, connection.clock.now());
      const queueing = withRetry(() => enqueue(connection, claim, claim.opened, ahead));
      queueing.catch(() => {});
      const delay = await this.#run(plan, claim, recorder);
      await queueing;
      return delay;
    } catch (error) {
      if (!(error instanceof Interruption)) onError(error as Error);
      return REDELIVERY_DELAY;
    }
  }

  async #run(plan: LoadedPlan, claim: Claim, recorder: JobRecorder): Promise<number | undefined> {
    const delay = this.#isolation.delayFor(claim);
    if (delay === undefined)
      return this.#isolation.run(claim, () =>
        this.#supervise(new ClaimedTask(plan, claim, this.#host, recorder)),
      );
    await this.#host.withRetry(() => this.#host.connection.runs.release(claim.lease));
    return delay;
  }

  checkLeases(runId: string): void {
    for (const { task } of this.#active) if (task.claim.spec.id === runId) void this.#checkLease(task);
  }

  /** Abandons every running task, for another worker to take. */
  interrupt(): void {
    const reason = new Interruption("shutdown", "The worker is shutting down.");
    this.#lifetime.abort(reason);
    this.#host.stalls?.stop();
    for (const { task } of this.#active) task.lifetime.abort(reason);
  }

  async #supervise(task: ClaimedTask): Promise<number | undefined> {
    const { now } = this.#host.connection.clock;
    let cancelCheck = (): void => {};
    const scheduleCheck = (): void => {
      const left = task.deadline - now();
      cancelCheck = after(left > 0 ? Math.min(LEASE_CHECK_INTERVAL, left) : LEASE_CHECK_INTERVAL, () => {
        if (now() < task.deadline) void this.#checkLease(task);
        else task.checkDeadline().catch((error: Error) => task.lifetime.abort(error));
        scheduleCheck();
      });
    };
    scheduleCheck();
    if (this.#lifetime.reason !== undefined) task.lifetime.abort(this.#lifetime.reason);
    const entry = { task, claimedAt: performance.now() };
    this.#active.push(entry);
    try {
      return await task.process();
    } finally {
      this.#active.splice(this.#active.indexOf(entry), 1);
      this.#lastEndedAt = performance.now();
      this.#host.itemShare.note(task.claim, this.#lastEndedAt - entry.claimedAt, now());
      cancelCheck();
    }
  }

  async #checkLease(task: ClaimedTask): Promise<void> {
    try {
      if (!(await this.#host.connection.runs.holds(task.claim.lease))) task.leaseLost();
    } catch (error) {
      if (!hasCode(error, "unavailable")) this.#host.onError(error as Error);
    }
  }

  /** A step that blocked once will block again, and two workers would then take its task from each other for ever. */
  #stalled(warning: Error): void {
    const { connection, onError } = this.#host;
    onError(warning);
    for (const { task, claimedAt } of this.#active) {
      const duration = Math.min(2 * Math.ceil(performance.now() - claimedAt), LONGEST_PROTECTION);
      connection.runs.protect(task.claim.lease, duration).catch(onError);
    }
  }
}

/** A job can reach the wrong worker if its run has moved, or was erased and its id taken by another. */
function canRun({ manifest, build }: LoadedPlan, claim: Claim): boolean {
  if (claim.lease.task === END_TASK) return manifest.hasEndHook;
  return claim.spec.fingerprint === manifest.fingerprint && (pinnedBuild(claim) ?? build) === build;
}

interface Credit {
  /** Milliseconds of one slot. */
  time: number;
  expiresAt: number;
}

/**
 * After its first 16, a map's items or a loop's rounds alternate with other runs' jobs, a few in each pass through the queue. A long
 * queue would starve the map. So the time that a worker spends on other jobs is credited to the lane's items, which
 * go ahead while the credit lasts: the two get about equal time.
 */
export class ItemShare {
  readonly #slots: number;
  readonly #credits = new Map<string, Credit>();

  constructor(slots: number) {
    this.#slots = slots;
  }

  /** Whether the items that this task opens go ahead. */
  goesAhead(claim: Claim, now: number): boolean {
    if (!isItem(claim)) return false;
    const { time, expiresAt } = this.#creditFor(claim);
    return time > 0 && now < expiresAt;
  }

  /** `duration` must not be rounded, or quick items would cost nothing. */
  note(claim: Claim, duration: number, now: number): void {
    if (!claim.spec.stages.some(hasChildren)) return;
    const credit = this.#creditFor(claim);
    if (isItem(claim)) {
      credit.time = Math.max(credit.time - duration, 0);
      return;
    }
    // Credit follows the queue's length, so that none is stored up to hold back a run that finds the queue short.
    const waited = Math.max(now - duration - claim.readyAt, 0);
    const kept = now < credit.expiresAt ? credit.time : 0;
    credit.time = Math.max(kept, Math.min(kept + duration, waited * this.#slots));
    credit.expiresAt = Math.max(credit.expiresAt, now + waited);
  }

  #creditFor({ spec, lease }: Claim): Credit {
    const key = `${spec.fingerprint} ${laneOf(spec, lease.task)} ${spec.priority}`;
    return getOrCreate(this.#credits, key, () => ({ time: 0, expiresAt: 0 }));
  }
}

function isItem({ spec, lease }: Claim): boolean {
  return lease.task.includes(".") && placeOf(spec, lease.task).index.length > 0;
}

/** Notices when the event loop was blocked for long enough to lose the jobs' locks, and says by which step. */
export class StallDetector {
  readonly #limit: number;
  readonly #onStall: (warning: TensorlaneError) => void;
  readonly #running = new Set<{ readonly step: string }>();
  readonly #timer: ReturnType<typeof setInterval>;
  #seenAt = performance.now();

  constructor(lockDuration: number, onStall: (warning: TensorlaneError) => void) {
    // A lock is renewed every quarter of its time, so it may have only three quarters left.
    this.#limit = lockDuration * 0.75;
    this.#onStall = onStall;
    this.#timer = setInterval(() => this.#check(), lockDuration / 8);
    this.#timer.unref();
  }

  /** Calls a step's function. */
  observe(step: string, run: () => unknown): unknown {
    this.#check();
    const entry = { step };
    let result: unknown;
    try {
      result = run();
    } finally {
      this.#check(step);
    }
    if (!(result instanceof Promise)) return result;
    this.#running.add(entry);
    return result.finally(() => {
      this.#check();
      this.#running.delete(entry);
    });
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  /** Once a step has awaited, there is no telling which of those in progress it was. */
  #check(culprit?: string): void {
    const now = performance.now();
    const blocked = now - this.#seenAt;
    this.#seenAt = now;
    if (blocked < this.#limit) return;
    const steps =
      culprit === undefined ? [...new Set(Array.from(this.#running, ({ step }) => step))] : [culprit];
    const where =
      steps.length === 0 ? "" : ` in ${steps.length === 1 ? "step" : "one of the steps"} ${quoteAll(steps)}`;
    const message = `The event loop was blocked for ${(blocked / 1000).toFixed(1)} s${where}, so this worker's stages may run again elsewhere. Move the work to a thread, or raise lockDuration.`;
    this.#onStall(
      new TensorlaneError("deadline_exceeded", message, { step: steps.length === 1 ? steps[0] : undefined }),
    );
  }
}
