import type * as z from "zod";
import { checkedDuration, type Duration, type DurationRange, WHOLE } from "../core/util/duration.js";
import { mapValues } from "../core/util/objects.js";
import { type Build, buildBody } from "./builder.js";
import type { PipelineBuilder } from "./builder-types.js";
import { callingModules } from "./call-stack.js";
import { checkDeclaredNames, checkIdentifier, definitionError, isCount } from "./checks.js";
import type { EndContext, Outcome } from "./context.js";
import { DEFAULT_LANE, type Graph, graphs, modelsOf, nodesByPath, type Pipeline } from "./graph.js";
import type { LaneLimits, Retention } from "./options.js";
import type { Ref, Resolved } from "./ref.js";
import type { Resources, ResourceValues } from "./resource.js";

const OPTIONS = [
  "input",
  "output",
  "version",
  "replaces",
  "resources",
  "retention",
  "limits",
  "onEnd",
] as const;
const DAY = 24 * 60 * 60 * 1000;
/** For a pipeline that declares none. */
export const DEFAULT_RETENTION: Retention = { succeeded: DAY, failed: 7 * DAY };
/** Any shorter, and a run could be gone before its caller has read the result. */
const RETENTION: DurationRange = [
  "a duration in whole milliseconds, at least 1000",
  (time) => Number.isSafeInteger(time) && time >= 1000,
];

/** The second argument of `pipeline()`. */
export interface PipelineOptions<
  InputSchema extends z.ZodType,
  OutputSchema extends z.ZodType,
  Declared extends Resources,
> {
  /** A zod schema, which parses each run's input. `blob()` and `tensor()` are schemas too. */
  readonly input: InputSchema;
  /**
   * Validates the result, and types `onEnd`. `context.finish` requires it. Without it the result's type is inferred.
   */
  readonly output?: OutputSchema;
  /**
   * Lets any build finish a run that another build began. It is part of the plan's fingerprint. Change it whenever a
   * checkpointed value changes its meaning.
   */
  readonly version?: string | number;
  /**
   * Fingerprints of earlier plans whose callers can use this one's result. Their runs move to this plan once they
   * have no worker.
   */
  readonly replaces?: readonly string[];
  /** What steps share, such as a database pool, by the name that it has in `context.resources`. See `resource()`. */
  readonly resources?: Declared;
  /** How long a run is kept after it ends. Default: a day after success, a week after failure. */
  readonly retention?: Duration | Partial<Retention<Duration>>;
  /** Limits on concurrency and rate, by lane. Nodes with no `lane` are in `default`. Pipelines that call it share them. */
  readonly limits?: Readonly<Record<string, LaneLimits<Duration>>>;
  /** Runs as a job of its own, at least once, however the run ends. */
  readonly onEnd?: (
    outcome: Outcome<z.output<OutputSchema>>,
    context: EndContext<ResourceValues<Declared>>,
  ) => unknown;
}

type Fitting<Result, Output> = [Resolved<Result>] extends [Output]
  ? unknown
  : "The result does not fit the pipeline's output schema";

/** Marks a missing `output`, as distinct from a declared `z.unknown()`. */
type NoSchema = z.ZodUnknown & { readonly missing: true };

/** What `context.finish` takes. No inferred type could include it, since the builder does not return it. */
type EarlyOutput<OutputSchema extends z.ZodType> = OutputSchema extends NoSchema
  ? "ctx.finish needs the pipeline to declare an output schema"
  : z.input<OutputSchema>;

/**
 * Declares a pipeline: a graph of functions and model calls.
 *
 * `build` runs once, immediately. Its `input`, and what each method of `p` returns, is a reference to a value that
 * exists only during a run. Passing references wires the nodes together, and independent nodes run concurrently. What
 * `build` returns is the run's output.
 *
 * @throws `invalid_definition` if an option is wrong, or if `build` tests a reference, as in `if (ref)`.
 * @example
 * const shout = pipeline("shout", { input: z.object({ text: z.string() }) }, (p, { text }) => {
 *   const loud = p.step("upper", { text }, ({ text }) => text.toUpperCase());
 *   return { text, loud };
 * });
 */
export function pipeline<
  InputSchema extends z.ZodType,
  Result,
  OutputSchema extends z.ZodType = NoSchema,
  Declared extends Resources = Record<never, never>,
>(
  name: string,
  options: PipelineOptions<InputSchema, OutputSchema, Declared>,
  build: (
    p: PipelineBuilder<ResourceValues<Declared>, EarlyOutput<OutputSchema>>,
    input: Ref<z.output<InputSchema>>,
  ) => Result & NoInfer<Fitting<Result, z.input<OutputSchema>>>,
): Pipeline<z.input<InputSchema>, OutputSchema extends NoSchema ? Resolved<Result> : z.output<OutputSchema>> {
  checkIdentifier("a pipeline", name);
  if (typeof options?.input?.safeParseAsync !== "function") {
    throw definitionError(
      `Pipeline "${name}" needs a zod schema as its input, such as { input: z.object({}) }.`,
    );
  }
  checkDeclaredNames(`Pipeline "${name}"`, options, OPTIONS);
  if (options.onEnd !== undefined && typeof options.onEnd !== "function")
    throw definitionError(`The onEnd of pipeline "${name}" must be a function.`);
  const { replaces = [] } = options;
  if (!Array.isArray(replaces) || !replaces.every((plan) => /^[\da-f]{16}$/.test(plan)))
    throw definitionError(
      `Pipeline "${name}" needs replaces to be a list of fingerprints, as tensorlane plan prints them.`,
    );
  const graph: Graph = Object.freeze({
    name,
    version: options.version?.toString(),
    replaces,
    input: options.input,
    output: options.output,
    resources: Object.freeze({ ...options.resources }),
    retention: retentionOf(name, options.retention ?? {}),
    limits: Object.freeze(mapValues(options.limits ?? {}, laneLimitsOf)),
    onEnd: options.onEnd as Graph["onEnd"],
    definedIn: callingModules(),
    body: buildBody(name, build as unknown as Build),
  });
  checkLimitedLanes(graph);
  const handle = Object.freeze({ name, models: Object.freeze(modelsOf(graph.body.nodes)) });
  graphs.set(handle, graph);
  return handle;
}

function retentionOf(name: string, given: Duration | Partial<Retention<Duration>>): Retention {
  const owner = `The retention of pipeline "${name}"`;
  const both = typeof given === "object" ? given : { succeeded: given, failed: given };
  checkDeclaredNames(owner, both, ["succeeded", "failed"]);
  const { succeeded = DEFAULT_RETENTION.succeeded, failed = DEFAULT_RETENTION.failed } = both;
  const checked = (time: Duration): number => checkedDuration(owner, time, RETENTION, "invalid_definition");
  return { succeeded: checked(succeeded), failed: checked(failed) };
}

function laneLimitsOf(given: LaneLimits<Duration>, lane: string): LaneLimits {
  checkDeclaredNames(`The limit of lane "${lane}"`, given, ["concurrency", "rate"]);
  const { rate, ...others } = given;
  if (rate !== undefined) checkDeclaredNames(`The rate of lane "${lane}"`, rate, ["max", "per"]);
  const { concurrency = 1 } = others;
  if (!isCount(concurrency) || (rate !== undefined && !isCount(rate.max))) {
    throw definitionError(
      `The limits of lane "${lane}" must be whole numbers above 0: { concurrency, rate: { max, per } }.`,
    );
  }
  if (rate === undefined) return others;
  const per = checkedDuration(`The rate.per of lane "${lane}"`, rate.per, WHOLE, "invalid_definition");
  return { ...others, rate: { max: rate.max, per } };
}

function checkLimitedLanes({ name, body, limits }: Graph): void {
  const lanes = [
    ...body.nodes.map((node) => node.options.lane ?? DEFAULT_LANE),
    ...nodesByPath(body).flatMap(([, node]) => node.options.lane ?? []),
  ];
  checkDeclaredNames(
    `Pipeline "${name}" takes limits by lane, and`,
    limits,
    lanes.length > 0 ? [...new Set(lanes)] : [DEFAULT_LANE],
  );
}
