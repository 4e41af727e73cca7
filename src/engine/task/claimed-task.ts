/** One task, from its claim to its commit. */
import { hasCode, messageOf, TensorlaneError, toTensorlaneError } from "../../core/errors.js";
import { backoffDelay } from "../../core/util/async.js";
import { sizeOf } from "../../core/util/bytes.js";
import { Lifetime } from "../../core/util/lifetime.js";
import { clone } from "../../core/value/copy.js";
import type { EndContext, Outcome } from "../../pipeline/context.js";
import type { Priority } from "../../pipeline/options.js";
import { hasChildren } from "../../plan/plan.js";
import { Interruption } from "../errors.js";
import { decodeEnding, type Ending, outcomeOf } from "../events.js";
import { wakeTime } from "../interpret/frames.js";
import type { LoadedPlan } from "../interpret/loaded-plan.js";
import { runTask, type TaskResult } from "../interpret/stage.js";
import type { StepHost, TaskContext } from "../interpret/step.js";
import { retryWhileUnavailable } from "../outage.js";
import type { Connection } from "../ports/backend.js";
import { type Claim, INPUT_KEY, type TaskChanges, type TaskReport } from "../ports/run-store.js";
import { encodeProfile, isProfiled, type JobProfile } from "../profile.js";
import { type JobRecorder, type LoopClock, readyTime } from "../profile-recorder.js";
import { deadlineOf, type ModelVersion, RESOURCE_PREFIX, type RunSpec } from "../record.js";
import { applyChanges, closingCommit, deadlineError, endOf, requeue } from "../run/lifecycle.js";
import { END_TASK, FIRST_TASK, laneOf, parseStageTask, placeOf, type TaskPlace } from "../task-id.js";
import { JobSpan } from "../tracing.js";
import { EventWriter } from "./event-writer.js";
import { MAX_LONE_CRASHES } from "./isolation.js";
import type { ItemShare } from "./processor.js";
import type { ResourcePool } from "./resources.js";

const FIRST_PARK = 1000;
const LONGEST_PARK = 15_000;
const END_HOOK_ATTEMPTS = 5;
const END_HOOK_BACKOFF = 250;
/** The run's deadline does not apply to onEnd, so this keeps a stuck hook from holding a worker's slot for ever. */
const END_HOOK_TIMEOUT = 5 * 60_000;
const NO_RESOURCES: TaskContext["resources"] = new Map();

interface Closed {
  readonly job: JobProfile;
  readonly outcome: "done" | "failed";
  readonly report: TaskReport;
}

/** What all the tasks of a worker share. */
export interface TaskHost extends StepHost {
  readonly connection: Connection;
  readonly resources: ResourcePool;
  readonly maxLogBytes: number;
  /** Its name in profiles. */
  readonly worker: string;
  readonly keepsProfiles: boolean;
  readonly loopClock: LoopClock | undefined;
  readonly onError: (error: Error) => void;
  readonly itemShare: ItemShare;
  /** Waits until the worker has room for a large input. Resolves with a function that releases it. */
  readonly admitInput: (bytes: number, priority: Priority, signal: AbortSignal) => Promise<() => void>;
  /** Repeats a call to the backend for as long as it is down and the worker is up. */
  readonly withRetry: <T>(call: () => Promise<T>) => Promise<T>;
}

/** One claim of one task: does the work, then records it, ends the run, or releases the task. */
export class ClaimedTask implements TaskContext {
  readonly claim: Claim;
  readonly host: TaskHost;
  readonly spec: RunSpec;
  readonly crashes: number;
  readonly submittedAt: number;
  readonly events: EventWriter;
  readonly recorder: JobRecorder;
  /** Abort it with an `Interruption`, or with the error that should fail the run. */
  readonly lifetime: Lifetime;
  readonly models = new Map<string, ModelVersion>();
  readonly failedTries: Map<string, number>;
  hasProgressed = false;
  /** The run's deadline, as last read. Other tasks move the default one on. */
  deadline: number;
  /** These two are set before the first step runs. */
  stage = "";
  resources = NO_RESOURCES;
  readonly #plan: LoadedPlan;
  readonly #place: TaskPlace;
  readonly #tracing: JobSpan;

  constructor(plan: LoadedPlan, claim: Claim, host: TaskHost, recorder: JobRecorder) {
    const { runs, clock, observer } = host.connection;
    const { spec } = claim;
    this.claim = claim;
    this.host = host;
    this.lifetime = new Lifetime(host.harness?.time);
    this.spec = spec;
    this.crashes = claim.crashes;
    this.submittedAt = (spec.submittedAt ?? spec.createdAt) + Date.now() - clock.now();
    this.recorder = recorder;
    this.failedTries = new Map(
      claim.memo === undefined ? undefined : (JSON.parse(claim.memo) as [string, number][]),
    );
    this.deadline =
      claim.lease.task === END_TASK ? Number.POSITIVE_INFINITY : deadlineOf(spec, claim.progressAt);
    this.#plan = plan;
    this.#place = placeOf(spec, claim.lease.task);
    this.#tracing = new JobSpan(claim, runs, clock.now());
    recorder.observe = observer && ((observation) => observer(spec, observation));
    this.events = new EventWriter({
      logBytes: claim.logBytes,
      maxLogBytes: host.maxLogBytes,
      now: clock.now,
      append: async (serial, log) => {
        const append = (): Promise<number | undefined> => runs.append(claim.lease, serial, log);
        try {
          const logBytes = await host.withRetry(append);
          if (logBytes === undefined) this.leaseLost();
          return logBytes;
        } catch (error) {
          // Continuing would leave a hole in the log.
          this.lifetime.abort(error as Error);
          return undefined;
        }
      },
    });
  }

  /** Returns the milliseconds after which the task should be delivered again, if it should. */
  process(): Promise<number | undefined> {
    return this.#tracing.run(() => this.#process());
  }

  async #process(): Promise<number | undefined> {
    try {
      await (this.claim.lease.task === END_TASK ? this.#processEndHook() : this.#processStage());
      return undefined;
    } catch (error) {
      if (!(error instanceof Interruption)) throw error;
      this.#tracing.stopped(error);
      return await this.#release(error);
    }
  }

  leaseLost(): void {
    this.lifetime.abort(
      new Interruption("lapsed", "The run has ended, or another worker has taken this stage over."),
    );
  }

  get traced(): boolean {
    return this.#tracing.recording;
  }

  takeInput(): Uint8Array | undefined {
    const { input } = this.claim;
    this.claim.input = undefined;
    return input;
  }

  async load(keys: readonly string[]): Promise<(Uint8Array | undefined)[]> {
    const { connection, withRetry } = this.host;
    const { loaded } = this.claim;
    const values = keys.every((key) => loaded?.has(key))
      ? keys.map((key) => loaded?.get(key))
      : await this.recorder.waitForBackend(() => withRetry(() => connection.runs.load(this.spec.id, keys)));
    this.recorder.bytesIn += sizeOf(values.filter((bytes) => bytes !== undefined));
    return values;
  }

  async dueTimes(tasks: readonly string[]): Promise<(number | undefined)[]> {
    const { connection, withRetry } = this.host;
    const open = await this.recorder.waitForBackend(() =>
      withRetry(() => connection.runs.tickets(this.spec.id, tasks)),
    );
    return tasks.map((id) => open.find(({ task }) => task === id)?.timer?.until);
  }

  /** Call it once `deadline` has passed. Throws, unless the run has made progress meanwhile. */
  async checkDeadline(): Promise<void> {
    const { spec, host } = this;
    if (spec.sliding && spec.stages.length > 1) {
      const record = await host.withRetry(() => host.connection.runs.read(spec.id));
      this.deadline = deadlineOf(spec, record?.progressAt);
    }
    if (this.#isOverdue()) throw deadlineError(spec);
  }

  /** The deadline wakes a sleep early, by the store's clock, which this one may trail. */
  #isOverdue(): boolean {
    return Math.max(this.host.connection.clock.now(), this.claim.readyAt) >= this.deadline;
  }

  /** Runs the stage, commits its values or ends the run, and queues the tasks that follow. */
  async #processStage(): Promise<void> {
    const { spec, lease } = this.claim;
    const { connection, withRetry } = this.host;
    const { runs, clock } = connection;
    // Its submitter may have known another build, one with no onEnd.
    const hasEndHook = spec.hasEndHook || this.#plan.manifest.hasEndHook;
    let ending: Ending | undefined;
    let closed: Closed;
    let record: () => Promise<TaskChanges | undefined>;
    try {
      const result = await this.#runStage();
      if ("values" in result) this.recorder.bytesOut = sizeOf([...result.values.values()]);
      closed = await this.#close("done");
      const { report } = closed;
      if (clock.now() >= this.deadline) await this.checkDeadline();
      if ("output" in result) {
        ending = { status: "succeeded", output: result.output };
        const end = endOf(spec, hasEndHook, ending, clock.now(), report);
        record = () => runs.end(spec.id, end, lease);
      } else {
        const commit = {
          values: this.#tracing.withRootSpan(result.values),
          advance: result.advance,
          ...report,
        };
        record = () => runs.commit(lease, commit);
      }
    } catch (thrown) {
      if (thrown instanceof Interruption) throw thrown;
      const error = toTensorlaneError(thrown, "step_failed");
      this.#tracing.stopped(error);
      ending = { status: error.code === "cancelled" ? "cancelled" : "failed", error };
      closed = await this.#close("failed");
      const end = endOf(spec, hasEndHook, ending, clock.now(), closed.report);
      record = () => runs.end(spec.id, end, lease);
    }
    // Not before: a job whose steps are done can still fail, by its output or its deadline.
    this.recorder.observe?.({ type: "job.ended", job: closed.job, outcome: closed.outcome });
    const changes = await withRetry(record);
    if (ending !== undefined && changes !== undefined)
      this.recorder.observe?.({ type: "run.ended", ending, durationMs: clock.now() - spec.createdAt });
    const { build = this.#plan.build } = this.claim;
    const ahead = this.host.itemShare.goesAhead(this.claim, clock.now());
    // A refusal may mean that the write succeeded and only its reply was lost.
    if (changes === undefined) await withRetry(() => requeue(connection, spec.id));
    else if (changes.opened.length + changes.closed.length > 0)
      await withRetry(() => applyChanges(connection, { spec, build }, changes, ahead));
  }

  async #close(outcome: Closed["outcome"]): Promise<Closed> {
    const { crashes, lease } = this.claim;
    const { worker, keepsProfiles } = this.host;
    const log = await this.recorder.waitForBackend(() => this.events.close());
    const { stage, part, index, startsRepeat } = this.#place;
    const job = this.recorder.close({
      stage: stage?.name ?? "",
      task: lease.task,
      part: startsRepeat ? index.at(-1) : part === "whole" ? undefined : part,
      index: index.length > 0 ? index : undefined,
      lane: stage?.lane ?? "",
      worker,
      attempt: crashes + 1,
      readyAt: readyTime(this.claim),
    });
    this.#tracing.traceDurable(job);
    const isKept = keepsProfiles && (isProfiled(job) || outcome === "failed");
    const profile = isKept ? encodeProfile(job) : undefined;
    const build = this.claim.build === undefined ? this.#plan.build : undefined;
    return { job, outcome, report: { log, models: [...this.models.values()], profile, build } };
  }

  #checkCrashes(what: string): void {
    const { crashes, loneCrashes } = this.claim;
    if (loneCrashes < MAX_LONE_CRASHES) return;
    throw new TensorlaneError(
      "worker_crashed",
      `${what} lost its worker ${crashes} times, ${loneCrashes} of them as the only suspect there, and is given up.`,
    );
  }

  async #runStage(): Promise<TaskResult> {
    const { spec, lease, crashes, parked, memo, logBytes } = this.claim;
    const { outageWait } = this.host;
    const plan = this.#plan.planFor(spec);
    const id = parseStageTask(lease.task);
    const { stage, index, startsRepeat } = this.#place;
    const name = stage?.name ?? "";
    const { events, recorder } = this;
    this.stage = name;
    if (this.claim.inputError !== undefined) throw this.claim.inputError;
    recorder.bytesIn = this.claim.input?.length ?? 0;

    if (this.#isOverdue()) await this.checkDeadline();
    // A live run that has waited as its error asked is likely to succeed now, and its caller is watching.
    if (parked && (spec.priority === "batch" || memo === undefined)) events.withhold();
    // A retry may begin with several stages at once.
    if (logBytes === 0 && lease.task === FIRST_TASK) events.write({ type: "run.started" });
    else if (logBytes === 0) events.startedOnce();
    this.#checkCrashes(`Stage "${name}"`);
    if (crashes > 0 && !parked)
      recorder.observe?.({ type: "job.retried", stage: name, attempt: crashes + 1 });
    // A stage with children logs only as it commits, since `stage.retried` would supersede their events.
    const runsSteps = startsRepeat || stage === undefined || !hasChildren(stage);
    if (lease.epoch > 1 && runsSteps) {
      const position = index.length > 0 ? { index } : {};
      events.write({ type: "stage.retried", stage: name, attempt: crashes + 1, ...position });
    }
    return this.lifetime.run(async (lifetime) => {
      this.resources = await retryWhileUnavailable(() => this.#loadResources(), {
        lifetime,
        maxWait: spec.priority === "batch" ? "park" : outageWait,
        onWait(error) {
          events.waiting(error.toJSON().message, undefined);
          recorder.observe?.({ type: "outage" });
        },
      });
      if (!runsSteps) events.keepForCommit();
      const { largeInputBytes } = this.claim;
      if (largeInputBytes === undefined) return runTask(plan, id, this, lifetime);
      const release = await this.host.admitInput(largeInputBytes, spec.priority, lifetime.signal);
      try {
        [this.claim.input] = await this.load([INPUT_KEY]);
        // The run has ended since, and its values are freed.
        if (this.claim.input === undefined) this.leaseLost();
        lifetime.signal.throwIfAborted();
        return await runTask(plan, id, this, lifetime);
      } finally {
        release();
      }
    });
  }

  /** A batch's run records which versions of its resources it read, for its line. A live run asks for none. */
  #loadResources(): ReturnType<ResourcePool["for"]> {
    const { resources } = this.host;
    const job = { runId: this.spec.id, submittedAt: this.submittedAt };
    if (this.spec.priority !== "batch") return resources.tracked(this.#plan.graph, job);
    return resources.tracked(this.#plan.graph, job, (name, version) => {
      this.models.set(`${RESOURCE_PREFIX}${name}/${version}`, [RESOURCE_PREFIX + name, version]);
    });
  }

  async #processEndHook(): Promise<void> {
    const { spec, lease } = this.claim;
    const { connection, withRetry, onError } = this.host;
    const last = (await withRetry(() => connection.runs.readEnd(spec.id)))?.last;
    if (last === undefined) return;
    const ending = decodeEnding(last);
    try {
      this.#checkCrashes(`onEnd of run ${spec.id}`);
      await this.#runEndHook(outcomeOf(ending));
    } catch (error) {
      if (error instanceof Interruption) throw error;
      this.#tracing.stopped(error);
      onError(toTensorlaneError(error, "step_failed"));
    }
    await withRetry(() => connection.runs.commit(lease, closingCommit(spec, ending.status)));
  }

  /** Runs a pipeline's `onEnd`. An outage releases the task until later; any other failure is retried a few times, then thrown. */
  async #runEndHook(outcome: Outcome): Promise<void> {
    const { spec, crashes, lifetime, submittedAt } = this;
    const { graph } = this.#plan;
    for (let tries = 1; ; tries++) {
      try {
        await lifetime.runWithin(END_HOOK_TIMEOUT, "onEnd", async ({ signal }) => {
          // The run may have ended because a resource failed. That stops only a hook that uses resources.
          const made = await this.host.resources
            .tracked(graph, { runId: spec.id, submittedAt })
            .catch((error: Error) => error);
          const context: EndContext = {
            signal,
            runId: spec.id,
            attempt: crashes + tries,
            idempotencyKey: `${spec.id}/$end`,
            labels: spec.labels,
            get resources() {
              if (made instanceof Error) throw made;
              return made.get(graph);
            },
          };
          return graph.onEnd?.(clone(outcome).value as Outcome, context);
        });
        return;
      } catch (error) {
        if (!lifetime.active) throw error;
        if (hasCode(error, "unavailable")) throw new Interruption("outage", error.toJSON().message);
        if (tries >= END_HOOK_ATTEMPTS) {
          const message = `onEnd of run ${spec.id} failed ${END_HOOK_ATTEMPTS} times, and is given up: ${messageOf(error)}`;
          throw new TensorlaneError("step_failed", message, { cause: error });
        }
        await lifetime.sleep(backoffDelay(tries, END_HOOK_BACKOFF));
      }
    }
  }

  async #release({ kind, message, retryAfter }: Interruption): Promise<number | undefined> {
    const { spec, lease, crashes } = this.claim;
    if (kind === "lapsed") {
      await this.events.close();
      return undefined;
    }
    await this.events.flush();
    if (kind === "crash") return 0;
    const { runs, clock } = this.host.connection;
    const deferral =
      retryAfter === undefined
        ? undefined
        : {
            notBefore: wakeTime(spec, clock.now() + retryAfter),
            memo: JSON.stringify([...this.failedTries]),
          };
    await this.host.withRetry(() => runs.release(lease, kind === "outage" ? message : undefined, deferral));
    if (kind === "shutdown") return 0;
    this.recorder.observe?.({ type: "job.parked", lane: laneOf(spec, lease.task) });
    if (deferral !== undefined) return Math.max(deferral.notBefore - clock.now(), 0);
    const pause = backoffDelay(lease.epoch - crashes, FIRST_PARK, LONGEST_PARK);
    const untilDeadline = this.deadline - clock.now();
    return untilDeadline > 0 ? Math.min(pause, untilDeadline) : pause;
  }
}
