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
import type { Execution } from "./log.js";

/** Beyond these, a row draws an even sample of its executions, with those that failed or are critical. */
const TRACKS_DRAWN = 60;
const TICKS = [0, 0.25, 0.5, 0.75, 1];
const LEGEND = {
  queue: "Queue wait",
  job: "Job",
  step: "Step",
  model: "Model call",
  faded: "Off the critical path",
};

interface Props {
  readonly run: RunInfo;
  readonly profile: RunProfile | undefined;
  readonly executions: readonly Execution[];
  readonly now: number;
}

interface Scale {
  readonly start: number;
  readonly span: number;
}

export function Waterfall({ run, profile, executions, now }: Props): JSX.Element {
  const time = run.endedAt ?? now;
  const hasEnded = run.endedAt !== undefined;
  const rows = useMemo(
    () => timeline(profile, executions, { time, hasEnded }),
    [profile, executions, time, hasEnded],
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
          <span>{nameOf(name)}</span>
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
      title={`${bar.kind === "queue" ? "Queued for " : ""}${duration(bar.durationMs)}`}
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
  const byName = Map.groupBy(criticalPath, ({ kind, job, step = 0 }) =>
    kind === "step" ? jobs[job]?.steps[step]?.step : kind === "queue" ? "queue wait" : kind,
  );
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
  readonly kind: "queue" | "job" | "step" | "model" | "running" | "failed" | "stopped";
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

/** Ended jobs come from the profile, and the rest from their events. An open step lasts `until` now or the run's end. */
function timeline(
  profile: RunProfile | undefined,
  executions: readonly Execution[],
  until: { readonly time: number; readonly hasEnded: boolean },
): Row[] {
  const { jobs = [], criticalPath = [] } = profile ?? {};
  const critical = new Set(
    criticalPath.flatMap(({ job, step }): unknown[] => {
      const { steps } = jobs[job] as JobProfile;
      return step === undefined
        ? [jobs[job]]
        : steps.filter((other) => isOrContains(other, steps[step] as StepProfile));
    }),
  );
  const jobsOf = Map.groupBy(jobs, ({ stage }) => stage);
  const logged = Map.groupBy(executions, ({ first }) => first.stage);
  return [...new Set([...logged.keys(), ...jobsOf.keys()])]
    .map((stage) => {
      const ended = jobsOf.get(stage) ?? [];
      const recorded = recordedRows(ended, critical);
      const live = liveRows(logged.get(stage) ?? [], until).filter(
        ({ name }) => !recorded.some((row) => row.name === name),
      );
      const tracks = ended.map((job) => jobBars(job, critical.has(job)));
      return [{ name: stage, depth: 0, tracks, unlisted: 0, jobs: ended }, ...nested([...recorded, ...live])];
    })
    .sort((a, b) => startOf(a) - startOf(b))
    .flat();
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

function recordedRows(jobs: readonly JobProfile[], critical: ReadonlySet<unknown>): Row[] {
  const unlisted = jobs.flatMap((job) => job.unlisted);
  const byPath = Map.groupBy(
    jobs.flatMap((job) => job.steps),
    ({ step }) => step,
  );
  return Array.from(byPath, ([name, steps]) => ({
    ...stepRow(
      name,
      steps.map((step) => stepBar(step, critical.has(step))),
    ),
    unlisted: unlisted.reduce((sum, { step, count }) => sum + (step === name ? count : 0), 0),
    steps,
  }));
}

function stepBar({ startedAt, durationMs, error, model }: StepProfile, isCritical: boolean): Bar {
  const kind = error === "cancelled" ? "stopped" : error ? "failed" : model ? "model" : "step";
  return { kind, start: startedAt, durationMs, isCritical };
}

function liveRows(executions: readonly Execution[], until: Parameters<typeof timeline>[2]): Row[] {
  const rows = Array.from(
    Map.groupBy(executions, ({ last }) => last.step),
    ([name, own]) =>
      stepRow(
        name,
        own.flatMap((execution) => liveBar(execution, until) ?? []),
      ),
  );
  return rows.filter(({ tracks }) => tracks.length > 0);
}

function liveBar(
  { first, last, stoppedAt }: Execution,
  until: Parameters<typeof timeline>[2],
): Bar | undefined {
  const start = first.time;
  switch (last.type) {
    case "step.skipped":
      return undefined;
    case "step.completed":
      return { kind: "step", start: last.time - last.durationMs, durationMs: last.durationMs };
    case "step.failed":
      return { kind: "failed", start, durationMs: last.time - start };
    default:
      // The end of a step inside a map may never be logged.
      if (last.index !== undefined) return undefined;
      return {
        kind: until.hasEnded || stoppedAt !== undefined ? "stopped" : "running",
        start,
        durationMs: Math.max(0, (stoppedAt ?? until.time) - start),
      };
  }
}

function stepRow(name: string, bars: readonly Bar[]): Row {
  return { name, depth: 1, tracks: bars.map((bar) => [bar]), unlisted: 0 };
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

function startOf(rows: readonly Row[]): number {
  return rows
    .flatMap(({ tracks }) => tracks.flat())
    .reduce((first, { start }) => Math.min(first, start), Infinity);
}
