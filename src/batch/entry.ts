import type { Retry } from "../backends/s3/bucket.js";
import { invalidConfig, invalidInput } from "../errors.js";
import { isPlainObject, kindOf } from "../util/objects.js";
import type { BatchItem } from "./types.js";

/** An item of any source, before its files are read. */
export interface Entry {
  readonly source: string;
  /** What a restart knows it by. Entries may share one. */
  readonly identity: string;
  readonly cursor?: string;
  /** Gives the input. If it throws, this item fails alone. */
  load(): unknown;
}

export interface Source {
  entries(retry: Retry): AsyncIterable<Entry>;
  /** Reads the source once more, if that is possible. */
  count?(retry: Retry, signal: AbortSignal): Promise<number>;
}

export function badEntry(source: string, identity: string, problem: string): Entry {
  return { source, identity, load: () => Promise.reject(invalidInput(problem)) };
}

export async function* entriesOf(
  items: AsyncIterable<BatchItem> | Iterable<BatchItem>,
  given: object | undefined,
): AsyncGenerator<Entry, void> {
  if (!(Symbol.asyncIterator in Object(items) || Symbol.iterator in Object(items))) {
    throw invalidConfig(`A batch's source must be a path or an iterable, but is ${kindOf(items)}.`);
  }
  for await (const item of items) {
    if (typeof item?.source !== "string" || !["string", "undefined"].includes(typeof item.cursor)) {
      throw invalidConfig(
        "Each item of a batch must be { source, input, cursor? }, where source and cursor are strings.",
      );
    }
    const { source, input, cursor } = item;
    yield {
      source,
      cursor,
      identity: JSON.stringify([source, cursor]),
      load: () => (given && isPlainObject(input) ? { ...given, ...input } : input),
    };
  }
}
