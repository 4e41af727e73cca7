/** Tests that do no harm, because a reference's fields already read as `?.` does. Compilers write `?.` in these ways. */
import type { AnyNode, ConditionalExpression, LogicalExpression } from "acorn";
import { keyOf } from "../syntax.js";

/** `a && a.b`, which gives `a.b`. */
export function isGuardedField({ operator, left, right }: LogicalExpression): boolean {
  const last = left.type === "LogicalExpression" && isGuardedField(left) ? left.right : left;
  return operator === "&&" && readsFieldOf(right, pathOf(last));
}

/** For `a == null ? undefined : a.b` and its like, the branch that reads the field. */
export function guardedBranch({ test, consequent, alternate }: ConditionalExpression): AnyNode | undefined {
  const branch = isUndefined(consequent) ? alternate : isUndefined(alternate) ? consequent : undefined;
  return branch && readsFieldOf(branch, checkedPath(test)) ? branch : undefined;
}

/** The `a` that a guarded branch's test looks at first. */
export function checkedOperand(test: AnyNode): AnyNode {
  if (test.type === "LogicalExpression") return checkedOperand(test.left);
  if (test.type !== "BinaryExpression") return test;
  return isNullish(test.left) ? test.right : test.left;
}

/** The `a` of `(a ?? {}).b`. */
export function withoutEmptyDefault(node: AnyNode): AnyNode {
  if (node.type === "LogicalExpression" && node.operator !== "&&" && isEmptyObject(node.right))
    return node.left;
  if (node.type !== "ConditionalExpression" || !isEmptyObject(node.alternate)) return node;
  const path = pathOf(node.consequent);
  return path !== undefined && path === checkedPath(node.test) ? checkedOperand(node.test) : node;
}

/** The `{}` of `{ a: { b } = {} }`. */
export function isEmptyObject(node: AnyNode): boolean {
  return node.type === "ObjectExpression" && node.properties.length === 0;
}

function isUndefined(node: AnyNode): boolean {
  return node.type === "UnaryExpression" ? node.operator === "void" : pathOf(node) === "undefined";
}

function isNullish(node: AnyNode): boolean {
  return isUndefined(node) || (node.type === "Literal" && node.raw === "null");
}

/** What a test compares with null or undefined, or takes as a boolean. */
function checkedPath(test: AnyNode): string | undefined {
  if (test.type === "LogicalExpression") {
    return checkedPath(test.left) === checkedPath(test.right) ? checkedPath(test.left) : undefined;
  }
  if (test.type !== "BinaryExpression") return pathOf(test);
  return isNullish(test.right) ? pathOf(test.left) : isNullish(test.left) ? pathOf(test.right) : undefined;
}

function readsFieldOf(node: AnyNode, path: string | undefined): boolean {
  if (node.type === "ChainExpression") return readsFieldOf(node.expression, path);
  if (node.type === "ConditionalExpression" && guardedBranch(node)) {
    const first = checkedOperand(node.test);
    return readsFieldOf(first.type === "AssignmentExpression" ? first.right : first, path);
  }
  return path !== undefined && pathOf(node)?.startsWith(`${path}.`) === true;
}

/** `a.b.c` as text. An assignment stands for its target. */
function pathOf(node: AnyNode): string | undefined {
  if (node.type === "Identifier") return node.name;
  if (node.type === "AssignmentExpression") return pathOf(node.left);
  if (node.type !== "MemberExpression") return undefined;
  const owner = pathOf(node.object);
  return owner && `${owner}.${keyOf(node.property, node.computed) ?? "?"}`;
}
