import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import * as z from "zod";
import { BlobValue, pipeline } from "../../src/index.js";
import { site } from "../http/gateway/support.js";
import { chromium } from "../support/browser.js";
import { root } from "../support/cli.js";
import { describeWith } from "../support/needs.js";
import { asking, drafts } from "./pipelines.js";
import { eventually, pollNow, serveDashboard, statesOn, textOf, useChromium, waitOf } from "./support.js";

const HTML = `<img src="x" onerror="document.title='run'">`;
const SVG = `<svg xmlns="http://www.w3.org/2000/svg" onload="document.title='run'"/>`;

describeWith([chromium], "the dashboard's waits", () => {
  const open = useChromium();

  it("shows photos and nothing that runs, and sends only what was chosen", async () => {
    const answer = z.object({
      same: z.boolean(),
      notify: z.boolean().default(false),
      reason: z.enum(["blurred", "other"]).optional(),
      person: z.object({
        name: z.string().refine((name) => name !== "Nobody", "is taken"),
        age: z.int().default(30),
      }),
      address: z.object({ city: z.string() }).optional(),
      tags: z.array(z.string()),
    });
    const review = asking("review", answer);
    const { url, runtime } = await serveDashboard([review]);
    const elsewhere = await site((_, reply) => reply.end());
    const files = [
      readFileSync(join(root, "samples/astronaut.jpg")),
      Buffer.from(SVG),
      new BlobValue(new URL(`${elsewhere.url}/a.jpg`)),
    ];
    const run = await runtime.submit(review, { title: HTML, files });
    await waitOf(run);
    const { page } = await open(`${url}/#/runs`);
    await textOf(page.locator("tbody .status")).toBe("Waiting");
    await page.getByRole("link", { name: "Waits" }).click();
    await eventually(() => page.$$eval("main img", (all) => all.map((image) => image.naturalWidth))).toEqual([
      512,
    ]);
    await textOf(page.locator(".shown .text")).toBe(`${HTML}\n${SVG}`);
    await textOf(page.locator(".times")).toMatch(/^Asked \d+ s ago · (7 d 0|6 d 23) h left$/);
    await page.getByRole("link", { name: `${elsewhere.url}/a.jpg` }).waitFor();

    const send = () => page.getByRole("button", { name: "Send answer" }).click();
    await send();
    await textOf(page.locator(".field-error")).toBe("Choose one.\nThis needs a value.");
    await page.getByRole("radiogroup", { name: "same" }).getByLabel("No", { exact: true }).check();
    await page.getByLabel("name").fill("Nobody");
    await page.getByLabel("tags").fill('["a"]');
    await send();
    await textOf(page.getByRole("alert")).toMatch(/invalid_input.*is taken/s);
    await page.getByLabel("name").fill("Ada");
    await send();
    expect(await run.result()).toEqual({
      same: false,
      notify: false,
      person: { name: "Ada", age: 30 },
      tags: ["a"],
    });
    await textOf(page.locator(".wait .status")).toBe("Answered");
    expect([elsewhere.paths, await page.title()]).toEqual([[], "Waits · Tensorlane"]);
  });

  it("holds a form still while others come and go, and says that someone else answered first", async () => {
    const note = asking("note", z.string());
    const { url, runtime } = await serveDashboard([note]);
    const ask = async (title: string) => {
      const run = await runtime.submit(note, { title });
      return { run, id: await waitOf(run) };
    };
    const [mine, other] = [await ask("mine"), await ask("other")];
    const { page } = await open(`${url}/#/waits`);
    const card = page.locator(".wait", { hasText: "mine" });
    await card.getByRole("textbox").fill("half typed");
    const place = await card.getByRole("button").boundingBox();

    await other.run.answer(other.id, "done");
    await ask("new");
    await pollNow(page);
    await textOf(page.locator(".wait-bar span, .wait .status")).toBe("1 more wait to show\nNo longer open");
    expect(await card.getByRole("button").boundingBox()).toEqual(place);
    await page.getByRole("button", { name: "Refresh" }).click();
    await textOf(page.locator(".shown .text")).toBe("new\nmine");
    expect(await card.getByRole("textbox").inputValue()).toBe("half typed");

    await page.route("**/v1/runs/*/waits/*", async (route) => {
      await mine.run.answer(mine.id, "first");
      await route.continue();
    });
    await card.getByRole("button").click();
    await textOf(card.getByRole("alert")).toMatch(/conflict.*another answer/);
    expect(await mine.run.result()).toBe("first");
  });

  it("answers each round of a loop on the run's page, and draws its child plans", async () => {
    const { url, runtime } = await serveDashboard([drafts]);
    const run = await runtime.submit(drafts, {});
    const { page } = await open(`${url}/#/runs/${run.id}`);
    for (const [draft, choice] of [
      ["Draft 1", "No"],
      ["Draft 2", "Yes"],
    ] as const) {
      await textOf(page.locator(".shown")).toBe(draft);
      await statesOn(page).toMatchObject({
        refine: "waiting",
        "refine/write": "succeeded",
        "refine/approve": "waiting",
      });
      expect(await page.locator(":checked").count()).toBe(0);
      await page.getByLabel(choice, { exact: true }).check();
      await page.getByRole("button", { name: "Send answer" }).click();
    }
    await statesOn(page).toEqual({
      refine: "succeeded",
      "refine/write": "succeeded",
      "refine/approve": "succeeded",
      publish: "sleeping",
      "publish/embargo": "sleeping",
      "publish/post": "pending",
    });
    await pollNow(page);
    // Two waits from the profile, and the sleep from its event.
    await eventually(() => page.locator(".tracks .bar-pause:not(.bar-faded)").count()).toBe(3);
    await textOf(page.locator(".critical-path")).toContain("refine/approve (wait)");
    await textOf(page.locator("[data-step=refine] > .box-head")).toContain("2 rounds");
    await textOf(page.locator(".stage .stage:has([data-step='refine/write']) > .box-head")).toBe(
      "Stage 2.1lane writing",
    );
  });

  it("stops the steps of a branch that has failed, while its fallback goes on", async () => {
    const answer = z.boolean();
    const escalate = pipeline("escalate", { input: z.object({}) }, (p) =>
      p.fallback(
        "decide",
        (p) => ({
          long: p.wait("long", "long", { answer }),
          checked: p.step("check", p.wait("short", "short", { answer }), (): boolean => {
            throw new Error("Refused.");
          }),
        }),
        (p) => p.wait("manager", "manager", { answer }),
      ),
    );
    const { url, runtime } = await serveDashboard([escalate]);
    const run = await runtime.submit(escalate, {});
    await waitOf(run, "decide/long");
    await run.answer(await waitOf(run, "decide/short"), true);
    const { page } = await open(`${url}/#/runs/${run.id}`);
    await statesOn(page).toEqual({
      decide: "waiting",
      "decide/long": "cancelled",
      "decide/short": "succeeded",
      "decide/check": "failed",
      "decide/manager": "waiting",
    });
    expect(await page.getByRole("button", { name: /^long/ }).locator(".bar-stopped").count()).toBe(1);
  });
});
