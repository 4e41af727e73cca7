import { isDeepStrictEqual } from "node:util";
import type { Redis } from "ioredis";
import type { RunEvent } from "../../src/index.js";
import type { Story } from "./load.js";
import { auditNested, nestedEvents } from "./nested.js";
import { Tally } from "./tools.js";

const LAST_EVENTS = new Set(["run.succeeded", "run.failed", "run.cancelled"]);
const TOP_LEVEL_STEPS = ["next", "triple", "pack", "double", "list", "each", "report"];
const RUN_ID = /[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/;

/** What is wrong with a run. `endings` are the statuses that its `onEnd` was called with. */
export function* auditRun(story: Story, endings: readonly string[] = []): Generator<string> {
  const { input, followed, replayed: events = followed, cancelled } = story;
  if (!isDeepStrictEqual(followed, events.slice(0, followed.length)))
    yield "the replay differs from what was followed";
  if (events.some(({ seq }, at) => seq !== at + 1)) yield "event numbers have a gap";

  const lasts = events.filter(({ type }) => LAST_EVENTS.has(type));
  const [last] = lasts;
  if (lasts.length !== 1) yield `${lasts.length} last events`;
  if (last === undefined) return;
  if (last !== events.at(-1)) yield "events follow the last event";

  const succeeded = last.type === "run.succeeded";
  // A cancel whose reply was lost finds the run ended, and gives false.
  const rightEnding = succeeded
    ? cancelled !== true
    : last.type === "run.cancelled" && cancelled !== undefined;
  if (!rightEnding) yield `wrong ending: ${JSON.stringify(last)}`;
  const isNested = input.nap !== undefined;
  if (succeeded && isNested) yield* auditNested(story, last.output);
  if (succeeded && !isNested && !isDeepStrictEqual(last.output, expectedOutput(input)))
    yield `wrong output: ${JSON.stringify(last.output)}`;

  const counts = countStandingEvents(events);
  const expected = succeeded ? (isNested ? nestedEvents : expectedEvents)(input) : [];
  for (const name of new Set([...counts.keys(), ...expected])) {
    if (counts.of(name) !== 1) yield `${name} was recorded ${counts.of(name)} times`;
  }

  if (endings.length === 0) yield "onEnd never ran";
  if (endings.some((status) => `run.${status}` !== last.type)) yield `onEnd was told ${endings.join(", ")}`;
}

function expectedOutput({ n, width }: Story["input"]): unknown {
  return { doubled: 2 * (n + 1), negated: Array.from({ length: width }, (_, index) => -5 * (n + 1) - index) };
}

function expectedEvents({ width }: Story["input"]): string[] {
  return [
    "run.started",
    ...TOP_LEVEL_STEPS.flatMap((step) => [`step.started ${step}`, `step.completed ${step}`]),
    ...Array.from({ length: width }, (_, index) => `step.completed each/negate ${index}`),
  ];
}

/** Counts the events that no `stage.retried`, `step.retried` or `run.restarted` has voided. */
function countStandingEvents(events: readonly RunEvent[]): Tally {
  const counts = new Tally();
  const retriedStages = new Set<string>();
  const retriedSteps: string[] = [];
  const restartedAt = events.findLast(({ type }) => type === "run.restarted")?.seq ?? 0;
  for (const event of events.toReversed()) {
    if (event.type === "run.started") counts.add(event.type);
    if (!("stage" in event) || event.seq < restartedAt) continue;
    const { stage, index = [] } = event;
    const stageAt = (depth: number): string => [stage, ...index.slice(0, depth)].join(" ");
    if (event.type === "stage.retried") {
      retriedStages.add(stageAt(index.length));
      continue;
    }
    const isVoid =
      [0, ...index].some((_, depth) => retriedStages.has(stageAt(depth))) ||
      retriedSteps.some((step) => event.step.startsWith(`${step}/`));
    if (isVoid) continue;
    counts.add([event.type, event.step, ...index].join(" "));
    // The one node that has a `retry` is in no map or loop.
    if (event.type === "step.retried") retriedSteps.push(event.step);
  }
  // A step goes on after a move with the tries that it has left, so it is not retried again.
  for (const event of events.slice(0, restartedAt))
    if (event.type === "step.retried" && !retriedSteps.includes(event.step) && event.step === "rescue/try") {
      retriedSteps.push(event.step);
      counts.add(`${event.type} ${event.step}`);
    }
  return counts;
}

/**
 * Keys that are named after a run, and entries of indexes and queues that are. BullMQ's event streams, which it
 * trims to a fixed length, are not searched.
 */
export async function leftovers(client: Redis): Promise<string[]> {
  const keys = await client.keys("*");
  const named = keys.filter((key) => RUN_ID.test(key));
  if (named.length > 0) return named;
  const entries = keys.map(async (key) => {
    const members = await membersOf(client, key);
    return members.filter((member) => RUN_ID.test(member)).map((member) => `${member} in ${key}`);
  });
  return (await Promise.all(entries)).flat();
}

async function membersOf(client: Redis, key: string): Promise<string[]> {
  const type = await client.type(key);
  if (type === "zset") return client.zrange(key, 0, "-1");
  if (type === "list") return client.lrange(key, 0, -1);
  if (type === "hash") return client.hkeys(key);
  return type === "set" ? client.smembers(key) : [];
}
