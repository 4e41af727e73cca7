import * as z from "zod";
import { blob, pipeline } from "../../src/index.js";

const tax = pipeline("tax", { input: z.object({ net: z.number() }) }, (p, { net }) =>
  p.step("add", { net }, ({ net }) => net * 1.2),
);

/** Has every kind of node but a model call. */
export const orders = pipeline(
  "orders",
  {
    input: z.object({ baskets: z.array(z.array(z.number())), rush: z.boolean().default(false) }),
    version: "3",
  },
  (p, input) => {
    const baskets = p.guard("validate", { baskets: input.baskets }, ({ baskets }, { finish }) =>
      baskets.length > 0 ? baskets : finish({}),
    );
    const rate = p.fallback(
      "rate",
      (p) => p.step("live", {}, () => Promise.reject(new Error("The bank is shut."))),
      (p) => p.step("cached", {}, () => 2),
    );
    const totals = p.map(
      "baskets",
      baskets,
      (p, basket) => {
        const prices = p.map("items", basket, (p, net) => p.call("gross", tax, { net }));
        return p.step(
          "sum",
          { prices, rate },
          ({ prices, rate }) => rate * prices.reduce((a, b) => a + b, 0),
        );
      },
      { spread: true, lane: "pricing" },
    );
    const carrier = p.when(
      "ship",
      { rush: input.rush },
      ({ rush }) => rush,
      (p) => p.step("courier", {}, () => "courier"),
      (p) => p.step("post", {}, () => "post"),
    );
    return p.step("invoice", { totals, carrier }, (all) => all);
  },
);

/** Its second stage fails with the message that it is given, until `fix` is called. */
export function fragile() {
  let isBroken = true;
  const brittle = pipeline("brittle", { input: z.object({ message: z.string() }) }, (p, { message }) => {
    const loaded = p.step("load", { message }, ({ message }) => message, { checkpoint: true });
    return p.step("save", { loaded }, ({ loaded }) => {
      if (isBroken) throw new Error(loaded);
      return { saved: loaded };
    });
  });
  return { brittle, fix: () => (isBroken = false) };
}

/** Asks about its input. */
export function asking(name: string, answer: z.ZodType) {
  const input = z.object({ title: z.string().optional(), files: z.array(blob()).optional() });
  return pipeline(name, { input }, (p, shown) => p.wait("ask", shown, { answer }));
}

/** Drafts until someone approves, and then sleeps. */
export const drafts = pipeline("drafts", { input: z.object({}) }, (p) => {
  const approved = p.loop(
    "refine",
    false,
    (p, _, round) => {
      const text = p.step("write", { round }, ({ round }) => `Draft ${round + 1}`, { lane: "writing" });
      return p.wait("approve", text, { answer: z.boolean() });
    },
    { until: (approved) => approved, max: 5 },
  );
  return p.group("publish", (p) =>
    p.step("post", { done: p.sleep("embargo", "2h", approved) }, () => "posted"),
  );
});
