import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import * as z from "zod";
import { blob, pipeline } from "../../src/index.js";
import { chromium } from "../support/browser.js";
import { root } from "../support/cli.js";
import { describeWith } from "../support/needs.js";
import { asking } from "./pipelines.js";
import { eventually, serveDashboard, statesOn, textOf, useChromium, waitOf } from "./support.js";

describeWith([chromium], "the dashboard's waits", () => {
  const open = useChromium();

  it("pages, filters by pipeline, and moves on once all are answered", async () => {
    const [many, few] = [asking("many", z.boolean()), asking("few", z.enum(["keep", "drop"]))];
    const { url, runtime } = await serveDashboard([many, few]);
    const oldest = await runtime.submit(few, {});
    await waitOf(oldest);
    await Promise.all(Array.from({ length: 24 }, async () => waitOf(await runtime.submit(many, {}))));
    const { page } = await open(`${url}/#/waits`);
    const cards = () => eventually(() => page.locator(".wait").count());
    await cards().toBe(20);
    await page.getByRole("link", { name: "Older" }).click();
    await cards().toBe(5);
    await page.getByLabel("Pipeline").selectOption("few");
    await cards().toBe(1);
    expect(new URL(page.url()).hash).toBe("#/waits?pipeline=few");
    await page.getByLabel("drop").check();
    await page.getByRole("button", { name: "Send answer" }).click();
    expect(await oldest.result()).toBe("drop");
    await runtime.submit(few, { title: "next" });
    await textOf(page.locator(".shown .text")).toBe("next");
  });

  it.each(["waits", "runs/ID"])("does not download a photo again while it polls #/%s", async (path) => {
    const review = asking("review", z.boolean());
    const { url, runtime } = await serveDashboard([review]);
    const run = await runtime.submit(review, { files: [readFileSync(join(root, "samples/astronaut.jpg"))] });
    await waitOf(run);
    const { page, requested } = await open(`${url}/#/${path.replace("ID", run.id)}`);
    await page.locator(".picture img").waitFor();
    // Two rounds of polling.
    await page.waitForTimeout(6500);
    const withPhotos = requested.filter(
      (sent) => sent.includes("/v1/waits") || sent.endsWith(`/v1/runs/${run.id}`),
    );
    expect(withPhotos).toHaveLength(1);
  });

  it("takes a file, null and a schema that contains itself", async () => {
    const tree = z.object({
      name: z.string(),
      get parent() {
        return tree.optional();
      },
    });
    const answer = z.object({
      scan: blob(),
      score: z.number().nullable(),
      sure: z.boolean().nullable(),
      tree,
    });
    const scan = pipeline("scan", { input: z.object({}) }, (p) =>
      p.step("read", p.wait("ask", undefined, { answer }), async ({ scan, ...rest }) => ({
        ...rest,
        text: await scan.text(),
      })),
    );
    const { url, runtime } = await serveDashboard([scan]);
    const run = await runtime.submit(scan, {});
    const { page } = await open(`${url}/#/runs/${run.id}`);
    await page
      .getByLabel("scan", { exact: true })
      .setInputFiles({ name: "a.txt", mimeType: "text/plain", buffer: Buffer.from("hi") });
    await page.getByLabel("None").check();
    await page.getByLabel("name").fill("leaf");
    await page.getByLabel("parent").fill('{"name": "root"}');
    await page.getByRole("button", { name: "Send answer" }).click();
    expect(await run.result()).toEqual({
      text: "hi",
      score: null,
      sure: null,
      tree: { name: "leaf", parent: { name: "root" } },
    });
  });

  it("shows what a retry reuses inside a node, and drops the wait of a node that timed out", async () => {
    let isBroken = true;
    const nested = pipeline("nested", { input: z.object({}) }, (p) => {
      const saved = p.group("copy", (p) =>
        p.step(
          "save",
          p.step("load", {}, () => 1, { checkpoint: true }),
          () => {
            if (isBroken) throw new Error("The disk is full.");
            return 1;
          },
        ),
      );
      return p.fallback(
        "decide",
        (p) => p.group("quick", (p) => p.wait("ask", saved, { answer: z.boolean() }), { timeout: "1s" }),
        (p) => p.sleep("rest", "1h"),
      );
    });
    const { url, runtime } = await serveDashboard([nested]);
    const run = await runtime.submit(nested, {});
    await expect(run.result()).rejects.toThrow("The disk is full.");
    isBroken = false;
    const { page } = await open(`${url}/#/runs/${(await run.retry()).id}`);
    await statesOn(page).toEqual({
      copy: "succeeded",
      "copy/load": "reused",
      "copy/save": "succeeded",
      decide: "sleeping",
      "decide/quick": "failed",
      "decide/quick/ask": "cancelled",
      "decide/rest": "sleeping",
    });
    await eventually(() => page.locator(".wait input:enabled").count()).toBe(0);
  });
});
