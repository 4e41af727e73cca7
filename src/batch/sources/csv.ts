import { createReadStream } from "node:fs";
import { pipeline } from "node:stream";
import { CsvError, type Options, parse } from "csv-parse";
import { parse as parseAll } from "csv-parse/sync";
import { invalidConfig } from "../../errors.js";
import type { Entry } from "../entry.js";
import { AS_SAVED, findHeader } from "./csv-header.js";
import type { Rows } from "./rows.js";

const MAX_ROW_BYTES = 16 * 2 ** 20;
const LINE_BREAK = /\r\n|\r|\n/g;

interface Row {
  readonly line: number;
  readonly cells: readonly string[];
}

export async function* csvEntries(rows: Rows): AsyncGenerator<Entry, void> {
  const { delimiter, index, names, fields } = await findHeader(rows);
  const nameColumns = rows.namingColumns(names).map((name) => names.indexOf(name));
  let above = index + 1;
  for await (const { line, cells } of readRows(rows, delimiter)) {
    if (above-- > 0 || cells.every((cell) => cell === "")) continue;
    // Files that were joined repeat their header.
    if (names.length > 1 && names.every((name, column) => cells[column] === name)) continue;
    if (cells.slice(names.length).some((cell) => cell !== "")) {
      const problem = `has ${cells.length} cells, and the header ${names.length}. Put quotes around a cell that holds "${delimiter}".`;
      yield rows.bad(line, JSON.stringify(cells), problem);
      continue;
    }
    const filled = fields.flatMap((field, column) =>
      field ? [[field, cells[column] || undefined] as const] : [],
    );
    const ids = nameColumns.map((column) => cells[column]);
    // Spreadsheets put semicolons between cells where the comma is the decimal mark.
    yield rows.entry(line, new Map(filled), ids, delimiter === ";" ? "," : ".");
  }
}

async function* readRows(rows: Rows, delimiter: string): AsyncGenerator<Row, void> {
  let next = 1;
  const number = ({ record, raw }: { record: string[]; raw: string }): Row => {
    const breaks = record.join().match(LINE_BREAK)?.length ?? 0;
    // A stray quote is harmless within a line. Across lines it would swallow rows, so there the strict rules hold.
    if (breaks > 0) parseAll(raw, { ...AS_SAVED, delimiter, relax_quotes: false });
    const row = { line: next, cells: record.map((cell) => cell.trim()) };
    next += 1 + breaks;
    return row;
  };
  const options = { ...AS_SAVED, delimiter, raw: true, max_record_size: MAX_ROW_BYTES, on_record: number };
  try {
    yield* pipeline(createReadStream(rows.path), parse(options as unknown as Options), () => {});
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    throw invalidConfig(
      `${rows.where(next)} has a quote that is not closed, or is over ${MAX_ROW_BYTES / 2 ** 20} MiB long. Close the quote, and double any inside the cell.`,
      error,
    );
  }
}
