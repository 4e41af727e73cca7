/** Converts a cell's text to what its field's JSON Schema asks for. */
import { listedIn, type Place } from "../../plan/place.js";
import { jsonIn } from "../../util/json.js";

/** The decimal mark that a file probably uses. */
export type DecimalMark = "." | ",";

const TRUE = /^(true|yes|y|1)$/i;
const FALSE = /^(false|no|n|0)$/i;
const PLAIN_NUMBER = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;
const GROUPED_NUMBER = /^([+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?$/;

export function parseCell(text: string, place: Place, mark: DecimalMark): unknown {
  const choices = place.choices.flatMap((schema) => listedIn(schema) ?? []);
  const alike = choices.filter((choice) => String(choice).toLowerCase() === text.toLowerCase());
  if (alike.length === 1) return alike[0];
  if (place.takesAnyText()) return text;

  const wanted: string[] = [];
  if (place.takes("number", "integer")) {
    const number = parseNumber(text.trim(), mark);
    if (number !== undefined) return number;
    wanted.push("a number");
  }
  if (place.takes("boolean")) {
    if (TRUE.test(text) || FALSE.test(text)) return TRUE.test(text);
    wanted.push("true or false");
  }
  if (place.takes("array", "object", "tensor")) {
    const json = jsonIn(text);
    if (json !== undefined) return json;
    wanted.push("JSON");
  }
  if (wanted.length === 0) return text;
  throw new Error(`${JSON.stringify(text.slice(0, 60))} is not ${wanted.join(", or ")}.`);
}

function parseNumber(cell: string, mark: DecimalMark): number | undefined {
  const text = cell.replace("\u2212", "-");
  const [, whole, separator, fraction = "0"] = GROUPED_NUMBER.exec(text) ?? [];
  const grouped = whole === undefined ? undefined : Number(`${whole.replaceAll(separator!, "")}.${fraction}`);
  if (!PLAIN_NUMBER.test(text)) return grouped;
  const plain = Number(text.replace(",", "."));
  if (grouped === undefined || separator === mark) return plain;
  const decimal = text.replace(separator!, mark);
  throw new Error(`${text} could be ${grouped} or a decimal. Write ${grouped} or ${decimal}.`);
}
