import { create, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import { invalidConfig } from "../core/errors.js";
import { getOrCreate } from "../core/util/objects.js";
import type { JobProfile, StepProfile, TensorProfile, UnlistedSteps } from "../engine/profile.js";
import { INPUT, isLeaf, NODE_KINDS } from "../pipeline/graph.js";
import { totalOf } from "./critical-path.js";
import {
  type AttrValueSchema,
  ExecMemorySchema,
  type ExecProfile,
  ExecProfileSchema,
  ExecTimeSchema,
  OpLogProtoSchema,
  ProfileProtoSchema,
  TupleSchema,
} from "./gen/tfprof_pb.js";
import type { ProfileNode, RunProfile } from "./run-profile.js";
import { endOf, type OwnSpan, ownSpans } from "./step-tree.js";

type GraphNode = Omit<ProfileNode, "kind"> & { readonly kind: string };
type Attrs = Record<string, MessageInitShape<typeof AttrValueSchema>>;

/**
 * Encodes profiles as TensorFlow's `ProfileProto` and `OpLogProto`, which `tensorboard.compat.proto.tfprof_log_pb2`
 * reads. The runs must be of one plan, and become tfprof's steps, from 0.
 *
 * - There is a node for each of the plan's, one for `$input`, and one for each model that a step called itself.
 * - `input_shapes` and `output_shapes` are those of the first execution that had tensors, and are numbered separately
 *   from `inputs`.
 * - `cpu_execs` is elapsed time on the host, including what the step awaits, apart from its own model calls. A wait or
 *   a sleep has none, and its time is the attribute `paused_micros`. `accelerator_execs` is unset, since a reply does
 *   not say where or for how long the model ran.
 * - `memory_execs` has only `output_bytes`, since steps share one heap.
 * - `float_ops`, `shape` and `allocations` are unset.
 *
 * @example
 * await writeFile("run.tfprof", toTfprof(await run.profile()).profile);
 */
export function toTfprof(profiles: RunProfile | readonly RunProfile[]): {
  profile: Uint8Array;
  opLog: Uint8Array;
} {
  const runs = [profiles].flat();
  if (new Set(runs.map(({ fingerprint }) => fingerprint)).size > 1) {
    throw invalidConfig("A tfprof file holds one graph. Write the runs of each plan to their own.");
  }
  const activities = runs.map(({ jobs }) => activityByStep(jobs));
  const graph = graphOf(runs);
  const ids = new Map(graph.map(({ step }, id) => [step, BigInt(id)]));
  const strings = new Numbering();
  // tfprof looks up a function's name even where there is none.
  strings.of("");
  const workers = new Numbering();
  // tfprof takes a device with "gpu" anywhere in its name for one, so neither a lane nor a host is named here.
  const deviceOf = (worker: string): string => `/job:worker/task:${workers.of(worker)}/device:cpu:0`;

  const nodes = graph.map(({ step, kind, reads, declaredAt }) => {
    const ran = activities.flatMap((byStep, run) =>
      byStep.has(step) ? [[run, byStep.get(step) as Activity] as const] : [],
    );
    const execs = ran.map(([run, activity]) => [run, execProfileOf(activity, deviceOf)] as const);
    const executions = ran.flatMap(([, activity]) => activity.executions);
    const inputs = executions.find(({ inputs }) => inputs.length > 0)?.inputs ?? [];
    const outputs = executions.find(({ outputs }) => outputs.length > 0)?.outputs ?? [];
    const model = executions.find(({ model }) => model)?.model;
    const device = execs[0]?.[1].devices[0];
    const traces = declaredAt.toReversed().map((frame) => ({
      fileId: strings.of(frame.file),
      lineno: frame.line,
      functionId: strings.of(frame.function ?? ""),
    }));
    return {
      id: ids.get(step),
      name: step,
      op: kind,
      opTypes: model ? [kind, `model:${model.name}`] : [kind],
      inputs: Object.fromEntries(reads.flatMap((read) => ids.get(read) ?? []).entries()),
      inputShapes: shapesOf(inputs),
      outputShapes: shapesOf(outputs),
      canonicalDevice: device,
      hostDevice: device,
      trace: traces.length > 0 ? { traces } : undefined,
      attrs: {
        ...attrsOf(ran.map(([, activity]) => activity)),
        ...toAttrs({ input_tensors: namesOf(inputs), output_tensors: namesOf(outputs) }),
      },
      execs: Object.fromEntries(execs),
    };
  });

  const idToString = strings.byNumber();
  const profile = create(ProfileProtoSchema, {
    nodes: Object.fromEntries(nodes.entries()),
    steps: runs.map((_, run) => BigInt(run)),
    hasTrace: nodes.some(({ trace }) => trace),
    missAcceleratorStream: nodes.some(({ op }) => op === "infer" || op === "stream"),
    idToString,
  });
  const logEntries = nodes.map(({ name, opTypes, trace }) => ({ name, types: opTypes, codeDef: trace }));
  const opLog = create(OpLogProtoSchema, { logEntries, idToString });
  return { profile: toBinary(ProfileProtoSchema, profile), opLog: toBinary(OpLogProtoSchema, opLog) };
}

/** If the plan is gone, the graph has only the steps that ran, and no edges. */
function graphOf(runs: readonly RunProfile[]): GraphNode[] {
  const planned = runs.find(({ nodes }) => nodes)?.nodes;
  const listed = planned ? [{ step: INPUT, kind: "input", reads: [], declaredAt: [] }, ...planned] : [];
  const graph = new Map(listed.map((node): [string, GraphNode] => [node.step, node]));
  for (const { step, kind } of runs.flatMap(({ jobs }) => jobs.flatMap((job) => job.steps)))
    getOrCreate(graph, step, () => ({ step, kind, reads: [], declaredAt: [] }));
  return [...graph.values()];
}

function shapesOf(tensors: readonly TensorProfile[]): Record<number, MessageInitShape<typeof TupleSchema>> {
  return Object.fromEntries(tensors.map(({ shape }, at) => [at, { int64Values: shape.map(BigInt) }]));
}

function namesOf(tensors: readonly TensorProfile[]): string {
  return tensors.map(({ name, datatype }) => `${name}:${datatype}`).join();
}

/** What a profile records and tfprof has no field for. */
function attrsOf(activities: readonly Activity[]): Attrs {
  const executions = activities.flatMap((activity) => activity.executions);
  const distinct = (values: (string | undefined)[]): string => [...new Set(values)].filter(Boolean).join();
  const most = (values: number[]): bigint => BigInt(values.reduce((a, b) => Math.max(a, b), 0));
  return toAttrs({
    workers: distinct(executions.map(({ worker }) => worker)),
    errors: distinct(executions.map(({ error }) => error)),
    model_versions: distinct(executions.map(({ model }) => model?.version)),
    max_batch_size: most(executions.map(({ model }) => model?.batchSize ?? 0)),
    max_attempts: most(executions.map(({ attempts }) => attempts)),
    max_input_bytes: most(executions.map(({ bytesIn }) => bytesIn)),
    paused_micros: micros(totalOf(executions.filter(({ kind }) => NODE_KINDS[kind] === "pause"))),
    unlisted_micros: micros(totalOf(activities.flatMap(({ unlisted }) => unlisted))),
  });
}

/** Leaves out what is empty or 0. */
function toAttrs(values: Record<string, string | bigint>): Attrs {
  const attrs: Attrs = {};
  for (const [name, value] of Object.entries(values)) {
    if (!value) continue;
    attrs[name] = {
      value:
        typeof value === "string"
          ? { case: "s", value: new TextEncoder().encode(value) }
          : { case: "i", value },
    };
  }
  return attrs;
}

/** Interns strings, and numbers them from 0 in the order that they are first seen. */
class Numbering {
  readonly #numbers = new Map<string, bigint>();

  of(text: string): bigint {
    return getOrCreate(this.#numbers, text, () => BigInt(this.#numbers.size));
  }

  byNumber(): Record<string, string> {
    return Object.fromEntries([...this.#numbers.keys()].entries());
  }
}

/** What one node did in one run. */
interface Activity {
  readonly executions: (StepProfile & { readonly worker: string })[];
  readonly unlisted: UnlistedSteps[];
  readonly own: (OwnSpan & { readonly worker: string })[];
  /** In a profile from before child plans, a spread map is not a step of any job. These are the jobs that ran it. */
  readonly spread: JobProfile[];
}

function activityByStep(jobs: readonly JobProfile[]): Map<string, Activity> {
  const activities = new Map<string, Activity>();
  const of = (step: string): Activity =>
    getOrCreate(activities, step, () => ({ executions: [], unlisted: [], own: [], spread: [] }));
  const spreadStages = new Set(
    jobs.filter(({ task, part }) => task === undefined && part !== undefined).map(({ stage }) => stage),
  );
  for (const job of jobs) {
    for (const step of job.steps) of(step.step).executions.push({ ...step, worker: job.worker });
    for (const span of ownSpans(job)) of(span.of.step).own.push({ ...span, worker: job.worker });
    for (const sum of job.unlisted) of(sum.step).unlisted.push(sum);
    if (spreadStages.has(job.stage)) of(job.stage).spread.push(job);
  }
  return activities;
}

function execProfileOf(
  { executions, unlisted, own, spread }: Activity,
  deviceOf: (worker: string) => string,
): ExecProfile {
  const spans = [...executions, ...spread];
  const exec = create(ExecProfileSchema, {
    runCount: BigInt(
      spread.length > 0 ? 1 : unlisted.reduce((sum, { count }) => sum + count, executions.length),
    ),
    devices: [...new Set(spans.map(({ worker }) => deviceOf(worker)))],
  });
  for (const span of spans) {
    const [start, end] = [micros(span.startedAt), micros(endOf(span))];
    if (exec.allStartMicros === 0n || start < exec.allStartMicros) exec.allStartMicros = start;
    if (end > exec.latestEndMicros) exec.latestEndMicros = end;
  }
  // tfprof adds the time of a node to that of the scope around it, so one that holds others has none of its own.
  for (const span of own) {
    const [start, end] = [micros(span.startedAt), micros(endOf(span))];
    const { times } = (exec.cpuExecs[deviceOf(span.worker)] ??= create(ExecTimeSchema));
    times.push(create(TupleSchema, { int64Values: [start, end - start] }));
  }
  for (const step of executions.filter((each) => isLeaf(each) && each.error === undefined)) {
    const memory = { memoryMicros: micros(endOf(step)), outputBytes: BigInt(step.bytesOut) };
    exec.memoryExecs.push(create(ExecMemorySchema, memory));
  }
  return exec;
}

function micros(milliseconds: number): bigint {
  return BigInt(Math.round(milliseconds * 1000));
}
