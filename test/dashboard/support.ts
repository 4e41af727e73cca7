import axe from "axe-core";
import type { Browser, BrowserContextOptions, Locator, Page } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { dashboard } from "../../src/http/gateway/dashboard/index.js";
import type { GatewayOptions } from "../../src/http/gateway/index.js";
import type { RunHandle } from "../../src/index.js";
import { serve } from "../http/gateway/support.js";
import { startChromium } from "../support/browser.js";

export function serveDashboard(work: Parameters<typeof serve>[0], options: Partial<GatewayOptions> = {}) {
  return serve(work, { dashboard, apiKey: undefined, ...options });
}

/** Returns a function that opens pages. A test fails if its page throws, breaks the policy or calls another origin. */
export function useChromium() {
  let browser: Browser;
  beforeAll(async () => {
    browser = await startChromium();
  });
  afterAll(() => browser?.close());
  return async (url: string, options: BrowserContextOptions = {}) => {
    const page = await browser.newPage({ reducedMotion: "reduce", locale: "en-GB", ...options });
    const faults: string[] = [];
    const requested: string[] = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on(
      "console",
      (message) => /Content.Security.Policy/.test(message.text()) && faults.push(message.text()),
    );
    page.on("request", (request) => requested.push(request.url()));
    onTestFinished(async () => {
      await page.close();
      expect(faults).toEqual([]);
      expect([...new Set(requested.map((sent) => new URL(sent).origin))]).toEqual([new URL(url).origin]);
    });
    await page.goto(url);
    return { page, requested };
  };
}

export function eventually<Value>(read: () => Promise<Value> | Value) {
  return expect.poll(read, { timeout: 30_000, interval: 20 });
}

export function textOf(locator: Locator) {
  return eventually(async () => (await locator.allTextContents()).join("\n"));
}

export function statesOn(page: Page) {
  return eventually(() =>
    page.$$eval("[data-step]", (nodes) =>
      Object.fromEntries(nodes.map(({ dataset }) => [dataset.step, dataset.state])),
    ),
  );
}

/** The id of a run's open wait, once it has one. */
export async function waitOf(run: Pick<RunHandle<unknown>, "info">, step = "ask") {
  const read = async () => (await run.info()).waits.find((wait) => wait.step === step)?.id;
  await eventually(read).toBeDefined();
  return (await read()) as string;
}

export function pollNow(page: Page) {
  return page.evaluate("document.dispatchEvent(new Event('visibilitychange'))");
}

export async function drop(page: Page, name: string, bytes: Buffer) {
  const dataTransfer = await page.evaluateHandle(
    ([name, base64]) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0))], name));
      return transfer;
    },
    [name, bytes.toString("base64")],
  );
  await page.dispatchEvent("input[type=file]", "drop", { dataTransfer });
}

/** What axe finds serious or critical, in either theme. */
export async function seriousFaults(page: Page) {
  if (!(await page.evaluate("'axe' in window"))) await page.evaluate(axe.source);
  const found = [];
  // Only contrast differs between the themes.
  for (const [colorScheme, runOnly] of [
    ["light"],
    ["dark", ["color-contrast", "link-in-text-block"]],
  ] as const) {
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate(
      (runOnly) => window.axe.run({ runOnly, resultTypes: ["violations"], preload: false }),
      runOnly,
    );
    const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
    found.push(
      ...serious.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${colorScheme} ${id}: ${html}`)),
    );
  }
  return found;
}
