/**
 * Rejects a builder that tests a reference. JavaScript cannot trap `if (ref)`, `ref ?? x` or `ref === x`, so this
 * analyses the builder's source. It looks at the operands of `if`, loops, `switch`, `?:`, `!`, `&&`, `||`, `??`,
 * comparisons, `typeof`, destructuring defaults, and predicates such as `Boolean` and `Array.isArray`.
 *
 * It rejects only what is certain. These pass, and the reference then counts as a truthy object:
 * - A variable that may hold something else: `const x = flag ? p.step(...) : undefined; if (x)`.
 * - A helper's parameter that it both tests and uses, which may be optional: `given ?? p.step(...)`.
 * - A reference that went through a class, a `Map`, a spread, a bound function or a list that is built up.
 * - Helpers from outside the builder, on a host with no `node:inspector`.
 */

import { host } from "../../core/host/index.js";
import { getOrCreate } from "../../core/util/objects.js";
import { definitionError } from "../checks.js";
import { findTestOfReference } from "./reader.js";
import { type Closure, describeSource, type Source } from "./state.js";
import { parseFunction, sourceOf } from "./syntax.js";

/** Returns a function that refuses a builder function if it tests a reference. `references` is how many follow its `p`. */
export function conditionChecker(
  pipeline: string,
  methods: readonly string[],
): (build: unknown, references: number) => void {
  const parsed = new Map<string, Omit<Source, "outer"> | null>();
  /** A loop creates many functions with the same source. */
  const checked = new Set<string>();
  const closures = new Map<object, Closure | null>();

  function open(code: unknown): Closure | undefined {
    if (typeof code !== "function") return undefined;
    return getOrCreate(closures, code, () => closureOf(code)) ?? undefined;
  }

  function closureOf(code: object): Closure | null {
    const text = sourceOf(code);
    const source = getOrCreate(parsed, text, () => {
      const found = parseFunction(text);
      return found ? describeSource(found) : null;
    });
    if (source === null) return null;
    let scopes: readonly object[] | undefined;
    const outer = (name: string): unknown => {
      scopes ??= host.scopesOf?.(code) ?? [];
      return Reflect.get(scopes.find((scope) => Object.hasOwn(scope, name)) ?? {}, name);
    };
    return {
      kind: "closure",
      node: source.node,
      scope: { source: { ...source, outer }, variables: new Map() },
    };
  }

  return (build, references) => {
    const closure = open(build);
    if (closure === undefined) return;
    const key = `${references} ${closure.scope.source.text}`;
    if (checked.has(key)) return;
    let callsOut = false;
    const found = findTestOfReference(closure, references, {
      methods,
      open(code) {
        callsOut = true;
        return open(code);
      },
    });
    // The same text may call other helpers next time.
    if (!callsOut) checked.add(key);
    if (found === undefined) return;
    throw definitionError(
      `Pipeline "${pipeline}" tests the reference ${excerpt(found.reference)} in ${excerpt(found.test)}. Its value does not exist while the builder runs, so every run would get the same answer. Branch with p.when, repeat with p.loop, or pass it in a step's arguments and test the value there.`,
    );
  };
}

function excerpt(code: string): string {
  const line = code.replace(/\s+/g, " ");
  return `\`${line.length > 60 ? `${line.slice(0, 57)}...` : line}\``;
}
