/** The query parameters of each route. The OpenAPI document is made from these too. */

import type { Context } from "hono";
import * as z from "zod";
import { invalidInput } from "../../core/errors.js";
import { toMilliseconds } from "../../core/util/duration.js";
import { quoteAll } from "../../core/util/objects.js";
import { RUN_STATUSES } from "../../engine/record.js";
import { checkEscapes } from "./input.js";

export const SECONDS_PER_YEAR = 366 * 24 * 60 * 60;
const MAX_LABELS = 64;
const MAX_LABEL_LENGTH = 1024;

const NUMBER = /^\d+(\.\d+)?(e[+-]?\d+)?$/i;
const SECONDS = 'seconds, or text such as "30s" or "2h"';

/** Unlike `z.coerce`, it does not take an empty value for 0. */
function numeric<Schema extends z.ZodNumber>(schema: Schema): z.ZodType<number> {
  return z.preprocess((text) => (NUMBER.test(String(text)) ? Number(text) : text), schema);
}

/** A duration, read as seconds. */
function seconds(within: (number: z.ZodNumber) => z.ZodNumber): z.ZodType<number> {
  const read = (text: unknown): number =>
    NUMBER.test(String(text)) ? Number(text) : toMilliseconds(text) / 1000;
  return z.preprocess(read, within(z.number(`give ${SECONDS}`))).meta({ type: ["number", "string"] });
}

const flag = z.preprocess(
  (text) => (/^(true|false)$/i.test(String(text)) ? String(text).toLowerCase() === "true" : text),
  z.boolean(),
);
const wait = seconds((time) => time.min(0)).describe(`How long to wait for the run to end: ${SECONDS}`);
const limit = numeric(z.int().min(1).max(1000));
const NOT_A_DEADLINE = `give ${SECONDS}, up to a year, or an ISO 8601 time with a zone`;
const NOT_A_CURSOR = "pass a page's next as it is";
const label = z
  .array(
    z
      .string()
      .max(MAX_LABEL_LENGTH)
      .regex(/^[^=]+=/, "write it as NAME=VALUE"),
  )
  .max(MAX_LABELS)
  .describe("NAME=VALUE");

export const seq = numeric(z.int().min(0).max(1e12));
export const idempotencyKey = z.string().min(1).max(1024);

export const QUERIES = {
  submit: z
    .strictObject({
      wait,
      input: z.string().describe("A JSON object of fields to add to the body's"),
      field: z.string().describe("The blob field that the body fills, as a raw file"),
      priority: z.enum(["live", "batch"]),
      deadline: z
        .union(
          [
            seconds((time) => time.positive().max(SECONDS_PER_YEAR)),
            z.iso.datetime({ offset: true, error: NOT_A_DEADLINE }),
          ],
          NOT_A_DEADLINE,
        )
        .describe(`A time, or how long from now: ${SECONDS}`),
      label,
      webhook: z.url().max(4096).describe("Gets a POST when the run ends"),
      fuse: flag.describe("false makes a job of every top-level node"),
    })
    .partial(),
  run: z.strictObject({ wait, waits: flag.describe("false leaves out the open waits") }).partial(),
  // EventSource polyfills add parameters of their own.
  events: z.object({ after: seq.describe("The seq of the last event seen"), token: z.string() }).partial(),
  token: z
    .strictObject({ ttl: seconds((time) => time.min(1).max(3600)).describe(`How long it lasts: ${SECONDS}`) })
    .partial(),
  runs: z
    .strictObject({
      status: z.enum(RUN_STATUSES),
      pipeline: z.string(),
      id: z.string().max(36).toLowerCase().describe("The start of a run's id"),
      label,
      stranded: flag,
      limit,
      cursor: z.string().regex(/^\d{1,15}\.[\da-f-]{36}$/, NOT_A_CURSOR),
    })
    .partial(),
  waits: z
    .strictObject({
      pipeline: z.string(),
      label,
      run: z.guid().toLowerCase().describe("The id of the only run to read"),
      limit,
      cursor: z.string().regex(/^\d{1,15}\.[\da-f-]{36}(\.([\da-f]{2})+)?$/, NOT_A_CURSOR),
    })
    .partial(),
};

export function readQuery<Schema extends z.ZodObject>(c: Context, schema: Schema): z.output<Schema> {
  checkEscapes(new URL(c.req.url).search, "The query");
  const given = Object.entries(c.req.queries()).map(([name, values]) => {
    if (name !== "label" && values.length > 1) throw invalidInput(`The parameter "${name}" is given twice.`);
    return [name, name === "label" ? values : values[0]];
  });
  const { data, error } = schema.safeParse(Object.fromEntries(given));
  const issue = error?.issues[0];
  if (issue === undefined) return data as z.output<Schema>;
  if (issue.code !== "unrecognized_keys") {
    throw invalidInput(`The parameter "${String(issue.path[0])}" is wrong: ${issue.message}`);
  }
  throw invalidInput(
    `There is no parameter ${quoteAll(issue.keys)}. There are: ${quoteAll(Object.keys(schema.shape))}.`,
  );
}

export function readHeader<Value>(c: Context, name: string, schema: z.ZodType<Value>): Value | undefined {
  const { data, error } = schema.optional().safeParse(c.req.header(name));
  if (error) throw invalidInput(`The header ${name} is wrong: ${error.issues[0]?.message}`);
  return data;
}

export function labelsOf(pairs: readonly string[] = []): Record<string, string> {
  const entries = pairs.map((pair) => pair.split(/=(.*)/s, 2));
  const labels = Object.fromEntries(entries) as Record<string, string>;
  if (Object.keys(labels).length < pairs.length) throw invalidInput("A run has one value for each label.");
  return labels;
}
