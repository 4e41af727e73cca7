import Queue from "yocto-queue";
import { getOrCreate } from "../../core/util/objects.js";
import { REAL_TIME, type Time } from "../../core/util/time.js";
import type {
  AnyQueue,
  ConsumeOptions,
  Job,
  JobConsumer,
  JobCounts,
  JobHandler,
  JobQueue,
} from "../../engine/ports/backend.js";
import type { Ticket } from "../../engine/ports/run-store.js";
import { isStageTask, parseStageTask } from "../../engine/task-id.js";
import type { LaneLimits, Priority } from "../../pipeline/options.js";
import { jobId, queueName } from "../queues.js";

const PAUSE_POLL = 50;

interface LaneConsumer extends ConsumeOptions {
  readonly handler: JobHandler;
  readonly inProgress: Set<Promise<void>>;
  onlyPinned?: true;
}

interface Lane {
  /** Most urgent first: live before batch, and runs in progress before new ones. */
  readonly waiting: readonly Queue<Job>[];
  /** By build: jobs that a consumer of another build dequeued and could not take. */
  readonly pinned: Map<string | undefined, Queue<Job>>;
  readonly consumers: Set<LaneConsumer>;
  running: number;
  gate: Gate;
}

/** The limits of a lane, which the lanes of its pipeline's callers share. */
interface Gate {
  readonly lanes: Set<Lane>;
  limits: LaneLimits;
  running: number;
  /** The current period of the rate limit. */
  period: { readonly endsAt: number; started: number; cancelWake?: () => void };
}

export interface QueueOptions {
  /** The ids of the jobs in all queues that serve one store. A job in two of them would run twice. */
  readonly queued?: Set<string>;
  /** `add` calls and awaits it when it has put jobs in an empty queue. */
  readonly onBusy?: () => Promise<void>;
  /** A job whose task was closed just before it came is not delayed, since nothing would clear its timer. */
  readonly isCurrent?: (ticket: Ticket) => boolean;
  readonly time?: Time;
}

export class MemoryJobQueue implements JobQueue {
  readonly #lanes = new Map<string, Lane>();
  /** Every job that is waiting, running or delayed, with the time at which it was added. */
  readonly #known = new Map<string, number>();
  readonly #delayed = new Map<
    string,
    { readonly job: Job; readonly dueAt: number; readonly cancel: () => void }
  >();
  readonly #redelivered = new WeakSet<Job>();
  readonly #queued: Set<string>;
  readonly #onBusy: QueueOptions["onBusy"];
  readonly #isCurrent: QueueOptions["isCurrent"];
  readonly #time: Time;
  #onIdle: { readonly until: number | undefined; readonly resolve: () => void }[] = [];

  constructor({ queued = new Set(), onBusy, isCurrent, time = REAL_TIME }: QueueOptions = {}) {
    this.#isCurrent = isCurrent;
    this.#time = time;
    this.#queued = queued;
    this.#onBusy = onBusy;
  }

  async add(jobs: readonly Job[]): Promise<void> {
    const wasIdle = this.#known.size === 0;
    for (const job of jobs) {
      const id = jobId(job);
      if (this.#known.has(id) || this.#queued.has(id)) continue;
      this.#queued.add(id);
      this.#known.set(id, Math.max(this.#time.now(), job.notBefore ?? 0));
      if (job.notBefore === undefined) this.#enqueue(job);
      else this.#delay(job, job.notBefore - this.#time.now());
    }
    if (wasIdle && this.#onBusy) await this.#onBusy();
  }

  /** Here a queue never outlives its worker, which drops a job that is out of date. Only a delayed one would linger. */
  async remove(jobs: readonly Job[]): Promise<void> {
    for (const id of jobs.map(jobId)) {
      // It may be in the queue of a request that was stopped, which will never remove it.
      this.#queued.delete(id);
      const delayed = this.#delayed.get(id);
      if (delayed === undefined) continue;
      delayed.cancel();
      this.#delayed.delete(id);
      this.#remove(delayed.job);
    }
  }

  async stateOf(job: Job): Promise<"queued" | "absent"> {
    return this.#known.has(jobId(job)) ? "queued" : "absent";
  }

  async count(queue: AnyQueue): Promise<JobCounts> {
    const name = queueName(queue);
    const delayed = [...this.#delayed.values()].filter(({ job }) => queueName(job.queue) === name).length;
    const { waiting, running: active } = this.#lane(queue);
    const now = this.#time.now();
    const ages = waiting.map((jobs) => {
      const first = jobs.peek();
      return first === undefined ? 0 : Math.max(now - (this.#known.get(jobId(first)) ?? now), 0);
    });
    const [liveAgeMs, batchAgeMs] = [Math.max(...ages.slice(0, 2)), Math.max(...ages.slice(2))];
    return { ...this.waiting(queue), delayed, active, liveAgeMs, batchAgeMs };
  }

  waiting(queue: AnyQueue): Record<Priority, number> {
    const { waiting } = this.#lane(queue);
    const size = (from: number): number => (waiting[from]?.size ?? 0) + (waiting[from + 1]?.size ?? 0);
    return { live: size(0), batch: size(2) };
  }

  async consume(queue: AnyQueue, options: ConsumeOptions, handler: JobHandler): Promise<JobConsumer> {
    const lane = this.#lane(queue);
    const consumer: LaneConsumer = { ...options, handler, inProgress: new Set() };
    if (options.limitsOf !== undefined) lane.gate = this.#lane(options.limitsOf).gate;
    lane.gate.lanes.add(lane);
    lane.gate.limits = options.limits ?? {};
    lane.consumers.add(consumer);
    this.#deliver(lane);
    return {
      takeOnlyPinned() {
        consumer.onlyPinned = true;
      },
      async stop() {
        lane.consumers.delete(consumer);
        const { lanes, period } = lane.gate;
        if (lane.consumers.size === 0) lanes.delete(lane);
        if (lanes.size === 0) {
          period.cancelWake?.();
          period.cancelWake = undefined;
        }
        await Promise.all(consumer.inProgress);
      },
    };
  }

  /** Resolves once there is no job left. With `until`, it leaves out waits, sleeps, timeouts and what is due later. */
  async idle(until?: number): Promise<void> {
    if (!this.#isIdle(until)) await new Promise<void>((resolve) => this.#onIdle.push({ until, resolve }));
  }

  get hasSleepers(): boolean {
    return this.#delayed.size > 0;
  }

  get running(): number {
    let count = 0;
    for (const { running } of this.#lanes.values()) count += running;
    return count;
  }

  #isIdle(until: number | undefined): boolean {
    if (this.#known.size > this.#delayed.size) return false;
    for (const { job, dueAt } of this.#delayed.values())
      if (until === undefined || (dueAt <= until && !isTimer(job))) return false;
    return true;
  }

  #notifyIdle(): void {
    if (this.#onIdle.length === 0) return;
    for (const waiter of this.#onIdle.splice(0))
      if (this.#isIdle(waiter.until)) waiter.resolve();
      else this.#onIdle.push(waiter);
  }

  #delay(job: Job, asked: number): void {
    const delay = this.#isCurrent?.(job.ticket) === false ? 0 : asked;
    this.#delayed.set(jobId(job), {
      job,
      dueAt: this.#time.now() + delay,
      cancel: this.#time.after(delay, () => this.#promote(job)),
    });
  }

  /** Ends the wait of a run's delayed jobs, or of all, and with it the timers that would keep the process alive. */
  promoteDelayed(runId?: string): void {
    for (const { job } of this.#delayed.values())
      if ((runId ?? job.ticket.runId) === job.ticket.runId) this.#promote(job);
  }

  #promote(job: Job): void {
    this.#delayed.get(jobId(job))?.cancel();
    this.#delayed.delete(jobId(job));
    this.#enqueue(job);
  }

  #lane(queue: AnyQueue): Lane {
    const name = queueName(queue);
    let lane = this.#lanes.get(name);
    if (lane === undefined) {
      lane = {
        waiting: Array.from({ length: 4 }, () => new Queue<Job>()),
        pinned: new Map(),
        consumers: new Set(),
        running: 0,
        gate: { lanes: new Set(), limits: {}, running: 0, period: { endsAt: 0, started: 0 } },
      };
      this.#lanes.set(name, lane);
    }
    return lane;
  }

  #enqueue(job: Job): void {
    const lane = this.#lane(job.queue);
    lane.waiting[(job.priority === "live" ? 0 : 2) + (job.continues ? 0 : 1)]?.enqueue(job);
    this.#deliver(lane);
  }

  #deliverAll({ lanes }: Gate): void {
    for (const lane of lanes) this.#deliver(lane);
  }

  #deliver(lane: Lane): void {
    for (const consumer of lane.consumers) {
      while (consumer.inProgress.size < consumer.concurrency) {
        const job = this.#next(lane, consumer);
        if (job === undefined) break;
        const { gate } = lane;
        lane.running++;
        gate.running++;
        gate.period.started++;
        const work: Promise<void> = consumer
          .handler(job.ticket, this.#redelivered.delete(job))
          .then((delay) => {
            consumer.inProgress.delete(work);
            lane.running--;
            gate.running--;
            if (delay === undefined) this.#remove(job);
            else {
              this.#redelivered.add(job);
              this.#delay(job, delay);
              this.#notifyIdle();
            }
            // The lanes that share a gate take turns.
            if (gate.lanes.size > 1 && gate.lanes.delete(lane)) gate.lanes.add(lane);
            this.#deliverAll(gate);
          });
        consumer.inProgress.add(work);
      }
    }
  }

  #next(lane: Lane, { build, isPaused, onlyPinned }: LaneConsumer): Job | undefined {
    if (isPaused?.()) return void this.#time.after(PAUSE_POLL, () => this.#deliver(lane));
    for (;;) {
      const own = lane.pinned.get(build);
      const shared = onlyPinned ? undefined : lane.waiting.find(({ size }) => size > 0);
      const isOutranked = own?.peek()?.priority === "batch" && shared?.peek()?.priority === "live";
      const queue = own?.size && !isOutranked ? own : shared;
      const job = queue && this.#hasRoom(lane.gate) ? queue.dequeue() : undefined;
      if (job?.build === undefined || job.build === build) return job;
      getOrCreate(lane.pinned, job.build, () => new Queue<Job>()).enqueue(job);
      queueMicrotask(() => this.#deliver(lane));
    }
  }

  #hasRoom(gate: Gate): boolean {
    const { concurrency = Number.POSITIVE_INFINITY, rate } = gate.limits;
    if (gate.running >= concurrency) return false;
    if (rate === undefined) return true;
    const now = this.#time.now();
    if (now >= gate.period.endsAt) gate.period = { endsAt: now + rate.per, started: 0 };
    const { period } = gate;
    if (period.started < rate.max) return true;
    period.cancelWake ??= this.#time.after(period.endsAt - now, () => {
      period.cancelWake = undefined;
      this.#deliverAll(gate);
    });
    return false;
  }

  #remove(job: Job): void {
    const id = jobId(job);
    this.#known.delete(id);
    this.#queued.delete(id);
    this.#notifyIdle();
  }
}

/** Whether it ends a wait or a sleep, or is a node's timeout. */
function isTimer({ ticket: { task }, notBefore }: Job): boolean {
  return notBefore !== undefined && isStageTask(task) && parseStageTask(task).part !== "whole";
}
