import type { AnyNode } from "acorn";
import type { Scope } from "./scope.js";
import type { Finding, Reference, Usage, Value } from "./values.js";

/** Collects tests of references. One counts only if its operand was a reference each time that it was read. */
export class Findings {
  readonly #byOperand = new Map<AnyNode, Finding | undefined>();
  readonly #byCall = new Map<AnyNode, Finding | undefined>();

  first(): Finding | undefined {
    return [...this.#byOperand.values(), ...this.#byCall.values()].find((finding) => finding !== undefined);
  }

  /** `operand`, which has this value, is tested by `test`. */
  tested(value: Value, operand: AnyNode, test: AnyNode, { source }: Scope): void {
    if (value.kind !== "reference") return record(this.#byOperand, operand, undefined);
    const quote = ({ start, end }: AnyNode): string => source.text.slice(start, end);
    const finding = { reference: quote(operand), test: quote(test) };
    record(this.#byOperand, operand, value.passedTo ? undefined : finding);
    if (value.path) value.passedTo?.tested.push({ path: value.path, isField: value.isField, finding });
  }

  used({ passedTo, path }: Reference): void {
    if (path) passedTo?.used.add(path);
  }

  /**
   * A function may test a parameter to see whether it was given, and then use it. But one that only tests a
   * reference, or tests a field of one, has mistaken it for its value.
   */
  duringCall<T>(node: AnyNode, run: (usage: Usage) => T): T {
    const usage: Usage = { tested: [], used: new Set() };
    const result = run(usage);
    const used = [...usage.used];
    const isUsed = (path: string): boolean =>
      used.some((other) => other.startsWith(path) || path.startsWith(other));
    record(this.#byCall, node, usage.tested.find(({ path, isField }) => isField || !isUsed(path))?.finding);
    return result;
  }
}

function record(
  findings: Map<AnyNode, Finding | undefined>,
  node: AnyNode,
  finding: Finding | undefined,
): void {
  if (finding === undefined || !findings.has(node)) findings.set(node, finding);
}
