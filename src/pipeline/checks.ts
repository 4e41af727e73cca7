/** Validates the names and options in a declaration. Every failure is `invalid_definition`. */

import { TensorlaneError } from "../core/errors.js";
import { A_DURATION, toMilliseconds } from "../core/util/duration.js";
import { type Complete, type KeysOf, rejectUnknownNames } from "../core/util/option-names.js";
import type { NodeKind } from "./graph.js";
import type { MapOptions } from "./options.js";

const NODE_OPTIONS = ["lane", "checkpoint", "emit", "retry", "timeout"];
const CALL_OPTIONS = ["parameters", "sequence"];
const OPTIONS_BY_KIND: Partial<Record<NodeKind, readonly string[]>> = {
  step: [...NODE_OPTIONS, "models"],
  guard: [...NODE_OPTIONS, "models"],
  infer: [...NODE_OPTIONS, ...CALL_OPTIONS],
  stream: [...NODE_OPTIONS, ...CALL_OPTIONS, "map", "reduce"],
  map: [...NODE_OPTIONS, "concurrency", "spread", "onError"],
  loop: [...NODE_OPTIONS, "until", "max", "args", "onMax"],
  wait: [...NODE_OPTIONS, "answer", "key", "otherwise"],
  sleep: ["lane", "emit"],
};

export function definitionError(message: string): TensorlaneError {
  return new TensorlaneError("invalid_definition", message);
}

/** Pipelines and lanes end up in queue names and URLs. */
export function isIdentifier(name: unknown): boolean {
  return typeof name === "string" && /^[A-Za-z0-9][\w.-]{0,99}$/.test(name);
}

export function checkIdentifier(what: string, name: unknown): void {
  if (isIdentifier(name)) return;
  throw definitionError(
    `${JSON.stringify(name)} cannot name ${what}. Use up to 100 letters, digits, "_", "." and "-", starting with a letter or digit.`,
  );
}

export function checkStepName(name: unknown): void {
  if (typeof name === "string" && /^[^$/][^/]*$/.test(name)) return;
  throw definitionError(
    `${JSON.stringify(name)} cannot name a step. Use a name that has no "/" and does not start with "$".`,
  );
}

export function checkDeclaredNames<Options extends object, const Names extends readonly KeysOf<Options>[]>(
  owner: string,
  options: Options,
  known: Names & Complete<Options, Names>,
): void {
  rejectUnknownNames(owner, options, known, "invalid_definition");
}

export function checkNodeOptions(path: string, kind: NodeKind, options: MapOptions<never>): void {
  const refuse = (problem: string): never => {
    throw definitionError(`Step "${path}" ${problem}.`);
  };
  rejectUnknownNames(`Step "${path}"`, options, OPTIONS_BY_KIND[kind] ?? NODE_OPTIONS, "invalid_definition");

  const { lane, emit, retry, timeout, concurrency, onError } = options;
  if (lane !== undefined) checkIdentifier("a lane", lane);
  if (retry !== undefined && !(isCount(retry.attempts) && toMilliseconds(retry.backoff ?? 0) >= 0)) {
    refuse(`needs retry to be { attempts, backoff }: 1 or more tries, and ${A_DURATION}`);
  }
  if (retry !== undefined) checkDeclaredNames(`The retry of step "${path}"`, retry, ["attempts", "backoff"]);
  if (emit !== undefined && typeof emit !== "function")
    refuse("needs emit to be a function, such as (value) => value");
  if (timeout !== undefined && !(toMilliseconds(timeout) > 0))
    refuse(`needs a timeout above 0: ${A_DURATION}`);
  if (concurrency !== undefined && !isCount(concurrency) && concurrency !== Number.POSITIVE_INFINITY) {
    refuse("needs concurrency to be a whole number above 0");
  }
  if (onError !== undefined && onError !== "fail" && onError !== "collect") {
    refuse('needs onError to be "fail" or "collect"');
  }
}

export function isCount(value: number): boolean {
  return Number.isInteger(value) && value >= 1;
}
