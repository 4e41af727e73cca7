/** A function's source, as a syntax tree. */
import { type AnyNode, type Function as FunctionNode, type Options, parseExpressionAt } from "acorn";

export type { FunctionNode };

export interface ParsedFunction {
  readonly text: string;
  readonly node: FunctionNode;
}

/** The function is cut out of its module or class, whose features it may use. */
const OPTIONS: Options = {
  ecmaVersion: "latest",
  allowImportExportEverywhere: true,
  allowSuperOutsideMethod: true,
  checkPrivateFields: false,
};

export function sourceOf(code: object): string {
  return Function.prototype.toString.call(code);
}

/** Undefined for a native or bound function, a class, or syntax that is newer than the parser. */
export function parseFunction(source: string): ParsedFunction | undefined {
  // A method is an expression only inside an object.
  for (const text of [`(${source})`, `({${source}})`]) {
    try {
      const parsed = parseExpressionAt(text, 0, OPTIONS);
      const [method] = parsed.type === "ObjectExpression" ? parsed.properties : [];
      const node = method?.type === "Property" ? method.value : parsed;
      if (isFunction(node)) return { text, node };
    } catch {}
  }
  return undefined;
}

export function isFunction(node: AnyNode): node is AnyNode & FunctionNode {
  return /^(ArrowFunctionExpression|FunctionExpression|FunctionDeclaration)$/.test(node.type);
}

export function childrenOf(node: object): AnyNode[] {
  const children: AnyNode[] = [];
  for (const field of Object.values(node)) {
    if (typeof field !== "object") continue;
    for (const item of Array.isArray(field) ? field : [field]) if (item?.type) children.push(item);
  }
  return children;
}

/** Calls `visit` for each node under this one, and goes no deeper where it returns false. */
export function visitAll(node: object, visit: (node: AnyNode) => boolean | void): void {
  for (const child of childrenOf(node)) if (visit(child) !== false) visitAll(child, visit);
}

/** The variables that a pattern declares or assigns. */
export function namesIn(pattern: AnyNode | null | undefined): string[] {
  switch (pattern?.type) {
    case "Identifier":
      return [pattern.name];
    case "VariableDeclarator":
      return namesIn(pattern.id);
    case "Property":
      return namesIn(pattern.value);
    case "AssignmentPattern":
      return namesIn(pattern.left);
    case "VariableDeclaration":
    case "ObjectPattern":
    case "ArrayPattern":
    case "RestElement":
      return childrenOf(pattern).flatMap(namesIn);
    default:
      return [];
  }
}

/** Its children, but for names that are no variables. */
export function operandsOf(node: AnyNode): AnyNode[] {
  const name = "computed" in node && !node.computed ? ("key" in node ? node.key : node.property) : undefined;
  return childrenOf(node).filter((child) => child !== name);
}

export function contains(node: { readonly type: string }, type: AnyNode["type"]): boolean {
  return node.type === type || childrenOf(node).some((child) => contains(child, type));
}

export function alwaysLeaves(node: AnyNode | null | undefined): boolean {
  if (node?.type === "BlockStatement") return node.body.some(alwaysLeaves);
  if (node?.type === "IfStatement") return alwaysLeaves(node.consequent) && alwaysLeaves(node.alternate);
  return node?.type === "ReturnStatement" || node?.type === "ThrowStatement";
}

/** A property's name, if the source gives it. */
export function keyOf(key: AnyNode, computed: boolean): string | undefined {
  if (key.type === "Literal") return String(key.value);
  return !computed && key.type === "Identifier" ? key.name : undefined;
}
