/** The provenance that a new result would have now, against which earlier lines and runs are compared. */

import { OncePerKey, sleep } from "../core/util/async.js";
import { getOrCreate } from "../core/util/objects.js";
import { Deployment } from "../engine/deployment.js";
import type { Connection } from "../engine/ports/backend.js";
import { isModel, RESOURCE_PREFIX, type RunSpec, weightsPart } from "../engine/record.js";
import { modelKey } from "../pipeline/model.js";
import { type Manifest, modelsIn } from "../plan/manifest.js";
import { fingerprintOf } from "../plan/outline.js";
import type { BatchCall } from "./batch.js";
import {
  changedParts,
  describeChange,
  hasSameVersion,
  MODEL_PREFIX,
  type Provenance,
  provenanceOf,
  UNDECLARED,
} from "./provenance.js";

/** A worker reports every 5 s, so what changed before the batch began is in its report by then. */
const REPORT_LAG = 6000;
/** A worker that was killed stays listed for 15 s, with what it last said. */
const GONE_LAG = 16_000;
const POLL_INTERVAL = 500;

/** The provenance that a result would have now. */
export interface Current {
  readonly parts: Provenance;
  /** `parts`, with `UNDECLARED` for each model of `made` that a step called without declaring it. */
  partsBeside(made: Provenance): Provenance;
  /** Why a part of `made` cannot be compared, if one cannot. */
  whyUnknown(made: Provenance): string | undefined;
}

/** What the batch knows of its shared input. */
export interface Shared {
  /** With the pipeline's name, as in lines of version 1. */
  readonly task: string;
  readonly parts: Provenance;
  /** The ETags of the S3 objects that it names. */
  readonly etags: readonly string[];
}

/** Finds the provenance of each run, and the one that a new run would have. On Redis, only the workers know that. */
export class Baseline {
  readonly manifest: Manifest;
  readonly shared: Shared;
  readonly #call: BatchCall;
  readonly #signal: AbortSignal;
  readonly #declared: ReadonlySet<string>;
  readonly #byPlan = new Map<string, Provenance>();
  readonly #firstSeen = new Map<string, Provenance[string] | null>();
  #hasKeptAnswered = false;
  /** What changed before this time must be in the reports. */
  #askedAt = performance.now();
  #once = new OncePerKey<"current", Current>();

  constructor(call: BatchCall, manifest: Manifest, shared: Shared, signal: AbortSignal) {
    this.#call = call;
    this.manifest = manifest;
    this.shared = shared;
    this.#signal = signal;
    this.#declared = new Set(modelsIn(manifest).map(({ name }) => MODEL_PREFIX + name));
  }

  /** The parts that do not depend on any worker. */
  partsOn({ pipeline, fingerprint, graph }: Manifest): Provenance {
    return getOrCreate(this.#byPlan, fingerprint, () => ({
      pipeline,
      version: graph.version ?? "",
      graph: fingerprintOf({ ...graph, version: undefined }),
      ...this.shared.parts,
    }));
  }

  /** It is read once, on first use. */
  current(): Promise<Current> {
    return this.#once.get("current", () => this.#readSettled());
  }

  refresh(): Promise<Current> {
    this.#askedAt = performance.now();
    this.#once = new OncePerKey();
    return this.current();
  }

  /** Waits until every part of `made` can be compared. It returns early if the batch is interrupted. */
  async waitUntilKnown(made: Provenance): Promise<Current> {
    let now = await this.current();
    for (let lastWarning: string | undefined; ; ) {
      const reason = now.whyUnknown(made);
      if (reason === undefined) return now;
      if (reason !== lastWarning)
        this.#call.options.onWarning?.(`${reason} The batch waits, to tell which lines are stale.`);
      lastWarning = reason;
      if (!(await this.#sleep(POLL_INTERVAL))) return now;
      this.#once = new OncePerKey();
      now = await this.current();
    }
  }

  /** A run's provenance. It comes from the run's record, since a deploy may have come between its start and its end. */
  async madeBy(submitted: RunSpec): Promise<Provenance> {
    const { connection, local } = this.#call.client;
    const record = await connection.runs.read(submitted.id);
    // With a very short retention it may be gone already.
    if (record === undefined) return { ...(await this.current()).parts, ...(await this.#partsOf(submitted)) };
    const code = local ? (await this.current()).parts.code : record.build;
    const used = record.models.flatMap(([name, version]): [string, string][] => {
      if (!isModel([name, version])) return [[name, version]];
      return version === "" ? [] : [[MODEL_PREFIX + name, version]];
    });
    const parts = await this.#partsOf(record.spec);
    return { ...parts, ...(code !== undefined && { code }), ...provenanceOf(used) };
  }

  /** Whether a run from an earlier call has the provenance that a new one would. */
  async isCurrent(made: Provenance): Promise<boolean> {
    const parts = (await this.current()).partsBeside(made);
    const { client, pipeline } = this.#call;
    // With no worker to ask, the batch's own code is the best sign of what the next one will run.
    const code = parts.code ?? (typeof pipeline === "string" ? undefined : await client.buildOf(pipeline));
    return changedParts(made, { ...parts, ...(code !== undefined && { code }) }).length === 0;
  }

  /** Whether to keep a stale run that may have been answered. The first time, it warns. */
  keepsAnswered(): boolean {
    const { redoStale, onWarning } = this.#call.options;
    if (redoStale) return false;
    if (!this.#hasKeptAnswered)
      onWarning?.(
        "Some runs from an earlier call are stale. Their results are kept, so that nobody is asked twice. --redo-stale does them again.",
      );
    this.#hasKeptAnswered = true;
    return true;
  }

  /** Warns, once for each part, if the part changes during this call. */
  warnOfChange(made: Provenance): void {
    for (const [part, value] of Object.entries(made)) {
      if (!this.#firstSeen.has(part) && this.#isUndeclared(part, made)) {
        this.#call.options.onWarning?.(
          `A step calls model "${part.slice(MODEL_PREFIX.length)}" without listing it in its option models, so resuming this batch cannot tell whether that model has changed, and will need --keep-stale or --redo-stale.`,
        );
      }
      const first = getOrCreate(this.#firstSeen, part, () => value);
      if (first === null || String(first) === String(value)) continue;
      this.#firstSeen.set(part, null);
      if (part === "code" ? made.version !== "" : this.#isPinned(part)) continue;
      this.#call.options.onWarning?.(
        `There was a change to ${describeChange(part, { [part]: first }, made)} during the batch. Each line records what made it, and --redo-stale does the older ones again.`,
      );
    }
  }

  /** No worker reports on such a model. */
  #isUndeclared(part: string, made: Provenance): boolean {
    return (
      part.startsWith(MODEL_PREFIX) &&
      !this.#declared.has(part) &&
      made.graph === this.partsOn(this.manifest).graph
    );
  }

  /** A graph may call two versions of one model. */
  #isPinned(part: string): boolean {
    return modelsIn(this.manifest).some(({ name, version }) => version && part === MODEL_PREFIX + name);
  }

  async #partsOf({ pipeline, fingerprint }: RunSpec): Promise<Provenance> {
    const known = this.#byPlan.get(fingerprint);
    if (known !== undefined) return known;
    const { manifest: own } = this;
    const { workers } = this.#call.client.connection;
    const manifest =
      fingerprint === own.fingerprint ? own : await workers.manifest({ pipeline, fingerprint });
    return manifest ? this.partsOn(manifest) : { pipeline, graph: fingerprint, ...this.shared.parts };
  }

  async #readSettled(): Promise<Current> {
    const { connection, local } = this.#call.client;
    const localBuild = await local?.buildOf(this.manifest);
    const read = (): Promise<Reports> => readReports(connection, this.manifest, localBuild);
    let reports = await read();
    // Only a backend with remote workers has reports that can be out of date.
    while (connection.lockDuration !== undefined) {
      const lag = reports.disagree ? GONE_LAG : reports.mayLag ? REPORT_LAG : 0;
      if (performance.now() - this.#askedAt >= lag || !(await this.#sleep(POLL_INTERVAL))) break;
      reports = await read();
    }
    const parts: Provenance = { ...this.partsOn(this.manifest), ...reports.parts };
    for (const [part, value] of Object.entries(parts))
      if (typeof value === "string" && !this.#firstSeen.has(part)) this.#firstSeen.set(part, value);
    const isUnknown = (part: string, made: Provenance): boolean =>
      parts[part] === undefined && !(part === "code" && hasSameVersion(made, parts));
    return {
      parts,
      partsBeside: (made) => {
        let all = parts;
        for (const part in made) if (this.#isUndeclared(part, made)) all = { ...all, [part]: UNDECLARED };
        return all;
      },
      whyUnknown(made) {
        for (const part in made) {
          const reason = isUnknown(part, made) ? reports.whyMissing(part) : undefined;
          if (reason !== undefined) return reason;
        }
        return undefined;
      },
    };
  }

  /** Returns false if the batch is interrupted. */
  #sleep(delay: number): Promise<boolean> {
    return sleep(delay, this.#signal).then(
      () => true,
      () => false,
    );
  }
}

/** What the live workers of a plan report about their code, models and resources. */
interface Reports {
  /**
   * Any worker's model or resource may produce the next result, so all count. Of their builds, only the newest does.
   */
  readonly parts: Provenance;
  /** Whether some part can change while a worker runs. */
  readonly mayLag: boolean;
  readonly disagree: boolean;
  /** `undefined` for a part that no worker will ever report. */
  whyMissing(part: string): string | undefined;
}

async function readReports(
  connection: Connection,
  manifest: Manifest,
  localBuild?: string,
): Promise<Reports> {
  const { pipeline, fingerprint, graph } = manifest;
  const [deployment, health] = await Promise.all([Deployment.read(connection), connection.workers.health()]);
  const builds = deployment.plans.flatMap((plan) => (plan.fingerprint === fingerprint ? [plan.build] : []));
  const models = new Map(modelsIn(manifest).map((model) => [modelKey(model), model]));
  const entries = health.flat().filter((entry) => entry.fingerprint === fingerprint);

  const pairs: [string, string][] = [];
  const answers = new Map<string, Set<string>>();
  const reasons = new Map<string, string | undefined>();
  for (const { name } of models.values())
    reasons.set(MODEL_PREFIX + name, `No live worker calls model "${name}".`);
  let mayLag = false;
  for (const { model: key, status, reason, versions, weights } of entries) {
    const model = models.get(key);
    const part = model ? MODEL_PREFIX + model.name : key;
    mayLag ||= !model?.version;
    reasons.set(part, status === "ready" ? undefined : reason);
    if (versions === undefined) continue;
    getOrCreate(answers, key, () => new Set()).add([...versions, weights].join());
    for (const version of versions) {
      pairs.push([part, version]);
      if (model && weights) pairs.push([weightsPart(model.name, version), weights]);
    }
  }
  // A pinned version is known whether or not its server is up.
  for (const { name, version } of models.values()) if (version) pairs.push([MODEL_PREFIX + name, version]);

  const [newest] = builds;
  const buildsDiffer = graph.version === undefined && new Set(builds).size > 1;
  return {
    parts: { ...(newest !== undefined && { code: localBuild ?? newest }), ...provenanceOf(pairs) },
    mayLag,
    disagree: buildsDiffer || [...answers.values()].some(({ size }) => size > 1),
    whyMissing(part) {
      const isResource = part.startsWith(RESOURCE_PREFIX);
      if (part !== "code" && !isResource && !reasons.has(part)) return undefined;
      if (newest === undefined) return `No worker serves this plan of "${pipeline}".`;
      return reasons.get(part) ?? (isResource ? reasons.get(RESOURCE_PREFIX) : undefined);
    },
  };
}
