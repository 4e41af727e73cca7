import { invalidConfig } from "../../errors.js";
import { jsonIn } from "../../util/json.js";
import { isPlainObject, quoteAll } from "../../util/objects.js";
import type { Entry } from "../entry.js";
import { linesOf } from "../lines.js";
import type { Rows } from "./rows.js";

export async function* jsonLinesEntries(rows: Rows): AsyncGenerator<Entry, void> {
  let first = true;
  for await (const { text, number } of linesOf(rows.path)) {
    if (text.trim() === "") continue;
    const row = jsonIn(text);
    if (isPlainObject(row)) yield entryOf(rows, number, row);
    else if (!first || /^\s*\{.*\}\s*$/.test(text))
      yield rows.bad(number, text.trim(), "is not a JSON object.");
    else {
      throw invalidConfig(
        `${rows.where(number)} is not a JSON object. A JSON Lines manifest is UTF-8, with one object on each line.`,
      );
    }
    first = false;
  }
}

function entryOf(rows: Rows, line: number, row: Record<string, unknown>): Entry {
  const cells = new Map<string, unknown>();
  for (const [name, value] of Object.entries(row)) {
    // An input with no named fields, such as a record, takes the row as it is.
    const field = rows.fields.size === 0 ? name : rows.fieldOf(name);
    if (field === undefined) rows.ignore(name);
    else if (!cells.has(field)) cells.set(field, value);
    else return rows.bad(line, JSON.stringify(row), `gives "${field}" twice.`);
  }
  const missing = rows.needed.filter((field) => !cells.has(field));
  if (missing.length > 0) return rows.bad(line, JSON.stringify(row), `has no ${quoteAll(missing)}.`);
  const ids = rows.namingColumns(Object.keys(row)).map((name) => row[name]);
  return rows.entry(line, cells, ids);
}
