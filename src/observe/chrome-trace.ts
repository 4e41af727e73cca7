import { formatShape } from "../core/tensor/tensor.js";
import { getOrCreate } from "../core/util/objects.js";
import type { JobProfile, StepProfile, TensorProfile } from "../engine/profile.js";
import { jobLabel } from "./labels.js";
import type { RunProfile } from "./run-profile.js";
import { enclosingPaths, endOf, executionKey, nestSteps, type StepTree } from "./step-tree.js";

/** Starts and durations are each stored to the microsecond, so a step can seem to outlast its parent by this. */
const ROUNDING_MICROS = 2;

type Clock = (time: number) => number;

/**
 * Returns the JSON of a Chrome trace, which Perfetto opens. It has a process for the runs, one for the queue, one for
 * the steps that span jobs, such as waits, and one for each worker. Its tracks are not threads. The argument `critical` marks the slices on the critical path.
 *
 * @example
 * await writeFile("trace.json", toChromeTrace(await run.profile()));
 */
export function toChromeTrace(profiles: RunProfile | readonly RunProfile[]): string {
  const runs = [profiles].flat();
  // A worker's clock may be behind the submitter's.
  const origin = runs
    .flatMap(({ createdAt, jobs }) => [createdAt, ...jobs.map(({ readyAt }) => readyAt)])
    .reduce((earliest, time) => Math.min(earliest, time), Infinity);
  const clock: Clock = (time) => Math.round((time - origin) * 1000);

  const waits: Slice[] = [];
  const workers = new Map<string, Slice[]>();
  for (const { runId, jobs, criticalPath } of runs) {
    const critical = new Set(criticalPath.map(({ job, step }) => jobs[job]?.steps[step ?? -1] ?? jobs[job]));
    for (const job of jobs) {
      const args = { runId, lane: job.lane, critical: critical.has(job) };
      const [start, end] = [clock(job.readyAt), clock(job.startedAt)];
      waits.push({ name: `queue wait: ${jobLabel(job)}`, category: "queue", start, end, args });
      const slices = getOrCreate(workers, job.worker, () => []);
      const addStep = ({ step, inside }: StepTree, parent: Slice): void => {
        const slice = stepSlice(step, parent, critical.has(step), clock);
        slices.push(slice);
        for (const inner of inside) addStep(inner, slice);
      };
      const whole = jobSlice(job, args, clock);
      slices.push(whole);
      for (const tree of nestSteps(job)) addStep(tree, whole);
    }
  }

  const durable = runs.flatMap((run) => durableSlices(run, clock));
  const processes: [string, Slice[]][] = [
    ["runs", runs.map((run) => runSlice(run, clock))],
    ["queue", waits],
    ...(durable.length > 0 ? [["durable steps", durable] as [string, Slice[]]] : []),
    ...Array.from(workers, ([worker, slices]): [string, Slice[]] => [`worker ${worker}`, slices]),
  ];
  let threads = processes.length;
  const traceEvents = processes.flatMap(([name, slices], at) => {
    const pid = at + 1;
    const tracks = assignTracks(slices);
    // As in an operating system, no two threads or processes share a number.
    const tids = new Map(Array.from(new Set(tracks.values()), (track) => [track, ++threads]));
    return [
      { ph: "M", name: "process_name", pid, args: { name } },
      ...Array.from(tids, ([track, tid]) => ({
        ph: "M",
        name: "thread_name",
        pid,
        tid,
        args: { name: `track ${track + 1}` },
      })),
      ...Array.from(tracks, ([{ name, category, start, end, args }, track]) => ({
        ph: "X",
        name,
        cat: category,
        pid,
        tid: tids.get(track),
        ts: start,
        dur: end - start,
        args,
      })),
    ];
  });
  return JSON.stringify({ traceEvents, displayTimeUnit: "ms" });
}

function runSlice(run: RunProfile, clock: Clock): Slice {
  const { runId, pipeline, fingerprint, status, createdAt, endedAt, jobs } = run;
  const end = jobs.reduce((latest, job) => Math.max(latest, endOf(job)), Math.max(createdAt, endedAt ?? 0));
  const args = { runId, fingerprint, status, createdAt: new Date(createdAt).toISOString() };
  return { name: pipeline, category: "run", start: clock(createdAt), end: clock(end), args };
}

/** A run's waits, sleeps and nodes that hold a cut, each under the one that holds it. */
function durableSlices({ jobs, criticalPath }: RunProfile, clock: Clock): Slice[] {
  const onPath = new Set(criticalPath.map(({ job }) => jobs[job]));
  const slices: Slice[] = [];
  const latest = new Map<string, Slice>();
  // Backwards, a node comes before those inside it.
  for (const job of jobs.toReversed()) {
    for (const step of job.steps.filter(({ durable }) => durable).reverse()) {
      const { index } = step;
      const parent = enclosingPaths(step.step)
        .flatMap((path) => [index, index.slice(0, -1)].map((outer) => latest.get(executionKey(path, outer))))
        .find((slice) => slice !== undefined && slice.start <= clock(step.startedAt));
      const slice = stepSlice(step, parent, onPath.has(job), clock);
      latest.set(executionKey(step.step, index), slice);
      slices.push(slice);
    }
  }
  return slices;
}

function jobSlice(job: JobProfile, shared: object, clock: Clock): Slice {
  const { attempt, backendMs, bytesIn, bytesOut, unlisted } = job;
  const args = { ...shared, attempt, backendMs, bytesIn, bytesOut, unlisted };
  return {
    name: `job ${jobLabel(job)}`,
    category: "job",
    start: clock(job.startedAt),
    end: clock(endOf(job)),
    args,
  };
}

function stepSlice(step: StepProfile, parent: Slice | undefined, critical: boolean, clock: Clock): Slice {
  const { kind, index, attempts, error, bytesIn, bytesOut, model } = step;
  const [inputs, outputs] = [step.inputs.map(describeTensor), step.outputs.map(describeTensor)];
  const args = { critical, index, attempts, error, bytesIn, bytesOut, inputs, outputs, model };
  const [start, measured] = [clock(step.startedAt), clock(endOf(step))];
  const end =
    parent === undefined || measured > parent.end + ROUNDING_MICROS
      ? measured
      : Math.max(start, Math.min(measured, parent.end));
  return { name: step.step, category: kind, start, end, args, parent };
}

function describeTensor({ name, datatype, shape }: TensorProfile): string {
  return `${name} ${datatype} ${formatShape(shape)}`.trimStart();
}

/** A trace viewer needs the slices of one track to nest, and a worker's jobs and steps overlap freely. */

/** Times are whole microseconds. */
interface Slice {
  readonly name: string;
  readonly category: string;
  readonly start: number;
  readonly end: number;
  readonly args: object;
  /** It comes earlier in the list, and starts no later. */
  readonly parent?: Slice;
}

/**
 * Puts each slice under its parent where there is room, else on the first free track, counting from 0. A trace viewer
 * needs the slices of one track to nest, whereas a worker's jobs and steps overlap freely.
 */
function assignTracks(slices: readonly Slice[]): Map<Slice, number> {
  const tracks = new Map<Slice, number>();
  const trackFreeAt: number[] = [];
  const roomUnderFrom = new Map<Slice, number>();
  for (const slice of slices.toSorted((a, b) => a.start - b.start)) {
    const { parent, start, end } = slice;
    roomUnderFrom.set(slice, start);
    if (parent !== undefined && end <= parent.end && start >= (roomUnderFrom.get(parent) ?? Infinity)) {
      roomUnderFrom.set(parent, end);
      tracks.set(slice, tracks.get(parent) as number);
    } else {
      const free = trackFreeAt.findIndex((time) => time <= start);
      const track = free === -1 ? trackFreeAt.length : free;
      trackFreeAt[track] = end;
      tracks.set(slice, track);
    }
  }
  return tracks;
}
