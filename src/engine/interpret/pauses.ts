/** Begins and ends waits and sleeps. Each is a task that sleeps in the run's record, and holds no worker. */
import { hasCode, TensorlaneError } from "../../core/errors.js";
import { sha256Hex } from "../../core/util/hash.js";
import { getOrCreate } from "../../core/util/objects.js";
import { encodeValue } from "../../core/value/codec.js";
import type { Node, WaitDetail } from "../../pipeline/graph.js";
import { fillTemplate, slotsOf, type Template } from "../../pipeline/ref.js";
import { DIGEST_PREFIX, sleepTimeOf, waitKeyOf, waitTimeOf } from "../../pipeline/settings.js";
import { inputJsonSchema, type JsonSchema } from "../../plan/input-schema.js";
import { FatalError } from "../errors.js";
import { ANSWER_PREFIX, type Timer } from "../ports/run-store.js";
import { pinnedBuild } from "../record.js";
import { digestInput } from "../run/input.js";
import { answerHeading, QUESTION_PREFIX, type Question, type StoredAnswer, shownKey } from "../run/waits.js";
import {
  type Changes,
  encodeStored,
  fill,
  loadIfStored,
  nodeAt,
  openAt,
  type Position,
  stepAt,
} from "./frames.js";
import { refuser } from "./interpreter.js";
import { parseGiven } from "./schemas.js";
import { logStep, type Scope, siteOf } from "./step.js";

/** In one run. */
const MAX_OPEN_WAITS = 10_000;

/** Stored under a key that starts with `$`, so that a run which moves keeps them. */
type Times = Pick<Question, "since" | "until" | "attempt">;

const schemas = new WeakMap<Node, JsonSchema>();

export async function beginWait(
  node: Node<WaitDetail>,
  position: Position,
  args: unknown,
  scope: Scope,
): Promise<Changes> {
  const { task, index } = scope;
  const { spec, claim } = task;
  const { shown, key, timeout } = args as Record<string, unknown>;
  const step = stepAt(position);
  const duration = waitTimeOf(timeout, refuser(step));
  const shownBytes = encodeStored(shown, `What wait "${step}" shows`, step);
  const id =
    node.key === undefined
      ? DIGEST_PREFIX + sha256Hex(JSON.stringify([step, index, await digestInput(shown)])).slice(0, 32)
      : waitKeyOf(key, refuser(step));
  if (claim.waits >= MAX_OPEN_WAITS) {
    const message = `The run has its limit of ${MAX_OPEN_WAITS} open waits. Ask about several items in one wait, or submit several runs.`;
    throw new FatalError("too_large", message, { step });
  }
  const [asked, answer] = await loadIfStored([QUESTION_PREFIX + id, ANSWER_PREFIX + id], task);
  const earlier = asked?.value as Question | undefined;
  const code = `${spec.fingerprint} ${pinnedBuild({ spec, build: claim.build }) ?? ""}`;
  // Other code may have asked the same question from another step, before the run moved.
  if (earlier?.code === code && !isAskedAt(earlier, position)) throw keyInUse(id, step);
  const question: Question = {
    ...timesOf(position, scope, duration, earlier),
    step,
    index,
    code,
    task: `${position.path}.join`,
    generation: spec.generation ?? 0,
    schema: getOrCreate(schemas, node, () => inputJsonSchema(node.answer)),
  };
  // Whoever follows the events must not be asked what is already answered.
  if (answer === undefined)
    logStep(siteOf(node, scope, position.tries), { type: "step.waiting", wait: id, until: question.until });
  const { values, advance } = ask(id, question, scope);
  return { values: new Map([...values, [shownKey(question.task), shownBytes]]), advance };
}

function ask(id: string, question: Question, scope: Scope): Changes {
  const { since, until, task, refused } = question;
  return {
    values: new Map([[QUESTION_PREFIX + id, encodeValue(question, "A wait")]]),
    advance: { withdraw: refused && id, open: [openAt(scope.task.spec, task, { since, until, answer: id })] },
  };
}

/** Returns the wait's value, or opens it again if the schema refuses the answer. */
export async function endWait(
  node: Node<WaitDetail>,
  position: Position,
  scope: Scope,
): Promise<{ value: unknown } | Changes> {
  const { task } = scope;
  const step = stepAt(position);
  const { answer: id = "", since, until } = task.claim.timer as Timer;
  const [asked, answer] = await loadIfStored([QUESTION_PREFIX + id, ANSWER_PREFIX + id], task);
  const question = asked?.value as Question;
  // The store wakes the second of two waits that open together with one id.
  if (!isAskedAt(question, position) || (answer === undefined && task.claim.readyAt < until))
    throw keyInUse(id, step);
  if (answer === undefined) {
    if (node.hasOtherwise) return { value: await loadArgument("otherwise", position, scope) };
    throw new TensorlaneError(
      "deadline_exceeded",
      `Nobody answered wait "${step}" within ${(until - since) / 1000} s.`,
    );
  }
  const { value, onlyUrls: allowUrls = task.spec.allowUrls } = answer.value as StoredAnswer;
  try {
    return { value: await parseGiven(node.answer, value, { ...task.spec, allowUrls }, answerHeading(step)) };
  } catch (error) {
    if (!hasCode(error, "invalid_input")) throw error;
    const refused = { error: error.toJSON() };
    logStep(siteOf(node, scope, position.tries), {
      type: "step.waiting",
      wait: id,
      until,
      error: refused.error,
    });
    return ask(id, { ...question, since, until, refused }, scope);
  }
}

function isAskedAt({ step, index }: Question, position: Position): boolean {
  return step === stepAt(position) && index.join() === position.frame.index.join();
}

function keyInUse(id: string, step: string): FatalError {
  const message = `Two waits of this run have the key ${JSON.stringify(id)}, so one answer would settle both. Give each a key of its own.`;
  return new FatalError("conflict", message, { step });
}

export async function beginSleep(position: Position, args: unknown, scope: Scope): Promise<Changes> {
  const { task, index } = scope;
  const step = stepAt(position);
  const duration = sleepTimeOf((args as Record<string, unknown>).duration, refuser(step));
  const key = `$sleep/${JSON.stringify([step, ...index])}`;
  const times = timesOf(
    position,
    scope,
    duration,
    (await loadIfStored([key], task))[0]?.value as Times | undefined,
  );
  logStep(siteOf(nodeAt(position), scope), { type: "step.waiting", until: times.until });
  return {
    values: new Map([[key, encodeValue(times, "A sleep")]]),
    advance: { open: [openAt(task.spec, `${position.path}.join`, times)] },
  };
}

export function endSleep(position: Position, scope: Scope): Promise<unknown> {
  return loadArgument("after", position, scope);
}

/** A run that has moved keeps its times. A retry, of the run or of a node around this one, has new ones. */
function timesOf(position: Position, { task }: Scope, duration: number, earlier: Times | undefined): Times {
  let attempt = task.spec.id;
  for (let at: Position | undefined = position; at !== undefined; at = at.frame.parent)
    if (at.tries > 1) attempt += ` ${stepAt(at)} ${at.tries}`;
  const { since = task.claim.readyAt, until = since + duration } =
    earlier?.attempt === attempt ? earlier : {};
  return { since, until, attempt };
}

/** Loads only one field of the node's `args`, since another may hold photos. */
async function loadArgument(name: string, position: Position, scope: Scope): Promise<unknown> {
  const { args } = nodeAt(position);
  if (args.kind !== "record") return (fillTemplate(args, scope.table) as Record<string, unknown>)[name];
  const template = args.entries.find(([key]) => key === name)?.[1] as Template;
  await fill(position, scope, slotsOf(template));
  return fillTemplate(template, scope.table);
}
