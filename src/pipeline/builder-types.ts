/** The public types of `p`, the builder. builder.ts implements it. */

import type * as z from "zod";
import type { Duration } from "../core/util/duration.js";
import type { Finished, GuardContext, ItemResult, StepContext } from "./context.js";
import type { Pipeline } from "./graph.js";
import type { InputProblems } from "./input-problems.js";
import type { Model, OutputsOf } from "./model.js";
import type { InferParameters, MapOptions, NodeOptions, Sequence, StepOptions } from "./options.js";
import type { Arg, Ref, RefTo, Resolved } from "./ref.js";

type Truthy<T> = Exclude<T, false | 0 | 0n | "" | null | undefined>;
type ItemOf<List> = Resolved<List> extends readonly (infer Item)[] ? Item : never;

/** A value in which any part may be a reference. */
type DeepArg<T> = RefTo<T> | T | (T extends object ? { readonly [Key in keyof T]: DeepArg<T[Key]> } : never);

interface InferOptions<Value> extends NodeOptions<Value> {
  /** Triton request parameters. They may hold references. */
  readonly parameters?: DeepArg<InferParameters>;
  /** The call's position in a sequence, for a stateful model. It may hold references. */
  readonly sequence?: DeepArg<Sequence>;
}

interface StreamOptions<Reply, Part, Value> extends InferOptions<NoInfer<Awaited<Value>>> {
  /** Turns each reply into a part, which is logged as a `step.partial` event. */
  readonly map?: (reply: Reply) => Part;
  /** Turns the list of parts into the node's value. */
  readonly reduce?: (parts: Awaited<Part>[]) => Value;
}

interface LoopOptions<State, Args> extends NodeOptions<State> {
  /** Called after each round. The loop ends with the first state for which it returns true. */
  readonly until: (state: State, args: Resolved<Args>) => boolean | PromiseLike<boolean>;
  /** The most rounds that it may take, up to 1,000,000. */
  readonly max: Arg<number>;
  /** References and constants for `until`. */
  readonly args?: Args;
  /** After `max` rounds, `"fail"`, the default, fails with `step_failed`, and `"return"` returns the last state. */
  readonly onMax?: "fail" | "return";
}

interface WaitOptions<Answer extends z.ZodType, Otherwise>
  extends Omit<NodeOptions<NoInfer<Answered<Answer, Otherwise>>>, "timeout"> {
  /** Parses the answer. One that does not fit is refused, and the wait stays open. */
  readonly answer: Answer;
  /** The wait's id, which must be unique in the run. An answer to it may come before the wait opens. */
  readonly key?: Arg<string | number>;
  /** How long it stays open. Default: 7 days. */
  readonly timeout?: Arg<Duration>;
  /** The value if nobody answers in time. Without it, the wait then fails with `deadline_exceeded`. */
  readonly otherwise?: Otherwise;
}

/**
 * Declares the nodes of a pipeline, a map's body or a branch. Each method returns a reference to its node's value.
 *
 * A node's path, such as `recognise/embed`, identifies it in events and errors, so names must be unique, even across
 * the branches of a `when` or `fallback`. Every node that no branch or guard skips runs, whether or not it is read.
 */
export interface Builder<Resources = unknown> {
  /**
   * Runs a function. `args` may nest references and constants in arrays and plain objects, and `run` receives their
   * values. A step runs at least once, so use `context.idempotencyKey` for side effects.
   *
   * @example
   * const words = p.step("words", { text }, ({ text }) => text.split(" "), { timeout: 1000 });
   */
  step<const Args, Value>(
    name: string,
    args: Args,
    run: (args: Resolved<Args>, context: StepContext<Resources>) => Value,
    options?: StepOptions<NoInfer<Awaited<Value>>>,
  ): Ref<Awaited<Value>>;

  /**
   * Calls a model once. The value holds its tensors by output name, and only those that something reads are fetched.
   * A missing input, or a wrong datatype or rank, is a compile error. Sizes are checked before the request is sent.
   *
   * @example
   * const { logits } = p.infer("classify", classifier, { pixels });
   */
  infer<Name extends string, M extends Model, Inputs>(
    name: Name,
    model: M,
    inputs: Wired<Name, M, Inputs>,
    options?: InferOptions<OutputsOf<M>>,
  ): Ref<OutputsOf<M>>;

  /**
   * Calls a decoupled model, which replies any number of times. Each reply passes through `map` and is emitted as a
   * `step.partial` event. The value is the list of those parts, or what `reduce` makes of it.
   *
   * @example
   * const answer = p.stream("generate", llm, { prompt }, {
   *   map: ({ token }) => token.toStrings().join(""),
   *   reduce: (parts) => parts.join(""),
   * });
   */
  stream<Name extends string, M extends Model, Inputs, Part = OutputsOf<M>, Value = Awaited<Part>[]>(
    name: Name,
    model: M,
    inputs: Wired<Name, M, Inputs>,
    options?: StreamOptions<OutputsOf<M>, Part, Value>,
  ): Ref<Awaited<Value>>;

  /**
   * Runs `body` for each item of a list, concurrently. The value is the list of results, in the items' order. The
   * body declares its nodes on the `p` that it receives, and may use outer references.
   *
   * @example
   * const sizes = p.map("each", words, (p, word) => p.step("size", { word }, ({ word }) => word.length));
   */
  map<List extends Arg<readonly unknown[]>, Result, OnError extends "fail" | "collect" = "fail">(
    name: string,
    list: List,
    body: (p: Builder<Resources>, item: Ref<ItemOf<List>>) => Result,
    options?: MapOptions<NoInfer<Mapped<Result, OnError>>> & { readonly onError?: OnError },
  ): Ref<Mapped<Result, OnError>>;

  /**
   * Runs `body` if `test` returns a truthy value, which `body` receives, and else `otherwise`. With no `otherwise`,
   * the value is then `undefined`. Use it in place of `if`, which cannot test a reference.
   *
   * @example
   * const decision = p.when("decide", { amount }, ({ amount }) => amount < 100, () => "PAID", () => "DECLINED");
   */
  when<const Args, Test, Result, Otherwise = undefined>(
    name: string,
    args: Args,
    test: (args: Resolved<Args>) => Test,
    body: (p: Builder<Resources>, value: Ref<Truthy<Awaited<Test>>>) => Result,
    otherwise?: (p: Builder<Resources>) => Otherwise,
    options?: NodeOptions<NoInfer<Resolved<Result> | Resolved<Otherwise>>>,
  ): Ref<Resolved<Result> | Resolved<NoInfer<Otherwise>>>;

  /**
   * Runs `first`, and `second` if that fails. It does not catch cancellation, the run's deadline or `invalid_input`.
   * In the first branch an outage fails at once, with no wait for the service to return.
   *
   * @example
   * const logits = p.fallback(
   *   "classify",
   *   (p) => p.infer("large", large, { pixels }).logits,
   *   (p) => p.infer("small", small, { pixels }).logits,
   * );
   */
  fallback<First, Second>(
    name: string,
    first: (p: Builder<Resources>) => First,
    second: (p: Builder<Resources>) => Second,
    options?: NodeOptions<NoInfer<Resolved<First> | Resolved<Second>>>,
  ): Ref<Resolved<First> | Resolved<Second>>;

  /**
   * Runs one branch, chosen in proportion to the weights by a hash of `key`, as for an A/B test. The same key always
   * takes the same branch. The paths of its nodes include the branch, as in `trial/next/run`.
   *
   * @example
   * const logits = p.split("trial", userId, {
   *   current: { weight: 9, run: (p) => p.infer("run", small, { pixels }).logits },
   *   next: { weight: 1, run: (p) => p.infer("run", large, { pixels }).logits },
   * });
   */
  split<Branches extends Readonly<Record<string, WeightedBranch<Resources>>>>(
    name: string,
    key: RefTo<string | number | bigint>,
    branches: Branches,
    options?: NodeOptions<NoInfer<SplitResult<Branches>>>,
  ): Ref<SplitResult<Branches>>;

  /**
   * Runs another pipeline as part of this run. Its input is parsed by its schema. It keeps its checkpoints and lanes,
   * and all its callers share its `limits`. Its `onEnd` does not apply.
   *
   * @example
   * const { loud } = p.call("shout", shout, { text });
   */
  call<Input, Output>(
    name: string,
    pipeline: Pipeline<Input, Output>,
    input: NoInfer<DeepArg<Input>>,
    options?: NodeOptions<NoInfer<Output>>,
  ): Ref<Output>;

  /**
   * Declares nodes under a name of their own, so that a fragment can be used twice. Its options apply to them as a whole.
   *
   * @example
   * const loud = p.group("title", (p) => p.step("upper", { text }, ({ text }) => text.toUpperCase()));
   */
  group<Result>(
    name: string,
    body: (p: Builder<Resources>) => Result,
    options?: NodeOptions<NoInfer<Resolved<Result>>>,
  ): Ref<Resolved<Result>>;

  /**
   * Runs `body` again and again, each time on the state that it last returned. `round` counts from 0. With a `checkpoint`
   * in the body, a crash repeats only the round that it interrupted. The state has the type of `initial`, so widen that
   * where it says too little, as in `null as Draft | null` or `[] as string[]`.
   *
   * @example
   * const halved = p.loop("halve", amount, (p, n) => p.step("half", n, (n) => n / 2), { until: (n) => n < 1, max: 64 });
   */
  loop<
    Initial,
    const Args = undefined, // It keeps a returned literal, such as `"done"`, from widening.
    const Next extends DeepArg<StateOf<Initial>> = DeepArg<StateOf<Initial>>,
  >(
    name: string,
    initial: Initial,
    body: (p: Builder<Resources>, state: Ref<StateOf<Initial>>, round: Ref<number>) => Next,
    options: LoopOptions<StateOf<Initial>, Args>,
  ): Ref<StateOf<Initial>>;

  /**
   * Waits for someone to answer, with `run.answer`, and holds no worker meanwhile. `shown` is what they need to see, and
   * must be serialisable. With no `key`, the wait's id is a digest of its path, its index and `shown`.
   *
   * @example
   * const approved = p.wait("approve", { amount }, { answer: z.boolean(), timeout: "2d", otherwise: false });
   */
  wait<Answer extends z.ZodType, const Otherwise = never>(
    name: string,
    shown: unknown,
    options: WaitOptions<Answer, Otherwise>,
  ): Ref<Answered<Answer, NoInfer<Otherwise>>>;

  /**
   * Returns `after`, once that is ready and `duration` has then passed. It holds no worker meanwhile. Only the nodes
   * that read its value wait for it.
   *
   * @example
   * const later = p.sleep("cool off", "10m", amount);
   */
  sleep<After = undefined>(
    name: string,
    duration: Arg<Duration>,
    after?: After,
    options?: Pick<NodeOptions<NoInfer<Resolved<After>>>, "lane" | "emit">,
  ): Ref<Resolved<After>>;
}

/** Only `initial` decides it. The conditional blocks inference as `NoInfer` would, but leaves no trace in messages. */
type StateOf<Initial> = [Initial] extends [unknown] ? Resolved<Initial> : never;

/** An `otherwise` that fits the schema adds nothing, so that all the answer's fields can be read. */
type Answered<Answer, Otherwise> = z.output<Answer> | Exclude<Resolved<Otherwise>, z.output<Answer>>;

/** The builder at the top level of a pipeline, which also has `guard`. */
export interface PipelineBuilder<Resources = unknown, Output = never> extends Builder<Resources> {
  /**
   * A step that may end the run early, and successfully, by returning `context.finish(output)`. That requires the
   * pipeline to declare an `output` schema. Nodes declared later wait for the guard, and are skipped if it finishes.
   * Those declared earlier still run to their end. In a called pipeline it ends only that call.
   *
   * @example
   * const query = p.guard("empty", { text }, ({ text }, { finish }) => text.trim() || finish({ matches: [] }));
   */
  guard<const Args, Value>(
    name: string,
    args: Args,
    run: (args: Resolved<Args>, context: GuardContext<Resources, Output>) => Value,
    options?: StepOptions<NoInfer<Exclude<Awaited<Value>, Finished>>>,
  ): Ref<Exclude<Awaited<Value>, Finished>>;
}

type Mapped<Result, OnError> = (OnError extends "collect"
  ? ItemResult<Resolved<Result>>
  : Resolved<Result>)[];

interface WeightedBranch<Resources> {
  /** The branch's relative share of the keys: 0 or more. */
  readonly weight: number;
  /** Declares the branch's nodes, and returns its value. */
  readonly run: (p: Builder<Resources>) => unknown;
}

type SplitResult<Branches> = Branches[keyof Branches] extends { run: (p: never) => infer Result }
  ? Resolved<Result>
  : never;

/**
 * Checks a model call at compile time. It is `Inputs` if they fit the model, and otherwise a sentence, which the
 * compiler then shows as the expected type.
 */
type Wired<Step extends string, M extends Model, Inputs> = [InputProblems<M, Resolved<Inputs>>] extends [
  never,
]
  ? Inputs
  : `Step ${Step}: ${InputProblems<M, Resolved<Inputs>>}`;
