import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import * as z from "zod";
import generate from "../../pipelines/generate.js";
import { blob, pipeline } from "../../src/index.js";
import { KEY } from "../http/gateway/support.js";
import { chromium } from "../support/browser.js";
import { root } from "../support/cli.js";
import { describeWith } from "../support/needs.js";
import { asking, fragile, orders } from "./pipelines.js";
import { drop, eventually, seriousFaults, serveDashboard, useChromium } from "./support.js";

const boxes = pipeline("boxes", { input: z.object({ image: blob(), top: z.int().optional() }) }, (p) =>
  p.step("find", {}, () => [{ box: { x: 170, y: 60, width: 100, height: 120 }, label: "face" }]),
);

const review = asking("review", z.object({ same: z.boolean(), person: z.object({ name: z.string() }) }));
const astronaut = readFileSync(join(root, "samples/astronaut.jpg"));

describeWith([chromium], "every page of the dashboard", () => {
  const open = useChromium();

  it("has no serious fault in either theme, and fits a phone", { timeout: 180_000 }, async () => {
    const { brittle } = fragile();
    const { url, runtime } = await serveDashboard([orders, brittle, boxes, generate, review], {
      apiKey: KEY,
    });
    const good = await runtime.submit(orders, { baskets: [[1]] }, { labels: { shop: "north" } });
    const bad = await runtime.submit(brittle, { message: "The disk is full." });
    await Promise.allSettled([good.result(), bad.result()]);
    await runtime.submit(review, { title: "Is this Ada?", files: [astronaut] });
    const { page } = await open(url);
    const check = async (name: string, shown: string) => {
      await page.locator(shown).first().waitFor();
      await eventually(() => page.locator(".loading").count()).toBe(0);
      expect.soft(await seriousFaults(page), name).toEqual([]);
      await page.setViewportSize({ width: 360, height: 720 });
      expect.soft(await page.evaluate("document.documentElement.scrollWidth"), name).toBe(360);
      await page.setViewportSize({ width: 1280, height: 720 });
    };

    await check("key", "#key");
    await page.getByLabel("API key").fill(KEY);
    await page.keyboard.press("Enter");
    const pages = {
      pipelines: ".node",
      "pipelines/orders": "pre",
      queues: ".totals",
      models: "td:has-text('distilgpt2')",
      waits: ".picture img",
      runs: "td:has-text('north')",
      [`runs/${good.id}`]: ".critical-path",
      [`runs/${bad.id}`]: "[data-step=save][data-state=failed]",
    };
    for (const [path, shown] of Object.entries(pages)) {
      await page.goto(`${url}/#/${path}`);
      await check(path, shown);
    }
    await page.goto(`${url}/#/try/boxes`);
    await drop(page, "astronaut.jpg", astronaut);
    await check("try", ".mark");
  });
});
