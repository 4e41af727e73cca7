/** Runs the recipes of durable.md, with the code taken from the page. */
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { symlinkSync, writeFileSync } from "node:fs";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { afterAll, beforeAll, expect, it, onTestFinished, vi } from "vitest";
import { redis } from "../../src/backends/redis/index.js";
import { type Pipeline, type RunHandle, TensorlaneError } from "../../src/index.js";
import { deploy, describeBackends, eventsOf, runtimeOn, workerOn } from "../support/backends.js";
import { root } from "../support/cli.js";
import { describeWith } from "../support/needs.js";
import { type RedisServer, redisServer, startRedis } from "../support/redis.js";
import { scratchDir } from "../support/scratch.js";
import { blocksOf, fileNameOf, readPage } from "./pages.js";

const blocks = blocksOf(readPage("docs/durable.md"));

/** Saves the page's files, and loads the default export of one. */
async function load(name: string, edit = (code: string) => code): Promise<Pipeline> {
  const folder = scratchDir();
  symlinkSync(join(root, "node_modules"), join(folder, "node_modules"));
  for (const block of blocks.filter(fileNameOf))
    writeFileSync(join(folder, fileNameOf(block)), edit(block.code));
  return (await import(join(folder, name))).default;
}

/** Runs the fragment that contains `text`, with the names that it takes for granted. */
async function runFragment(text: string, given: Record<string, unknown>) {
  const { code } = blocks.find(({ code }) => code.includes(text));
  const file = join(scratchDir(), "fragment.ts");
  writeFileSync(file, `export default async ({ ${Object.keys(given).join(", ")} }) => {\n${code}};`);
  await (await import(file)).default(given);
}

function openWaitOf(run: RunHandle) {
  return vi.waitUntil(async () => (await run.info()).waits[0], { timeout: 30_000 });
}

describeBackends("the recipe for human review", (fresh) => {
  const risks = { "Nice photo": 0.03, "Buy pills": 0.97, "See my site": 0.5012, "Call me": 0.6 };
  const resources = { spamRisk: { create: () => async (comment: keyof typeof risks) => risks[comment] } };

  it("decides clear cases, and holds the others for a moderator", async () => {
    const runtime = await deploy(fresh(), [await load("moderate.ts")], { resources, concurrency: 1 });
    const held = await runtime.submit("moderate", { comment: "See my site" });
    const taken = await runtime.submit("moderate", { comment: "Call me" });
    const [heldWait, takenWait] = [await openWaitOf(held), await openWaitOf(taken)];
    expect(await runtime.run("moderate", { comment: "Nice photo" })).toEqual({ publish: true, by: "model" });
    expect(await runtime.run("moderate", { comment: "Buy pills" })).toEqual({ publish: false, by: "model" });
    await expect(held.answer(heldWait.id, { publish: "maybe" })).rejects.toMatchObject({
      code: "invalid_input",
    });

    const askModerator = vi.fn(async ({ comment }: { comment: string }) => {
      if (comment === "Call me") await taken.answer(takenWait.id, { publish: false, by: "grace" });
      return true;
    });
    await runFragment("runtime.waits(", { runtime, askModerator, TensorlaneError });

    expect(askModerator).toHaveBeenCalledTimes(2);
    expect(askModerator).toHaveBeenCalledWith({ comment: "See my site", percent: 50 });
    expect(await held.result()).toEqual({ publish: true, by: "ada" });
    expect(await taken.result()).toEqual({ publish: false, by: "grace" });
  });

  it("does not publish what nobody has looked at in time", async () => {
    const impatient = await load("moderate.ts", (code) => code.replace('"2d"', '"50ms"'));
    const runtime = await deploy(fresh(), [impatient], { resources });
    expect(await runtime.run("moderate", { comment: "Call me" })).toEqual({ publish: false, by: "timeout" });
  });
});

type Reply = (response: ServerResponse) => void;

function sendTokens(response: ServerResponse, text: string, flushed?: () => void) {
  const tokens = text.split(/(?= )/).map((content) => chunk({ content }));
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.write(`${chunk({ role: "assistant", content: "" })}${tokens.join("")}`, flushed);
}

function chunk(delta: object, finishReason: string | null = null) {
  const choices = [{ index: 0, delta, finish_reason: finishReason }];
  return `data: ${JSON.stringify({ id: "chatcmpl-1", object: "chat.completion.chunk", choices })}\n\n`;
}

function says(text: string, finishReason = "stop"): Reply {
  return (response) => {
    sendTokens(response, text);
    response.end(`${chunk({}, finishReason)}data: {"choices":[],"usage":{}}\n\ndata: [DONE]\n\n`);
  };
}

function refuses(status: number, headers = {}): Reply {
  return (response) => response.writeHead(status, headers).end('{"error":{"message":"No."}}');
}

/** Speaks OpenAI's streaming format, and gives the replies in turn. */
async function chatServer(replies: Reply[]) {
  const prompts: string[] = [];
  const reply = async (request, response) => {
    const { model, stream, messages } = (await json(request)) as Record<string, never>;
    const call = [request.method, request.url, request.headers.authorization, model, stream].join(" ");
    if (call !== "POST /v1/chat/completions Bearer key small true") return refuses(404)(response);
    prompts.push((messages[0] as { content: string }).content);
    (replies[prompts.length - 1] ?? refuses(400))(response);
  };
  const server = createServer((request, response) => void reply(request, response));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close().closeAllConnections();
  });
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { prompts, resources: { server: { create: () => ({ url, model: "small", apiKey: "key" }) } } };
}

async function repliesShown(run: RunHandle) {
  const draw = vi.fn();
  await runFragment("replies.clear()", { run, draw });
  return draw.mock.lastCall[0];
}

describeWith([redisServer], "the recipe that refines a draft", () => {
  let server: RedisServer;
  beforeAll(async () => {
    server = await startRedis();
  });
  afterAll(() => server.stop());
  const fresh = () => redis(server.url, { prefix: randomUUID() });
  const task = "Write a haiku.";

  it("repeats only the call that met a 429, a 503 or a stream that was cut", async () => {
    const { prompts, resources } = await chatServer([
      (response) => sendTokens(response, "An old", () => response.end()),
      says("An old pond"),
      refuses(429, { "retry-after": "2" }),
      says("Add a frog"),
      (response) => sendTokens(response, "A fr", () => response.destroy()),
      says("A frog jumps in"),
      refuses(503),
      (response) => response.destroy(),
      says("OK"),
    ]);
    const runtime = await deploy(fresh(), [await load("refine.ts")], { resources, outageWait: 30_000 });
    const run = await runtime.submit("refine", { task });

    expect(await run.result()).toEqual({ draft: "A frog jumps in", critique: "OK" });
    const calls = [...new Set(prompts)];
    expect(prompts.map((prompt) => calls.indexOf(prompt))).toEqual([0, 0, 1, 1, 2, 2, 3, 3, 3]);
    expect(calls[2]).toMatch(/haiku[^]*An old pond[^]*Add a frog/);
    expect(await repliesShown(run)).toEqual(["An old pond", "Add a frog", "A frog jumps in", "OK"]);
    // The Retry-After was long enough to free the worker.
    expect((await eventsOf(run)).filter(({ type }) => type === "stage.retried")).toMatchObject([
      { stage: "improve/judge", index: [0] },
    ]);
  });

  it("hangs up when its worker stops, and goes on from that call on another", async () => {
    const hungUp = vi.fn();
    const { prompts, resources } = await chatServer([
      says("An old pond"),
      says("Add a frog"),
      (response) => sendTokens(response.on("close", hungUp), "A toad"),
      says("A frog jumps in"),
      says("OK"),
    ]);
    const [backend, refine] = [fresh(), await load("refine.ts")];
    const first = await workerOn(backend, [refine], { resources });
    const run = await runtimeOn(backend).submit("refine", { task });
    for await (const event of run.events()) if ("value" in event && event.value === " toad") break;
    await first.close({ timeout: 0 });
    await vi.waitUntil(() => hungUp.mock.lastCall, { timeout: 30_000 });
    await workerOn(backend, [refine], { resources });

    expect(await repliesShown(run)).toEqual(["An old pond", "Add a frog", "A frog jumps in", "OK"]);
    expect(prompts).toHaveLength(5);
  });

  it("fails on a reply that reached the token limit, and on a request that is refused", async () => {
    const { resources } = await chatServer([says("An old", "length"), refuses(400)]);
    const runtime = await deploy(fresh(), [await load("refine.ts")], { resources });
    for (const text of ["cut short: length", "replied 400"]) {
      await expect(runtime.run("refine", { task })).rejects.toMatchObject({
        code: "model_failed",
        message: expect.stringContaining(text),
      });
    }
  });
});
