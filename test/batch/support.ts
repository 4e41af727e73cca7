import { existsSync, readFileSync } from "node:fs";
import { onTestFinished } from "vitest";
import * as z from "zod";
import { createRuntime, pipeline, type RuntimeOptions, TensorlaneError } from "../../src/index.js";

export const PATIENT = { timeout: 30_000, interval: 20 };

export function linesIn(path: string) {
  const text = existsSync(path) ? readFileSync(path, "utf8") : "";
  // What follows the last newline may be in the middle of being written.
  return text
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line));
}

export const sourcesIn = (path: string) =>
  linesIn(path)
    .map((line): string => line.source)
    .sort();

export const outputsIn = (path: string) =>
  linesIn(path)
    .map((line) => line.output)
    .sort((a, b) => (a < b ? -1 : 1));

export const numbers = (count: number) =>
  Array.from({ length: count }, (_, n) => ({ source: `n${n}`, input: { n } }));

export const namesOf = (count: number) =>
  numbers(count)
    .map(({ source }) => source)
    .sort();

export const numeric = (step: (n: number) => unknown, version?: string) =>
  pipeline("numeric", { input: z.object({ n: z.number() }), version }, (p, { n }) => p.step("work", n, step));

export const noDatabase = () => Promise.reject(new TensorlaneError("unavailable", "No database."));

export function open(options: RuntimeOptions = {}) {
  const runtime = createRuntime({ onError() {}, ...options });
  onTestFinished(() => runtime.close({ timeout: 0 }));
  return runtime;
}

export async function all<T>(items: AsyncIterable<T>) {
  const list: T[] = [];
  for await (const item of items) list.push(item);
  return list;
}
