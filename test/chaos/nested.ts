/** What the audit expects of the pipeline "nested" in worker.mjs. */
import { isDeepStrictEqual } from "node:util";
import type { RunEvent } from "../../src/index.js";
import { ASK, EARLY, type Story } from "./load.js";

const ROUNDS = [0, 1];
const CALLEE_LANE = "default+scale.default";
const ROUND_STEPS = ["ask", "scale/twice", "scale/add", "count"].map((step) => `each/item/grow/${step}`);
const OTHER_STEPS = [
  "seeds",
  "each",
  "rest",
  "rest/doze",
  "rest/ignored",
  "rest/nap",
  "rest/wake",
  "rescue",
  "rescue/try/prepare",
  "rescue/spare",
  "early",
  "report",
];

function find<Type extends RunEvent["type"]>(
  { followed }: Story,
  type: Type,
  step: string,
  index?: readonly number[],
): (RunEvent & { type: Type }) | undefined {
  return followed.find(
    (event): event is RunEvent & { type: Type } =>
      event.type === type &&
      "stage" in event &&
      "step" in event &&
      event.step === step &&
      isDeepStrictEqual(event.index, index),
  );
}

/** What is wrong with a run that succeeded. */
export function* auditNested(story: Story, output: unknown): Generator<string> {
  const { n, width, nap = 0 } = story.input;
  const answerAt = (...index: number[]): number =>
    story.answers.get(find(story, "step.waiting", ASK, index)?.wait ?? "") ?? Number.NaN;
  const grown = Array.from({ length: width }, (_, item) =>
    ROUNDS.reduce((value, round) => 2 * value + answerAt(item, round), n + item),
  );
  const { wokeAt, ...rest } = output as { wokeAt: number };
  if (
    !isDeepStrictEqual(rest, { grown, early: story.answers.get(EARLY), ignored: "nobody", rescued: -n - 1 })
  )
    yield `wrong output: ${JSON.stringify(output)}`;
  if (story.answers.size !== width * ROUNDS.length + 1) yield `it took ${story.answers.size} answers`;
  for (const event of story.followed) {
    if (event.type !== "step.waiting") continue;
    const answered = event.step === ASK ? find(story, "step.completed", ASK, event.index) : undefined;
    if (event.wait === EARLY || (answered && answered.seq < event.seq))
      yield `wait ${event.wait} was asked again`;
  }

  // A run that moves keeps its times, so the first of each event counts. The wait and the sleep each last `nap`.
  const dozedAt = find(story, "step.completed", "rest/doze")?.value as number;
  const until = find(story, "step.waiting", "rest/nap")?.until as number;
  const early = Math.max(until, dozedAt + 2 * nap) - wokeAt;
  if (!(early <= 0)) yield `its sleep ended ${early} ms early`;

  const calleeJobs = story.lanes?.filter((lane) => lane === CALLEE_LANE).length;
  if (calleeJobs !== 2 * width * ROUNDS.length)
    yield `${calleeJobs} jobs ran under the limits of the called pipeline`;
}

export function nestedEvents({ width }: Story["input"]): string[] {
  const rounds = Array.from({ length: width }, (_, item) => ROUNDS.map((round) => `${item} ${round}`)).flat();
  return [
    "run.started",
    ...OTHER_STEPS.flatMap((step) => [`step.started ${step}`, `step.completed ${step}`]),
    ...["rest/ignored", "rest/nap"].map((step) => `step.waiting ${step}`),
    "step.retried rescue/try",
    "step.failed rescue/try",
    ...rounds.flatMap((at) => ROUND_STEPS.map((step) => `step.completed ${step} ${at}`)),
  ];
}

const logged =
  (type: RunEvent["type"], step: string, index?: number[]) =>
  (story: Story): boolean =>
    find(story, type, step, index) !== undefined;

const PROOFS: Readonly<Record<string, (story: Story) => unknown>> = {
  group: logged("step.completed", "rest"),
  "second round in a second item": logged("step.completed", "each/item/grow/count", [1, 1]),
  "answered wait": logged("step.completed", ASK, [0, 0]),
  // It is sent before any answer that the wait depends on.
  "early answer": logged("step.completed", "early"),
  "wait that timed out": logged("step.completed", "rest/ignored"),
  "wait closed by a failure": logged("step.waiting", "rescue/try/abandoned"),
  "cancel during a wait": (story) => story.cancelled && logged("step.waiting", ASK, [0, 0])(story),
  sleep: logged("step.completed", "rest/nap"),
  retry: logged("step.retried", "rescue/try"),
  fallback: logged("step.completed", "rescue/spare"),
  "call with limits": ({ lanes }) => lanes?.includes(CALLEE_LANE),
};

/** Some run must have had each of these. */
export const PARTS = Object.keys(PROOFS);

export function partsOf(story: Story): string[] {
  return story.input.nap === undefined ? [] : PARTS.filter((part) => PROOFS[part]?.(story));
}
