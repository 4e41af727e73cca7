/**
 * Holds the values that nodes produce, and passes them to user code so that no function sees another's changes.
 * Values are copied, but a large one that only the engine holds, such as a model's reply, is moved to its last reader.
 * "Large" is over about 1,000 fields, or a typed array over 2 KiB. Models read their inputs in place.
 */
import { getOrCreate, isPlainObject, mapValues } from "../../core/util/objects.js";
import { findChange } from "../../core/value/changes.js";
import { copyValue, isObject, isPassedByReference, type LargePart, viewsIn } from "../../core/value/copy.js";
import { blocksOf, type Node, outsideReads } from "../../pipeline/graph.js";
import { fillTemplate, project, type Slot, type SlotValues, type Template } from "../../pipeline/ref.js";
import { FatalError } from "../errors.js";

/** Who reads what among some nodes, and so the order in which they can run. It is worked out once. */
export class Schedule {
  readonly nodes: readonly Node[];
  /** For each node, how many of the others it waits for. */
  readonly waits: readonly number[];
  /** For each node, the indexes of those that wait for it. */
  readonly dependents: readonly (readonly number[])[];
  /** By source, then by key: each slot that is read, and by how many. */
  readonly readers = new Map<string, Map<string, { slot: Slot; count: number }>>();
  /** The nodes whose value a user's function returns. It may keep that, as a cache does, so no reader is the last. */
  readonly userMade: ReadonlySet<string>;

  /** `kept` is what is read after the last node. */
  constructor(nodes: readonly Node[], kept: readonly Slot[]) {
    this.nodes = nodes;
    this.userMade = new Set(nodes.filter(returnsUsersValue).map((node) => node.path));
    const indexes = new Map(nodes.map((node, index) => [node.path, index]));
    const dependents = nodes.map((): number[] => []);
    this.waits = nodes.map((node, index) => {
      const sources = new Set([...node.reads.map((slot) => slot.source), node.guard ?? ""]);
      const earlier = [...sources].flatMap((source) => indexes.get(source) ?? []);
      for (const other of earlier) dependents[other]?.push(index);
      return earlier.length;
    });
    this.dependents = dependents;
    for (const slot of [...nodes.flatMap((node) => node.reads), ...kept]) {
      const slots = this.readers.get(slot.source) ?? new Map<string, { slot: Slot; count: number }>();
      this.readers.set(
        slot.source,
        slots.set(slot.key, { slot, count: (slots.get(slot.key)?.count ?? 0) + 1 }),
      );
    }
  }
}

function returnsUsersValue(node: Node): boolean {
  switch (node.kind) {
    case "step":
    case "when":
    case "loop":
      return true;
    case "stream":
      return node.map !== undefined || node.reduce !== undefined;
    case "guard":
    case "infer":
    case "map":
    case "split":
    case "fallback":
    case "call":
    case "group":
    case "wait":
    case "sleep":
      return false;
  }
}

/** How a block is entered. */
export interface BlockEntry {
  /** The table of the node that holds the block. */
  readonly caller: ValueTable;
  /** True for a called pipeline, which sees none of its caller's values. */
  readonly isCall?: boolean;
  /** That node, if nothing in it runs beside or after this block. The block can then be an outer value's last reader. */
  readonly lastOf?: Node;
  /** The map's shared copies, if the block is one of its items. */
  readonly copies?: SharedCopies;
}

/** The values of one execution of a schedule. It holds only the parts that are read, until their last reader ends. */
export class ValueTable implements SlotValues {
  readonly schedule: Schedule;
  /** How many blocks it is inside. */
  readonly depth: number;
  /** The shared copies of the nearest map around it. */
  readonly copies: SharedCopies | undefined;
  readonly #outer: ValueTable | undefined;
  readonly #lastOf: Node | undefined;
  readonly #held = new Map<string, { value: unknown; readers: number }>();
  /** The sources whose values something else can reach, so that no reader is their last. */
  #shared: Set<string> | undefined;

  constructor(schedule: Schedule, entry?: BlockEntry) {
    this.schedule = schedule;
    this.depth = entry === undefined ? 0 : entry.caller.depth + 1;
    this.copies = entry?.copies ?? entry?.caller.copies;
    this.#outer = entry?.isCall ? undefined : entry?.caller;
    this.#lastOf = entry?.lastOf;
  }

  get(slot: Slot): unknown {
    const held = this.#held.get(slot.key);
    return held === undefined ? this.#outer?.get(slot) : held.value;
  }

  set(slot: Slot, value: unknown): void {
    const readers = this.schedule.readers.get(slot.source)?.get(slot.key)?.count;
    if (readers !== undefined) this.#held.set(slot.key, { value, readers });
  }

  publish(source: string, value: unknown): void {
    for (const { slot, count } of this.schedule.readers.get(source)?.values() ?? []) {
      this.#held.set(slot.key, { value: project(value, slot.path), readers: count });
    }
  }

  release({ reads }: Node): void {
    for (const { key } of reads) {
      const held = this.#held.get(key);
      if (held === undefined || --held.readers > 0) continue;
      // A `Map`'s outgrown hash tables still point here, and would keep the value alive through young-generation collections.
      held.value = undefined;
      this.#held.delete(key);
    }
  }

  /** Marks the value of one of this table's sources, or the value that a slot is part of, wherever that is held. */
  markShared(what: string | Slot): void {
    if (typeof what === "string") (this.#shared ??= new Set()).add(what);
    else this.#holderOf(what)?.markShared(what.source);
  }

  isShared(source: string): boolean {
    return this.schedule.userMade.has(source) || this.#shared?.has(source) === true;
  }

  /**
   * Whether a slot, or just `view` in it, has no reader left but one attempt of `node`. With no node, that reader is the
   * block's result. Other slots of the same source count, since a value can hold one object twice.
   */
  isLastReader(node: Node | undefined, slot: Slot, view?: ArrayBufferView): boolean {
    if ((node?.options.retry?.attempts ?? 1) > 1 || this.isShared(slot.source)) return false;
    const isLocal = this.#held.has(slot.key);
    if (node !== undefined) {
      for (const { slot: other, count } of this.schedule.readers.get(slot.source)?.values() ?? []) {
        const readers = isLocal ? (this.#held.get(other.key)?.readers ?? 0) : count;
        const own = node.reads.some(({ key }) => key === other.key) ? 1 : 0;
        if (readers > own && mayReach(this.get(other), view)) return false;
      }
    }
    if (isLocal) return true;
    return this.#lastOf !== undefined && this.#outer?.isLastReader(this.#lastOf, slot, view) === true;
  }

  /** The copies of the outermost map whose items all read this slot, or with no slot, a constant. */
  copiesOutside(slot: Slot | undefined): SharedCopies | undefined {
    const depth = slot === undefined ? 0 : (this.#holderOf(slot)?.depth ?? this.depth);
    let outermost: SharedCopies | undefined;
    for (let { copies } = this; copies !== undefined && copies.depth >= depth; copies = copies.outer)
      outermost = copies;
    return outermost;
  }

  #holderOf(slot: Slot): ValueTable | undefined {
    if (this.#held.has(slot.key)) return this;
    return this.#outer === undefined ? undefined : this.#outer.#holderOf(slot);
  }
}

/** With no `view`, the question is about an object, which any other object may hold or be part of. */
function mayReach(value: unknown, view: ArrayBufferView | undefined): boolean {
  if (!isObject(value)) return false;
  return view === undefined || (viewsIn(value)?.some((other) => overlaps(other, view)) ?? true);
}

function overlaps(a: ArrayBufferView, b: ArrayBufferView): boolean {
  return (
    a.buffer === b.buffer &&
    a.byteOffset < b.byteOffset + b.byteLength &&
    b.byteOffset < a.byteOffset + a.byteLength
  );
}

/** How deep, and among how many fields, an item is searched for a large value that other items hold too. */
const SPLIT_DEPTH = 3;
const SPLIT_FIELDS = 32;

export interface CopierOptions {
  /** Undefined for an `emit`, whose result no step reads. */
  readonly node: Node | undefined;
  /** False if the values must stay as they are for a repeat. */
  readonly mayMove: boolean;
  /** Undefined if the reader must have copies of its own. */
  readonly reader: Reader | undefined;
}

/** The arguments of one call of a user's function. */
export class ArgumentCopier implements SlotValues {
  #moved: { readonly slot: Slot; readonly view: ArrayBufferView | undefined }[] | undefined;
  readonly #table: ValueTable;
  readonly #options: CopierOptions;

  constructor(table: ValueTable, options: CopierOptions) {
    this.#table = table;
    this.#options = options;
  }

  /** Whether the reader has an original, which it may have changed. */
  get hasMoved(): boolean {
    return this.#moved !== undefined;
  }

  fill(template: Template): unknown {
    return fillTemplate(template, this);
  }

  get(slot: Slot): unknown {
    return this.#copy(this.#table.get(slot), slot, 0);
  }

  constant(value: unknown): unknown {
    if (!isObject(value)) return value;
    return copyValue(value, (part) => this.#copyFor(part, this.#table.copiesOutside(undefined)), true);
  }

  /** A copy of a value that is in no slot yet. */
  copy(value: unknown): unknown {
    return this.#copy(value, undefined, 0);
  }

  #copy(value: unknown, slot: Slot | undefined, depth: number): unknown {
    if (!isObject(value)) return value;
    return copyValue(value, <T>(part: LargePart<T>): T => {
      if (slot !== undefined && this.#move(slot, part)) return part.original();
      const outside = slot && this.#table.copiesOutside(slot);
      const { copies } = this.#table;
      if (outside === undefined && copies !== undefined && part.key === value && isSplit(value, depth))
        return mapValues(value, (field) => this.#copy(field, undefined, depth + 1)) as T;
      return this.#copyFor(part, outside ?? copies);
    });
  }

  #move(slot: Slot, { view, lazy }: LargePart): boolean {
    const { node, mayMove } = this.#options;
    if (!mayMove || lazy || (view !== undefined && isPassedByReference(view.buffer))) return false;
    const isTaken = this.#moved?.some(
      (moved) => moved.slot.source === slot.source && (!moved.view || !view || overlaps(moved.view, view)),
    );
    if (isTaken || !isLastReader(this.#table, node, slot, view)) return false;
    (this.#moved ??= []).push({ slot, view });
    return true;
  }

  #copyFor<T>(part: LargePart<T>, copies: SharedCopies | undefined): T {
    const { node, reader } = this.#options;
    if (copies === undefined || reader === undefined) return part.copy().value;
    const { value, isShared } = copies.copyFor(reader, part);
    // The reader may return the copy, or a part of it.
    if (isShared && node !== undefined) this.#table.markShared(node.path);
    return value as T;
  }
}

function isSplit(value: object, depth: number): value is Record<string, unknown> {
  return depth < SPLIT_DEPTH && isPlainObject(value) && Object.keys(value).length <= SPLIT_FIELDS;
}

const innerSources = new WeakMap<Node, ReadonlySet<string>>();

/** Whether nothing reads the slot after a node's `args` do, its own blocks included. */
export function isLastReader(
  table: ValueTable,
  node: Node | undefined,
  slot: Slot,
  view?: ArrayBufferView,
): boolean {
  if (!table.isLastReader(node, slot, view)) return false;
  if (node === undefined) return true;
  const sources =
    innerSources.get(node) ??
    new Set(blocksOf(node).flatMap((block) => outsideReads(block).map(({ source }) => source)));
  innerSources.set(node, sources);
  return !sources.has(slot.source);
}

export interface Forwarded {
  readonly value: unknown;
  /** Whether something else can still reach a part of it. */
  readonly isShared: boolean;
}

/** Fills a template with no copies, for a value that the engine only passes on. Marks the sources that it shares. */
export function forward(template: Template, table: ValueTable, node: Node | undefined): Forwarded {
  let isShared = false;
  const value = fillTemplate(template, {
    get(slot) {
      const part = table.get(slot);
      if (!isObject(part) || isLastReader(table, node, slot)) return part;
      table.markShared(slot);
      isShared = true;
      return part;
    },
    constant(part) {
      isShared ||= isObject(part);
      return part;
    },
  });
  return { value, isShared };
}

/** Whether no large part can be in two of the items. */
export function areSeparate(items: readonly unknown[]): boolean {
  const buffers = new Set<ArrayBufferLike>();
  return items.every((item) => {
    if (!isObject(item)) return true;
    const views = viewsIn(item);
    if (views === undefined || views.some(({ buffer }) => buffers.has(buffer))) return false;
    for (const { buffer } of views) buffers.add(buffer);
    return true;
  });
}

/** Whether every large part of what a schema returned was given to it. A default is the same object in every run. */
export function addsNothingLarge(given: unknown, parsed: unknown): boolean {
  if (given === parsed) return true;
  const views = viewsIn(parsed);
  if (views === undefined || views.length === 0) return views !== undefined;
  const buffers = new Set(viewsIn(given)?.map(({ buffer }) => buffer));
  return views.every(({ buffer }) => buffers.has(buffer));
}

/** What one run of a map may spend on copying the same large values again for its items. */
const ALLOWANCE = 16 * 2 ** 20;

/** The function that is given a value: a node's own, or its `emit`. */
export interface Reader {
  readonly step: string;
  readonly isEmit: boolean;
}

/** One reader's copies of one large part. */
interface SharedPart {
  readonly reader: Reader;
  readonly part: LargePart;
  /** One item's own copy, which shows whether the reader changes the part. */
  readonly sample: unknown;
  shared?: unknown;
}

/**
 * Spares a map from copying a large value for each of its items. Past an allowance, a step that left a sample
 * unchanged gets one copy for all the other items, which is compared with the original when the map ends.
 */
export class SharedCopies {
  readonly outer: SharedCopies | undefined;
  /** The depth of the table in which the map runs. */
  readonly depth: number;
  #spent = 0;
  /** By reader, then by part. A part that is read once has no entry, and is not kept. */
  #uses: Map<string, WeakMap<object, SharedPart | "once" | "changed">> | undefined;
  #parts: SharedPart[] = [];
  #closed = false;

  constructor(outer: SharedCopies | undefined, depth: number) {
    this.outer = outer;
    this.depth = depth;
  }

  /** `isShared` is true if other items get the same copy. */
  copyFor(reader: Reader, part: LargePart): { readonly value: unknown; readonly isShared?: boolean } {
    if (this.#closed) return part.copy();
    this.#uses ??= new Map();
    const uses = getOrCreate(this.#uses, `${reader.isEmit} ${reader.step}`, () => new WeakMap());
    const use = uses.get(part.key);
    if (typeof use === "object") {
      if (use.shared !== undefined || !findChange(part.original(), use.sample))
        return { value: (use.shared ??= part.copy().value), isShared: true };
      uses.set(part.key, "changed");
    }
    const copy = part.copy();
    if (use === undefined) uses.set(part.key, "once");
    else if (use === "once" && (this.#spent += copy.size) > ALLOWANCE) {
      const entry = { reader, part, sample: copy.value };
      uses.set(part.key, entry);
      this.#parts.push(entry);
      // It is compared later, so no later step may change it.
      return { value: copy.value, isShared: true };
    }
    return copy;
  }

  /** Throws if a reader changed a copy that items shared. */
  close(): void {
    const parts = this.#parts;
    this.#closed = true;
    this.#uses = undefined;
    this.#parts = [];
    for (const { reader, part, sample, shared } of parts) {
      if (shared === undefined) continue;
      const original = part.original();
      // The sample too, since two items' changes to the shared copy can cancel out.
      if (!findChange(original, shared) && !findChange(original, sample)) continue;
      throw new FatalError(
        "step_failed",
        `${reader.isEmit ? "The emit of step" : "Step"} "${reader.step}" changed a large argument that the items of a map share. Change a copy of it.`,
        { step: reader.step },
      );
    }
  }
}
