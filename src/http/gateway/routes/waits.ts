/** Lists the open waits, and answers them. */
import { bytesToHex, hexToBytes } from "@noble/hashes/utils.js";
import type { Context } from "hono";
import { invalidInput } from "../../../core/errors.js";
import { joined } from "../../../core/util/bytes.js";
import { collectSlices } from "../../../core/util/slices.js";
import { JsonText, valueSlices } from "../../../core/value/json.js";
import type { RunRecord } from "../../../engine/record.js";
import {
  answerWait,
  readWaits,
  scanWaits,
  type WaitInfo,
  type WaitPosition,
} from "../../../engine/run/waits.js";
import { SchemaCursor } from "../../../plan/input-schema.js";
import { asText, checkEscapes, parseBinaryParts, parseJson, readBytes } from "../input.js";
import { labelsOf, QUERIES, readQuery } from "../parameters.js";
import { valueResponse } from "../responses.js";
import type { Service } from "../service.js";
import { ScanBudget } from "./scan-budget.js";

const DEFAULT_LIMIT = 50;
/** Of JSON. Waits may show photos, and Lambda's limit on a response is 6 MB. */
const PAGE_BYTES = 4 * 2 ** 20;

/** Some waits as JSON. The first fits whatever its size, so that a list always moves on. */
class Page {
  readonly waits: JsonText[] = [];
  readonly #limit: number;
  #bytes = 0;

  constructor(limit: number) {
    this.#limit = limit;
  }

  /** Returns `false` if it does not fit. */
  async add(wait: WaitInfo): Promise<boolean> {
    if (this.waits.length === this.#limit) return false;
    const json = joined(await collectSlices(valueSlices({ ...wait, shown: wait.shown ?? null })));
    this.#bytes += json.length;
    if (this.#bytes > PAGE_BYTES && this.waits.length > 0) return false;
    this.waits.push(new JsonText(json));
    return true;
  }
}

/** As many of a run's open waits as fit in a page. */
export async function firstWaits({ runtime }: Service, record: RunRecord): Promise<JsonText[]> {
  const page = new Page(Number.POSITIVE_INFINITY);
  for await (const wait of readWaits(runtime.connection, record)) if (!(await page.add(wait))) break;
  return page.waits;
}

export async function listWaits(c: Context, service: Service): Promise<Response> {
  const { pipeline, label, run, limit = DEFAULT_LIMIT, cursor } = readQuery(c, QUERIES.waits);
  const scan = scanWaits(
    service.runtime.connection,
    { pipeline, labels: labelsOf(label) },
    {
      after: cursor === undefined ? undefined : positionOf(cursor),
      run,
      exposes: (name) => service.exposes(name),
    },
  );
  const page = new Page(limit);
  const budget = new ScanBudget();
  let last = cursor;
  for await (const { position, match, passed } of scan) {
    if (budget.isSpent || (match !== undefined && !(await page.add(match))))
      return valueResponse({ waits: page.waits, next: last });
    budget.spend(match === undefined ? 1 : 0, passed);
    last = cursorOf(position);
  }
  return valueResponse({ waits: page.waits });
}

/** The wait's id is in hex, so that a cursor needs no escaping. */
function cursorOf({ createdAt, id, wait }: WaitPosition): string {
  return `${createdAt}.${id}${wait === undefined ? "" : `.${bytesToHex(new TextEncoder().encode(wait))}`}`;
}

function positionOf(cursor: string): WaitPosition {
  const [createdAt, id = "", hex] = cursor.split(".");
  const wait = hex && new TextDecoder("utf-8", { ignoreBOM: true }).decode(hexToBytes(hex));
  return { id, createdAt: Number(createdAt), wait };
}

export async function createAnswer(c: Context, service: Service): Promise<Response> {
  checkEscapes(new URL(c.req.url).pathname, "The wait's id");
  const { spec } = await service.record(c.req.param("id") as string);
  const share = service.openShare(c.req.raw.signal);
  try {
    await answerWait(service.runtime.connection, {
      runId: spec.id,
      id: c.req.param("wait") as string,
      value: answerIn(await readBytes(c, service.maxBodyBytes, share)),
      onlyUrls: service.allowUrls,
      parse: (value, schema, heading) =>
        parseBinaryParts(value, SchemaCursor.of(schema), heading, service.allowUrls),
    });
  } finally {
    share.release();
  }
  return c.body(null, 204);
}

function answerIn(body: Uint8Array): unknown {
  const text = asText(body);
  if (!text) throw invalidInput('Send the answer as JSON in UTF-8, such as true or {"approved": true}.');
  return parseJson(text, "The answer");
}
