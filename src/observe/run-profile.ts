import type { Connection } from "../engine/ports/backend.js";
import { decodeProfile, type JobProfile } from "../engine/profile.js";
import type { RunStatus } from "../engine/record.js";
import { runNotFound } from "../engine/run/follow.js";
import type { SourceFrame } from "../pipeline/call-stack.js";
import { INPUT, type NodeKind } from "../pipeline/graph.js";
import type { Manifest } from "../plan/manifest.js";
import type { BlockOutline } from "../plan/outline.js";
import { criticalPath, type PathSegment } from "./critical-path.js";
import { enclosingPaths } from "./step-tree.js";

/**
 * Where a run's time went, for the jobs that have ended. A job that was cancelled or crashed has no profile.
 *
 * Times are milliseconds since 1970, by Redis's clock, or in-process by the host's. Durations inside a job are
 * monotonic, to the microsecond. A queue wait is in whole milliseconds, and accurate to within a round trip.
 */
export interface RunProfile {
  /** The run's id. */
  readonly runId: string;
  /** The pipeline's name. */
  readonly pipeline: string;
  /** The fingerprint of the run's plan. */
  readonly fingerprint: string;
  /** The run's status when the profile was read. */
  readonly status: RunStatus;
  /** When the run was created. */
  readonly createdAt: number;
  /** Absent until the run has ended. */
  readonly endedAt?: number;
  /** The run's jobs, in the order that they ended. */
  readonly jobs: readonly JobProfile[];
  /**
   * The chain of waits and steps that determined the run's duration, which it adds up to within about 3 ms a job. A
   * node that holds others is replaced by them, unless they took under half of its time or are unlisted. A step's own
   * time follows its model calls. A failed run's path ends at the step that failed.
   */
  readonly criticalPath: readonly PathSegment[];
  /** The nodes of the run's plan. Absent if the backend no longer has that plan. */
  readonly nodes?: readonly ProfileNode[];
}

export async function readProfile({ runs, workers }: Connection, runId: string): Promise<RunProfile> {
  // In this order, a run that has ended has all its jobs.
  const record = await runs.read(runId);
  if (record === undefined) throw runNotFound(runId);
  const { spec, status, endedAt } = record;
  const { pipeline, fingerprint, createdAt } = spec;
  const [stored, manifest] = await Promise.all([runs.readProfile(runId), workers.manifest(spec)]);
  const jobs = stored.map(decodeProfile);
  const path = criticalPath(spec.stages, jobs, { createdAt, endedAt });
  const nodes = manifest && nodesOf(manifest);
  return { runId, pipeline, fingerprint, status, createdAt, endedAt, jobs, criticalPath: path, nodes };
}

/** A node of the run's plan, whether or not it ran. */
export interface ProfileNode {
  /** The node's path, as in events. */
  readonly step: string;
  /** The builder method that declared it. */
  readonly kind: NodeKind;
  /** The nodes whose values it reads, or `$input`. A node that contains others also reads what they return. */
  readonly reads: readonly string[];
  /** Up to seven of the calls that declared it, innermost first. */
  readonly declaredAt: readonly SourceFrame[];
}

/** Every node, those of called pipelines too, named as in events and profiles. */
function nodesOf({ graph, sources = {} }: Manifest): ProfileNode[] {
  const stacks = new Map(Object.entries(sources));
  const takenBy = new Map<string, readonly string[]>();

  const resolve = (edges: BlockOutline["returns"], prefix: string): string[] =>
    edges.flatMap(([source]) => {
      const path = prefix + source;
      if (!/(^|\/)\$/.test(path)) return path;
      // An item, a test's result or a called pipeline's input stands for what its parent was given.
      const parent = enclosingPaths(path).find((outer) => takenBy.has(outer));
      return takenBy.get(parent ?? "") ?? INPUT;
    });

  const visit = ({ nodes }: BlockOutline, prefix: string): ProfileNode[] =>
    nodes.flatMap(({ path, kind, reads, blocks = [], calls }) => {
      const step = prefix + path;
      const taken = resolve(reads, prefix);
      takenBy.set(step, taken);
      const [inner, innerPrefix] = calls ? [[calls.body], `${step}/`] : [blocks, prefix];
      const inside = inner.flatMap((block) => visit(block, innerPrefix));
      const returned = inner.flatMap(({ returns }) => resolve(returns, innerPrefix));
      const declaredAt = stacks.get(step) ?? [];
      return [{ step, kind, reads: [...new Set([...taken, ...returned])], declaredAt }, ...inside];
    });

  return visit(graph.body, "");
}
