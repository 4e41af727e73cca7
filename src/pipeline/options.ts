/** The options of nodes, model calls and pipelines. */

import type { Duration } from "../core/util/duration.js";
import type { Model } from "./model.js";

/** Live runs go before runs of `"batch"` priority, both in job queues and at models. */
export type Priority = "live" | "batch";

/** Triton request parameters. Whole numbers travel as int64, others as double. */
export type InferParameters = Readonly<Record<string, string | number | bigint | boolean>>;

/** A call's position in a sequence, for a stateful model. */
export interface Sequence {
  /** The same for all calls of the sequence. */
  readonly id: string | number | bigint;
  /** Marks the sequence's first call. */
  readonly start?: boolean;
  /** Marks its last call. */
  readonly end?: boolean;
}

/** The options of a step's `context.infer`. */
export interface ModelCallOptions {
  /** Triton request parameters. */
  readonly parameters?: InferParameters;
  /** The call's position in a sequence, for a stateful model. */
  readonly sequence?: Sequence;
}

/** How a node is retried when it fails. */
export interface RetryOptions {
  /** The total number of tries, including the first. */
  readonly attempts: number;
  /** The pause before the second try. Each later one is twice as long, up to a minute. Default: 0. */
  readonly backoff?: Duration;
}

/** The options that every node takes. */
export interface NodeOptions<Value = never> {
  /** The named pool of workers that runs this node. Default: that of the node around it, or `"default"`. */
  readonly lane?: string;
  /** Stores what later nodes read, so that a crash after this node does not repeat it. */
  readonly checkpoint?: boolean;
  /**
   * Chooses the `value` of this node's `step.completed` event. If it throws, or returns a value that is not
   * serialisable, the run fails, and no retry, fallback or `onError` catches that.
   */
  readonly emit?: (value: Value) => unknown;
  /** Repeats the node if it fails. Off by default. */
  readonly retry?: RetryOptions;
  /**
   * How long one try may take, with any queues and waits inside it. It fails with `deadline_exceeded`, which a retry or
   * fallback can catch.
   */
  readonly timeout?: Duration;
}

/** The options of `p.step` and `p.guard`. */
export interface StepOptions<Value> extends NodeOptions<Value> {
  /**
   * The models that it calls with `context.infer`, so that they are pulled, checked and watched as those of `p.infer`
   * are. Any other is loaded at its first call, and a batch cannot tell whether it has changed.
   */
  readonly models?: readonly Model[];
}

/** The options of `p.map`. */
export interface MapOptions<Value> extends NodeOptions<Value> {
  /** Items in progress at once, apart from those that only wait or sleep. Default: 32, or 1,000 with `spread`. */
  readonly concurrency?: number;
  /** Makes each item a job, so that workers share them. A cut in the body does that too. */
  readonly spread?: boolean;
  /** `"fail"`, the default, fails the map when an item fails. With `"collect"`, each result is an `ItemResult`. */
  readonly onError?: "fail" | "collect";
}

/** How long a run is kept, from when it has ended and its `onEnd` and webhook are over. */
export interface Retention<Time extends Duration = number> {
  /** Default: a day. */
  readonly succeeded: Time;
  /** It covers cancelled runs too. Default: a week. */
  readonly failed: Time;
}

/** Limits on the jobs of one plan and lane, across all workers and builds. While two plans run, each has its own. */
export interface LaneLimits<Time extends Duration = number> {
  /** Jobs in progress at once. */
  readonly concurrency?: number;
  /** At most `max` jobs start in each period of `per`. */
  readonly rate?: { readonly max: number; readonly per: Time };
}
