/** Runs a user's builder function, and records the nodes that it declares. Its public types are in builder-types.ts. */

import type * as z from "zod";
import { TensorlaneError } from "../core/errors.js";
import { toMilliseconds } from "../core/util/duration.js";
import { sha256Hex } from "../core/util/hash.js";
import { isPlainObject, kindOf } from "../core/util/objects.js";
import type { PipelineBuilder } from "./builder-types.js";
import { declarationStack } from "./call-stack.js";
import { checkDeclaredNames, checkNodeOptions, checkStepName, definitionError } from "./checks.js";
import { conditionChecker } from "./conditions/check.js";
import {
  type Block,
  blocksOf,
  type GuardDetail,
  graphOf,
  INPUT,
  type LoopDetail,
  type Node,
  type NodeDetail,
  outsideReads,
  type StepDetail,
  type StreamDetail,
} from "./graph.js";
import { allOutputs, isModelDeclaration, type Model } from "./model.js";
import type { MapOptions, NodeOptions, Sequence, StepOptions } from "./options.js";
import { createRef, slotsOf, type Template, targetOf, toTemplate, uniqueSlots } from "./ref.js";
import { type Refuse, roundsOf, sleepTimeOf, waitKeyOf, waitTimeOf } from "./settings.js";

/** A user's builder function, without its types. */
export type Build = (p: BlockBuilder, ...parameters: unknown[]) => unknown;
type Options = NodeOptions<unknown>;
type CallOptions = Options & { parameters?: unknown; sequence?: unknown };
type LoopOptions = Options & { until?: LoopDetail["until"]; max?: unknown; args?: unknown; onMax?: unknown };
type WaitOptions = Omit<Options, "timeout"> &
  Partial<Record<"answer" | "key" | "timeout" | "otherwise", unknown>>;

interface Draft {
  readonly paths: Set<string>;
  readonly checkConditions: (build: Build, references: number) => void;
  /** The builder whose function is running now. */
  active: BlockBuilder | undefined;
}

export function buildBody(name: string, build: Build): Block {
  const checkConditions = conditionChecker(name, Object.getOwnPropertyNames(BlockBuilder.prototype));
  const draft = { paths: new Set<string>(), checkConditions, active: undefined };
  return new BlockBuilder(draft, "").build(build, INPUT, "input");
}

/** call-stack.ts relies on this class's name, and on each public method calling `#add` directly. */
class BlockBuilder implements Record<keyof PipelineBuilder, unknown> {
  readonly #draft: Draft;
  readonly #prefix: string;
  readonly #nodes: Node[] = [];
  readonly #scope = { open: true };
  /** Whether it is inside a map or a loop. */
  readonly #repeats: boolean;
  #lastGuard: string | undefined;

  constructor(draft: Draft, prefix: string, repeats = false) {
    this.#draft = draft;
    this.#prefix = prefix;
    this.#repeats = repeats;
  }

  /** With `fields`, the function gets those fields of the parameter, each as an argument. */
  build(build: Build, parameter: string, label: string, fields?: readonly string[]): Block {
    // Before it runs, since `while (ref)` would never end.
    this.#draft.checkConditions(build, fields?.length ?? 1);
    const outer = this.#draft.active;
    this.#draft.active = this;
    try {
      const whole = { source: parameter, path: [], scope: this.#scope, label };
      const targets = fields?.map((field) => ({ ...whole, path: [field], label: `${label}'s ${field}` }));
      const returned = build(this, ...(targets ?? [whole]).map((target) => createRef(target)));
      if (returned instanceof Promise) {
        returned.catch(() => {});
        throw definitionError("A builder function must not be async. Await inside a step instead.");
      }
      const result = toTemplate(returned);
      return Object.freeze({ parameter, nodes: Object.freeze(withReadOutputs(this.#nodes, result)), result });
    } finally {
      this.#scope.open = false;
      this.#draft.active = outer;
    }
  }

  step(name: string, args: unknown, run: StepDetail["run"], options?: StepOptions<unknown>): unknown {
    return this.#add(name, args, options, (path) => ({
      kind: "step",
      run: callable(path, run),
      models: listedModels(path, options),
    }));
  }

  guard(name: string, args: unknown, run: GuardDetail["run"], options?: StepOptions<unknown>): unknown {
    if (this.#prefix !== "") {
      throw definitionError(`Guard "${this.#prefix}${name}" is not at the top level. Use p.when there.`);
    }
    const value = this.#add(name, args, options, (path) => ({
      kind: "guard",
      run: callable(path, run),
      models: listedModels(path, options),
    }));
    this.#lastGuard = name;
    return value;
  }

  infer(name: string, model: Model, inputs: unknown, options: CallOptions = {}): unknown {
    return this.#add(name, callArgs(name, inputs, options), options, (path) => ({
      kind: "infer",
      model: declared(path, model),
    }));
  }

  stream(
    name: string,
    model: Model,
    inputs: unknown,
    options: CallOptions & Partial<StreamDetail> = {},
  ): unknown {
    return this.#add(name, callArgs(name, inputs, options), options, (path) => ({
      kind: "stream",
      model: declared(path, model),
      map: options.map,
      reduce: options.reduce,
    }));
  }

  map(name: string, list: unknown, body: Build, options: MapOptions<unknown> = {}): unknown {
    return this.#add(name, list, options, (path) => ({
      kind: "map",
      body: this.#inside(path, true).build(callable(path, body), `${path}/$item`, `${path}'s item`),
      concurrency: options.concurrency,
      spread: options.spread === true,
      collect: options.onError === "collect",
    }));
  }

  when(
    name: string,
    args: unknown,
    test: (args: unknown) => unknown,
    body: Build,
    otherwise?: Build,
    options?: Options,
  ): unknown {
    return this.#add(name, args, options, (path) => {
      callable(path, test);
      return {
        kind: "when",
        test,
        branches: (otherwise === undefined ? [body] : [body, otherwise]).map((build) =>
          this.#block(path, build),
        ),
        choose: async (values) => {
          const value = await test(values);
          return { index: value ? 0 : 1, value };
        },
      };
    });
  }

  split(
    name: string,
    key: unknown,
    branches: Record<string, { weight: number; run: Build }>,
    options?: Options,
  ): unknown {
    return this.#add(name, key, options, (path) => {
      const weights = Object.values(branches).map(({ weight }) => weight);
      const indexOf = weightedChoice(path, weights);
      return {
        kind: "split",
        branches: Object.entries(branches).map(([branch, given]) => {
          checkStepName(branch);
          checkDeclaredNames(`Branch "${path}/${branch}"`, given, ["weight", "run"]);
          return this.#block(`${path}/${branch}`, given.run);
        }),
        choose: async (value) => ({ index: indexOf(value), value }),
      };
    });
  }

  fallback(name: string, first: Build, second: Build, options?: Options): unknown {
    return this.#add(name, undefined, options, (path) => ({
      kind: "fallback",
      branches: [this.#block(path, first), this.#block(path, second)],
    }));
  }

  call(name: string, pipeline: unknown, input: unknown, options?: Options): unknown {
    return this.#add(name, input, options, () => ({ kind: "call", graph: graphOf(pipeline) }));
  }

  group(name: string, body: Build, options?: Options): unknown {
    return this.#add(name, undefined, options, (path) => ({ kind: "group", body: this.#block(path, body) }));
  }

  loop(name: string, initial: unknown, body: Build, options: LoopOptions = {}): unknown {
    const { until, max, args, onMax = "fail" } = options;
    return this.#add(name, { initial, max, args }, options, (path) => {
      const refuse = refuser(path);
      if (targetOf(max) === undefined) roundsOf(max, refuse);
      if (onMax !== "fail" && onMax !== "return") refuse('needs onMax to be "fail" or "return"');
      return {
        kind: "loop",
        until: typeof until === "function" ? until : refuse("needs until, such as (state) => state.done"),
        returnsAtMax: onMax === "return",
        body: this.#inside(path, true).build(callable(path, body), `${path}/$round`, path, [
          "state",
          "round",
        ]),
      };
    });
  }

  wait(name: string, shown: unknown, { timeout, ...options }: WaitOptions = {}): unknown {
    const { answer, key, otherwise } = options;
    return this.#add(name, { shown, key, timeout, otherwise }, options, (path) => {
      const refuse = refuser(path);
      if (typeof (answer as z.ZodType | undefined)?.safeParseAsync !== "function")
        refuse("needs a zod schema for its answer, such as { answer: z.boolean() }");
      if (targetOf(timeout) === undefined) waitTimeOf(timeout, refuse);
      const isConstant = key !== undefined && targetOf(key) === undefined;
      if (isConstant && this.#repeats)
        refuse(
          "repeats, so one answer to its constant key would settle every question. Compute the key in a step, or leave it out",
        );
      return {
        kind: "wait",
        answer: answer as z.ZodType,
        key: isConstant ? waitKeyOf(key, refuse) : key === undefined ? undefined : true,
        hasOtherwise: otherwise !== undefined,
      };
    });
  }

  sleep(name: string, duration: unknown, after?: unknown, options?: Options): unknown {
    return this.#add(name, { duration, after }, options, (path) => {
      if (targetOf(duration) === undefined) sleepTimeOf(duration, refuser(path));
      return { kind: "sleep" };
    });
  }

  #add(
    name: string,
    args: unknown,
    options: Options | undefined,
    describe: (path: string) => NodeDetail,
  ): unknown {
    const path = this.#reservePath(name);
    const template = toTemplate(args);
    const detail = describe(path);
    checkNodeOptions(path, detail.kind, options ?? {});
    const { lane, checkpoint, emit, retry, timeout } = options ?? {};
    this.#nodes.push(
      Object.freeze({
        ...detail,
        path,
        args: template,
        reads: uniqueSlots([...slotsOf(template), ...blocksOf(detail).flatMap(outsideReads)]),
        guard: this.#lastGuard,
        declaredAt: declarationStack(),
        options: Object.freeze({
          lane,
          checkpoint,
          emit,
          retry: retry && { attempts: retry.attempts, backoff: toMilliseconds(retry.backoff ?? 0) },
          timeout: timeout === undefined ? undefined : toMilliseconds(timeout),
        }),
      }),
    );
    const outputs = detail.kind === "infer" ? Object.keys(allOutputs(detail.model)) : undefined;
    return createRef({ source: path, path: [], scope: this.#scope, label: path }, outputs);
  }

  #reservePath(name: string): string {
    checkStepName(name);
    const path = this.#prefix + name;
    if (this.#draft.active !== this) {
      throw definitionError(
        `Step "${name}" is declared with a builder that is not the current one. Inside a map or branch, use the p that it is given. A running step cannot declare steps.`,
      );
    }
    if (this.#draft.paths.has(path)) {
      throw definitionError(
        `Two steps are named "${path}". Events and errors tell steps by name, so rename one.`,
      );
    }
    this.#draft.paths.add(path);
    return path;
  }

  #block(path: string, build: Build): Block {
    return this.#inside(path).build(callable(path, build), `${path}/$value`, `${path}'s value`);
  }

  #inside(path: string, repeats = this.#repeats): BlockBuilder {
    return new BlockBuilder(this.#draft, `${path}/`, repeats);
  }
}

function refuser(path: string): Refuse {
  return (problem) => {
    throw definitionError(`Step "${path}" ${problem}.`);
  };
}

/** Records on each model call of a block which of its outputs are read, so that only those are fetched. */
function withReadOutputs(nodes: readonly Node[], result: Template): Node[] {
  const fields = new Map<string, Set<string | undefined>>();
  for (const { source, path } of [...nodes.flatMap((node) => node.reads), ...slotsOf(result)])
    fields.set(source, (fields.get(source) ?? new Set()).add(path[0]));
  return nodes.map((node) => {
    const read = fields.get(node.path);
    if (node.kind !== "infer" || node.options.emit || read?.has(undefined)) return node;
    const outputs = Object.keys(allOutputs(node.model)).filter((name) => read?.has(name));
    return Object.freeze({ ...node, outputs });
  });
}

function callArgs(name: string, inputs: unknown, { parameters, sequence }: CallOptions): unknown {
  if (targetOf(sequence) === undefined && isPlainObject(sequence))
    checkDeclaredNames(`The sequence of step "${name}"`, sequence as Record<keyof Sequence, unknown>, [
      "id",
      "start",
      "end",
    ]);
  return { inputs, parameters, sequence };
}

function callable<F>(path: string, candidate: F): F {
  if (typeof candidate === "function") return candidate;
  throw definitionError(`Step "${path}" lacks a function. Check the order of its arguments.`);
}

function declared(path: string, model: Model): Model {
  if (isModelDeclaration(model)) return model;
  throw definitionError(`Step "${path}" needs a model declared with model(name, { inputs, outputs }).`);
}

function listedModels(path: string, options: StepOptions<unknown> | undefined): readonly Model[] {
  const { models = [] } = options ?? {};
  if (Array.isArray(models) && models.every(isModelDeclaration)) return [...models];
  return refuser(path)("needs models to be a list of what model(name, { inputs, outputs }) returns");
}

/** Maps a key to a branch. The hash includes `name`, so that two splits on one key are independent. */
function weightedChoice(name: string, weights: readonly number[]): (key: unknown) => number {
  let total = 0;
  const upperBounds = weights.map((weight) => (total += weight));
  if (!(total > 0) || !weights.every((weight) => Number.isFinite(weight) && weight >= 0)) {
    throw definitionError(`Split "${name}" needs weights of 0 or more, and at least one above 0.`);
  }
  return (key) => {
    if (typeof key !== "string" && typeof key !== "number" && typeof key !== "bigint") {
      throw new TensorlaneError(
        "step_failed",
        `A split's key must be a string or number, but is ${kindOf(key)}.`,
      );
    }
    const point = (Number.parseInt(sha256Hex(`${name}\n${key}`).slice(0, 8), 16) / 2 ** 32) * total;
    return upperBounds.findIndex((bound) => point < bound);
  };
}
