import { copyFileSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { expect, it } from "vitest";
import { launch, root } from "../support/cli.js";
import { scratchDir } from "../support/scratch.js";
import { type Block, blocksOf, fileNameOf, type Page, pages } from "./pages.js";

/** The names of assumed.ts that a page's blocks may use undeclared. A block that is a whole file gets none. */
const ASSUMED: Record<string, string> = {
  "batches.md": "runtime, faces, db",
  "concepts.md": "pipeline, z, blob, letterbox, classifier, argmax, db",
  "deploying.md": "pipeline, input, build, runtime, createGateway, apiKey, url",
  "durable.md":
    "p, z, TensorlaneError, photo, photos, photo as selfie, photo as passport, amount, classify, detectFaces, yunet, charge, runtime, run, askModerator, draw",
  "errors.md": "TensorlaneError",
  "faces.md": "p, image, photoInput as input, foundFaces as faces, runtime",
  "http.md": "image, createClient, gatewayClient as client, faces, url, id, token, draw",
  "observing.md": "runtime, run, createWorker, pipelines, backend",
  "pipelines.md":
    "p, pipeline, resource, z, createRuntime, Pool, findUser, photo, photos, amount, userId, prompt, classify, classify as candidate, charge, languageModel",
  "running.md": "faces, image, url, readFile, createRuntime, redis, runtime, run, secret, request",
  "triton.md":
    "readFileSync, createRuntime, faces, tritonClient as client, Tensor, pipeline, unary, unary as unaryV1, minus, diamondInput as request, diamondOutput as result",
};

const DECLARATION = /^ *(?:export )?(?:const|import(?: type)?) (\{[^}]*\}|\* as \w+|\w+)/gm;

/** Mistakes of the kinds that a change of the API leaves in a page. */
const WRONG: Page = {
  path: "wrong.md",
  text: [
    'import { gone } from "tensorlane";',
    'import { createRuntime } from "tensorlane"; createRuntime({ gone: 1 });',
    "await runtime.close();",
  ]
    .map((code) => `\`\`\`ts\n${code}\n\`\`\`\n`)
    .join(""),
};

/** The block on the lines that it has in its page, then an import of what it assumes. */
function moduleOf(page: Page, block: Block) {
  const declared = [...block.code.matchAll(DECLARATION)].flatMap(([, names]) => names.match(/\w+/g));
  const assumed = fileNameOf(block) ? [] : (ASSUMED[basename(page.path)]?.split(", ") ?? []);
  const names = assumed.filter((name) => !declared.includes(name.split(" ").at(-1)));
  return `${"\n".repeat(block.line)}${block.code}import { ${names.join(", ")} } from "../assumed.js";\n`;
}

/** A project that has installed the built package, with a folder of modules for each page. */
function projectOf(checked: Page[]) {
  const outer = scratchDir();
  const project = join(outer, "project");
  mkdirSync(join(project, "node_modules"), { recursive: true });
  symlinkSync(join(root, "node_modules"), join(outer, "node_modules"));
  symlinkSync(root, join(project, "node_modules/tensorlane"));
  copyFileSync(join(import.meta.dirname, "assumed.ts"), join(project, "assumed.ts"));
  const tsconfig = {
    extends: join(root, "tsconfig.json"),
    compilerOptions: { rootDir: ".", declaration: false },
    include: ["."],
    exclude: ["node_modules"],
  };
  writeFileSync(join(project, "tsconfig.json"), JSON.stringify(tsconfig));
  writeFileSync(join(project, "package.json"), '{"type": "module"}');
  for (const page of checked) {
    const folder = join(project, basename(page.path));
    mkdirSync(folder);
    for (const block of blocksOf(page).filter(({ language }) => language === "ts")) {
      writeFileSync(join(folder, fileNameOf(block) ?? `${block.line}.ts`), moduleOf(page, block));
    }
  }
  return project;
}

it("type-checks every ts block against the built package, and finds the mistakes in a wrong page", async () => {
  const cwd = projectOf([...pages, WRONG]);
  const { stdout } = await launch(join(root, "node_modules/.bin/tsc"), ["--pretty", "false"], { cwd }).ended;
  expect(stdout.trim().split(/\n(?! )/)).toEqual([
    expect.stringMatching(/^wrong\.md\/1\.ts\(2,.*no exported member 'gone'/),
    expect.stringMatching(/^wrong\.md\/4\.ts\(5,.*'gone' does not exist/),
    expect.stringMatching(/^wrong\.md\/7\.ts\(8,.*Cannot find name 'runtime'/),
  ]);
});

it("has no other script blocks than those that are meant to be plain JavaScript", () => {
  const unchecked = pages.flatMap((page) =>
    blocksOf(page)
      .filter(({ language }) => /^([cm]?jsx?|[cm]ts|tsx|typescript|javascript)$/.test(language))
      .map(() => basename(page.path)),
  );
  // Other tests run those of pipelines.md and serverless.md.
  expect(unchecked).toEqual([
    "observing.md",
    "pipelines.md",
    "pipelines.md",
    "serverless.md",
    "serverless.md",
  ]);
});
