import { expect, it } from "vitest";
import { newestFirst, type RunSpec } from "../../../src/engine/record.js";
import { bodyOf } from "../../hosts/caller.js";
import { describeBackends } from "../../support/backends.js";
import { storeRuns } from "../../support/many-runs.js";
import { serve } from "./support.js";

describeBackends("a listing", (fresh) => {
  it("lists each matching run once, in order, whatever the filter and the page", async () => {
    const api = await serve({ backend: fresh() });
    const { runs: store } = api.runtime.connection;
    const [erased, ...specs] = (await storeRuns(store, 1500)).sort(newestFirst);
    await store.erase(erased.id);
    const odd = 'say "hi" \\ é\n%';
    const latecomer = { ...specs[700], id: crypto.randomUUID(), labels: { pipeline: "rare", odd } };
    await store.create({ spec: latecomer, values: new Map(), open: [] });
    const cases: Record<string, (spec: RunSpec) => boolean> = {
      "limit=400": () => true,
      "limit=37&label=tenant=3": ({ labels }) => labels.tenant === "3",
      "limit=4&status=failed": ({ labels }) => Number(labels.n) % 100 === 1,
      "status=succeeded&label=n=1": () => false,
      "status=queued": (spec) => spec === latecomer,
      "limit=1&pipeline=rare": ({ pipeline }) => pipeline === "rare",
      [`label=odd=${encodeURIComponent(odd)}&label=pipeline=rare`]: (spec) => spec === latecomer,
      "limit=50&id=A": ({ id }) => id.startsWith("a"),
    };
    for (const [query, fits] of Object.entries(cases)) {
      const listed = [];
      for (let cursor: string | undefined = ""; cursor !== undefined; ) {
        const { runs, next } = await bodyOf(api.call(`/v1/runs?${query}${cursor}`), 200);
        listed.push(...runs.map(({ id }) => id));
        cursor = next && `&cursor=${next}`;
      }
      expect(listed, query).toEqual(
        [...specs, latecomer]
          .filter(fits)
          .sort(newestFirst)
          .map(({ id }) => id),
      );
    }
  });
});
