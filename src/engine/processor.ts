import { hasCode } from "../errors.js";
import { after } from "../util/async.js";
import { ClaimedTask, type TaskHost } from "./claimed-task.js";
import { Isolation } from "./isolation.js";
import { deadlineError, requeue } from "./lifecycle.js";
import { Interruption, Lifetime } from "./lifetime.js";
import type { LoadedPlan } from "./loaded-plan.js";
import { throughOutage } from "./outage.js";
import type { Ticket } from "./ports/run-store.js";
import { JobRecorder } from "./profile/recorder.js";
import { StallWatch } from "./stall-watch.js";
import { END_TASK } from "./task.js";

/** A running task checks its lease this often, in case word of a cancellation was lost. */
const LEASE_CHECK_INTERVAL = 3000;
const REDELIVERY_DELAY = 1000;
/** After this many crashes, a task runs by itself. */
const SUSPECT_AFTER = 2;
const LONGEST_PROTECTION = 10 * 60_000;

/** Turns delivered jobs into claimed tasks, and stops those whose run no longer wants them. */
export class Processor {
  readonly #host: TaskHost;
  /** Not a `Map`, whose outgrown tables would keep ended tasks until a full garbage collection. */
  readonly #active: { readonly task: ClaimedTask; readonly claimedAt: number }[] = [];
  readonly #lifetime = new Lifetime();
  readonly #isolation = new Isolation();
  readonly #id = crypto.randomUUID();
  #deliveries = 0;

  constructor(host: Omit<TaskHost, "patiently" | "stalls">) {
    const policy = { lifetime: this.#lifetime, patience: Number.POSITIVE_INFINITY, onWait: host.onError };
    const { lockDuration } = host.connection;
    this.#host = {
      ...host,
      patiently: (call) => throughOutage(call, policy),
      stalls:
        lockDuration === undefined
          ? undefined
          : new StallWatch(lockDuration, (warning) => this.#stalled(warning)),
    };
  }

  /** Never rejects. Gives the milliseconds after which the job should be delivered again, if it should. */
  async process(plan: LoadedPlan, ticket: Ticket): Promise<number | undefined> {
    const { connection, patiently, onError } = this.#host;
    const delivery = `${this.#id} ${++this.#deliveries}`;
    let leave = await this.#isolation.join();
    const recorder = new JobRecorder(this.#host.keepsProfiles, this.#host.loopClock);
    try {
      const claim = await recorder.waitForBackend(() =>
        patiently(() => connection.runs.claim(ticket, delivery)),
      );
      if (claim === "busy") return REDELIVERY_DELAY;
      if (claim === undefined) {
        // The task was recorded, perhaps by a worker that died before it queued what follows.
        const record = await patiently(() => connection.runs.read(ticket.runId));
        if (record !== undefined) await patiently(() => requeue(connection, record.spec));
        return undefined;
      }
      if (ticket.task !== END_TASK && claim.spec.fingerprint !== plan.manifest.fingerprint) {
        // The job is left over from an erased run, whose id a run of another plan now has.
        await patiently(() => connection.runs.release(claim.lease));
        await patiently(() => requeue(connection, claim.spec));
        return undefined;
      }
      if (claim.crashes >= SUSPECT_AFTER) {
        const alone = this.#isolation.alone();
        leave();
        leave = await alone;
        if (!(await patiently(() => connection.runs.isolate(claim.lease)))) return undefined;
      }
      return await this.#supervise(new ClaimedTask(plan, claim, this.#host, recorder));
    } catch (error) {
      if (!(error instanceof Interruption)) onError(error as Error);
      return REDELIVERY_DELAY;
    } finally {
      leave();
    }
  }

  checkLeases(runId: string): void {
    for (const { task } of this.#active) if (task.claim.spec.id === runId) void this.#checkLease(task);
  }

  /** Abandons every task in hand, for another worker to take. */
  interrupt(): void {
    const reason = new Interruption("shutdown", "The worker is shutting down.");
    this.#lifetime.abort(reason);
    this.#host.stalls?.stop();
    for (const { task } of this.#active) task.lifetime.abort(reason);
  }

  async #supervise(task: ClaimedTask): Promise<number | undefined> {
    const { spec, lease } = task.claim;
    const deadline = lease.task === END_TASK ? Number.POSITIVE_INFINITY : spec.deadline;
    let cancelCheck = (): void => {};
    const scheduleCheck = (): void => {
      cancelCheck = after(Math.min(LEASE_CHECK_INTERVAL, deadline - Date.now()), () => {
        if (Date.now() >= deadline) return task.lifetime.abort(deadlineError(spec));
        void this.#checkLease(task);
        scheduleCheck();
      });
    };
    scheduleCheck();
    if (this.#lifetime.reason !== undefined) task.lifetime.abort(this.#lifetime.reason);
    const entry = { task, claimedAt: Date.now() };
    this.#active.push(entry);
    try {
      return await task.process();
    } finally {
      this.#active.splice(this.#active.indexOf(entry), 1);
      cancelCheck();
    }
  }

  async #checkLease(task: ClaimedTask): Promise<void> {
    try {
      if (!(await this.#host.connection.runs.holds(task.claim.lease))) task.lapse();
    } catch (error) {
      if (!hasCode(error, "unavailable")) this.#host.onError(error as Error);
    }
  }

  /** A step that blocked once will block again, and two workers would then take its task from each other for ever. */
  #stalled(warning: Error): void {
    const { connection, onError } = this.#host;
    onError(warning);
    for (const { task, claimedAt } of this.#active) {
      const duration = Math.min(2 * (Date.now() - claimedAt), LONGEST_PROTECTION);
      connection.runs.protect(task.claim.lease, duration).catch(onError);
    }
  }
}
