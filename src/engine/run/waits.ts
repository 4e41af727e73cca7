/** Lists a run's open waits, and answers them. Any process may, with or without the pipeline's code. */
import { type ErrorInfo, TensorlaneError } from "../../core/errors.js";
import { backoffDelay, sleep } from "../../core/util/async.js";
import { checkOptionNames } from "../../core/util/option-names.js";
import type { AllowList } from "../../core/value/allow-list.js";
import { decodeValue, encodeValue } from "../../core/value/codec.js";
import { isWaitKey } from "../../pipeline/settings.js";
import type { JsonSchema } from "../../plan/input-schema.js";
import type { Manifest } from "../../plan/manifest.js";
import { Deployment } from "../deployment.js";
import type { Connection } from "../ports/backend.js";
import {
  type Answer,
  fitsQuery,
  MAX_EARLY_ANSWERS,
  type OpenTicket,
  type Timer,
} from "../ports/run-store.js";
import { hasEnded, type ListPosition, type RunRecord } from "../record.js";
import type { TaskId } from "../task-id.js";
import { runNotFound } from "./follow.js";
import { digestInput, encodeGiven } from "./input.js";
import { applyChanges, readState, requeue, routeOf } from "./lifecycle.js";
import { moveIfAbandoned } from "./move.js";

/** How long an answer waits for a worker to parse it, or for a run that has moved to ask its question again. */
const SETTLE_TIME = 5000;
/** What waits show may be photos, so they are loaded a few at a time. */
const WAITS_PER_LOAD = 16;

/** A question that a run waits to have answered. Times are milliseconds since 1970. */
export interface WaitInfo {
  /** What `run.answer` takes: the wait's `key`, or a digest of its step, index and `shown`. */
  readonly id: string;
  /** The path of the `p.wait`. */
  readonly step: string;
  /** The position in each enclosing map and loop, outermost first. */
  readonly index: readonly number[];
  /** What the pipeline gave it to show. */
  readonly shown: unknown;
  /** When it opened. */
  readonly since: number;
  /** When it times out. */
  readonly until: number;
  /** The JSON Schema of its answer. */
  readonly schema: Readonly<Record<string, unknown>>;
}

/** A wait, from `runtime.waits`. */
export interface OpenWait extends WaitInfo {
  /** The id of the run that waits. */
  readonly runId: string;
  /** The name of that run's pipeline. */
  readonly pipeline: string;
  /** The labels of that run. */
  readonly labels: Readonly<Record<string, string>>;
}

/** Which waits `runtime.waits` yields. Their run must match every field that is given. */
export interface WaitFilter {
  /** Only waits of the pipeline with this name. */
  readonly pipeline?: string;
  /** The run must have all of these. */
  readonly labels?: Readonly<Record<string, string>>;
}

/** Before a wait's id, the key of its `Question` among the run's values. */
export const QUESTION_PREFIX = "$wait/";

/** What a run keeps of each wait that it has opened. */
export interface Question extends Pick<WaitInfo, "step" | "index" | "since" | "until"> {
  readonly schema: JsonSchema;
  /** The task that the answer wakes. */
  readonly task: TaskId;
  /** The run, and the tries of the nodes around the wait, that the times belong to. */
  readonly attempt: string;
  /** The plan and build that asked it. */
  readonly code: string;
  /** That of the run's spec when it was asked. */
  readonly generation: number;
  /** Why the schema refused the last answer. */
  readonly refused?: { readonly error: ErrorInfo };
}

export function shownKey(task: TaskId): string {
  return task.replace(/join$/, "shown");
}

export function answerHeading(step: string): string {
  return `Invalid answer to wait "${step}"`;
}

type Waiting = OpenTicket & { readonly timer: Required<Timer> };

function isWaiting(ticket: OpenTicket): ticket is Waiting {
  return ticket.timer?.answer !== undefined && ticket.wakeAt === ticket.timer.notBefore;
}

/** A run's open waits, in the order of their ids, from the one that follows `after`. */
export async function* readWaits(
  { runs }: Connection,
  record: RunRecord,
  after = "",
): AsyncGenerator<WaitInfo, void> {
  const { id: runId } = record.spec;
  const open = (record.waits ? await runs.tickets(runId) : [])
    .filter(isWaiting)
    .filter(({ timer }) => timer.answer > after)
    .sort((a, b) => (a.timer.answer < b.timer.answer ? -1 : 1));
  while (open.length > 0) {
    const some = open.splice(0, WAITS_PER_LOAD);
    const stored = await runs.load(
      runId,
      some.flatMap(({ task, timer }) => [QUESTION_PREFIX + timer.answer, shownKey(task)]),
    );
    for (const [at, { timer }] of some.entries()) {
      const [question, shown] = stored.slice(2 * at);
      // It has ended since.
      if (question === undefined || shown === undefined) continue;
      const { step, index, schema } = decodeValue(question) as Question;
      yield {
        id: timer.answer,
        step,
        index,
        shown: decodeValue(shown),
        since: timer.since,
        until: timer.until,
        schema,
      };
    }
  }
}

export async function* listWaits(connection: Connection, filter: WaitFilter): AsyncGenerator<OpenWait, void> {
  for await (const { match } of scanWaits(connection, filter)) if (match !== undefined) yield match;
}

/** Where a list of waits has got to. With `wait`, its run may have more. */
export interface WaitPosition extends ListPosition {
  readonly wait?: string;
}

interface WaitScan {
  readonly after?: WaitPosition;
  /** The id of the only run to read. */
  readonly run?: string;
  /** The waits of other pipelines are not loaded. */
  readonly exposes?: (pipeline: string) => boolean;
}

/** The open waits of all runs, newest run first. As `scanRuns` does, it also yields how far it has searched. */
export async function* scanWaits(
  connection: Connection,
  filter: WaitFilter,
  { after, run, exposes }: WaitScan = {},
): AsyncGenerator<{ position: WaitPosition; match?: OpenWait; passed?: number }, void> {
  checkOptionNames("A list of waits", filter, ["pipeline", "labels"]);
  const query = { ...filter, index: "waiting" } as const;
  async function* waitsOf(record: RunRecord | undefined, from?: string): ReturnType<typeof scanWaits> {
    if (record === undefined || !fitsQuery(record, query) || exposes?.(record.spec.pipeline) === false)
      return;
    const { id, createdAt, pipeline, labels } = record.spec;
    for await (const wait of readWaits(connection, record, from))
      yield { position: { id, createdAt, wait: wait.id }, match: { runId: id, pipeline, labels, ...wait } };
  }
  if (run !== undefined) return yield* waitsOf(await connection.runs.read(run), after?.wait);
  if (after?.wait !== undefined) yield* waitsOf(await connection.runs.read(after.id), after.wait);
  for await (const { record, position, passed } of connection.runs.list(query, after)) {
    yield* waitsOf(record);
    yield { position: { id: position.id, createdAt: position.createdAt }, passed };
  }
}

export interface AnswerRequest {
  readonly runId: string;
  readonly id: string;
  readonly value: unknown;
  readonly allowUrls?: AllowList;
  /** For an outside caller's answer: all that its blobs may reach, in place of the run's own list. */
  readonly onlyUrls?: AllowList;
  /** Parses the blobs and tensors of a value that came as JSON. */
  readonly parse?: (value: unknown, schema: JsonSchema, heading: string) => unknown;
}

/** An answer, as it is kept among the run's values. */
export type StoredAnswer = Pick<AnswerRequest, "value" | "onlyUrls">;

/** Stores an answer, wakes its wait, and throws if the wait's schema refuses it. */
export async function answerWait(connection: Connection, request: AnswerRequest): Promise<void> {
  const { runs } = connection;
  const { runId, id } = request;
  if (typeof id !== "string") throw noSuchWait(runId, id);
  const giveUpAt = performance.now() + SETTLE_TIME;
  for (let tries = 1; ; tries++) {
    const [record, question] = await Promise.all([runs.read(runId), readQuestion(connection, runId, id)]);
    if (record === undefined) throw runNotFound(runId);
    const ended = hasEnded(record.status);
    const hasMoved = question !== undefined && question.generation !== (record.spec.generation ?? 0);
    const keyed = ended || (question && !hasMoved) ? [] : await keyedWaitsFor(connection, record, id);
    if (!ended && question === undefined && keyed.length === 0) throw noSuchWait(runId, id);
    const candidates =
      keyed.length > 0 ? keyed : question ? [{ step: question.step, answer: question.schema }] : [];
    const { value } = await encodeAnswer(candidates, request);
    const bytes = encodeValue({ value, onlyUrls: request.onlyUrls } satisfies StoredAnswer, "The answer");
    // JSON is compared as it came, since a repeat may come when the run has ended and the schema is gone.
    const digest = await digestInput(request.parse ? request.value : value);

    const answer = { id, bytes, digest, early: keyed.length > 0 };
    const outcome = await runs.answer(runId, answer);
    if (outcome === undefined) throw runNotFound(runId);
    if (outcome.status === "full")
      throw new TensorlaneError(
        "too_large",
        `Run ${runId} has its limit of ${MAX_EARLY_ANSWERS} answers to waits that had not opened.`,
      );
    if (outcome.status === "stored") await applyChanges(connection, record, outcome);
    if (outcome.status === "answered") {
      if (outcome.digest !== digest) throw answeredOtherwise(id);
      // The write may have been this caller's own, whose reply was lost.
      if (!ended) await requeue(connection, runId);
    }
    if (outcome.status !== "closed") return question && awaitVerdict(connection, record, answer, question);
    if (ended) throw conflict(`Run ${runId} has ended, and takes no more answers.`);
    if (!hasMoved) throw waitClosed(id);
    // A run that has moved starts again, and is likely to ask the same soon.
    const isAtRest = (await runs.tickets(runId)).every(({ wakeAt }) => wakeAt !== undefined);
    if (isAtRest && (await readQuestion(connection, runId, id))?.generation === question.generation)
      throw conflict(
        `Run ${runId} has moved to new code, which replaced wait ${JSON.stringify(id)}. List its waits again.`,
      );
    if (performance.now() >= giveUpAt)
      throw new TensorlaneError(
        "unavailable",
        `Run ${runId} has moved to new code, and has not asked that question again yet. Try later.`,
      );
    await sleep(backoffDelay(tries, 10, 500));
  }
}

async function readQuestion({ runs }: Connection, runId: string, id: string): Promise<Question | undefined> {
  const [bytes] = await runs.load(runId, [QUESTION_PREFIX + id]);
  return bytes && (decodeValue(bytes) as Question);
}

type KeyedWaits = NonNullable<Manifest["keyedWaits"]>;

/** The waits of the run's plan that may open with this id. */
async function keyedWaitsFor({ workers }: Connection, { spec }: RunRecord, id: string): Promise<KeyedWaits> {
  if (!isWaitKey(id)) return [];
  const { keyedWaits = [] } = (await workers.manifest(spec)) ?? spec;
  const named = keyedWaits.filter(({ key }) => key === id);
  return named.length > 0 ? named : keyedWaits.filter(({ key }) => key === undefined);
}

/** By the first schema that it fits. With none, the run has ended, and the answer is only compared with an earlier one. */
async function encodeAnswer(waits: KeyedWaits, request: AnswerRequest): ReturnType<typeof encodeGiven> {
  const { step, answer: schema } = waits[0] ?? { step: "", answer: {} };
  const { value, parse, allowUrls } = request;
  const heading = answerHeading(step);
  try {
    return await encodeGiven({ schema, heading }, parse ? parse(value, schema, heading) : value, allowUrls);
  } catch (error) {
    if (waits.length <= 1) throw error;
    return encodeAnswer(waits.slice(1), request);
  }
}

/**
 * JSON Schema cannot state every rule of a zod schema, so only the worker knows whether the answer fits. If none takes it
 * in time, the answer stands for now, and the wait opens again should it be refused.
 */
async function awaitVerdict(
  connection: Connection,
  record: RunRecord,
  answer: Answer,
  asked: Question,
): Promise<void> {
  const [runId, { id }] = [record.spec.id, answer];
  const giveUpAt = performance.now() + SETTLE_TIME;
  for (let tries = 1; performance.now() < giveUpAt; tries++) {
    await sleep(backoffDelay(tries, 2, 250));
    const [ticket] = await connection.runs.tickets(runId, [asked.task]);
    const question = await readQuestion(connection, runId, id);
    if (ticket === undefined || ticket.held || ticket.timer?.answer !== id) {
      const noneRefused = question?.generation === asked.generation && question.refused === undefined;
      return noneRefused ? undefined : checkAnswerStands(connection, record, answer);
    }
    // A refusal may be of somebody else's answer, but the wait is open again only if this one was withdrawn.
    if (question?.refused && isWaiting(ticket))
      throw new TensorlaneError("invalid_input", question.refused.error.message);
    if (tries !== 3) continue;
    const deployment = await Deployment.read(connection);
    if (deployment.serves(routeOf(record, ticket))) continue;
    // It has woken, so it need not wait for the sweeper to move it.
    const state = await readState(connection, runId);
    if (state !== undefined) await moveIfAbandoned(connection, deployment, state);
    return;
  }
}

/** Between two polls the answer may have been refused, and the wait settled by another or by its timeout. */
async function checkAnswerStands(connection: Connection, record: RunRecord, answer: Answer): Promise<void> {
  const outcome = await connection.runs.answer(record.spec.id, { ...answer, early: false });
  if (outcome?.status === "stored") await applyChanges(connection, record, outcome);
  if (outcome?.status === "answered" && outcome.digest !== answer.digest) throw answeredOtherwise(answer.id);
  if (outcome?.status === "closed") throw waitClosed(answer.id);
}

function answeredOtherwise(id: string): TensorlaneError {
  return conflict(`Wait ${JSON.stringify(id)} already has another answer.`);
}

function waitClosed(id: string): TensorlaneError {
  return conflict(`Wait ${JSON.stringify(id)} has timed out, or the run no longer needs its answer.`);
}

function noSuchWait(runId: string, id: unknown): TensorlaneError {
  const shown = JSON.stringify(String(id).slice(0, 200));
  return new TensorlaneError(
    "not_found",
    `Run ${runId} has no wait ${shown}. Its info lists those that are open.`,
  );
}

function conflict(message: string): TensorlaneError {
  return new TensorlaneError("conflict", message);
}
