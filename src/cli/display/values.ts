/** Formats a pipeline's values for people: as tables, or on one line. */
import Table from "cli-table3";
import prettyBytes from "pretty-bytes";
import stringWidth from "string-width";
import wrapAnsi from "wrap-ansi";
import { Tensor } from "../../core/tensor/tensor.js";
import { isPlainObject } from "../../core/util/objects.js";
import { BlobValue } from "../../core/value/blob.js";
import { inline } from "./terminal.js";

const ROWS_SHOWN = 100;
const NARROWEST_COLUMN = 8;
/** A border and two spaces. */
const COLUMN_PADDING = 3;

/** Any pipeline's output: a line for each field, and a table for each list of records. */
export function drawOutput(output: unknown, width: number): string {
  if (isRecords(output)) return drawTable(output, width);
  if (!isPlainObject(output) || Object.keys(output).length === 0) return inline(summarise(output));
  return Object.entries(output)
    .map(([name, value]) =>
      isRecords(value)
        ? `${inline(name)}: ${value.length}\n${drawTable(value, width)}`
        : `${inline(name)}: ${drawField(value)}`,
    )
    .join("\n");
}

/** Text keeps its lines, indented so that none can pass for a field. */
function drawField(value: unknown): string {
  const lines = typeof value === "string" ? value.trim().split(/\r?\n/) : [value];
  return lines.map((line) => inline(summarise(line))).join("\n  ");
}

function isRecords(value: unknown): value is Record<string, unknown>[] {
  return (
    Array.isArray(value) && value.every(isPlainObject) && value.some((row) => Object.keys(row).length > 0)
  );
}

function drawTable(records: readonly Record<string, unknown>[], width: number): string {
  const shown = records.slice(0, ROWS_SHOWN);
  const columns = [...new Set(shown.flatMap(Object.keys))];
  const rows = [columns.map(inline), ...shown.map((record) => columns.map((name) => drawCell(record[name])))];
  const limit = widestColumn(rows, width - 1 - COLUMN_PADDING * columns.length);
  const [head, ...body] = rows.map((row) => row.map((cell) => wrapAnsi(cell, limit, { hard: true })));
  const table = new Table({ head, style: { head: [], border: [] } });
  table.push(...body);
  const rest = records.length - shown.length;
  return table.toString() + (rest > 0 ? `\n… and ${rest} more. --json prints them all.` : "");
}

function drawCell(value: unknown): string {
  const lines = isPlainObject(value)
    ? Object.entries(value).map(([name, field]) => `${name}: ${summarise(field)}`)
    : [summarise(value)];
  return lines.map(inline).join("\n");
}

/** The width at which to wrap cells, so that narrow columns stay whole and the wide ones share what is left. */
function widestColumn(rows: readonly string[][], room: number): number {
  const widthOf = (cell = ""): number => Math.max(...cell.split("\n").map((line) => stringWidth(line)));
  const widths = (rows[0] ?? []).map((_, column) => Math.max(...rows.map((row) => widthOf(row[column]))));
  const total = (limit: number): number => widths.reduce((sum, width) => sum + Math.min(width, limit), 0);
  let limit = Math.max(room, NARROWEST_COLUMN);
  while (limit > NARROWEST_COLUMN && total(limit) > room) limit--;
  return limit;
}

/** A deadline may lie beyond the last time that a `Date` can hold. */
export function timeOf(milliseconds: number): string {
  return new Date(milliseconds).toJSON()?.replace(/\.\d+/, "") ?? "never";
}

/** A step's path, with its position in each enclosing map and loop, as in `refine/draft[2]`. */
export function stepName({ step = "", index = [] }: { step?: string; index?: readonly number[] }): string {
  return step + index.map((position) => `[${position}]`).join("");
}

const ITEMS_SHOWN = 8;

/** Formats a serialisable value on one line, for people: numbers are rounded and long lists are cut. */
export function summarise(value: unknown): string {
  if (value === null || value === undefined) return "-";
  if (typeof value === "string") return value.replace(/\s+/g, " ");
  if (typeof value === "number") return String(rounded(value));
  if (typeof value !== "object") return String(value as boolean | bigint);
  if (value instanceof Date) return value.toJSON() ?? "-";
  if (value instanceof Tensor) return `${value.datatype} tensor [${value.shape.join(", ")}]`;
  if (value instanceof BlobValue) return `blob ${value.source ?? ""}`.trim();
  if (value instanceof Uint8Array) return prettyBytes(value.length);
  if (Array.isArray(value) || ArrayBuffer.isView(value)) return list(value as unknown[]);
  const fields = Object.entries(value).map(([key, field]) => `${key}: ${summarise(field)}`);
  return `{${fields.join(", ")}}`;
}

function list(items: readonly unknown[]): string {
  const shown = Array.from(items.slice(0, ITEMS_SHOWN), summarise);
  if (items.length > ITEMS_SHOWN) shown.push(`… ${items.length - ITEMS_SHOWN} more`);
  return `[${shown.join(", ")}]`;
}

function rounded(value: number): number {
  if (Number.isInteger(value)) return value;
  return Number(Math.abs(value) < 100 ? value.toPrecision(4) : value.toFixed(1));
}
