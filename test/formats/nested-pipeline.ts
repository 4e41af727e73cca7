/** The pipeline of the stored runs that have child plans. Its declaration must never change. */
import { setTimeout } from "node:timers/promises";
import * as z from "zod";
import { pipeline, type RunHandle } from "../../src/index.js";

export const nestedHooks = { beforeAdd: (_name: string, _total: number): unknown => undefined };

/** The longest that a wait may last. The stored ones time out in December 2036. */
const timeout = "3650d";

export const nested = pipeline(
  "nested",
  { input: z.object({ name: z.string(), nap: z.number() }), version: 1, retention: 100 * 365 * 86_400_000 },
  (p, { name, nap }) => {
    const list = p.step("list", p.sleep("nap", nap), () => [10, 20]);
    const round = (p, total) => {
      const more = p.wait("ask", total, { answer: z.number(), timeout });
      return p.step("add", { name, total, more }, ({ name, total, more }) => {
        nestedHooks.beforeAdd(name, total);
        return total + more;
      });
    };
    const totals = p.map("each", list, (p, item) =>
      p.loop("rounds", item, round, { until: (total) => total % 10 === 2, max: 2 }),
    );
    return { totals, approved: p.wait("approve", totals, { key: "approve", answer: z.boolean(), timeout }) };
  },
);

/** Answers 1 to the waits that show these totals, in turn. */
export async function answerRounds(run: RunHandle, totals: readonly number[]): Promise<void> {
  for (const total of totals) {
    for (;;) {
      const { status, waits } = await run.info();
      if (status !== "queued" && status !== "running") throw new Error(`The run has ${status}.`);
      const wait = waits?.find(({ shown }) => shown === total);
      if (wait !== undefined) {
        await run.answer(wait.id, 1);
        break;
      }
      await setTimeout(20);
    }
  }
}
