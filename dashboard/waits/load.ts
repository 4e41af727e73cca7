/** Loads a page of open waits, and says how soon to load it again. */
import type { OpenWait } from "../../src/engine/run/waits.js";
import type { Api } from "../api.js";
import { fillPage } from "../ui/paged.js";
import { holdsFile } from "./shown.js";

/** The gateway ends a page of photos early, by its bytes, and such a page is left short. */
const PAGE_SIZE = { least: 1, most: 20 };
const PAUSE_WITH_FILES = 60_000;

export interface WaitPage {
  readonly waits: readonly OpenWait[];
  readonly next?: string;
  /** When it was asked for, by `performance.now()`. */
  readonly askedAt: number;
}

export async function loadWaits(api: Api, query: URLSearchParams, signal: AbortSignal): Promise<WaitPage> {
  const askedAt = performance.now();
  const { items, next } = await fillPage(query, PAGE_SIZE, (part) => api.waits(part, signal));
  return { waits: items, next, askedAt };
}

/** Each load downloads the files that the waits show. */
export function pauseAfterWaits({ waits }: WaitPage): number {
  return waits.some(({ shown }) => holdsFile(shown)) ? PAUSE_WITH_FILES : 0;
}
