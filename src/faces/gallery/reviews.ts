/**
 * Finds whom a run of `review` asks about. A pipeline counts as a copy or caller of it if it has a resource named
 * `gallery` and a wait, and emits its questions as `{ namespace, candidates: [{ name }] }`.
 */
import { isPlainObject } from "../../core/util/objects.js";
import { decodeValue } from "../../core/value/codec.js";
import { decodeEntry } from "../../engine/events.js";
import type { Connection } from "../../engine/ports/backend.js";
import { INPUT_KEY } from "../../engine/ports/run-store.js";
import type { RunSpec } from "../../engine/record.js";
import { holdsWait } from "../../plan/plan.js";
import { nameKey } from "./names.js";

interface Question {
  readonly namespace: string;
  readonly candidates: readonly unknown[];
}

const INPUT_FIELDS = ["image", "detail", "namespace", "threshold", "margin", "timeout"];

export function mayReview({ resources, stages }: RunSpec): boolean {
  return resources?.includes("gallery") === true && holdsWait(stages);
}

/** Such an input names nobody, so its photo need not be read. */
export async function hasInputOfReview({ workers }: Connection, spec: RunSpec): Promise<boolean> {
  const fields = (await workers.manifest(spec))?.input.properties;
  return fields !== undefined && Object.keys(fields).every((field) => INPUT_FIELDS.includes(field));
}

/** It reads the log, which holds no photo, and outlasts both an answer and a move. */
export async function asksAbout(
  { runs }: Connection,
  spec: RunSpec,
  person: { readonly name: string; readonly namespace: string },
): Promise<boolean> {
  const key = nameKey(person.name);
  const isAbout = ({ namespace, candidates }: Question): boolean =>
    namespace === person.namespace &&
    candidates.some(
      (each) => isPlainObject(each) && typeof each.name === "string" && nameKey(each.name) === key,
    );

  // A retry has a new log, and the values of the run before it.
  let isPartial = spec.retryOf !== undefined;
  let [hasWaited, hasEmitted] = [false, false];
  for (let seq = 0, more = true; more; ) {
    const page = await runs.readLog(spec.id, seq);
    if (page === undefined) return false;
    for (const event of page.entries.flatMap((entry) => decodeEntry(entry, spec.id))) {
      const questions = "value" in event ? questionsIn(event.value) : [];
      if (questions.some(isAbout)) return true;
      hasEmitted ||= questions.length > 0;
      hasWaited ||= event.type === "step.waiting";
      isPartial ||= event.type === "log.truncated";
      seq = event.seq;
    }
    more = page.more;
  }
  // A copy that has lost its `emit` still stores its questions.
  if (!isPartial && (hasEmitted || !hasWaited)) return false;
  const { values } = await runs.readCheckpoints(spec.id);
  return [...values].some(
    ([name, bytes]) => name !== INPUT_KEY && questionsIn(decodeValue(bytes)).some(isAbout),
  );
}

function questionsIn(value: unknown): Question[] {
  if (Array.isArray(value)) return value.flatMap(questionsIn);
  if (!isPlainObject(value)) return [];
  const { namespace, candidates } = value;
  if (typeof namespace === "string" && Array.isArray(candidates)) return [{ namespace, candidates }];
  return Object.values(value).flatMap(questionsIn);
}
