/** Works out which values each stage loads and stores. */

import { type Block, INPUT, type Node } from "../pipeline/graph.js";
import { type Slot, slotOf, slotsOf, uniqueSlots } from "../pipeline/ref.js";
import type { Stage } from "./plan.js";

/** A stage, with the values that pass between it and other stages. */
export interface StageLayout extends Omit<Stage, "nodes"> {
  readonly index: number;
  readonly last: boolean;
  readonly nodes: readonly Node[];
  /** What its nodes read from earlier stages, each with the stored slot that holds it, or from outside its block. */
  readonly loads: readonly { readonly slot: Slot; readonly from: Slot }[];
  /** What later stages read from it. How these are chosen is part of the stored format. */
  readonly stores: readonly Slot[];
  readonly successors: readonly { readonly index: number; readonly after: readonly number[] }[];
}

/** `stages` may come from a run's record rather than from this release's compiler. `prefix` starts their paths in a called pipeline. */
export function layOut(block: Block, stages: readonly Stage[], prefix = ""): StageLayout[] {
  const stageOf = new Map([[block.parameter, 0]]);
  const parts = stages.map((stage, index) => {
    for (const path of stage.nodes) stageOf.set(path.slice(prefix.length), index);
    const successors: StageLayout["successors"][number][] = [];
    return {
      ...stage,
      index,
      last: index === stages.length - 1,
      nodes: [] as Node[],
      stores: [] as Slot[],
      successors,
    };
  });
  const partOf = (source: string): (typeof parts)[number] | undefined => parts[stageOf.get(source) ?? -1];
  for (const node of block.nodes) partOf(node.path)?.nodes.push(node);
  for (const { index, after } of parts)
    for (const earlier of after) parts[earlier]?.successors.push({ index, after });

  const foreign = parts.map(({ index, last, nodes }) => {
    const reads = [...nodes.flatMap((node) => node.reads), ...(last ? slotsOf(block.result) : [])];
    return uniqueSlots(reads).filter((slot) => stageOf.get(slot.source) !== index);
  });
  const crossing = new Map(foreign.flat().map((slot) => [slot.key, slot]));
  for (const slot of crossing.values()) {
    if (outermost(slot, crossing) === slot) partOf(slot.source)?.stores.push(slot);
  }
  return parts.map((part) => ({
    ...part,
    loads: (foreign[part.index] ?? []).map((slot) => ({ slot, from: outermost(slot, crossing) })),
  }));
}

export function slotLabel({ source, path }: Slot): string {
  return [source === INPUT ? "input" : source, ...path].join(".");
}

/** A field is not stored separately when the value that contains it is stored. */
function outermost(slot: Slot, crossing: ReadonlyMap<string, Slot>): Slot {
  for (let depth = 0; depth < slot.path.length; depth++) {
    const whole = crossing.get(slotOf(slot.source, slot.path.slice(0, depth)).key);
    if (whole !== undefined) return whole;
  }
  return crossing.get(slot.key) ?? slot;
}
