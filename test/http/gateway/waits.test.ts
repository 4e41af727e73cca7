import { Validator } from "@cfworker/json-schema";
import { expect, it, vi } from "vitest";
import * as z from "zod";
import { createClient } from "../../../src/http/client/index.js";
import { blob, pipeline, type Runtime } from "../../../src/index.js";
import { bodyOf, errorOf, eventsIn } from "../../hosts/caller.js";
import { describeBackends, workerOn } from "../../support/backends.js";
import { parsed, serveAsModels, text } from "./models-support.js";
import { KEY, rawCall, serve, site } from "./support.js";

const SECRET = "only for the reviewer";
const verdict = z.object({ score: z.number().refine((score) => score !== 13, "13 is unlucky") });
const review = pipeline("review", { input: z.object({ key: z.string() }) }, (p, { key }) =>
  p.wait("ask", { note: SECRET, at: new Date(0) }, { answer: verdict, key }),
);
const album = pipeline("album", { input: z.object({ photos: z.array(blob()) }) }, (p, { photos }) =>
  p.map("each", photos, (p, photo) => p.wait("ask", { photo }, { answer: z.boolean() })),
);
const attaching = (name: string, answer: z.ZodType) =>
  pipeline(name, { input: z.object({}) }, (p) => {
    const file = p.wait("ask", null, { answer, key: "file" });
    return p.step("read", { file }, ({ file }) => (file as z.output<ReturnType<typeof blob>>).text());
  });
const direct = attaching("direct", blob());
const piped = attaching(
  "piped",
  z.preprocess((url) => ({ url }), blob()),
);

const opened = (runtime: Runtime, id: string, count = 1) =>
  vi.waitFor(async () => expect((await (await runtime.get(id)).info()).openWaits).toBe(count), 20_000);
const waitPath = (id: string, wait: string) => `/v1/runs/${id}/waits/${encodeURIComponent(wait)}`;

describeBackends("waits over HTTP", (fresh) => {
  async function setUp(options?: Parameters<typeof serve>[1]) {
    const backend = fresh();
    await workerOn(backend, [review, album, direct, piped]);
    const api = await serve({ backend }, options);
    return { ...api, backend, client: createClient({ url: api.url, apiKey: KEY }) };
  }

  it("shows a wait, refuses wrong answers, and takes the first right one", async () => {
    const api = await setUp();
    const id = await api.submit("review", { key: "k" });
    await opened(api.runtime, id);
    const run = await bodyOf(api.call(`/v1/runs/${id}?wait=1ms`), 200);
    const shown = { note: SECRET, at: "1970-01-01T00:00:00.000Z" };
    expect(run).toMatchObject({ status: "running", waits: [{ id: "k", step: "ask", shown }] });
    expect(await bodyOf(api.call(`/v1/runs/${id}?waits=false`), 200)).not.toHaveProperty("waits");
    const { components } = await bodyOf(api.call("/openapi.json"), 200);
    const page = await bodyOf(api.call("/v1/waits"), 200);
    const plan = await bodyOf(api.call("/v1/pipelines/album/plan"), 200);
    for (const [name, value] of Object.entries({ Run: run, Waits: page, Plan: plan })) {
      const validator = new Validator({ $ref: `#/components/schemas/${name}`, components }, "2020-12");
      expect(validator.validate(value).errors).toEqual([]);
    }

    for (const wrong of [{ score: "a" }, { score: 13 }, undefined])
      expect(await errorOf(api.post(waitPath(id, "k"), wrong), 400)).toBe("invalid_input");
    for (const _ of [1, 2]) expect((await api.post(waitPath(id, "k"), { score: 1 })).status).toBe(204);
    expect(await errorOf(api.post(waitPath(id, "k"), { score: 2 }), 409)).toBe("conflict");
    expect(await bodyOf(api.call(`/v1/runs/${id}?wait=30s`), 200)).toMatchObject({
      output: { score: 1 },
      waits: [],
    });
  });

  it("takes any key in the path", async () => {
    const { client, post, runtime } = await setUp();
    for (const key of ["a/b c/", "../é?#+顔\u2028", "100%", "%2F%25", "events"]) {
      const run = await client.submit("review", { key }, { deadline: "1h" });
      await run.answer(key, { score: 1 });
      expect(await run.result(), key).toEqual({ score: 1 });
    }
    const run = await client.submit("review", { key: "a/b" });
    await opened(runtime, run.id);
    await errorOf(post(`/v1/runs/${run.id}/waits/%E9`, { score: 1 }), 400);
    expect((await post(`/v1/runs/${run.id}/waits/a/b`, { score: 2 })).status).toBe(204);
    expect(await run.result()).toEqual({ score: 2 });
  });

  it("pages by count and by bytes, within a run and across runs", async () => {
    const api = await setUp();
    const photos = [1, 2, 3].map((byte) => new Uint8Array(1.2e6).fill(byte));
    const large = await api.client.submit("album", { photos }, { labels: { team: "a" } });
    await opened(api.runtime, large.id, 3);
    const small = await api.submit("review", { key: "é.1" });
    await opened(api.runtime, small);
    const sizes = async (query: string, call = api.call) => {
      const found = [];
      for (let next = ""; next !== undefined; ) {
        const page = await bodyOf(call(`/v1/waits?${query}${next && `&cursor=${next}`}`), 200);
        found.push(page.waits.length);
        ({ next } = page);
      }
      return found;
    };
    expect(await sizes("")).toEqual([3, 1]);
    expect(await sizes("limit=1")).toEqual([1, 1, 1, 1]);
    expect(await sizes(`run=${large.id}`)).toEqual([2, 1]);
    expect(await sizes("pipeline=review")).toEqual([1]);
    expect((await bodyOf(api.call(`/v1/runs/${large.id}`), 200)).waits).toHaveLength(2);
    const { waits } = await large.info();
    expect(waits.map(({ index }) => index[0]).sort((a, b) => a - b)).toEqual([0, 1, 2]);
    const listed = [];
    for await (const { id } of api.client.waits({ labels: { team: "a" } })) listed.push(id);
    expect(listed).toEqual(waits.map(({ id }) => id));
    await expect(large.answer("other", true)).rejects.toMatchObject({ code: "not_found" });

    const narrow = await serve({ backend: api.backend }, { pipelines: ["review"] });
    expect(await sizes("", narrow.call)).toEqual([1]);
    expect(await sizes(`run=${large.id}`, narrow.call)).toEqual([0]);
    await errorOf(narrow.post(waitPath(large.id, listed[0] as string), true), 404);
  });

  it("holds an answer's URLs to the gateway's list, whoever submitted the run", async () => {
    const secret = await site((_, reply) => reply.end("secret"));
    const open = await site((_, reply) => reply.end("open"));
    const api = await setUp({ allowUrls: [open.host] });
    for (const [name, form] of [
      ["direct", (url: string) => ({ url })],
      ["piped", String],
    ] as const) {
      const run = await api.runtime.submit(name, {}, { allowUrls: [secret.host] });
      await opened(api.runtime, run.id);
      expect(await errorOf(api.post(waitPath(run.id, "file"), form(secret.url)), 400)).toBe("invalid_input");
      expect((await api.post(waitPath(run.id, "file"), form(open.url))).status).toBe(204);
      expect(await run.result()).toBe("open");
    }
    expect(secret.paths).toEqual([]);
  });

  it("takes a file as an answer, and a repeat of it after the run's end", async () => {
    const run = await (await setUp()).client.submit("direct", {});
    await run.answer("file", new Blob(["text"]));
    expect(await run.result()).toBe("text");
    await run.answer("file", new Blob(["text"]));
  });
});

it("lets a run's token neither answer nor learn anything of the review", async () => {
  const api = await serve([review]);
  const id = await api.submit("review", { key: "case-7" });
  await opened(api.runtime, id);
  const { token } = await bodyOf(api.post(`/v1/runs/${id}/token?ttl=5m`, {}), 200);
  const headers = { authorization: `Bearer ${token}` };
  await errorOf(api.post(waitPath(id, "case-7"), { score: 1 }, headers), 403);
  await errorOf(api.post(waitPath(id, "events"), { score: 1 }, headers), 403);
  for (const path of ["/v1/waits", `/v1/runs/${id}`]) await errorOf(api.call(path, { headers }), 403);
  await errorOf(api.post(waitPath(id, "case-7"), { score: 13 }), 400);
  await api.post(waitPath(id, "case-7"), { score: 1 });

  const seen = JSON.stringify(await (await api.events(id, headers)).read());
  expect(seen).toContain("step.waiting");
  expect(seen).not.toMatch(/reviewer|case-7|unlucky/);
  const withKey = JSON.stringify(await eventsIn(await api.call(`/v1/runs/${id}/events`)).read());
  expect(withKey).toMatch(/case-7.*unlucky/);
  expect(withKey).not.toContain(SECRET);
});

it("refuses an answer from another site's page", async () => {
  const api = await serve([review], { apiKey: undefined });
  const id = await api.submit("review", { key: "k" });
  const reply = await rawCall(api.url + waitPath(id, "k"), { origin: "https://other.example" }, "POST");
  expect(reply.status).toBe(403);
});

it("tells a submit that outlasts its wait that the run needs an answer", async () => {
  const api = await serve([review]);
  const submit = () =>
    api.post("/v1/pipelines/review/runs?wait=5ms&deadline=2h", { key: "k" }, { "idempotency-key": "a" });
  const { id } = await bodyOf(submit(), 202);
  await opened(api.runtime, id);
  expect(await bodyOf(submit(), 202)).toEqual({ id, status: "running", openWaits: 1 });
  const { createdAt, deadline } = await bodyOf(api.call(`/v1/runs/${id}`), 200);
  expect(deadline - createdAt).toBe(7_200_000);
  await errorOf(api.call(`/v1/runs/${id}?wait=soon`), 400);
});

it("tells a Triton stream of a wait, and sends the result once it is answered", async () => {
  const api = await serveAsModels([review]);
  const replies = [];
  for await (const { outputs } of api.grpc.stream("review_stream", { key: text("k") })) {
    const reply = parsed(outputs.event ?? outputs.output);
    replies.push(reply);
    if (outputs.event) await api.post(waitPath(reply.runId, reply.wait), { score: 1 });
  }
  expect(replies).toMatchObject([{ type: "step.waiting", wait: "k" }, { score: 1 }]);
  expect(JSON.stringify(replies)).not.toContain(SECRET);
});
