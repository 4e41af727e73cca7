import { Notifier } from "../core/util/async.js";
import type { Lifetime } from "../core/util/lifetime.js";
import { BlobValue } from "../core/value/blob.js";
import { MAX_DEPTH } from "../core/value/codec.js";

/** Timers are coarse, so a start may make up for this many milliseconds of lateness. */
const PACE_SLACK = 20;
const MAX_PARKED = 10_000;
/** Each is followed to its end, and keeps its input in the backend. */
const MAX_WAITING = 10_000;

export interface WindowLimits {
  readonly count: number;
  readonly bytes: number;
  readonly rate: number;
}

/** Backpressure: limits the number and size of the items that are read but not yet recorded, and their start rate. */
export class Window {
  readonly #limits: WindowLimits;
  readonly #lifetime: Lifetime;
  readonly #freed = new Notifier();
  /** The keys of parked items whose slots were freed. Their inputs are still in memory, so their bytes count. */
  readonly #parked = new Set<string>();
  /** The keys of items that wait for an answer. None of them is in `#parked`. */
  readonly #waiting = new Set<string>();
  /** The bytes of each item's input. */
  readonly #sizes = new Map<string, number>();
  #isAwaited = false;
  /** How many more slots may be freed. Only a success renews it, so an outage admits just one more window of items. */
  #parkAllowance: number;
  #count = 0;
  #bytes = 0;
  #nextStart = 0;

  constructor(limits: WindowLimits, lifetime: Lifetime) {
    this.#limits = limits;
    this.#lifetime = lifetime;
    this.#parkAllowance = limits.count;
  }

  /** Waits until one more item fits. */
  async waitForRoom(): Promise<void> {
    const { count, bytes } = this.#limits;
    const freed = (): number => this.#parked.size + Math.min(this.#waiting.size, MAX_WAITING);
    this.#isAwaited = true;
    while (this.#count - freed() >= count || this.#bytes >= bytes) await this.#change();
    this.#isAwaited = false;
  }

  /** Whether only an answer can make room for the next item. */
  get isFullOfWaits(): boolean {
    return this.#isAwaited && this.#count > 0 && this.#waiting.size === this.#count;
  }

  /** Waits until the rate lets one more item start. */
  async waitForRate(): Promise<void> {
    const { rate } = this.#limits;
    const now = performance.now();
    const start = this.#nextStart === 0 ? now : Math.max(this.#nextStart, now - PACE_SLACK);
    this.#nextStart = start + 1000 / rate;
    if (start > now) await this.#lifetime.sleep(start - now);
  }

  /** Takes a slot for an item. Returns a function that releases it. */
  add(key: string, input: unknown): () => void {
    const bytes = sizeOf(input, new Set(), 0);
    this.#count++;
    this.#bytes += bytes;
    this.#sizes.set(key, bytes);
    return () => {
      this.#count--;
      this.#parked.delete(key);
      this.#waiting.delete(key);
      this.releaseBytes(key);
    };
  }

  /** The item's input is no longer in memory. */
  releaseBytes(key: string): void {
    this.#bytes -= this.#sizes.get(key) ?? 0;
    this.#sizes.delete(key);
    this.#freed.notify();
  }

  /** Frees an item's slot for as long as it waits for an answer. */
  setWaiting(key: string, waits: boolean): void {
    if (!waits) return void this.#waiting.delete(key);
    this.#waiting.add(key);
    this.#parked.delete(key);
    this.#freed.notify();
  }

  canPark(key: string): boolean {
    return this.#parkAllowance > 0 && this.#parked.size < MAX_PARKED && !this.#parked.has(key);
  }

  /** Frees a parked item's slot for the next item, if the allowance permits. */
  park(key: string): void {
    if (!this.canPark(key)) return;
    this.#parkAllowance--;
    this.#parked.add(key);
    this.#freed.notify();
  }

  noteSuccess(): void {
    this.#parkAllowance = this.#limits.count;
  }

  async drain(): Promise<void> {
    while (this.#count > 0) await this.#change();
  }

  #change(): Promise<void> {
    return this.#lifetime.run(() => this.#freed.wait(Number.POSITIVE_INFINITY)).finally(this.#stopTimer);
  }

  readonly #stopTimer = (): void => {
    if (!this.#lifetime.active) this.#freed.notify();
  };
}

/** Roughly the bytes that an input takes. One that cannot be stored is refused later, when it is encoded. */
function sizeOf(value: unknown, seen: Set<object>, depth: number): number {
  if (typeof value === "string") return value.length;
  if (typeof value !== "object" || value === null || depth > MAX_DEPTH || seen.has(value)) return 8;
  if (ArrayBuffer.isView(value) || value instanceof ArrayBuffer) return value.byteLength;
  if (value instanceof Blob) return value.size;
  seen.add(value);
  const parts: unknown[] = value instanceof BlobValue ? [value.content] : Object.values(value);
  return parts.reduce<number>((sum, part) => sum + sizeOf(part, seen, depth + 1), 0);
}
