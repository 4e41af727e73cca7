import type { Node } from "../pipeline/graph.js";
import { project, type Slot, type SlotValues } from "../pipeline/template.js";

/** Who reads what among some nodes, and so the order in which they can run. It is worked out once. */
export class Schedule {
  readonly nodes: readonly Node[];
  /** For each node, how many of the others it waits for. */
  readonly waits: readonly number[];
  /** For each node, the indexes of those that wait for it. */
  readonly dependents: readonly (readonly number[])[];
  /** By source, then by key: each slot that is read, and by how many. */
  readonly readers = new Map<string, Map<string, { slot: Slot; count: number }>>();

  /** `kept` is what is read after the last node. */
  constructor(nodes: readonly Node[], kept: readonly Slot[]) {
    this.nodes = nodes;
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

/** The values of one execution of a schedule. It holds only the parts that are read, until their last reader ends. */
export class Frame implements SlotValues {
  readonly schedule: Schedule;
  readonly #outer: Frame | undefined;
  readonly #held = new Map<string, { value: unknown; readers: number }>();

  constructor(schedule: Schedule, outer?: Frame) {
    this.schedule = schedule;
    this.#outer = outer;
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
      // A map's outgrown tables still point here, and an old one would carry the value through young collections.
      held.value = undefined;
      this.#held.delete(key);
    }
  }
}
