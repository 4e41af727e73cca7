import { request } from "node:http";
import { expect, it } from "vitest";
import * as z from "zod";
import { pipeline } from "../../src/index.js";
import { gated, KEY, site } from "../http/gateway/support.js";
import { gate } from "../support/backends.js";
import { chromium } from "../support/browser.js";
import { describeWith } from "../support/needs.js";
import { fragile, orders } from "./pipelines.js";
import { eventually, pollNow, serveDashboard, statesOn, textOf, useChromium } from "./support.js";

const HTML = `<img src="x" onerror="document.title='run'"><b>bold</b>`;

describeWith([chromium], "the dashboard's runs", () => {
  const open = useChromium();

  it("finds a failed run by keyboard, says why it failed as text, and retries it", async () => {
    const { brittle, fix } = fragile();
    const { url, runtime } = await serveDashboard([brittle]);
    const run = await runtime.submit(brittle, { message: HTML }, { labels: { note: HTML } });
    await expect(run.result()).rejects.toThrow(HTML);
    const { page } = await open(url);
    const choose = async (text: string) => {
      await page.getByText(text, { exact: true }).first().waitFor();
      for (let tabs = 0; (await page.evaluate("document.activeElement.textContent")) !== text; tabs++) {
        expect(tabs, `Tab never reached ${text}`).toBeLessThan(20);
        await page.keyboard.press("Tab");
      }
      await page.keyboard.press("Enter");
    };

    await choose("Runs");
    await textOf(page.locator("tbody tr")).toContain(`note=${HTML}${HTML}`);
    expect(await page.locator("main img").count()).toBe(0);
    await choose(run.id.slice(0, 8));
    await textOf(page.getByRole("alert")).toBe(`The run failedstep_failedin step save${HTML}`);
    await statesOn(page).toEqual({ load: "succeeded", save: "failed" });
    await textOf(page.getByRole("region", { name: "Events" })).toContain(`step_failed: ${HTML}`);
    expect(await page.locator("main img").count()).toBe(0);

    fix();
    await choose("Retry");
    await statesOn(page).toEqual({ load: "reused", save: "succeeded" });
    await textOf(page.getByRole("region", { name: "Details" })).toContain(`Retry of${run.id.slice(0, 8)}`);
    await textOf(page.locator("pre")).toBe(JSON.stringify({ saved: HTML }, null, 2));
  });

  it("follows a run live, and cancels it", async () => {
    const { held } = gated();
    const { url, runtime } = await serveDashboard([held]);
    const run = await runtime.submit(held, {});
    const { page } = await open(`${url}/#/runs/${run.id}`);
    await statesOn(page).toEqual({ wait: "running" });
    await page.locator(".tracks .bar-running").waitFor();
    await page.getByRole("button", { name: "Cancel" }).click();
    await textOf(page.getByRole("alert")).toContain("The run was cancelled");
    await statesOn(page).toEqual({ wait: "cancelled" });
    expect((await run.info()).status).toBe("cancelled");
  });

  it("colours nested nodes, and draws queue waits and the critical path", async () => {
    const { url, runtime } = await serveDashboard([orders]);
    const run = await runtime.submit(orders, { baskets: [[1, 2], [3]] });
    await run.result();
    const { page } = await open(`${url}/#/runs/${run.id}`);
    await statesOn(page).toMatchObject({
      rate: "succeeded",
      "rate/live": "failed",
      "rate/cached": "succeeded",
      "baskets/items/gross/add": "succeeded",
      "ship/courier": "skipped",
      "ship/post": "succeeded",
    });
    await textOf(page.locator('[data-step="baskets/items/gross/add"]')).toBe("add×3");
    expect(await page.locator(".tracks .bar-queue").count()).toBe((await run.profile()).jobs.length);
    await page.getByRole("button", { name: "Steps inside ship" }).click();
    await statesOn(page).not.toHaveProperty("ship/post");
    await page.getByRole("button", { name: /^invoice.*on the critical path/ }).click();
    await textOf(page.locator(".fall-details")).toContain("Attempts1");
  });

  it("keeps filters and pages in the URL", async () => {
    const plain = pipeline("plain", { input: z.object({}) }, (p) => p.step("only", {}, () => 1));
    const { url, runtime } = await serveDashboard([plain]);
    await Promise.all(
      Array.from({ length: 60 }, (_, n) => runtime.submit(plain, {}, { labels: { n: `${n}` } })),
    );
    const { page } = await open(`${url}/#/runs`);
    const rows = () => eventually(() => page.locator("tbody tr").count());
    await rows().toBe(50);
    await page.getByRole("link", { name: "Older" }).click();
    await rows().toBe(10);
    await page.getByLabel("Label").fill("n=7");
    await page.keyboard.press("Enter");
    await rows().toBe(1);
    const id = (await page.locator("tbody code").textContent()) as string;
    await page.getByLabel("Status").selectOption("failed");
    await page.getByText("No runs match").waitFor();
    expect(new URL(page.url()).hash).toBe("#/runs?status=failed&label=n%3D7");
    await page.reload();
    expect(await page.getByLabel("Status").inputValue()).toBe("failed");
    await page.getByRole("link", { name: "Clear" }).click();
    await rows().toBe(50);
    expect([
      await page.getByLabel("Status").inputValue(),
      await page.getByLabel("Label").inputValue(),
    ]).toEqual(["", ""]);
    await page.getByLabel("Run ID").fill(id);
    await page.keyboard.press("Enter");
    await textOf(page.locator("tbody .chip")).toBe("n=7");
  });

  it("shows the first matches of a long search while it goes on", async () => {
    const { url, runtime } = await serveDashboard([orders]);
    await runtime.submit(orders, { baskets: [] });
    const { page } = await open(url);
    const rest = gate();
    await page.route("**/v1/runs?*", async (route) => {
      if (route.request().url().includes("cursor"))
        return rest.opened.then(() => route.fulfill({ json: { runs: [] } }));
      await route.fulfill({ json: { ...(await (await route.fetch()).json()), next: "more" } });
    });
    await page.goto(`${url}/#/runs`);
    await textOf(page.locator("tbody .strong, .loading")).toBe("orders\nSearching older runs…");
    rest.open();
    await textOf(page.locator("tbody .strong, .loading")).toBe("orders");
  });

  it("asks for the key and keeps it out of URLs, under a base path behind a proxy", async () => {
    const gateway = await serveDashboard([orders], { apiKey: KEY, basePath: "/ml" });
    const proxy = await site((incoming, reply) => {
      const { url = "", method, headers } = incoming;
      if (!url.startsWith("/tools/")) return void reply.writeHead(404).end();
      const passed = request(gateway.url + url.slice("/tools".length), { method, headers }, (answer) =>
        answer.pipe(reply.writeHead(answer.statusCode as number, answer.headers)),
      );
      incoming.pipe(passed.on("error", () => reply.destroy()));
    });
    const { page, requested } = await open(`${proxy.url}/tools/ml#/queues`);
    const enter = async (key: string) => {
      await page.getByLabel("API key").fill(key);
      await page.keyboard.press("Enter");
    };
    await enter("wrong");
    await textOf(page.getByRole("alert")).toBe("The gateway refused that key.");
    await enter(KEY);
    await textOf(page.locator("tbody")).toContain("pricing");
    await page.reload();
    await textOf(page.locator("tbody")).toContain("pricing");
    expect([...requested, page.url()].join()).not.toContain(KEY);
    const stored = () =>
      page.evaluate("[Object.values(sessionStorage), localStorage.length, document.cookie]");
    expect(await stored()).toEqual([[KEY], 0, ""]);
    await page.getByRole("button", { name: "Forget the key" }).click();
    await page.getByLabel("API key").waitFor();
    expect(await stored()).toEqual([[], 0, ""]);
  });

  it("never shows an outage as no runs, and recovers", async () => {
    const { url } = await serveDashboard([orders]);
    const { page } = await open(`${url}/#/runs`);
    await page.getByText("No runs yet").waitFor();
    await page.route("**/v1/**", (route) => route.abort());
    await pollNow(page);
    await textOf(page.getByRole("alert")).toContain("Could not load the runsunavailable");
    expect(await page.getByText("No runs").count()).toBe(0);
    await page.unrouteAll();
    await page.getByText("No runs yet").waitFor();
  });
});
