/** An abstract interpreter that walks a builder's syntax tree, and tracks which values are references. */

import type {
  AnyNode,
  ArrayExpression,
  AssignmentExpression,
  BinaryExpression,
  CallExpression,
  ConditionalExpression,
  LogicalExpression,
  MemberExpression,
  ObjectExpression,
} from "acorn";
import {
  type Closure,
  type Container,
  type Finding,
  Findings,
  Flow,
  factsOf,
  fieldOfPlain,
  holdsReference,
  innerScope,
  isContainer,
  isReference,
  lookUp,
  PLAIN,
  type Scope,
  UNKNOWN,
  type Usage,
  type Value,
  type Variable,
  valueOf,
} from "./state.js";
import {
  alwaysLeaves,
  checkedOperand,
  childrenOf,
  contains,
  guardedBranch,
  isEmptyObject,
  isFunction,
  isGuardedField,
  keyOf,
  namesIn,
  operandsOf,
  withoutEmptyDefault,
} from "./syntax.js";

const COMPARISON = /^([=!]==?|instanceof)$/;
const PREDICATE = /^(Boolean|Array\.isArray|ArrayBuffer\.isView|Number\.is\w+)$/;
const ITERATION = /^(every|some|filter|find|findIndex|findLast|map|flatMap|forEach)$/;
const SEARCH = /^(includes|indexOf|has)$/;
const MAX_DEPTH = 32;
/** Helpers that call each other twice would take exponential time. */
const MAX_STEPS = 300_000;

export interface Environment {
  /** The builder's methods, which all return a reference. */
  readonly methods: readonly string[];
  /** Parses a function from outside the source. */
  readonly open: (code: unknown) => Closure | undefined;
}

/** Reads a builder function, without running it, for a test of what is certain to be a reference. */
export function findTestOfReference(
  build: Closure,
  references: number,
  environment: Environment,
): Finding | undefined {
  try {
    return new Reader(environment).read(build, references);
  } catch (error) {
    // The builder is too long or too deep, and later code might have ruled out what was found so far.
    if (error instanceof RangeError) return undefined;
    throw error;
  }
}

/** Follows values through variables, literals and calls. Whatever it cannot follow is unknown, and passes. */
class Reader {
  readonly #environment: Environment;
  readonly #findings = new Findings();
  readonly #flow = new Flow((value) => this.#escape(value));
  /** The functions being read, with what each returns. */
  readonly #calls: { readonly node: object; readonly returned: Value[] }[] = [];
  #steps = 0;

  constructor(environment: Environment) {
    this.#environment = environment;
  }

  read(build: Closure, references: number): Finding | undefined {
    const given = Array.from({ length: references }, () => this.#newReference());
    this.#escape(this.#run(build, [{ kind: "builder" }, ...given]));
    return this.#findings.first();
  }

  #run({ node, scope: outer }: Closure, args: readonly Value[]): Value {
    if (this.#calls.length > MAX_DEPTH) throw new RangeError("The calls are too deep.");
    const scope = innerScope(outer);
    const returned: Value[] = [];
    this.#calls.push({ node, returned });
    // Its own name, where it has one, hides an outer variable.
    if (node.type === "FunctionExpression") this.#declare(namesIn(node.id), scope);
    this.#declare(node.params.flatMap(namesIn), scope);
    const { hoisted, readsArguments } = factsOf(node);
    this.#declare(hoisted, scope);
    if (readsArguments) this.#escape(...args);
    for (const [index, parameter] of node.params.entries()) {
      const isRest = parameter.type === "RestElement";
      if (isRest) this.#escape(...args.slice(index));
      this.#bind(parameter, isRest ? UNKNOWN : (args[index] ?? UNKNOWN), scope);
    }
    if (node.body.type !== "BlockStatement") returned.push(this.#value(node.body, scope));
    else {
      this.#statement(node.body, scope);
      if (!alwaysLeaves(node.body)) returned.push(PLAIN);
    }
    this.#calls.pop();
    const result = returned.reduce((a, b) => this.#flow.join(a, b), returned[0] ?? UNKNOWN);
    return node.async || node.generator ? this.#escape(result) : result;
  }

  #declare(names: readonly string[], { variables, source }: Scope): void {
    for (const name of names) {
      // A `var` may be declared twice.
      variables.set(name, this.#flow.create(UNKNOWN, source.reassigned.has(name) || variables.has(name)));
    }
  }

  /** Makes the scope of some statements, with all that they declare. */
  #block(statements: readonly AnyNode[], outer: Scope): Scope {
    const scope = innerScope(outer);
    for (const node of statements) {
      if (node.type === "VariableDeclaration" && node.kind !== "var") this.#declare(namesIn(node), scope);
      if (node.type !== "FunctionDeclaration" && node.type !== "ClassDeclaration") continue;
      this.#declare(namesIn(node.id), scope);
      if (node.id && isFunction(node)) this.#bind(node.id, { kind: "closure", node, scope }, scope);
    }
    return scope;
  }

  #statement(node: AnyNode | null | undefined, scope: Scope): void {
    if (!node) return;
    switch (node.type) {
      case "FunctionDeclaration":
      case "BreakStatement":
      case "ContinueStatement":
        return;
      case "BlockStatement": {
        const inner = this.#block(node.body, scope);
        for (const statement of node.body) this.#statement(statement, inner);
        return;
      }
      case "ExpressionStatement":
        return void this.#value(node.expression, scope);
      case "VariableDeclaration":
        for (const { id, init } of node.declarations) {
          if (init)
            this.#bind(
              id,
              id.type === "ObjectPattern" ? this.#owner(init, scope) : this.#value(init, scope),
              scope,
            );
        }
        return;
      case "ReturnStatement":
        return void this.#calls
          .at(-1)
          ?.returned.push(node.argument ? this.#value(node.argument, scope) : PLAIN);
      case "IfStatement":
        this.#condition(node.test, node, scope);
        return void this.#flow.branch(
          () => this.#statement(node.consequent, scope),
          () => this.#statement(node.alternate, scope),
        );
      case "SwitchStatement": {
        const value = this.#value(node.discriminant, scope);
        this.#findings.tested(value, node.discriminant, node, scope);
        const inner = this.#block(
          node.cases.flatMap(({ consequent }) => consequent),
          scope,
        );
        for (const clause of node.cases) {
          this.#flow.maybe(() => {
            if (clause.test) {
              const label = this.#value(clause.test, inner);
              this.#findings.tested(value.kind === "plain" ? label : UNKNOWN, clause.test, clause, scope);
            }
            for (const statement of clause.consequent) this.#statement(statement, inner);
          });
        }
        return;
      }
      case "ForStatement":
      case "WhileStatement":
      case "DoWhileStatement": {
        const { init, update } = node.type === "ForStatement" ? node : { init: null, update: null };
        const inner = this.#block(init ? [init] : [], scope);
        this.#statement(init, inner);
        return this.#flow.repeat(() => {
          if (node.test && node.type !== "DoWhileStatement") this.#condition(node.test, node, inner);
          // Unless it can `continue`, the body has run to its end before a do-while's test.
          const body = (): void => this.#statement(node.body, inner);
          if (contains(node.body, "ContinueStatement")) this.#flow.maybe(body);
          else body();
          if (node.type === "DoWhileStatement") this.#condition(node.test, node, inner);
          this.#statement(update, inner);
        });
      }
      case "ForOfStatement":
      case "ForInStatement": {
        const list = this.#value(node.right, scope);
        return this.#flow.repeat(() => {
          const inner = this.#block([node.left], scope);
          const target = node.left.type === "VariableDeclaration" ? node.left.declarations[0]?.id : node.left;
          if (target) this.#bind(target, node.type === "ForOfStatement" ? this.#item(list) : PLAIN, inner);
          this.#statement(node.body, inner);
        });
      }
      case "CatchClause": {
        const inner = innerScope(scope);
        this.#declare(namesIn(node.param), inner);
        return this.#statement(node.body, inner);
      }
      case "TryStatement":
        for (const part of childrenOf(node)) this.#flow.maybe(() => this.#statement(part, scope));
        return;
      case "LabeledStatement":
        return this.#flow.maybe(() => this.#statement(node.body, scope));
      default:
        this.#value(node, scope);
    }
  }

  /** Assigns to a variable, a pattern or a field. */
  #bind(target: AnyNode, value: Value, scope: Scope): void {
    switch (target.type) {
      case "Identifier": {
        const variable = lookUp(scope, target.name);
        if (variable === undefined) this.#escape(value);
        else this.#flow.write(variable, value);
        return;
      }
      case "AssignmentPattern": {
        if (target.left.type === "ObjectPattern" && isEmptyObject(target.right)) {
          return this.#bind(target.left, value, scope);
        }
        this.#findings.tested(value, target.left, target, scope);
        const fallback = this.#flow.maybe(() => this.#value(target.right, scope));
        return this.#bind(target.left, isReference(value) ? value : this.#flow.join(value, fallback), scope);
      }
      case "ObjectPattern":
        for (const part of target.properties) {
          if (part.type === "RestElement") this.#bind(part.argument, this.#escape(value), scope);
          else this.#bind(part.value, this.#field(value, part.key, part.computed, scope), scope);
        }
        return;
      case "ArrayPattern":
        for (const [index, part] of target.elements.entries()) {
          const field =
            value.kind === "array" && part?.type !== "RestElement" && value.fields.get(String(index));
          if (part) this.#bind(part, field ? this.#flow.read(field) : this.#escape(value), scope);
        }
        return;
      case "RestElement":
        return this.#bind(target.argument, value, scope);
      default:
        this.#escape(value);
        for (const part of operandsOf(target)) this.#escape(this.#value(part, scope));
    }
  }

  #value(node: AnyNode, scope: Scope): Value {
    if (++this.#steps > MAX_STEPS) throw new RangeError("The builder is too long.");
    if (isFunction(node)) return { kind: "closure", node, scope };
    switch (node.type) {
      case "Literal":
        return PLAIN;
      case "Identifier": {
        const variable = lookUp(scope, node.name);
        if (variable !== undefined) return this.#flow.read(variable);
        return { kind: "plain", name: node.name, read: () => scope.source.outer(node.name) };
      }
      case "ChainExpression":
        return this.#value(node.expression, scope);
      case "SequenceExpression":
        return node.expressions.map((part) => this.#value(part, scope)).at(-1) ?? UNKNOWN;
      case "MemberExpression":
        return this.#field(this.#owner(node.object, scope), node.property, node.computed, scope);
      case "ObjectExpression":
      case "ArrayExpression":
        return this.#literal(node, scope);
      case "CallExpression":
        return this.#call(node, scope);
      case "AssignmentExpression":
        return this.#assignment(node, scope);
      case "LogicalExpression":
        return this.#logical(node, scope);
      case "ConditionalExpression":
        return this.#conditional(node, scope);
      case "BinaryExpression":
        return this.#binary(node, scope);
      case "UpdateExpression":
        this.#bind(node.argument, PLAIN, scope);
        return PLAIN;
      case "UnaryExpression":
        if (node.operator === "!") this.#condition(node.argument, node, scope);
        else if (node.operator === "typeof") this.#test(node.argument, node, scope);
        else if (node.operator === "delete") this.#bind(node.argument, PLAIN, scope);
        else this.#value(node.argument, scope);
        return PLAIN;
      case "PropertyDefinition":
      case "StaticBlock":
        this.#flow.later(() => {
          if (node.type === "StaticBlock") this.#statement({ ...node, type: "BlockStatement" }, scope);
          else if (node.value) this.#escape(this.#value(node.value, scope));
        });
        return UNKNOWN;
      default:
        for (const part of operandsOf(node)) this.#escape(this.#value(part, scope));
        return node.type === "TemplateLiteral" ? PLAIN : UNKNOWN;
    }
  }

  /** The value of an expression whose fields are about to be read. */
  #owner(node: AnyNode, scope: Scope): Value {
    return this.#value(withoutEmptyDefault(node), scope);
  }

  #field(owner: Value, property: AnyNode, computed: boolean, scope: Scope): Value {
    const key = keyOf(property, computed);
    const index = key === undefined && computed ? this.#value(property, scope) : PLAIN;
    this.#escape(index);
    if (owner.kind === "builder" && this.#environment.methods.includes(key ?? "")) return { kind: "method" };
    if (owner.kind === "plain") return key === undefined ? PLAIN : fieldOfPlain(owner, key);
    if (owner.kind === "reference" && key !== "then") {
      if (key !== undefined) return { ...owner, path: owner.path && `${owner.path}${key}.`, isField: true };
      this.#escape(owner);
      // A reference has no symbols as fields.
      return index.kind === "plain" && index.name?.startsWith("Symbol.")
        ? PLAIN
        : { ...owner, path: undefined };
    }
    const field = isContainer(owner) && key !== undefined ? owner.fields.get(key) : undefined;
    return field ? this.#flow.read(field) : this.#escape(owner);
  }

  #literal(node: ObjectExpression | ArrayExpression, scope: Scope): Value {
    const fields = new Map<string, Variable>();
    const container: Container = { kind: node.type === "ArrayExpression" ? "array" : "object", fields };
    let isKnown = true;
    for (const [index, part] of (node.type === "ArrayExpression"
      ? node.elements
      : node.properties
    ).entries()) {
      const isField = part?.type === "Property";
      const key = isField ? keyOf(part.key, part.computed) : String(index);
      const value = part ? this.#value(isField ? part.value : part, scope) : PLAIN;
      fields.set(key ?? `[${index}]`, this.#flow.create(value, true));
      if (key === undefined || part?.type === "SpreadElement" || (isField && part.kind !== "init"))
        isKnown = false;
    }
    return isKnown ? container : this.#escape(container);
  }

  /** Any one item of a list. */
  #item(list: Value): Value {
    if (list.kind !== "array") return list.kind === "plain" ? PLAIN : this.#escape(list);
    const items = [...list.fields.values()].map((field) => this.#flow.read(field));
    return items.reduce((a, b) => this.#flow.join(a, b), items[0] ?? UNKNOWN);
  }

  #test(operand: AnyNode, test: AnyNode, scope: Scope): Value {
    const value = this.#value(operand, scope);
    this.#findings.tested(value, operand, test, scope);
    return value;
  }

  /** Reads an expression of which only the truth is wanted. */
  #condition(node: AnyNode, test: AnyNode, scope: Scope): void {
    if (node.type !== "LogicalExpression") return void this.#test(node, test, scope);
    this.#condition(node.left, test, scope);
    this.#flow.maybe(() => this.#lastOperand(node.right, test, scope));
  }

  #lastOperand(node: AnyNode, test: AnyNode, scope: Scope): Value {
    // A minifier turns `const x = flag && p.step(); if (x)`, which is valid, into `if (flag && p.step())`.
    return scope.source.minified ? this.#value(node, scope) : this.#test(node, test, scope);
  }

  #logical(node: LogicalExpression, scope: Scope, outer?: AnyNode): Value {
    const { operator, left, right } = node;
    const test = outer ?? node;
    const first = isGuardedField(node)
      ? this.#value(left, scope)
      : left.type === "LogicalExpression" && left.operator === operator
        ? this.#logical(left, scope, test)
        : this.#test(left, test, scope);
    const second = this.#flow.maybe(() =>
      outer ? this.#lastOperand(right, test, scope) : this.#value(right, scope),
    );
    return isReference(first) && operator === "&&" ? second : this.#flow.join(first, second);
  }

  #conditional(node: ConditionalExpression, scope: Scope): Value {
    const guarded = guardedBranch(node);
    if (guarded === undefined) this.#condition(node.test, node, scope);
    else if (isReference(this.#value(checkedOperand(node.test), scope))) return this.#value(guarded, scope);
    const [a, b] = this.#flow.branch(
      () => this.#value(node.consequent, scope),
      () => this.#value(node.alternate, scope),
    );
    return this.#flow.join(a, b);
  }

  #assignment(node: AssignmentExpression, scope: Scope): Value {
    const { operator, left, right } = node;
    const value = /^(&&|\|\||\?\?)=$/.test(operator)
      ? this.#flow.join(
          this.#test(left, node, scope),
          this.#flow.maybe(() => this.#value(right, scope)),
        )
      : this.#value(right, scope);
    this.#bind(left, value, scope);
    return value;
  }

  #binary(node: BinaryExpression, scope: Scope): Value {
    const [left, right] = [this.#value(node.left, scope), this.#value(node.right, scope)];
    if (COMPARISON.test(node.operator)) this.#compare([node.left, left], [node.right, right], node, scope);
    else this.#escape(left, right);
    return PLAIN;
  }

  /** It is valid to ask whether two variables hold the same reference, so a comparison counts only if they cannot. */
  #compare(left: [AnyNode, Value], right: [AnyNode, Value], test: AnyNode, scope: Scope): void {
    for (const [[node, value], [, other]] of [
      [left, right],
      [right, left],
    ] as const) {
      const path = value.kind === "reference" ? value.path : undefined;
      // Each read of a field makes a new reference.
      const isNew = path !== undefined && node.type === "MemberExpression" && /\..*\./.test(path);
      const differs =
        other.kind === "reference"
          ? path !== undefined && other.path !== undefined && path !== other.path && !other.passedTo
          : other.kind !== "unknown" || isNew;
      this.#findings.tested(differs ? value : UNKNOWN, node, test, scope);
    }
  }

  #call(node: CallExpression, scope: Scope): Value {
    const member = node.callee.type === "MemberExpression" ? node.callee : undefined;
    const receiver = member ? this.#value(member.object, scope) : PLAIN;
    const ofList = member && this.#listCall(node, member, receiver, scope);
    if (ofList) return ofList;
    const callee = member
      ? this.#field(receiver, member.property, member.computed, scope)
      : this.#value(node.callee, scope);
    const args = node.arguments.map((argument) => this.#value(argument, scope));
    const [[firstNode, secondNode], [first = PLAIN, second = PLAIN]] = [node.arguments, args];

    if (callee.kind === "method") {
      for (const argument of args) this.#use(argument);
      return this.#newReference();
    }
    const name = callee.kind === "plain" ? (callee.name ?? "") : "";
    // How esbuild keeps a function's name.
    if (name === "__name") return first;
    if (firstNode && PREDICATE.test(name)) {
      this.#findings.tested(first, firstNode, node, scope);
      return PLAIN;
    }
    if (firstNode && secondNode && name === "Object.is") {
      this.#compare([firstNode, first], [secondNode, second], node, scope);
      return PLAIN;
    }

    // A method may change its object.
    if (isContainer(receiver)) this.#flow.untrackFields(receiver);
    const helper =
      callee.kind === "plain" && args.some(holdsReference) ? this.#environment.open(valueOf(callee)) : callee;
    const isSpread = node.arguments.some((argument) => argument.type === "SpreadElement");
    if (
      helper?.kind === "closure" &&
      !isSpread &&
      !helper.node.async &&
      !helper.node.generator &&
      !this.#isRunning(helper)
    ) {
      if (member && contains(helper.node, "ThisExpression")) this.#escape(receiver);
      return this.#callHelper(helper, args, node);
    }
    this.#escape(receiver, callee, ...args);
    return [callee, ...args].every(({ kind }) => kind === "plain") ? PLAIN : UNKNOWN;
  }

  /** Reads `[a, b].every(…)` and `["x", "y"].includes(a)`. Undefined for any other call. */
  #listCall(node: CallExpression, member: MemberExpression, list: Value, scope: Scope): Value | undefined {
    const [argument, ...others] = node.arguments;
    const method = keyOf(member.property, member.computed) ?? "";
    if (argument === undefined || others.length > 0) return undefined;
    if (SEARCH.test(method) && (list.kind === "array" || list.kind === "plain")) {
      const sought = this.#value(argument, scope);
      const isPlain =
        list.kind === "plain"
          ? isReference(sought) && listsPrimitives(valueOf(list))
          : this.#item(list).kind === "plain";
      this.#findings.tested(isPlain ? sought : this.#escape(sought), argument, node, scope);
      return list.kind === "array" || isPlain ? PLAIN : UNKNOWN;
    }
    if (!ITERATION.test(method) || list.kind !== "array") return undefined;
    const callback = this.#value(argument, scope);
    if (callback.kind === "plain" && callback.name === "Boolean") {
      this.#findings.tested(this.#item(list), member.object, node, scope);
    } else if (
      callback.kind === "closure" &&
      callback.node.params.length < 3 &&
      callback.scope.source === scope.source &&
      !this.#isRunning(callback)
    ) {
      this.#flow.repeat(() => {
        const result = this.#run(callback, [this.#item(list), PLAIN]);
        if (!/map|forEach/i.test(method))
          this.#findings.tested(result, callback.node.body, node, callback.scope);
        this.#escape(result);
      });
    } else this.#escape(callback);
    return this.#escape(list);
  }

  #callHelper(helper: Closure, args: readonly Value[], node: AnyNode): Value {
    return this.#findings.duringCall(node, (usage) => {
      const passed = args.map((value) => this.#passed(value, undefined, usage));
      // It may return early, with some of its assignments left out.
      const result = this.#flow.maybe(() => this.#run(helper, passed));
      this.#use(result);
      return this.#passed(result, usage, undefined);
    });
  }

  /** A value as it is seen on the other side of a call. */
  #passed(value: Value, from: Usage | undefined, to: Usage | undefined): Value {
    if (value.kind === "reference")
      return { ...value, passedTo: value.passedTo === from ? to : value.passedTo, isField: false };
    if (!isContainer(value)) return value;
    const fields = [...value.fields].map(
      ([key, field]) =>
        [key, this.#flow.create(this.#passed(this.#flow.read(field), from, to), true)] as const,
    );
    // Changes to the copy would not show in it.
    this.#flow.untrackFields(value);
    return { kind: value.kind, fields: new Map(fields) };
  }

  /** The value is put to use, by code that does not change it. */
  #use(value: Value): void {
    if (value.kind === "reference") this.#findings.used(value);
    else if (isContainer(value)) for (const field of value.fields.values()) this.#use(field.value);
    else if (value.kind === "closure" && !this.#isRunning(value)) {
      this.#flow.later(() => this.#escape(this.#run(value, [])));
    }
  }

  /** The values go to code that is not followed. */
  #escape(...values: readonly Value[]): Value {
    for (const value of values) {
      this.#flow.untrackFields(value);
      this.#use(value);
    }
    return UNKNOWN;
  }

  #isRunning({ node }: Closure): boolean {
    return this.#calls.some((call) => call.node === node);
  }

  #newReference(): Value {
    return { kind: "reference", path: `${this.#steps++}.` };
  }
}

function listsPrimitives(list: unknown): boolean {
  const [first] = Array.isArray(list) || list instanceof Set ? list : list instanceof Map ? list.keys() : [];
  return typeof first === "string" || typeof first === "number";
}
