import { transformSync } from "esbuild";
import fc from "fast-check";
import { createJiti } from "jiti";
import { describe, expect, it } from "vitest";
import * as z from "zod";
import { createRuntime, pipeline } from "../../src/index.js";

/** Each case is the body of a builder, below this module. */
const moduleOf = (bodies: string[]) => `
  const flag = Math.random() < 2, off = !flag, GOLD = "gold", ROLES = ["admin"], one = () => 1, seen = new Set();
  const SCHEMA = { safeParseAsync: one };
  const keep = (...values) => values;
  function check(p, input) { return p.step("check", input, one); }
  function checks(p, input) { return { passed: check(p, input), count: 1 }; }
  function maybeCheck(p, input) { if (off) return check(p, input); }
  function pay(p, passed, amount) { return passed ? p.step("pay", amount, one) : "DECLINED"; }
  function payOrder(p, order) { return order.ok ? p.step("pay", order.n, one) : "DECLINED"; }
  function payWhole(p, order) { return order.ok ? p.step("pay", order, one) : "DECLINED"; }
  function top(p, { list, size = 3 }) { return p.step("top", [list, size], one); }
  function orField(p, order) { return orStep(p, order.n); }
  function decide(p, input) { const passed = check(p, input); return passed ? "PAID" : "DECLINED"; }
  function isGold(tier) { return tier === GOLD; }
  function orStep(p, given) { return given ?? p.step("made", {}, one); }
  function withOptions(p, { prior, size = 3 }) { return prior ? p.step("with", [prior, size], one) : size; }
  function viaPresence(p, options) { return isGiven(options.prior) ? p.step("via", options, one) : 0; }
  function isGiven(value) { return value !== undefined; }
  function asList(value) { return Array.isArray(value) ? value : [value]; }
  function clear(state) { state.last = undefined; }
  function chain(p, last, n) { return n > 0 ? chain(p, p.step("c" + n, last ?? 0, one), n - 1) : last; }
  const fragments = { decide(p, input) { return decide(p, input); } };
  module.exports = [${bodies.map((body) => `(p, input) => { const ok = p.step("ok", input, one); ${body} }`).join()}];`;

const REFUSED = [
  "return p.loop('l', input, (p, state) => { if (state.done) return state; return p.step('s', state, one); }, { until: one, max: 3 });",
  "return p.loop('l', 0, (p, state, round) => { if (round) return state; return 1; }, { until: one, max: 3 });",
  "return p.loop('l', 0, (p, state, round) => (round === 0 ? 1 : state), { until: one, max: 3 });",
  "return p.loop('l', 0, (p, state, round) => pay(p, round, state), { until: one, max: 3 });",
  "return p.loop('l', input, (p, { best = 0 }) => ({ best }), { until: one, max: 3 });",
  "return p.loop('l', 0, (p, state) => state, { until: one, max: 3 }) ? 1 : 2;",
  "return p.loop('l', 0, (p, state) => state, { until: () => ok === true, max: 3 });",
  "const verdict = p.wait('w', input, { answer: SCHEMA }); if (verdict.approved) return 1;",
  "return p.wait('w', input, { answer: SCHEMA }) ?? 'nobody';",
  "return p.sleep('s', 1, ok) && 1;",
  "return !p.group('g', () => ok);",
  "return p.group('g', (p) => (check(p, input) ? 1 : 2));",
  'if (ok) return "PAID"; return "DECLINED";',
  "return ok ? 1 : 2;",
  "return !ok;",
  "while (ok) p.step('again', {}, one);",
  "do p.step('again', {}, one); while (ok);",
  "for (let more = ok; more; more = p.step('again', {}, one)) keep();",
  "switch (input.tier) { case 'gold': return 1; }",
  "switch (true) { case ok: return 1; }",
  "return ok && p.step('pay', {}, one);",
  "return input.n || 5;",
  "return input.n ?? 5;",
  "if (off || (flag && !input.user.banned)) return 1;",
  "let n = input.n; n ??= 5; return n;",
  "let n = input.n; n ||= 5; return n;",
  "let n = input.n; n &&= 5; return n;",
  "return ok === true;",
  "return null == input.user;",
  "return input.tier !== GOLD;",
  "return input.a === input.b;",
  "return ok === p.step('other', {}, one);",
  "return input.list.length === 0;",
  "return input.user?.name ?? 'nobody';",
  "return input.list[keep.length] ? 1 : 2;",
  "const { n = 5 } = input; return n;",
  "const { user: { name } } = input; return name ? 1 : 2;",
  "return typeof ok;",
  "return ok instanceof Date;",
  "return Boolean(ok);",
  "return Array.isArray(input.list);",
  "return Number.isFinite(input.n);",
  "return Object.is(input.n, 0);",
  "return ['a', 'b'].includes(input.tier);",
  "return ROLES.includes(input.role);",
  "return [ok, input.paid].every(Boolean);",
  "return [ok, input.paid].some((each) => each);",
  "for (const each of [ok, input.paid]) if (each) return 1;",
  "const alias = ok; const again = alias; return again ? 1 : 2;",
  "let late; late = ok; return late ? 1 : 2;",
  "let last = ok; for (const n of ROLES) last = p.step(n, last, one); return last ? 1 : 2;",
  "let x; if (flag) x = ok; else x = input.paid; return x ? 1 : 2;",
  "const x = flag ? ok : input.paid; return x ? 1 : 2;",
  "const all = { ok }; p.step('log', all, one); return all.ok ? 1 : 2;",
  "const [a] = [ok, 1]; return a ? 1 : 2;",
  "try { if (ok) return 1; } finally { keep(); }",
  "return p.step('forgot', {}, () => (ok ? 1 : 2));",
  "return p.step('args', { n: input.n ?? 1 }, one);",
  "return p.map('m', input.list, (p, item) => (item.ok ? 1 : 2));",
  "return p.map('m', input.list, (p, { n = 1 }) => n);",
  "return p.map('m', input.list, (p, item) => (ok ? item : 2));",
  "return p.when('w', ok, one, (p, value) => value ?? 2);",
  "return p.when('w', ok, one, one, (q) => (q.step('s', {}, one) ? 1 : 2));",
  "return p.fallback('f', one, function (q) { return !q.step('s', {}, one); });",
  "return p.split('s', input.id, { a: { weight: 1, run(q) { return q.step('s', {}, one) || 2; } } });",
  "const local = () => p.step('local', {}, one); return local() ? 1 : 2;",
  "return local(ok); function local(passed) { return passed ? 1 : 2; }",
  "return check(p, input) ? 1 : 2;",
  "const { passed } = checks(p, input); return passed ? 1 : 2;",
  "return pay(p, ok, input.n);",
  "return payOrder(p, input);",
  "return payWhole(p, input);",
  "return top(p, input);",
  "return decide(p, input);",
  "return fragments.decide(p, input);",
  "return isGold(input.tier);",
  "return p.map('m', input.list, (p, item) => decide(p, item));",
];

/** A minifier makes the same of valid code. */
const REFUSED_UNLESS_MINIFIED = [
  "return keep.override || input.n || 5;",
  "if (flag && ok) return 1;",
  "if (flag && check(p, input)) return 1;",
];

const VALID = [
  "return p.loop('l', input, (p, state) => state, { until: (state, args) => state.done || !args.n || state.n === 3, max: 3, args: input });",
  "return p.loop('l', input, (p, state) => state, { until({ done = false }) { if (done) return true; }, max: input.n });",
  "const until = (ok) => (ok ? true : isGold(ok)); return p.loop('l', ok, (p, state) => state, { until, max: 3 });",
  "return p.loop('l', 0, (p, state, round) => p.step('s', { state, round }, ({ state, round }) => (round ? state : 1)), { until: one, max: 3 });",
  "return p.loop('l', 0, (p, state, round, size = 3) => (size ? round : state), { until: one, max: 3 });",
  "return p.map('m', input, (p, item, size = 3) => (size ? item : 0));",
  "return p.wait('w', input, { answer: SCHEMA, emit: (verdict) => (verdict ? 1 : 2) });",
  "if (flag) return ok; return off ? input : input.n;",
  "return flag && p.step('a', {}, one);",
  "return (flag && ok) || input.n;",
  "const x = off ? p.step('a', {}, one) : undefined; if (x) return 1; return 2;",
  "const x = flag ? ok : undefined; if (x) p.step('a', {}, one);",
  "const x = flag && p.step('a', {}, one); if (x) return x;",
  "const x = flag ? input.n : undefined; return x ?? p.step('a', {}, one);",
  "let x; if (flag) x = ok; return x ? x : 1;",
  "if (flag) { var x = ok; } return x ? x : 1;",
  "let x = ok; if (off) x = undefined; return x ?? 1;",
  "let last; for (const n of ['a', 'b']) last = p.step(n, last ?? input, one); return last;",
  "let a = ok, b = ok, c = ok; for (let n = 0; n < 4; n++) { keep(a ? 1 : 2); a = b; b = c; c = null; }",
  "let x = ok; for (const n of ROLES) { x = null; if (flag) break; x = ok; } return x ?? 1;",
  "let x = ok, n = 0; do { x = null; if (flag) continue; x = ok; } while (x && n++ < 1);",
  "let x = ok; try { x = null; keep(); x = ok; } catch {} return x ?? 1;",
  "let x = ok; out: { x = null; if (flag) break out; x = ok; } return x ?? 1;",
  "let x = ok; switch (GOLD) { case 'gold': x = null; break; default: x = ok; } return x ?? 1;",
  "let x = ok; ROLES.forEach(() => { x = null; }); return x ?? 1;",
  "let x = ok; ROLES.forEach(reset); return x ?? 1; function reset() { x = null; }",
  "let x = ok; const reset = () => { x = null; if (flag) return; x = ok; }; reset(); return x ?? 1;",
  "let x = ok; const read = keep(() => x ?? 1)[0]; x = null; return read();",
  "let x = ok; [x] = [null]; return x ?? 1;",
  "let last; const add = (name) => { last = p.step(name, last ? { last } : {}, one); }; add('a'); add('b');",
  "let made; const get = () => (made ??= p.step('a', {}, one)); return [get(), get()];",
  "const state = { last: ok }; if (flag) state.last = undefined; return state.last ?? 1;",
  "const state = { last: ok }; delete state.last; return state.last ?? 1;",
  "const state = { last: ok }; clear(state); return state.last ?? 1;",
  "const state = { last: ok }; Object.assign(state, { last: null }); return state.last ?? 1;",
  "const state = { last: ok, clear() { this.last = null; } }; state.clear(); return state.last ?? 1;",
  "const state = { last: ok, ...keep.overrides }; return state.last ?? 1;",
  "const state = { last: ok }; for (const n of [1, 2]) { keep(state.last ?? 1); state.last = null; }",
  "const list = [ok]; list.pop(); return list[0] ?? 1;",
  "const list = [ok]; if (flag) list.push(null); return list.filter(Boolean);",
  "return [ok, off && input.n].filter(Boolean);",
  "return [ok, input.n].filter((each) => each !== ok);",
  "let last = input; for (const n of ROLES) last = p.step(n, last, one); return last === input ? 1 : last;",
  "if (!seen.has(ok)) seen.add(ok); const local = []; if (!local.includes(ok)) local.push(ok);",
  "return p.step('a', { ok, input }, ({ ok, input: { n = 1 } }) => (ok ? n ?? 2 : !n));",
  "return p.step('a', ok, function (ok) { if (ok) return typeof ok; }, { emit: (input) => input || 0 });",
  "return p.step('a', {}, () => { if (ok) return 1; var ok; });",
  "return p.step('a', {}, () => { try { keep(); } catch (ok) { return ok ? 1 : 2; } });",
  "return p.step('a', {}, function ok() { return ok ? 1 : 2; });",
  "return p.step('a', {}, () => { class ok {} for (const input of ROLES) if (input && ok) return 1; });",
  "return p.step('a', input, (p) => (p.map((n) => n) ? 1 : 2));",
  "return p.when('w', { ok }, ({ ok }) => ok === true, (p, value) => value);",
  "return ROLES.map((ok) => (ok ? 1 : 2));",
  "{ const ok = flag; if (ok) return 1; }",
  "return [input?.user?.name, input.list?.[0]?.id, ok?.a.b];",
  "return [input.user && input.user.name, input.user ? input.user.name : undefined];",
  "const { user: { name } = {} } = input, { id } = input.user ?? {}; return [name, id, (ok || {}).n];",
  "return ok.then || ok[Symbol.asyncIterator] ? 1 : 2;",
  "return maybeCheck(p, input) ?? ok;",
  "return checks(p, input).count ? 1 : 2;",
  "return orStep(p, ok);",
  "return orStep(p, input.n);",
  "return orField(p, input);",
  "return top(p, { list: input.list, size: input.n });",
  "return withOptions(p, { prior: ok, size: input.n });",
  "return viaPresence(p, { prior: ok });",
  "return asList(ok);",
  "return chain(p, ok, 3);",
  "const orOne = (given) => given ?? 1; return orOne(ok);",
];

const jiti = createJiti(import.meta.url, { fsCache: false });
const COMPILERS = {
  "as written": (source) => source,
  minified: (source) => transformSync(source, { minify: true, format: "cjs" }).code,
  "compiled for ES2017": (source) => transformSync(source, { target: "es2017" }).code,
  "compiled as tsx does": (source) => transformSync(source, { keepNames: true, minifyWhitespace: true }).code,
  "compiled by jiti": (source) => jiti.transform({ source, filename: "case.ts", ts: true }),
};

describe.each(Object.entries(COMPILERS))("a builder, %s,", (name, compile) => {
  function outcomes(bodies: string[]): [string, string][] {
    const module = { exports: [] };
    // oxlint-disable-next-line typescript/no-implied-eval
    new Function("module", compile(moduleOf(bodies)))(module);
    return bodies.map((body, index) => {
      try {
        return [body, pipeline("defined", { input: z.any() }, module.exports[index]).name];
      } catch (error) {
        return [body, `${error.code}: ${error.message}`];
      }
    });
  }

  it("is refused if it tests a reference", () => {
    const bodies = name === "minified" ? REFUSED : [...REFUSED, ...REFUSED_UNLESS_MINIFIED];
    expect(outcomes(bodies).filter(([, text]) => !/^invalid_definition: .*p\.when/.test(text))).toEqual([]);
  });

  it("may test anything else", () => {
    expect(outcomes(VALID).filter(([, text]) => text !== "defined")).toEqual([]);
  });
});

it("names the reference and the test, and p.when then gives the right answer", async () => {
  const input = z.object({ amount: z.number() });
  const check = (p, amount) => p.step("check", amount, (amount) => amount < 100);
  expect(() =>
    pipeline("pay", { input }, (p, { amount }) => {
      const ok = check(p, amount);
      return ok ? "PAID" : "DECLINED";
    }),
  ).toThrow('Pipeline "pay" tests the reference `ok` in `ok ? "PAID" : "DECLINED"`.');

  const fixed = pipeline("pay", { input }, (p, { amount }) =>
    p.when(
      "pay",
      check(p, amount),
      Boolean,
      () => "PAID",
      () => "DECLINED",
    ),
  );
  const runtime = createRuntime();
  expect(await runtime.run(fixed, { amount: 500 })).toBe("DECLINED");
  await runtime.close();
});

it("points from a while to p.loop", () => {
  const build = (p, input) => {
    let state = input;
    while (!state.done) state = p.step("again", state, (state) => state);
  };
  expect(() => pipeline("while", { input: z.any() }, build)).toThrow("repeat with p.loop");
});

it("defines a builder whose source cannot be read", () => {
  const bound = ((p, input) => p.step("a", input, (n) => n)).bind(null);
  expect(pipeline("bound", { input: z.any() }, bound).name).toBe("bound");
});

it("refuses a random builder only if its test meets nothing but references, whatever its flags", () => {
  const flag = fc.constantFrom("flags[0]", "flags[1]", "flags[2]", "n++ % 2");
  const place = fc.constantFrom("a", "a", "b", "o.x", "c.x");
  const fill = (make, ...parts) => fc.tuple(...parts).map((chosen) => make(...chosen));
  const simple = fc.oneof(place, fc.constantFrom("input", "input.n", "null", "f()"));
  const value = fc.oneof(
    simple,
    simple,
    fill((c, x, y) => `${c} ? ${x} : ${y}`, flag, simple, simple),
  );
  const { block } = fc.letrec((tie) => ({
    block: fc.array(tie("statement"), { maxLength: 3 }).map((list) => `{ ${list.join(" ")} }`),
    statement: fc.oneof(
      { maxDepth: 3 },
      fill((x, y) => `${x} = ${y};`, place, value),
      fc.constantFrom(
        "TEST;",
        "TEST;",
        "f();",
        "keep(f);",
        "wipe(o);",
        "c = o;",
        "o = { x: a };",
        "later();",
      ),
      fill(
        (c, jump) => `if (${c}) ${jump};`,
        flag,
        fc.constantFrom("break", "continue", "throw 0", "return a"),
      ),
      fill((c, x, y) => `if (${c}) ${x} else ${y}`, flag, tie("block"), tie("block")),
      fill((x) => `for (let i = 0; i < 3; i++) ${x}`, tie("block")),
      fill((x, y) => `try ${x} catch ${y}`, tie("block"), tie("block")),
      fill(
        (call, x) => `${call}(() => { if (fuel-- > 0) for (const _ of [0]) ${x} });`,
        fc.constantFrom("keep", "now", "f = ", "[0, 1].forEach"),
        tie("block"),
      ),
    ),
  }));
  let refusals = 0;
  fc.assert(
    fc.property(block, block, place, (first, second, tested) => {
      const builder = (test: string, flags: boolean[], saw) => {
        const body = `${first} ${second} TEST;`.replace("TEST", test);
        const source = `let n = 0, fuel = 50; const kept = [], keep = (f) => kept.push(f);
          const later = () => { for (const f of kept.splice(0)) if (fuel-- > 0) f(); };
          const wipe = (o) => { if (flags[0]) o.x = null; };
          return (p, input) => {
            let a = input, b = input.b, o = { x: input }, c = { x: input }, f = () => input;
            const now = (f) => f();
            try { for (const _ of [0]) { ${body.replaceAll("TEST", "")} } } catch {}
            try { later(); } catch {}
          };`;
        // oxlint-disable-next-line typescript/no-implied-eval
        return new Function("flags", "saw", source)(flags, saw);
      };
      try {
        pipeline("random", { input: z.any() }, builder(`!${tested}`, []));
      } catch (error) {
        expect(error.message).toContain("p.when");
        refusals++;
        const ref = {
          get n() {
            return ref;
          },
          get b() {
            return ref;
          },
        };
        const seen = new Set([ref]);
        for (let bits = 0; bits < 8; bits++) {
          builder(
            `saw(${tested})`,
            [1, 2, 4].map((bit) => (bits & bit) > 0),
            (value) => seen.add(value),
          )({}, ref);
        }
        expect(seen.size).toBe(1);
      }
    }),
    { seed: 15, numRuns: 400 },
  );
  expect(refusals).toBeGreaterThan(20);
});
