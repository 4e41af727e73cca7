import { expect, it } from "vitest";
import { executionsOf, RunLog } from "../../dashboard/run/log.js";

function logOf(events: object[]) {
  const log = new RunLog();
  for (const [at, event] of events.entries())
    log.add({ seq: at + 1, type: "step.partial", stage: "s", ...event } as never);
  return log;
}

const EVENTS = [
  { step: "map" },
  { step: "map/inner", index: [1] },
  { step: "map/inner", index: [10] },
  { step: "mapped" },
  { step: "other", stage: "t" },
];

it.each([
  [{ type: "step.retried", step: "map" }, [4, 5]],
  [{ type: "step.retried", step: "map/inner", index: [1] }, [1, 3, 4, 5]],
  [{ type: "stage.retried" }, [5]],
  [{ type: "run.restarted" }, []],
  [{ type: "stage.retried", index: [1] }, [1, 3, 4, 5]],
])("supersedes what %j covers, and nothing later", (retry, kept) => {
  const partials = logOf([...EVENTS, retry, EVENTS[1]])
    .stepEvents()
    .filter(({ type }) => type === "step.partial");
  expect(partials.map(({ seq }) => seq)).toEqual([...kept, 7]);
});

it.each([
  [{ type: "step.completed", step: "map" }, [2, 3]],
  [{ type: "step.failed", step: "map/beside", index: [1], error: { code: "step_failed" } }, [2]],
  [{ type: "step.failed", step: "map/beside", index: [1], error: { code: "cancelled" } }, []],
  [{ type: "step.completed", step: "map/beside", index: [1] }, []],
])("stops what %j ends, and nothing later", (ending, stopped) => {
  const log = logOf([...EVENTS, { ...ending, time: 5 }, { step: "map/later", index: [1] }]);
  const found = executionsOf(log.stepEvents()).filter(({ stoppedAt }) => stoppedAt === 5);
  expect(found.map(({ last }) => last.seq)).toEqual(stopped);
});

it("keeps a bounded part of a huge log, with each step's end", () => {
  const log = logOf([
    ...Array.from({ length: 50_000 }, () => ({ step: "a" })),
    { type: "step.completed", step: "a" },
  ]);
  expect([log.count, log.recent().length, log.stepEvents().length, log.isPartial]).toEqual([
    50_001,
    1000,
    20_001,
    true,
  ]);
  expect(log.stepEvents().at(-1)?.type).toBe("step.completed");
});
