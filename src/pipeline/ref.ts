/** References, which a builder passes around in place of values, and templates, which record where they occur. */

import type { Tensor } from "../core/tensor/tensor.js";
import { isPlainObject, quoteAll } from "../core/util/objects.js";
import type { BlobValue } from "../core/value/blob.js";
import { definitionError } from "./checks.js";

declare const valueType: unique symbol;

/** A reference, without its fields. */
export interface RefTo<T> {
  readonly [valueType]: { readonly value: T };
}

/**
 * A reference to a value that exists only while a run executes. Its fields are references too, and read as `?.` does.
 *
 * Pass it in a node's arguments, or return it from the builder. It throws if it is coerced, spread, iterated or used
 * outside its builder function. It has no value to test, so branch on it with `p.when`, and loop with `p.map` or `p.loop`.
 */
export type Ref<T> = RefTo<T> & Fields<T>;

/** TypeScript refuses `if (x)` where `x` looks like a promise. At run time a reference has no `then`. */
export interface UseWhenToBranch {
  /** @deprecated It cannot be awaited. Branch on it with `p.when`. */
  readonly then: (onValue: (value: never) => never, notCallable: never) => never;
}

type Callable = (...args: never[]) => unknown;

/** `Gap` is `undefined` where the value itself may be missing, since a field is read as `?.` would read it. */
type Fields<T> = 0 extends 1 & T
  ? { readonly [field: string]: Ref<T> }
  : [NonNullable<T>] extends [never]
    ? unknown
    : FieldsOf<NonNullable<T>, [T] extends [NonNullable<T>] ? never : undefined>;

type FieldsOf<T, Gap> = [T] extends [readonly unknown[]]
  ? { readonly [Index in keyof T & `${number}`]: Ref<T[Index] | Gap> } & {
      readonly length: Ref<number | Gap>;
      readonly [index: number]: Ref<T[number] | undefined>;
    }
  : [T] extends [ArrayBufferView | Date]
    ? unknown
    : [T] extends [object]
      ? { readonly [Key in keyof T as DataKey<T, Key>]-?: Ref<T[Key] | Gap> }
      : [T] extends [boolean]
        ? UseWhenToBranch
        : unknown;

type DataKey<T, Key extends keyof T> = Key extends "then" | symbol
  ? never
  : T[Key] extends Callable
    ? never
    : Key;

/** The run-time value of a structure of references and constants. */
export type Resolved<A> =
  A extends RefTo<infer T>
    ? T
    : A extends Tensor | BlobValue | ArrayBufferView | Date | Callable
      ? A
      : A extends object
        ? { -readonly [Key in keyof A]: Resolved<A[Key]> }
        : A;

/** A value, or a reference to it. */
export type Arg<T> = T | RefTo<T>;

/** The builder function in which a reference was made. It is open while that function runs. */
export interface RefScope {
  readonly open: boolean;
}

export interface RefTarget {
  /** The id of the node, item or input whose value it is. */
  readonly source: string;
  readonly path: readonly string[];
  readonly scope: RefScope;
  /** What the user calls it. */
  readonly label: string;
}

const targets = new WeakMap<object, RefTarget>();

export function targetOf(value: unknown): RefTarget | undefined {
  return typeof value === "object" && value !== null ? targets.get(value) : undefined;
}

/** A reference to a model call has only its `outputs` as fields. */
export function createRef<T>(target: RefTarget, outputs?: readonly string[]): Ref<T> {
  const refuse = (action: string) => (): never => {
    checkInScope(target);
    throw definitionError(
      `${target.label} is a reference to a value that does not exist yet, so it cannot be ${action}. Pass it in a step's arguments and use the value there, loop over it with p.map, or repeat with p.loop.`,
    );
  };
  const ref = new Proxy(
    { reference: target.label },
    {
      get(_, key): unknown {
        checkInScope(target);
        if (key === Symbol.toPrimitive) return refuse("used as a string or number")();
        if (key === Symbol.iterator) return refuse("iterated or spread")();
        if (key === "then" || typeof key === "symbol") return undefined;
        if (outputs && !outputs.includes(key)) {
          throw definitionError(
            `Step "${target.label}" has no output "${key}". Its model gives ${quoteAll(outputs)}.`,
          );
        }
        return createRef({ ...target, path: [...target.path, key], label: `${target.label}.${key}` });
      },
      ownKeys: refuse("enumerated or spread"),
      has: refuse("searched"),
      set: refuse("changed"),
    },
  );
  targets.set(ref, target);
  return ref as unknown as Ref<T>;
}

function checkInScope({ scope, label }: RefTarget): void {
  if (scope.open) return;
  throw definitionError(
    `The reference ${label} is used outside the builder function that made it. A step gets its values through its arguments, and a map or branch passes a value out by returning it.`,
  );
}

/** The part of a value that something reads. Values are held, freed and stored slot by slot. */
export interface Slot {
  readonly source: string;
  readonly path: readonly string[];
  /** Unique in a pipeline, and the name under which the slot is stored. */
  readonly key: string;
}

/** A structure of references and constants, such as a node's arguments, in a form that can be filled at run time. */
export type Template =
  | { readonly kind: "constant"; readonly value: unknown }
  | { readonly kind: "slot"; readonly slot: Slot }
  | { readonly kind: "list"; readonly items: readonly Template[] }
  | { readonly kind: "record"; readonly entries: readonly (readonly [string, Template])[] };

export function slotOf(source: string, path: readonly string[] = []): Slot {
  return { source, path, key: JSON.stringify([source, ...path]) };
}

export function toTemplate(value: unknown): Template {
  const target = targetOf(value);
  if (target !== undefined) {
    checkInScope(target);
    return { kind: "slot", slot: slotOf(target.source, target.path) };
  }
  if (Array.isArray(value)) {
    const items = Array.from(value, toTemplate);
    if (!items.every(isConstant)) return { kind: "list", items };
  } else if (isPlainObject(value)) {
    const entries = Object.entries(value).map(([key, item]) => [key, toTemplate(item)] as const);
    if (!entries.every(([, item]) => isConstant(item))) return { kind: "record", entries };
  }
  return { kind: "constant", value };
}

function isConstant(template: Template): boolean {
  return template.kind === "constant";
}

export function slotsOf(template: Template): Slot[] {
  switch (template.kind) {
    case "constant":
      return [];
    case "slot":
      return [template.slot];
    case "list":
      return template.items.flatMap(slotsOf);
    case "record":
      return template.entries.flatMap(([, item]) => slotsOf(item));
  }
}

export function uniqueSlots(slots: readonly Slot[]): Slot[] {
  return [...new Map(slots.map((slot) => [slot.key, slot])).values()];
}

export interface SlotValues {
  get(slot: Slot): unknown;
  /** Replaces a constant, which is one object for all runs. */
  constant?(value: unknown): unknown;
}

export function fillTemplate(template: Template, values: SlotValues): unknown {
  switch (template.kind) {
    case "constant":
      return values.constant === undefined ? template.value : values.constant(template.value);
    case "slot":
      return values.get(template.slot);
    case "list":
      return template.items.map((item) => fillTemplate(item, values));
    case "record":
      return Object.fromEntries(template.entries.map(([key, item]) => [key, fillTemplate(item, values)]));
  }
}

/** Follows a path as `?.` would. */
export function project(value: unknown, path: readonly string[]): unknown {
  let part = value;
  for (const key of path) part = (part as Record<string, unknown> | null | undefined)?.[key];
  return part;
}
