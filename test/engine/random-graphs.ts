/** Random programs as plain data, with two readings that share no engine code: as a pipeline, and directly. */
import fc from "fast-check";
import * as z from "zod";
import { pipeline, TensorlaneError } from "../../src/index.js";

const pick = fc.nat(1000);
const picks = fc.array(pick, { maxLength: 3 });

/** Options that must not change a node's value. */
const cut = fc.record({
  checkpoint: fc.constantFrom(false, false, true),
  lane: fc.constantFrom(undefined, undefined, undefined, "gpu", "default"),
  spread: fc.boolean(),
  guarded: fc.constantFrom({}, {}, { retry: { attempts: 2 } }, { timeout: "1h" }),
  limited: fc.constantFrom(false, false, true),
});

function nodes(depth: number, top: boolean) {
  const failEvery = fc.constantFrom(0, 0, 0, 0, 0, 0, 0, 2, 3, 5);
  const step = fc.record({
    kind: fc.constant("step"),
    args: picks,
    salt: pick,
    failEvery,
    delay: fc.nat(3),
    // What it does with its arguments: it may also fail once after changing them, or return a part of them.
    habit: fc.constantFrom("reads", "changes", "changes", "retries", "aliases"),
  });
  const pause = fc.oneof(
    fc.record({ kind: fc.constant("sleep"), args: picks, duration: fc.nat(2) }),
    fc.record({
      kind: fc.constant("wait"),
      args: picks,
      ends: fc.constantFrom("answered", "answered", "otherwise"),
    }),
  );
  const kinds = [step, step, step, step, pause];
  if (top) kinds.push(fc.record({ kind: fc.constant("guard"), args: picks, salt: pick }));
  if (depth > 0) {
    const inner = block(depth - 1, false);
    kinds.push(
      fc.record({
        kind: fc.constant("map"),
        list: pick,
        body: inner,
        collect: fc.boolean(),
        concurrency: fc.constantFrom(1, 2, 8),
      }),
      fc.record({
        kind: fc.constant("when"),
        args: picks,
        salt: pick,
        body: inner,
        otherwise: fc.option(inner),
      }),
      fc.record({ kind: fc.constant("fallback"), first: inner, second: inner }),
      fc.record({ kind: fc.constant("call"), args: picks, body: block(depth - 1, true) }),
      fc.record({ kind: fc.constant("group"), body: inner }),
      fc.record({
        kind: fc.constant("loop"),
        args: picks,
        initial: pick,
        body: inner,
        max: fc.integer({ min: 1, max: 3 }),
        onMax: fc.constantFrom("return", "return", "return", "fail"),
      }),
    );
  }
  return fc.array(
    fc.tuple(fc.oneof(...kinds), cut).map(([node, cut]) => ({ ...node, cut })),
    { minLength: depth === 2 ? 3 : 0, maxLength: depth === 2 ? 6 : 3 },
  );
}

function block(depth: number, top: boolean) {
  return fc.record({ nodes: nodes(depth, top), result: fc.array(pick, { minLength: 1, maxLength: 3 }) });
}

export const programs = block(2, true);

/** Changes with every part of a value, its type included. A caught error counts only as an error: any may win a race. */
export function digest(value, salt = 0): number {
  const text = JSON.stringify(value ?? null, (key, part) => {
    if (key === "error") return "error";
    if (part === undefined) return "undefined";
    if (key === "large") return summary(part);
    return typeof part === "bigint" || ArrayBuffer.isView(part)
      ? `${part.constructor.name} ${JSON.stringify(part, (_, n) => (typeof n === "bigint" ? String(n) : n))}`
      : part;
  });
  return Buffer.from(text).reduce((hash, byte) => (hash * 31 + byte) % 1_000_003, salt);
}

const summary = (large) => `${large.constructor.name} ${large.length} ${large[0]}`;

/** Also shortens the large parts, which would take long to compare. */
export function withoutErrors(value) {
  if (Array.isArray(value)) return value.map(withoutErrors);
  if (value?.constructor !== Object) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, part]) => [
      key,
      key === "error" || (key === "large" ? summary(part) : withoutErrors(part)),
    ]),
  );
}

function make(n: number) {
  const list = Array.from({ length: n % 4 }, (_, index) => ({ n: n + index, deep: { big: BigInt(index) } }));
  const deep = { big: BigInt(n), floats: Float32Array.of(n) };
  // Too large for the engine to copy without need.
  if (n % 5 === 1) deep.large = new Uint8Array(66_000).fill(n);
  if (n % 15 === 2) deep.large = Array.from({ length: 4200 }, () => n % 10);
  return { n, list, deep };
}

/** Changes every part of a value in place. Only the pipeline does, since no other step may notice. */
function spoil(value) {
  if (typeof value !== "object" || value === null) return;
  if (ArrayBuffer.isView(value) || value.length > 1000) value[0]++;
  else {
    for (const part of Object.values(value)) spoil(part);
    if (Array.isArray(value)) value.unshift("spoilt");
    else value.n = "spoilt";
  }
}

/** Reads its arguments, then changes them. */
function spoiling(read) {
  return (values, ctx) => {
    try {
      return read(values, ctx);
    } finally {
      spoil(values);
    }
  };
}

function compute(node, args) {
  const n = digest(args, node.salt);
  if (node.failEvery > 0 && n % node.failEvery === 0) throw new TensorlaneError("step_failed", "planned");
  return node.habit === "aliases" ? { ...make(n), deep: args[0]?.deep, 0: args[0] } : make(n);
}

/** A step's arguments end with a constant. */
const withConstant = (args) => [...args, { seen: [] }];

function stepOf(node) {
  const read = (values, { attempt }) => {
    if (node.habit === "retries" && attempt === 1) throw new Error("once");
    return compute(node, values);
  };
  const run = node.habit === "changes" || node.habit === "retries" ? spoiling(read) : read;
  return async (values, ctx) => {
    if (node.delay === 3) await new Promise((resolve) => setTimeout(resolve, 1));
    return run(values, ctx);
  };
}

const test = (node, args) => digest(args, node.salt) % 2 === 0 && make(digest(args, node.salt + 1));
const isLast = (state, args) => digest([state, args]) % 2 === 0;
const finishes = (node, args) => digest(args, node.salt) % 4 === 0;

/** One of the values in scope, or a field of it. Both readings use it, on references and on values. */
function choose(scope, choice: number) {
  const value = scope[choice % scope.length];
  const paths = [[], [], ["n"], ["deep"], ["deep", "big"], ["list", "0", "n"], ["0"]];
  return paths[Math.floor(choice / 31) % paths.length].reduce((part, key) => part?.[key], value);
}
const chooseAll = (scope, choices) => choices.map((choice) => choose(scope, choice));

/** With `isCut`, each node gets its own options, at every depth. */
export function toPipeline(name: string, program, isCut = false, limits?) {
  const declare = (p, { nodes, result }, outer, prefix: string) => {
    const scope = [...outer];
    for (const [index, node] of nodes.entries()) {
      const id = `${prefix}${index}`;
      const { spread, limited, guarded, ...placed } = isCut ? node.cut : {};
      const cut = { ...placed, ...(node.kind !== "wait" && guarded) };
      const inner =
        (body, tag) =>
        (p, ...parameters) =>
          declare(p, body, ["item", "then", "round"].includes(tag) ? [...scope, ...parameters] : scope, tag);
      const args = chooseAll(scope, node.args ?? []);
      const add = {
        step: () =>
          p.step(id, withConstant(args), stepOf(node), {
            ...cut,
            ...(node.habit === "retries" && { retry: { attempts: 2 } }),
            ...(node.salt % 7 === 0 && { emit: spoil }),
          }),
        guard: () =>
          p.guard(
            id,
            args,
            (values, ctx) =>
              finishes(node, values) ? ctx.finish(values) : spoiling(() => compute(node, values))(values),
            cut,
          ),
        map: () => {
          const made = p.step(`${id}list`, [choose(scope, node.list)], (values) => make(digest(values)));
          const onError = node.collect ? "collect" : "fail";
          return p.map(id, made.list, inner(node.body, "item"), {
            ...cut,
            spread,
            onError,
            concurrency: node.concurrency,
          });
        },
        when: () =>
          p.when(
            id,
            args,
            spoiling((values) => test(node, values)),
            inner(node.body, "then"),
            node.otherwise ? inner(node.otherwise, "else") : undefined,
            cut,
          ),
        fallback: () => p.fallback(id, inner(node.first, "first"), inner(node.second, "second"), cut),
        call: () => {
          const hasDefault = node.body.nodes.some(({ cut }) => cut.lane !== "gpu");
          const limits = limited && hasDefault ? { default: { concurrency: 2 } } : undefined;
          return p.call(id, toPipeline("called", node.body, isCut, limits), args, cut);
        },
        group: () => p.group(id, inner(node.body, "group"), cut),
        loop: () =>
          p.loop(id, choose(scope, node.initial), inner(node.body, "round"), {
            ...cut,
            until: (state, args) => spoiling(([state, args]) => isLast(state, args))([state, args]),
            args,
            max: node.max,
            onMax: node.onMax,
          }),
        sleep: () => p.sleep(id, node.duration, args, { lane: cut.lane }),
        wait: () =>
          node.ends === "answered"
            ? p.wait(id, args, { ...cut, answer: z.number().transform(make) })
            : p.wait(id, null, { ...cut, answer: z.never(), timeout: 1, otherwise: args }),
      };
      scope.push(add[node.kind]());
    }
    return chooseAll(scope, result);
  };
  return pipeline(name, { input: z.unknown(), limits }, (p, input) => declare(p, program, [input], "n"));
}

/** The plain interpreter: one node after another, with try and catch. */
export function interpret({ nodes, result }, outer) {
  const scope = [...outer];
  for (const node of nodes) {
    const args = chooseAll(scope, node.args ?? []);
    if (node.kind === "guard" && finishes(node, args)) return args;
    const attempt = (run, rescue) => {
      try {
        return run();
      } catch {
        return rescue();
      }
    };
    const evaluate = {
      step: () => compute(node, withConstant(args)),
      guard: () => compute(node, args),
      map: () =>
        make(digest([choose(scope, node.list)])).list.map((item) => {
          const run = () => interpret(node.body, [...scope, item]);
          return node.collect
            ? attempt(
                () => ({ ok: true, value: run() }),
                () => ({ ok: false, error: true }),
              )
            : run();
        }),
      when: () => {
        const value = test(node, args);
        return value
          ? interpret(node.body, [...scope, value])
          : node.otherwise
            ? interpret(node.otherwise, scope)
            : undefined;
      },
      fallback: () =>
        attempt(
          () => interpret(node.first, scope),
          () => interpret(node.second, scope),
        ),
      call: () => interpret(node.body, [args]),
      group: () => interpret(node.body, scope),
      loop: () => {
        let state = choose(scope, node.initial);
        for (let round = 0; round < node.max; round++) {
          state = interpret(node.body, [...scope, state, round]);
          if (isLast(state, args)) return state;
        }
        if (node.onMax === "fail") throw new Error("It took all its rounds.");
        return state;
      },
      sleep: () => args,
      wait: () => (node.ends === "answered" ? make(digest(args)) : args),
    };
    scope.push(evaluate[node.kind]());
  }
  return chooseAll(scope, result);
}

export const inputs = [1, 2, 3].map(make);
