/** Answers a test runtime's waits as they open, the way that `run.answer` does. */
import { hasCode, messageOf, TensorlaneError } from "../core/errors.js";
import { decodeValue } from "../core/value/codec.js";
import { endRun } from "../engine/run/lifecycle.js";
import { QUESTION_PREFIX, type Question, shownKey } from "../engine/run/waits.js";
import type { RuntimeImpl } from "../runtime/runtime.js";

/** An answer, or a function that makes one from what the wait shows. A path carries no type, so annotate `shown`. */
export type FakeAnswer = ((shown: never) => unknown) | object | string | number | bigint | boolean | null;

export class Answers {
  readonly #answers: ReadonlyMap<string, FakeAnswer>;
  readonly #runtime: () => RuntimeImpl;
  #underWay = 0;

  constructor(answers: ReadonlyMap<string, FakeAnswer>, runtime: () => RuntimeImpl) {
    this.#answers = answers;
    this.#runtime = runtime;
  }

  get isBusy(): boolean {
    return this.#underWay > 0;
  }

  onWait(runId: string, id: string): void {
    if (this.#answers.size === 0) return;
    this.#underWay++;
    void this.#answer(runId, id)
      .catch(this.#runtime().monitor.onError)
      .finally(() => this.#underWay--);
  }

  async #answer(runId: string, id: string): Promise<void> {
    const runtime = this.#runtime();
    const { connection } = runtime;
    const load = async (key: string): Promise<Uint8Array | undefined> =>
      (await connection.runs.load(runId, [key]))[0];
    const [record, asked] = await Promise.all([connection.runs.read(runId), load(QUESTION_PREFIX + id)]);
    if (record === undefined || asked === undefined) return;
    const { step, task, refused } = decodeValue(asked) as Question;
    const answer = this.#answers.get(step);
    const shown = answer === undefined ? undefined : await load(shownKey(task));
    if (shown === undefined) return;

    // Left open, the wait would hang the test, and a fallback or `otherwise` would hide why.
    const fail = async (problem: string, cause?: unknown): Promise<void> => {
      const message = `The test's answer to wait "${step}" ${problem}`;
      const error = new TensorlaneError("invalid_config", message, { step, cause });
      await endRun(connection, record.spec, { status: "failed", error });
    };
    if (refused !== undefined) return fail(`was refused. ${refused.error.message}`);
    let value: unknown;
    try {
      value = typeof answer === "function" ? await answer(decodeValue(shown) as never) : answer;
    } catch (error) {
      return fail(`threw: ${messageOf(error)}`, error);
    }
    try {
      await runtime.handleFor(record.spec).answer(id, value);
    } catch (error) {
      // With these, the run no longer needs the answer.
      if (!hasCode(error, "conflict") && !hasCode(error, "not_found"))
        await fail(`was refused. ${messageOf(error)}`, error);
    }
  }
}
