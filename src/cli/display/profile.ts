/** A run's critical path, as a table. */
import prettyBytes from "pretty-bytes";
import type { JobProfile, StepProfile, TensorProfile } from "../../engine/profile.js";
import { type PathSegment, totalOf } from "../../observe/critical-path.js";
import { duration, indexLabel, jobLabel } from "../../observe/labels.js";
import type { RunProfile } from "../../observe/run-profile.js";
import { drawColumns, inline } from "./terminal.js";

const HEAD = ["", "TIME", "SHARE", "", "IN", "OUT", "BATCH", "TRIES", "SHAPES"];
const NUMBER_COLUMNS = [1, 2, 4, 5, 6, 7];
const NAMES = {
  queue: "queue wait",
  backend: "backend",
  wait: "wait for an answer",
  sleep: "sleep",
  backoff: "backoff",
  other: "other",
  unrecorded: "not recorded",
};
const BAR_WIDTH = 12;
const EIGHTHS = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
const PARTS_NAMED = 3;
const WORKERS_NAMED = 2;

interface Part extends Pick<PathSegment, "kind" | "durationMs"> {
  readonly name: string;
  readonly job: JobProfile;
  readonly step: StepProfile | undefined;
}

export function drawProfile(profile: RunProfile): string[] {
  const parts = profile.criticalPath.map(({ kind, durationMs, ...at }): Part => {
    const job = profile.jobs[at.job] as JobProfile;
    const step = job.steps[at.step ?? -1];
    return { kind, durationMs, job, step, name: kind === "step" ? (step as StepProfile).step : NAMES[kind] };
  });
  const whole = totalOf(parts);
  const lines = parts.length === 0 ? [] : [longest(parts, whole), "", ...drawTable(parts, whole)];
  return [title(profile), ...lines, ...remarks(profile)].map(inline);
}

/** Why a run has no jobs in its profile. */
function whyEmpty({ status, endedAt }: RunProfile): string {
  if (endedAt === undefined) return "No job of it has ended yet, and a job's profile is stored as it ends.";
  const turnedOff = "its workers have the option profiles: false.";
  return `It has no profile: ${status === "succeeded" ? "" : "it ended before any of its jobs did, or "}${turnedOff}`;
}

function title({ pipeline, runId, status, createdAt, endedAt }: RunProfile): string {
  const after = endedAt === undefined ? "" : ` after ${duration(endedAt - createdAt)}`;
  return `Run ${runId} of ${pipeline}: ${status}${after}`;
}

function longest(parts: readonly Part[], whole: number): string {
  const named = groupBy(parts, ({ kind, name }) => `${kind} ${name}`)
    .sort((a, b) => totalOf(b) - totalOf(a))
    .slice(0, PARTS_NAMED)
    .map((same) => `${same[0].name} ${percent(totalOf(same), whole)}`);
  return `Longest on the critical path: ${named.join(", ")}`;
}

/** A section for each job. Repeats share a row: the items of a map, the rounds of a loop, and their jobs. */
function drawTable(parts: readonly Part[], whole: number): string[] {
  const sections = groupBy(
    parts,
    ({ job }) => `${typeof job.part === "string" ? job.part : typeof job.part} ${job.stage}`,
  ).map((section) => ({
    heading: headingOf(section),
    rows: groupBy(section, ({ kind, name }) => `${kind} ${name}`).map((same) => rowOf(same, whole)),
  }));
  const lines = drawColumns(alignNumbers([HEAD, ...sections.flatMap(({ rows }) => rows)]));
  return [
    ...lines.splice(0, 1),
    ...sections.flatMap(({ heading, rows }) => [heading, ...lines.splice(0, rows.length)]),
  ];
}

function headingOf(section: readonly Part[]): string {
  const jobs = [...new Set(section.map(({ job }) => job))];
  const first = jobs[0] as JobProfile;
  const workers = [...new Set(jobs.map(({ worker }) => worker))];
  const where = workers.length > WORKERS_NAMED ? `${workers.length} workers` : workers.join(" and ");
  const attempt = Math.max(...jobs.map((job) => job.attempt));
  const what = jobs.length === 1 ? `job ${jobLabel(first)}` : `${jobs.length} jobs of ${first.stage}`;
  return `${what} on ${where}, lane ${first.lane}${attempt > 1 ? `, attempt ${attempt}` : ""}`;
}

function rowOf(same: readonly [Part, ...Part[]], whole: number): string[] {
  const [{ kind, name, step }] = same;
  const steps = same.flatMap((part) => part.step ?? []);
  const sized = kind === "backend" ? same.map(({ job }) => job) : steps;
  const bytes = (field: "bytesIn" | "bytesOut"): string => {
    const total = sized.reduce((sum, one) => sum + one[field], 0);
    return total === 0 ? "" : prettyBytes(total);
  };
  const most = (count: (step: StepProfile) => number): string =>
    String(steps.reduce((highest, one) => Math.max(highest, count(one)), 0) || "");
  const which = steps.length > 1 ? ` ×${steps.length}` : indexLabel(step?.index ?? []);
  const error = steps.findLast((one) => one.error)?.error;
  const time = totalOf(same);
  return [
    `  ${name}${which}${error ? ` ✗ ${error}` : ""}`,
    duration(time, { inColumn: true }),
    percent(time, whole),
    bar(time / whole || 0),
    bytes("bytesIn"),
    bytes("bytesOut"),
    most(({ model }) => model?.batchSize ?? 0),
    most(({ attempts }) => attempts),
    step && step.inputs.length + step.outputs.length > 0
      ? `${shapes(step.inputs)} → ${shapes(step.outputs)}`.trim()
      : "",
  ];
}

function remarks(profile: RunProfile): string[] {
  const { jobs, criticalPath, endedAt } = profile;
  if (jobs.length === 0) return [whyEmpty(profile)];
  const beside = jobs.length - new Set(criticalPath.map(({ job }) => job)).size;
  const unlisted = jobs.flatMap((job) => job.unlisted).reduce((sum, { count }) => sum + count, 0);
  return [
    endedAt === undefined && "The run has not ended. This is the path to the last job that has.",
    beside > 0 && `Jobs off the path: ${beside}.`,
    unlisted > 0 && `Executions that are counted but not listed: ${unlisted}.`,
  ].filter((remark) => remark !== false);
}

function shapes([first, ...rest]: readonly TensorProfile[]): string {
  if (first === undefined) return "";
  return `[${first.shape.join()}]${rest.length > 0 ? ` +${rest.length}` : ""}`;
}

function bar(share: number): string {
  const eighths = Math.round(share * BAR_WIDTH * 8);
  return "█".repeat(Math.floor(eighths / 8)) + EIGHTHS[eighths % 8];
}

function percent(time: number, whole: number): string {
  return `${Math.round((100 * time) / whole) || 0}%`;
}

function alignNumbers(rows: readonly string[][]): string[][] {
  const widths = HEAD.map((_, column) =>
    NUMBER_COLUMNS.includes(column) ? Math.max(...rows.map((row) => row[column]?.length ?? 0)) : 0,
  );
  return rows.map((row) => row.map((cell, column) => cell.padStart(widths[column] ?? 0)));
}

/** Node 20 has no `Map.groupBy`. */
function groupBy(parts: readonly Part[], keyOf: (part: Part) => string): [Part, ...Part[]][] {
  const groups = new Map<string, [Part, ...Part[]]>();
  for (const part of parts) {
    const group = groups.get(keyOf(part));
    if (group === undefined) groups.set(keyOf(part), [part]);
    else group.push(part);
  }
  return [...groups.values()];
}
