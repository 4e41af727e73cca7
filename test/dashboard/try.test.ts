import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Page } from "playwright-core";
import sharp from "sharp";
import { expect, it } from "vitest";
import * as z from "zod";
import faces from "../../pipelines/faces.js";
import { blob, pipeline } from "../../src/index.js";
import { digest, echo } from "../http/gateway/support.js";
import { gate } from "../support/backends.js";
import { chromium } from "../support/browser.js";
import { root } from "../support/cli.js";
import { dataPath, testData } from "../support/data.js";
import { describeWith } from "../support/needs.js";
import { drop, eventually, serveDashboard, textOf, useChromium } from "./support.js";

const astronaut = readFileSync(join(root, "samples/astronaut.jpg"));
const outputOn = async (page: Page) => JSON.parse((await page.locator("pre").textContent()) as string);

/** Where the one box is drawn, in pixels of a photo of this width. */
async function drawnBox(page: Page, photoWidth: number) {
  const [frame, mark] = [
    await page.locator(".frame").boundingBox(),
    await page.locator(".mark").boundingBox(),
  ];
  const scale = photoWidth / frame.width;
  return [mark.x - frame.x, mark.y - frame.y, mark.width, mark.height].map((length) => length * scale);
}

describeWith([chromium, testData], "trying a pipeline", () => {
  const open = useChromium();

  it("draws and names the face in a dropped photo, however it is saved", async () => {
    const { url } = await serveDashboard({
      pipelines: [faces],
      models: dataPath("models/face-repository"),
      options: { gallery: join(root, "samples/gallery") },
    });
    const { page } = await open(`${url}/#/try/faces`);
    const upright = await sharp(astronaut).extract({ left: 0, top: 0, width: 512, height: 320 }).toBuffer();
    const sideways = () => sharp(upright).rotate(270).withMetadata({ orientation: 6 });
    const photos = {
      "sideways.jpg": sideways().jpeg(),
      "sideways.webp": sideways().webp(),
      "upside-down.webp": sharp(upright).rotate(180).withMetadata({ orientation: 3 }).webp(),
      "sideways.png": sideways().png(),
      "scan.tiff": sharp(upright).tiff(),
    };
    for (const [name, photo] of Object.entries(photos)) {
      await drop(page, name, await photo.toBuffer());
      await page
        .getByAltText(name)
        .or(page.getByText(`cannot show ${name}`))
        .waitFor();
      const {
        width,
        height,
        faces: [{ box }],
      } = await outputOn(page);
      expect([width, height]).toEqual([512, 320]);
      await textOf(page.locator(".mark")).toBe("Eileen Collins");
      expect(await drawnBox(page, width), name).toEqual(
        [box.x, box.y, box.width, box.height].map((n) => expect.closeTo(n, -0.5)),
      );
    }

    await drop(page, "notes.jpg", Buffer.from("not a photo"));
    await textOf(page.getByRole("alert")).toContain("The run failedinvalid_inputin step preprocess");
    expect(await page.locator(".frame:visible, pre").count()).toBe(0);
  });

  it("shows boxes before names, and streams text that a retry replaces", async () => {
    const [second, last] = [gate(), gate()];
    const box = { x: 10, y: 100, width: 50, height: 50 };
    const staged = pipeline("staged", { input: z.object({ image: blob() }) }, (p) =>
      p.step(
        "work",
        {},
        async (_, { emit, attempt }) => {
          for (const value of [[box], "try ", `${attempt}`]) emit(value);
          if (attempt === 1) throw await second.opened;
          emit({ box, label: "<i>Ada</i>" });
          await last.opened;
        },
        { retry: { attempts: 2 } },
      ),
    );
    const { page } = await open(`${(await serveDashboard([staged])).url}/#/try`);
    await page.getByLabel("image").setInputFiles(join(root, "samples/astronaut.jpg"));
    await textOf(page.locator(".mark, .streamed p")).toBe("No name\ntry 1");
    second.open();
    await textOf(page.locator(".mark, .streamed p")).toBe("<i>Ada</i>\ntry 2");
    last.open();
    await page.getByRole("link", { name: "Open the run" }).click();
    await eventually(() => page.locator("tr.void").count()).toBe(4);
  });

  it("makes a form of a schema, and puts errors beside it", async () => {
    const input = z.object({
      pages: z.array(blob()),
      title: z.string().min(2),
      copies: z.int().min(1).default(3),
      scale: z.number().optional(),
      colour: z.boolean().default(false),
      paper: z.enum(["a4", "a5"]),
      margins: z.record(z.string(), z.number()),
    });
    const { page } = await open(`${(await serveDashboard([echo("print", input)])).url}/#/try/print`);
    const run = () => page.getByRole("button", { name: "Run", exact: true }).click();
    await page.getByLabel("copies").fill("1.5");
    await page.getByLabel("margins").fill("{top");
    await run();
    await textOf(page.locator(".field-error")).toMatch(
      /^Choose a file.\nGive a whole number.\nChoose one.\nThis is not JSON: /,
    );

    const files = ["a", "b"].map((name) => ({ name, mimeType: "text/plain", buffer: Buffer.from(name) }));
    await page.getByLabel("pages").setInputFiles(files);
    await page.getByLabel("copies").fill("");
    await page.getByLabel("colour").check();
    await page.getByLabel("paper").selectOption("a5");
    await page.getByLabel("margins").fill('{"top": 2}');
    await run();
    await textOf(page.getByRole("region", { name: "Input" }).getByRole("alert")).toMatch(
      /invalid_input.*title/s,
    );

    await page.getByLabel("title").fill("42");
    await run();
    expect(await outputOn(page)).toEqual({
      pages: [digest("a"), digest("b")],
      title: "42",
      copies: 3,
      colour: true,
      paper: "a5",
      margins: { top: 2 },
    });
  });
});
