import { existsSync } from "node:fs";
import { dirname, isAbsolute, join, normalize } from "node:path";
import { messageOf, TensorlaneError, toTensorlaneError } from "../../errors.js";
import type { Manifest } from "../../plan/manifest.js";
import { Place } from "../../plan/place.js";
import { BlobValue } from "../../value/blob.js";
import { badEntry, type Entry, s3UrlIn } from "../entry.js";
import { type DecimalMark, parseCell } from "./cells.js";
import { contentOf, isS3 } from "./files.js";
import { readBlob } from "./read-blob.js";

const MAX_NOTICES = 20;
const URL_START = /^[a-z][a-z\d+.-]+:\/\//i;
const BEYOND_LONGEST_SOURCE = /^(.{1000}).+/su;
const UNDECLARED = new Place({}, []);

/** Turns the rows of a manifest, of any format, into a pipeline's inputs. */
export class Rows {
  readonly path: string;
  readonly pipeline: string;
  /** What each of the input's fields takes. */
  readonly fields: ReadonlyMap<string, Place>;
  /** The fields that no input can do without, and that the shared input does not give. */
  readonly needed: readonly string[];
  readonly #blobs: readonly string[];
  readonly #given: object;
  readonly #onWarning: ((message: string) => void) | undefined;
  readonly #ignored = new Set<string>();

  constructor(
    path: string,
    { pipeline, input }: Manifest,
    given: object,
    onWarning?: (message: string) => void,
  ) {
    this.path = path;
    this.pipeline = pipeline;
    const root = Place.of(input);
    this.fields = new Map(Object.keys(input.properties ?? {}).map((field) => [field, root.field(field)]));
    this.needed = (input.required ?? []).filter((field) => !Object.hasOwn(given, field));
    this.#blobs = root.blobFields();
    this.#given = given;
    this.#onWarning = onWarning;
  }

  /** The field that a column fills: "Max Tokens" and "max_tokens" both fill `maxTokens`. */
  fieldOf(column: string): string | undefined {
    if (this.fields.has(column)) return column;
    const alike = [...this.fields.keys()].filter((field) => simplify(field) === simplify(column));
    return alike.length === 1 ? alike[0] : undefined;
  }

  /** Says once that a column fills no field, in case it was meant to. */
  ignore(column: string): void {
    if (column === "" || this.#ignored.has(column) || this.#ignored.size >= MAX_NOTICES) return;
    const hasFiles = this.#blobs.some((field) => !Object.hasOwn(this.#given, field));
    if (!hasFiles && this.namingColumns([column]).length > 0) return;
    this.#ignored.add(column);
    this.#onWarning?.(`"${column}" in ${this.path} is no field of "${this.pipeline}", and is ignored.`);
  }

  where(line: number): string {
    return `Line ${line} of ${this.path}`;
  }

  bad(line: number, text: string, problem: string): Entry {
    return badEntry(`${this.path}:${line}`, text, `${this.where(line)} ${problem}`);
  }

  /** The columns that may name a row with no blob, best first. A field called `source` is data, such as a language. */
  namingColumns(columns: readonly string[]): string[] {
    const called = (name: string): string[] => columns.filter((column) => simplify(column) === name);
    return [...called("id"), ...called("source").filter((column) => this.fieldOf(column) === undefined)];
  }

  /** An empty cell is `undefined`. `ids` are the cells of the naming columns. */
  entry(
    line: number,
    cells: ReadonlyMap<string, unknown>,
    ids: readonly unknown[],
    mark: DecimalMark = ".",
  ): Entry {
    const fields = this.#blobs.filter((field) => this.#fileIn(cells.get(field)) !== undefined);
    return {
      ...this.#identify(cells, ids),
      files: fields.map((field) => this.#fileIn(cells.get(field))!),
      contentOf(input, stat) {
        const values = fields.map((field) => (input as Record<string, unknown>)[field]);
        return contentOf(
          values.filter((value) => value instanceof BlobValue),
          stat,
        );
      },
      load: async () => {
        const filled: [string, unknown][] = [];
        for (const [field, cell] of cells) {
          const value = await this.#valueOf(field, cell, mark).catch((cause: unknown) => {
            const { code } = toTensorlaneError(cause, "invalid_input");
            throw new TensorlaneError(code, `${this.where(line)}, "${field}": ${messageOf(cause)}`, {
              cause,
            });
          });
          if (value !== undefined) filled.push([field, value]);
        }
        return { ...this.#given, ...Object.fromEntries(filled) };
      },
    };
  }

  /** A row is known by its values, so that adding rows and sorting them loses no work. */
  #identify(
    cells: ReadonlyMap<string, unknown>,
    ids: readonly unknown[],
  ): Pick<Entry, "source" | "identity"> {
    const values = [...cells].filter(([, cell]) => cell !== undefined).sort(([a], [b]) => (a < b ? -1 : 1));
    const file = this.#blobs.map((field) => cells.get(field)).find(isText);
    if (file !== undefined) {
      // The same name in another folder's manifest is another file.
      const located = values.map(([field, cell]) => [
        field,
        this.#blobs.includes(field) && isText(cell) && !URL_START.test(cell) ? this.#pathOf(cell) : cell,
      ]);
      return { source: file, identity: JSON.stringify(located) };
    }
    const id = ids.map((cell) => (typeof cell === "number" ? String(cell) : cell)).find(isText);
    // Equal rows with different ids must not stand in for each other.
    if (id !== undefined) return { source: id, identity: JSON.stringify([id, values]) };
    const json = JSON.stringify(Object.fromEntries(values));
    return { source: json.replace(BEYOND_LONGEST_SOURCE, "$1…"), identity: JSON.stringify(values) };
  }

  #pathOf(cell: string): string {
    return isAbsolute(cell) ? normalize(cell) : join(dirname(this.path), cell);
  }

  /** The path or `s3://` URL in a blob's cell. */
  #fileIn(cell: unknown): string | undefined {
    if (!isText(cell)) return s3UrlIn(cell);
    if (URL_START.test(cell)) return isS3(cell) ? cell : undefined;
    const path = this.#pathOf(cell);
    // A manifest made on Windows has backslashes, which elsewhere are part of a name.
    return path.includes("\\") && !existsSync(path) ? path.replaceAll("\\", "/") : path;
  }

  async #valueOf(field: string, cell: unknown, mark: DecimalMark): Promise<unknown> {
    const place = this.fields.get(field) ?? UNDECLARED;
    if (cell === null) return place.takes("null") || this.needed.includes(field) ? null : undefined;
    if (cell === undefined || (cell === "" && !place.takes("string") && place.choices.length > 0)) {
      if (!this.needed.includes(field)) return undefined;
      if (place.takes("null")) return null;
      if (place.takes("string")) return "";
      throw new Error("it is empty, and the pipeline needs it.");
    }
    if (typeof cell !== "string") return cell;
    if (cell.includes("\ufffd")) throw new Error("it is not UTF-8. Save the manifest as UTF-8.");
    return this.#blobs.includes(field) ? this.#blobAt(cell) : parseCell(cell, place, mark);
  }

  async #blobAt(cell: string): Promise<BlobValue> {
    return URL_START.test(cell)
      ? new BlobValue(new URL(cell))
      : readBlob(this.#fileIn(cell) ?? dirname(this.path));
  }
}

function isText(cell: unknown): cell is string {
  return typeof cell === "string" && cell !== "";
}

function simplify(name: string): string {
  return name
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[\s_-]/g, "");
}
