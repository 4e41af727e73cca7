/** What is known of a value from reading a builder's source. */
import type { FunctionNode } from "../syntax.js";
import type { Scope } from "./scope.js";

export type Value =
  { readonly kind: "unknown" | "builder" | "method" } | Plain | Reference | Container | Closure;

/** None of the references that this source made or was given. */
export interface Plain {
  readonly kind: "plain";
  /** For a variable from outside the source, or a field of one: as it is written, and a way to its value. */
  readonly name?: string;
  readonly read?: () => unknown;
}

export interface Reference {
  readonly kind: "reference";
  /** Its origin and fields, each followed by a dot. Undefined if it may be any of several. */
  readonly path: string | undefined;
  /** The call that received it. There it may be a parameter that other callers leave out, so a test is valid. */
  readonly passedTo?: Usage;
  /** That call read it from a reference, so no caller left it out. */
  readonly isField?: boolean;
}

/** An object or array literal. */
export interface Container {
  readonly kind: "object" | "array";
  readonly fields: ReadonlyMap<string, Variable>;
}

export interface Closure {
  readonly kind: "closure";
  readonly node: FunctionNode;
  readonly scope: Scope;
}

export interface Variable {
  /** Rises in the order of creation. */
  readonly id: number;
  readonly reassigned: boolean;
  value: Value;
  /** Code that was not followed may change it. */
  untracked: boolean;
}

/** Source text: an expression that is a reference, and the code that tests it. */
export interface Finding {
  readonly reference: string;
  readonly test: string;
}

/** What a called function does with the references that it is passed. */
export interface Usage {
  readonly tested: { readonly path: string; readonly isField?: boolean; readonly finding: Finding }[];
  readonly used: Set<string>;
}

export const UNKNOWN: Value = { kind: "unknown" };
export const PLAIN: Value = { kind: "plain" };

/** What holds for both. It is `a` itself if `b` changes nothing. */
export function either(a: Value, b: Value): Value {
  if (a === b) return a;
  if (a.kind === "plain" && b.kind === "plain") return a.read ? PLAIN : a;
  if (a.kind !== "reference" || b.kind !== "reference") return UNKNOWN;
  const passedTo = a.passedTo ?? b.passedTo;
  const isSame = a.path === b.path && (!a.isField || b.isField);
  if (passedTo === a.passedTo && (a.path === undefined || isSame)) return a;
  return { kind: "reference", path: undefined, passedTo };
}

export function isContainer(value: Value): value is Container {
  return value.kind === "object" || value.kind === "array";
}

export function isReference(value: Value): boolean {
  return value.kind === "reference";
}

export function holdsReference(value: Value): boolean {
  if (!isContainer(value)) return value.kind === "reference" || value.kind === "builder";
  return [...value.fields.values()].some((field) => holdsReference(field.value));
}

export function fieldOfPlain({ name, read }: Plain, key: string): Value {
  if (read === undefined) return PLAIN;
  return { kind: "plain", name: `${name}.${key}`, read: () => (read() as Record<string, unknown>)[key] };
}

export function valueOf({ read }: Plain): unknown {
  try {
    return read?.();
  } catch {
    return undefined;
  }
}
