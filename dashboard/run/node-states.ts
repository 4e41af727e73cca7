/** How far each node of a run has got. Inside a map or loop few events are logged, so the profile supplies the rest. */
import { type JobProfile, PROFILED_ITEMS } from "../../src/engine/profile.js";
import { isFinal } from "../../src/http/client/events.js";
import { duration } from "../../src/observe/labels.js";
import type { NodeDescription, PlanDescription } from "../../src/plan/description.js";
import type { Stage } from "../../src/plan/plan.js";
import { formatCount, formatSpan } from "../format.js";
import type { NodeState } from "../graph.js";
import { allNodes } from "../graph-layout.js";
import type { State } from "../ui/states.js";
import type { Execution } from "./log.js";
import { openPauses, type RunView } from "./use-run.js";

const UNDER_WAY: readonly State[] = ["running", "waiting", "sleeping"];

/** What is around a node. */
interface Context {
  readonly parent?: State;
  readonly isRepeated: boolean;
  /** Whether the profile has all its executions. */
  readonly isCounted: boolean;
  /** Whether it leaves out the later items or rounds. */
  readonly isCapped: boolean;
}

export function nodeStates(plan: PlanDescription, run: RunView, now: number): Map<string, NodeState> {
  const { log, info, profile } = run;
  const executionsOf = Map.groupBy(run.executions, ({ last }) => last.step);
  const jobs = profile.data?.jobs ?? [];
  const counts = countExecutions(jobs);
  const isResumed = info.data?.retryOf !== undefined || log.restartedAt > 0;
  const reused = new Set(isResumed ? reusedNodes(plan.nodes, plan.stages, executionsOf) : []);
  const pauses = openPauses(run, now);
  const states = new Map<string, NodeState>();

  const visit = (node: NodeDescription, around: Context): State => {
    const { parent, isRepeated, isCounted, isCapped } = around;
    const { path, kind } = node;
    const own = executionsOf.get(path) ?? [];
    const inside = allNodes(node.blocks?.flat() ?? []);
    const within = [...own, ...inside.flatMap((inner) => executionsOf.get(inner.path) ?? [])];
    const hasBegun = within.length > 0 || [node, ...inside].some((one) => counts.has(one.path));
    const open = within.filter((execution) => pauses.has(execution));

    let { state, note } = isRepeated
      ? fromItems(own, counts.get(path) ?? 0, open.length, parent as State)
      : fromEvents(own[0], now);
    if (isCapped && note?.startsWith("×")) note += "+";
    if (isRepeated && !hasBegun && (isCounted || parent !== "running"))
      state = isCounted && parent === "succeeded" ? "skipped" : parent === "succeeded" ? parent : "pending";
    // A retry resumes inside a node without entering it.
    if (!isRepeated && state === "pending" && within.length > 0) state = "running";
    if (reused.has(path) || parent === "reused") [state, note] = ["reused", undefined];
    if (state === "pending" && (parent === "skipped" || log.ending?.type === "run.succeeded"))
      state = "skipped";
    if (
      UNDER_WAY.includes(state) &&
      (log.ending || (parent && parent !== "pending" && !UNDER_WAY.includes(parent)))
    )
      [state, note] = ["cancelled", undefined];

    const repeats = kind === "map" || kind === "loop";
    const pause = open.some(({ last }) => "wait" in last) ? "waiting" : open.length > 0 && "sleeping";
    // Nothing says which steps of an item or round are running, so with a pause open none is shown to be.
    if (pause && (isRepeated || repeats) && state !== "failed" && state !== "cancelled") state = pause;
    const context = { ...around, parent: state, isRepeated: isRepeated || repeats };
    const inner = (node.blocks?.flat() ?? []).map((child) => visit(child, context));
    if (pause && state === "running" && !inner.includes("running")) state = pause;
    if (kind === "loop" && !isRepeated)
      note = [roundsOf(node, state, within, jobs), note].filter(Boolean).join(" · ");
    states.set(path, { state, note });
    return state;
  };
  for (const node of plan.nodes) {
    const stage = plan.stages.find(({ nodes }) => nodes.includes(node.path));
    const isRecorded =
      stage?.spread === false && !stage.blocks && jobs.some((job) => job.stage === stage.name);
    const isJoined = jobs.some((job) => job.stage === stage?.name && job.part === "join");
    visit(node, {
      isRepeated: false,
      isCapped: jobs.some((job) => isPartOf(job.stage, node) && job.index?.includes(PROFILED_ITEMS - 1)),
      isCounted: isRecorded || isJoined || isFinal(profile.data?.status ?? ""),
    });
  }
  return states;
}

function fromEvents(execution: Execution | undefined, now: number): NodeState {
  if (execution === undefined) return { state: "pending" };
  const { last, stoppedAt } = execution;
  if (stoppedAt !== undefined) return { state: "cancelled" };
  switch (last.type) {
    case "step.completed":
      return { state: "succeeded", note: duration(last.durationMs) };
    case "step.failed":
      return { state: last.error.code === "cancelled" ? "cancelled" : "failed" };
    case "step.skipped":
      return { state: "skipped" };
    case "step.waiting":
      return { state: last.wait ? "waiting" : "sleeping", note: `${formatSpan(last.until - now)} left` };
    default:
      return { state: "running", note: last.attempt > 1 ? `attempt ${last.attempt}` : undefined };
  }
}

/** `count` is that of the profile, and `open` that of the waits and sleeps in the node. */
function fromItems(executions: readonly Execution[], count: number, open: number, parent: State): NodeState {
  const failures = executions.filter(({ last }) => last.type === "step.failed").length;
  if (failures > 0 && open === 0) return { state: "failed", note: `${failures.toLocaleString()} failed` };
  const paused = executions.filter(({ last }) => last.type === "step.waiting").length;
  const done =
    paused > 0
      ? executions.length
      : Math.max(count, executions.filter(({ last }) => last.type === "step.completed").length);
  const note =
    paused > 0 && open > 0
      ? `${open.toLocaleString()} open`
      : done > 0
        ? `×${done.toLocaleString()}`
        : undefined;
  const isParentPaused = parent === "waiting" || parent === "sleeping";
  return { state: parent === "failed" ? "cancelled" : isParentPaused ? "succeeded" : parent, note };
}

function countExecutions(jobs: readonly JobProfile[]): Map<string, number> {
  const counts = new Map<string, number>();
  for (const { steps, unlisted } of jobs) {
    for (const { step } of steps) counts.set(step, (counts.get(step) ?? 0) + 1);
    for (const { step, count } of unlisted) counts.set(step, (counts.get(step) ?? 0) + count);
  }
  return counts;
}

function isPartOf(path: string, node: NodeDescription): boolean {
  return `${path}/`.startsWith(`${node.path}/`);
}

/** The rounds that a loop has begun. Of those that are jobs, a profile has the first ones and the last. */
function roundsOf(
  loop: NodeDescription,
  state: State,
  logged: readonly Execution[],
  jobs: readonly JobProfile[],
): string | undefined {
  const own = jobs.filter(({ stage, index }) => isPartOf(stage, loop) && index !== undefined);
  const steps = jobs.flatMap((job) => job.steps).filter(({ step }) => isPartOf(step, loop));
  const known = [...logged.map(({ last }) => last), ...own, ...steps];
  const unlisted = jobs
    .flatMap((job) => job.unlisted)
    .find(({ step }) => step === loop.blocks?.[0]?.[0]?.path);
  const rounds =
    known.reduce((most, { index }) => Math.max(most, (index?.[0] ?? -1) + 1), 0) + (unlisted?.count ?? 0);
  if (rounds === 0) return undefined;
  const mayBeMore = own.length > 0 && rounds >= PROFILED_ITEMS && state !== "succeeded";
  return mayBeMore ? `${rounds.toLocaleString()}+ rounds` : formatCount(rounds, "round");
}

/** A retry, or a run that has moved, logs nothing for a node whose value it reused, though later ones run. */
function reusedNodes(
  nodes: readonly NodeDescription[],
  stages: readonly Stage[],
  executionsOf: ReadonlyMap<string, readonly Execution[]>,
): string[] {
  const logged = (node: NodeDescription): Execution[] =>
    allNodes([node]).flatMap(({ path }) => executionsOf.get(path) ?? []);
  const ran = new Set(
    nodes
      .filter((node) => logged(node).some(({ last }) => last.type !== "step.skipped"))
      .map(({ path }) => path),
  );
  const passedStages = new Set<number>();
  for (const [at, stage] of [...stages.entries()].reverse()) {
    if (passedStages.has(at) || stage.nodes.some((path) => ran.has(path)))
      for (const earlier of stage.after) passedStages.add(earlier);
  }
  const passed = new Set(stages.flatMap((stage, at) => (passedStages.has(at) ? stage.nodes : [])));
  for (const { path, after } of nodes.toReversed()) {
    if (passed.has(path) || ran.has(path)) for (const earlier of after) passed.add(earlier);
  }
  return nodes.flatMap((node) => {
    if (logged(node).length === 0) return passed.has(node.path) ? [node.path] : [];
    const { kind, blocks = [] } = stages.find((stage) => stage.nodes.includes(node.path)) ?? {};
    if (kind === "map" || kind === "loop") return [];
    return blocks.flatMap((inner, at) => reusedNodes(node.blocks?.[at] ?? [], inner, executionsOf));
  });
}
