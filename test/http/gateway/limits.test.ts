import { once } from "node:events";
import { request } from "node:http";
import { json } from "node:stream/consumers";
import { describe, expect, it, onTestFinished } from "vitest";
import * as z from "zod";
import { blob } from "../../../src/index.js";
import { bodyOf, errorOf } from "../../hosts/caller.js";
import { digest, echo, gated, KEY, serve } from "./support.js";

const one = echo("one", z.object({ image: blob() }));

/** A POST that is left unfinished. */
function begin(url: string, headers: object) {
  const call = request(`${url}/v1/pipelines/one/runs?wait=30`, {
    method: "POST",
    headers: { authorization: `Bearer ${KEY}`, ...headers },
  });
  call.on("error", () => {}).flushHeaders();
  onTestFinished(() => void call.destroy());
  const answer = once(call, "response").then(async ([reply]) => ({
    status: reply.statusCode,
    body: await json(reply),
  }));
  return { call, answer };
}

describe("the gateway's limits", () => {
  it("refuses a body by its length, at 64 MiB, before any of it is sent", async () => {
    const { url } = await serve([one]);
    const { call, answer } = begin(url, { "content-length": 64 * 2 ** 20 + 1, expect: "100-continue" });
    let invited = false;
    call.on("continue", () => (invited = true));
    expect(await answer).toMatchObject({ status: 413, body: { error: { code: "too_large" } } });
    expect(invited).toBe(false);
  });

  it("asks for a body that is exactly at the limit", async () => {
    const { url } = await serve([one], { maxBodyBytes: 3 });
    const { call, answer } = begin(url, { "content-length": 3, expect: "100-continue" });
    call.on("continue", () => call.end("abc"));
    expect(await answer).toMatchObject({ status: 200, body: { output: { image: digest("abc") } } });
  });

  it("refuses a body of no stated length once it passes the limit, without waiting for its end", async () => {
    const { url, runCount } = await serve([one], { maxBodyBytes: 1000 });
    const { call, answer } = begin(url, {});
    call.write(Buffer.alloc(1001));
    expect((await answer).status).toBe(413);
    expect(await runCount()).toBe(0);
  });

  it("starts no run from a body that breaks off, or is compressed", async () => {
    const { url, call, runCount, errors } = await serve([one]);
    const cut = begin(url, { "content-length": 1000, expect: "100-continue" });
    cut.answer.catch(() => {});
    await once(cut.call, "continue");
    await new Promise((sent) => cut.call.write("half", sent));
    cut.call.destroy();
    const compressed = { method: "POST", body: "a", headers: { "content-encoding": "gzip" } };
    expect(await errorOf(call("/v1/pipelines/one/runs", compressed), 400)).toBe("invalid_input");
    expect([await runCount(), errors]).toEqual([0, []]);
  });

  it("takes as many labels as it says", async () => {
    const query = Array.from({ length: 64 }, (_, n) => `label=${`${n}=`.padEnd(1024, "x")}`).join("&");
    await bodyOf((await serve([gated().held])).post(`/v1/pipelines/held/runs?${query}`, {}), 202);
  });

  it("answers 429 while the queue is at its depth, but not to a repeat", async () => {
    const { held, open } = gated();
    const api = await serve({ pipelines: [held], concurrency: 1, maxDepth: { live: 1 } });
    await api.submit("held", {});
    const id = await api.submit("held", {}, { "idempotency-key": "a" });
    const refusal = await api.post("/v1/pipelines/held/runs", {});
    expect(refusal.headers.get("retry-after")).toBe("5");
    expect(await errorOf(Promise.resolve(refusal), 429)).toBe("overloaded");
    expect(await api.submit("held", {}, { "idempotency-key": "a" })).toBe(id);
    open();
    await bodyOf(api.call(`/v1/runs/${id}?wait=30`), 200);
    await api.submit("held", {});
  });

  it.each([
    ["wiat=1", /no parameter "wiat"\. There are: "wait"/],
    ["wait=", /"wait" is wrong/],
    ["wait=-1", /"wait" is wrong/],
    ["wait=1&wait=2", /given twice/],
    ["priority=urgent", /"live"\|"batch"/],
    ["deadline=0", /"deadline" is wrong/],
    ["deadline=2w", /give seconds, or text such as/],
    ["deadline=2020-01-01T00:00:00Z", /has passed/],
    ["label=a", /NAME=VALUE/],
    ["label=a=1&label=a=2", /one value for each label/],
    ["webhook=http://127.0.0.1:9/hook?secret=1", /--allow-webhook.*127\.0\.0\.1:9\/hook$/],
  ])("refuses ?%s", async (query, message) => {
    const api = await serve([gated().held]);
    const { error } = await bodyOf(api.post(`/v1/pipelines/held/runs?${query}`, {}), 400);
    expect(error.message).toMatch(message);
    expect(await api.runCount()).toBe(0);
  });
});
