import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { root } from "../support/cli.js";

const FENCED = /^( *)```(\w*).*\n([^]*?)^\1```$/gm;

export interface Page {
  /** From the repository's root. */
  readonly path: string;
  readonly text: string;
}

export interface Block {
  readonly language: string;
  readonly code: string;
  /** The line of its opening fence. */
  readonly line: number;
}

export function readPage(path: string): Page {
  return { path, text: readFileSync(join(root, path), "utf8") };
}

export const pages = ["README.md", ...readdirSync(join(root, "docs")).map((name) => `docs/${name}`)]
  .filter((path) => path.endsWith(".md"))
  .map(readPage);

export function blocksOf({ text }: Page): Block[] {
  return Array.from(text.matchAll(FENCED), ({ 2: language = "", 3: code = "", index }) => ({
    language,
    code,
    line: text.slice(0, index).split("\n").length,
  }));
}

export function proseOf({ text }: Page): string {
  return text.replace(FENCED, "");
}

/** A block that starts with a comment such as `// models.ts` is that whole file. */
export function fileNameOf({ code }: Block): string | undefined {
  return /^\/\/ ([\w.-]+\.ts)\n/.exec(code)?.[1];
}
