/** A run's waterfall chart, with one row for each stage and step, and its critical path. */
import type { ComponentChildren, JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import prettyBytes from "pretty-bytes";
import type { JobProfile, StepProfile, TensorProfile } from "../../src/engine/profile.js";
import type { RunInfo } from "../../src/engine/run/info.js";
import { duration } from "../../src/observe/labels.js";
import type { RunProfile } from "../../src/observe/run-profile.js";
import { formatCount, tensorType } from "../format.js";
import { nameOf } from "../graph-layout.js";
import { Icon } from "../ui/icon.js";
import { Facts } from "../ui/page.js";
import { Empty } from "../ui/states.js";
import { type Execution, keyOf, keysHolding } from "./log.js";

/** Beyond these, a row draws an even sample of its executions, with those that failed or are critical. */
const TRACKS_DRAWN = 60;
const TICKS = [0, 0.25, 0.5, 0.75, 1];
const LEGEND = {
  queue: "Queue wait",
  job: "Job",
  step: "Step",
  model: "Model call",
  pause: "Wait or sleep",
  faded: "Off the critical path",
};

const BAR_TITLES: Partial<Record<Bar["kind"], string>> = { queue: "Queued for ", pause: "Paused for " };

interface Props {
  readonly run: RunInfo;
  readonly profile: RunProfile | undefined;
  readonly executions: readonly Execution[];
  /** Those of them that are open waits or sleeps. */
  readonly pauses: ReadonlySet<Execution>;
  readonly now: number;
}

interface Scale {
  readonly start: number;
  readonly span: number;
}

export function Waterfall({ run, profile, executions, pauses, now }: Props): JSX.Element {
  const time = run.endedAt ?? now;
  const hasEnded = run.endedAt !== undefined;
  const rows = useMemo(
    () => timeline(profile, executions, { time, hasEnded, pauses }),
    [profile, executions, time, hasEnded, pauses.size],
  );
  if (rows.length === 0) return <Empty title={hasEnded ? "No step ran" : "No step has started yet"} />;
  const bars = rows.flatMap(({ tracks }) => tracks.flat());
  // The clocks of workers may differ from the submitter's.
  const start = bars.reduce((first, bar) => Math.min(first, bar.start), run.createdAt);
  const end = bars.reduce((last, bar) => Math.max(last, bar.start + bar.durationMs), time);
  const scale = { start, span: Math.max(end - start, 1) };
  return (
    <div class="waterfall">
      <div class="fall-row axis" aria-hidden="true">
        <span class="ticks">
          {TICKS.map((share) => (
            <span key={share}>{duration(share * scale.span)}</span>
          ))}
        </span>
      </div>
      {rows.map((row) => (
        <WaterfallRow key={`${row.depth} ${row.name}`} row={row} scale={scale} />
      ))}
    </div>
  );
}

export function Legend(): JSX.Element {
  return (
    <span class="legend">
      {Object.entries(LEGEND).map(([kind, label]) => (
        <span key={kind}>
          <i class={`bar bar-${kind}`} />
          {label}
        </span>
      ))}
    </span>
  );
}

function WaterfallRow({ row, scale }: { readonly row: Row; readonly scale: Scale }): JSX.Element {
  const [isOpen, setOpen] = useState(false);
  const { name, depth, tracks, unlisted } = row;
  const count = tracks.length + unlisted;
  const longest = tracks.reduce((most, track) => Math.max(most, track.at(-1)?.durationMs ?? 0), 0);
  const drawn = sample(tracks);
  const isCritical = tracks.some((track) => track.some((bar) => bar.isCritical));
  return (
    <>
      <button
        type="button"
        class={`fall-row ${depth === 0 ? "of-stage" : ""}`}
        aria-expanded={isOpen}
        onClick={() => setOpen(!isOpen)}
      >
        <span class="fall-name" style={{ "--depth": depth }} title={name}>
          <Icon name="chevron" />
          {depth === 0 && <small>stage </small>}
          <span>{depth === 0 ? name : nameOf(name)}</span>
          {count > 1 && <small> ×{count.toLocaleString()}</small>}
          {isCritical && <span class="unseen">, on the critical path, </span>}
        </span>
        <span
          class="number"
          title={count > 1 ? `The longest of ${formatCount(tracks.length, "execution")}` : undefined}
        >
          {tracks.length > 0 && `${count > 1 ? "≤ " : " "}${duration(longest)}`}
        </span>
        <span class="tracks" style={{ "--tracks": drawn.length }}>
          {drawn.flatMap((track, at) =>
            track.map((bar) => <BarView key={`${at} ${bar.kind}`} {...{ bar, at, scale }} />),
          )}
        </span>
      </button>
      {isOpen && <RowDetails row={row} />}
    </>
  );
}

function BarView({
  bar,
  at,
  scale,
}: {
  readonly bar: Bar;
  readonly at: number;
  readonly scale: Scale;
}): JSX.Element {
  const percent = (ms: number): string => `${(100 * Math.max(ms, 0)) / scale.span}%`;
  return (
    <i
      class={`bar bar-${bar.kind} ${bar.isCritical === false && bar.kind !== "failed" ? "bar-faded" : ""}`}
      style={{ left: percent(bar.start - scale.start), width: percent(bar.durationMs), "--track": at }}
      title={`${BAR_TITLES[bar.kind] ?? ""}${duration(bar.durationMs)}`}
    />
  );
}

function sample(tracks: Row["tracks"]): Row["tracks"] {
  const notable = tracks.filter((track) =>
    track.some(({ kind, isCritical }) => isCritical || kind === "failed"),
  );
  const kept = new Set(notable.slice(0, TRACKS_DRAWN));
  const stride = Math.ceil(tracks.length / TRACKS_DRAWN);
  return tracks.filter((track, at) => at % stride === 0 || kept.has(track));
}

type Details = Record<string, ComponentChildren>;

/** What the profile has on a row's slowest execution. */
function RowDetails({ row: { jobs = [], steps = [] } }: { readonly row: Row }): JSX.Element {
  const all: readonly (JobProfile | StepProfile)[] = [...jobs, ...steps];
  if (all.length === 0) return <p class="fall-details muted">Details are recorded when a job finishes.</p>;
  const slowest = all.reduce((a, b) => (b.durationMs > a.durationMs ? b : a));
  const item = "step" in slowest ? slowest.index.join(", ") : slowest.part;
  return (
    <div class="fall-details">
      <Facts
        of={{
          "Slowest item": all.length > 1 && String(item ?? ""),
          Time: duration(slowest.durationMs),
          ...("step" in slowest ? ofStep(slowest) : ofJob(slowest)),
          "Bytes in": prettyBytes(slowest.bytesIn),
          "Bytes out": prettyBytes(slowest.bytesOut),
        }}
      />
    </div>
  );
}

function ofJob({ readyAt, startedAt, backendMs, lane, worker, attempt }: JobProfile): Details {
  return {
    "Queue wait": duration(startedAt - readyAt),
    "In the backend": duration(backendMs),
    Lane: lane,
    Worker: worker,
    Attempt: attempt,
  };
}

function ofStep({ attempts, error, model, inputs, outputs }: StepProfile): Details {
  return {
    Attempts: attempts,
    Error: error,
    Model: model && `${model.name} v${model.version}`,
    "Batch size": model?.batchSize,
    "Wait for the model": model?.waitMs !== undefined && duration(model.waitMs),
    Inputs: tensors(inputs),
    Outputs: tensors(outputs),
  };
}

function tensors(list: readonly TensorProfile[]): ComponentChildren {
  return (
    list.length > 0 &&
    list.map((tensor) => <code key={tensor.name} class="line">{`${tensor.name} ${tensorType(tensor)}`}</code>)
  );
}

const PARTS_NAMED = 5;

/** What took longest on the critical path. */
export function CriticalPath({
  profile: { criticalPath, jobs },
}: {
  readonly profile: RunProfile;
}): JSX.Element | null {
  const total = (segments: typeof criticalPath): number =>
    segments.reduce((sum, { durationMs }) => sum + durationMs, 0);
  const whole = total(criticalPath);
  if (whole <= 0) return null;
  const byName = Map.groupBy(criticalPath, ({ kind, job, step = 0 }) => {
    if (kind === "wait" || kind === "sleep" || kind === "backoff") return `${jobs[job]?.stage} (${kind})`;
    return kind === "step" ? jobs[job]?.steps[step]?.step : kind === "queue" ? "queue wait" : kind;
  });
  const parts = Array.from(byName, ([name, segments]) => ({ name, ms: total(segments) })).sort(
    (a, b) => b.ms - a.ms,
  );
  return (
    <p class="card-foot critical-path">
      <span>Critical path</span>
      {parts.slice(0, PARTS_NAMED).map(({ name, ms }) => (
        <span key={name} class="chip">
          <b>{name}</b> {duration(ms)} · {Math.round((100 * ms) / whole)}%
        </span>
      ))}
    </p>
  );
}

interface Bar {
  readonly kind: "queue" | "job" | "step" | "model" | "pause" | "running" | "failed" | "stopped";
  readonly start: number;
  readonly durationMs: number;
  /** Unknown until its job has ended. */
  readonly isCritical?: boolean;
}

interface Row {
  readonly name: string;
  /** 0 for a stage. */
  readonly depth: number;
  /** One for each execution: a job has a wait and its work, and a step has one bar. */
  readonly tracks: readonly (readonly Bar[])[];
  /** The executions that the profile only counts. */
  readonly unlisted: number;
  readonly jobs?: readonly JobProfile[];
  readonly steps?: readonly StepProfile[];
}

/** What is still open lasts until `time`, which is now or the run's end. */
interface Present extends Pick<Props, "pauses"> {
  readonly time: number;
  readonly hasEnded: boolean;
}

/** Ended jobs come from the profile, and the rest from their events. */
function timeline(
  profile: RunProfile | undefined,
  executions: readonly Execution[],
  present: Present,
): Row[] {
  const { jobs = [] } = profile ?? {};
  const critical = criticalParts(profile);
  const jobsOf = Map.groupBy(jobs, ({ stage }) => stage);
  // A node that spans several jobs is listed by the one that ended it, and is a stage of its own.
  const stepsOf = Map.groupBy(
    jobs.flatMap(({ stage, steps }) =>
      steps.map((step) => ({ stage: step.durable ? step.step : stage, step })),
    ),
    ({ stage }) => stage,
  );
  const logged = Map.groupBy(executions, ({ first }) => first.stage);
  return [...new Set([...jobsOf.keys(), ...logged.keys(), ...stepsOf.keys()])]
    .map((stage) => {
      const ended = jobsOf.get(stage) ?? [];
      const steps = (stepsOf.get(stage) ?? []).map(({ step }) => step);
      const recorded = new Set(steps.flatMap(({ step, index }) => [step, keyOf(step, index)]));
      const live = (logged.get(stage) ?? []).filter(
        ({ last: { type, step, index } }) =>
          !recorded.has(type === "step.waiting" ? keyOf(step, index) : step),
      );
      const bars = [
        ...steps.map((step) => ({ name: step.step, bar: stepBar(step, critical.has(step)) })),
        ...live.map((execution) => ({ name: execution.last.step, bar: liveBar(execution, present) })),
      ];
      const tracks = ended.map((job) => jobBars(job, critical.has(job)));
      const unlisted = ended.flatMap((job) => job.unlisted);
      return [
        { name: stage, depth: 0, tracks, unlisted: 0, jobs: ended },
        ...nested(stepRows(bars, steps, unlisted)),
      ];
    })
    .sort((a, b) => startOfStage(a) - startOfStage(b))
    .flat();
}

/** The jobs and steps on the critical path, and the nodes around them. */
function criticalParts(profile: RunProfile | undefined): Set<JobProfile | StepProfile> {
  const { jobs = [], criticalPath = [] } = profile ?? {};
  const onPath = new Set(criticalPath.map(({ job }) => jobs[job] as JobProfile));
  const around = new Set([...onPath].flatMap(({ stage, index }) => keysHolding(stage, index)));
  return new Set([
    ...onPath,
    ...criticalPath.flatMap(({ job, step }) => {
      const { steps } = jobs[job] as JobProfile;
      return step === undefined
        ? []
        : steps.filter((other) => isOrContains(other, steps[step] as StepProfile));
    }),
    ...jobs.flatMap(({ steps }) =>
      steps.filter(({ durable, step, index }) => durable && around.has(keyOf(step, index))),
    ),
  ]);
}

function isOrContains(outer: StepProfile, inner: StepProfile): boolean {
  return (
    `${inner.step}/`.startsWith(`${outer.step}/`) &&
    outer.index.every((at, depth) => inner.index[depth] === at)
  );
}

function jobBars({ readyAt, startedAt, durationMs }: JobProfile, isCritical: boolean): Bar[] {
  return [
    { kind: "queue", start: readyAt, durationMs: startedAt - readyAt, isCritical },
    { kind: "job", start: startedAt, durationMs, isCritical },
  ];
}

function stepRows(
  bars: readonly { readonly name: string; readonly bar: Bar | undefined }[],
  steps: readonly StepProfile[],
  unlisted: JobProfile["unlisted"],
): Row[] {
  const rows = Array.from(
    Map.groupBy(bars, ({ name }) => name),
    ([name, own]) => ({
      name,
      depth: 1,
      tracks: own.flatMap(({ bar }) => (bar ? [[bar]] : [])),
      unlisted: unlisted.reduce((sum, { step, count }) => sum + (step === name ? count : 0), 0),
      steps: steps.filter(({ step }) => step === name),
    }),
  );
  return rows.filter(({ tracks }) => tracks.length > 0);
}

function stepBar({ kind, startedAt, durationMs, error, model }: StepProfile, isCritical: boolean): Bar {
  const own = kind === "wait" || kind === "sleep" ? "pause" : model ? "model" : "step";
  return {
    kind: error === "cancelled" ? "stopped" : error ? "failed" : own,
    start: startedAt,
    durationMs,
    isCritical,
  };
}

function liveBar(execution: Execution, { time, hasEnded, pauses }: Present): Bar | undefined {
  const { first, last, stoppedAt } = execution;
  const start = first.time;
  switch (last.type) {
    case "step.skipped":
      return undefined;
    case "step.completed":
      return { kind: "step", start: last.time - last.durationMs, durationMs: last.durationMs };
    case "step.failed":
      return { kind: "failed", start, durationMs: last.time - start };
    default: {
      // The end of a step inside a map or loop may never be logged.
      if (last.index !== undefined && !pauses.has(execution)) return undefined;
      const open = last.type === "step.waiting" ? "pause" : "running";
      const durationMs = Math.max(0, (stoppedAt ?? time) - start);
      return { kind: hasEnded || stoppedAt !== undefined ? "stopped" : open, start, durationMs };
    }
  }
}

/** In the order that they started, each followed by those inside it. */
function nested(rows: readonly Row[], depth = 1): Row[] {
  const contains = (outer: Row, inner: Row): boolean => inner.name.startsWith(`${outer.name}/`);
  return rows
    .filter((row) => !rows.some((outer) => contains(outer, row)))
    .sort((a, b) => startOf([a]) - startOf([b]))
    .flatMap((row) => [
      { ...row, depth },
      ...nested(
        rows.filter((inner) => contains(row, inner)),
        depth + 1,
      ),
    ]);
}

/** By its jobs if it has any, since the times of events are less exact. */
function startOfStage(rows: readonly Row[]): number {
  return startOf(rows[0]?.jobs?.length ? rows.slice(0, 1) : rows);
}

function startOf(rows: readonly Row[]): number {
  return rows
    .flatMap(({ tracks }) => tracks.flat())
    .reduce((first, { start }) => Math.min(first, start), Infinity);
}
