/**
 * Gathers the calls that tasks make as they read one reply from Redis, and sends them as one. It adds no wait: a batch goes
 * as soon as the pending promises have run.
 */
export class Batcher<Item, Reply> {
  readonly #maxSize: number;
  readonly #send: (items: readonly Item[]) => Promise<Reply>;
  #open: { readonly items: Item[]; readonly reply: Promise<Reply> } | undefined;

  constructor(maxSize: number, send: (items: readonly Item[]) => Promise<Reply>) {
    this.#maxSize = maxSize;
    this.#send = send;
  }

  /** Returns the reply to the item's batch, and the item's position in that. */
  add(item: Item): [reply: Promise<Reply>, position: number] {
    if (this.#open === undefined || this.#open.items.length >= this.#maxSize) {
      const items: Item[] = [];
      const reply = new Promise((resolve) => process.nextTick(resolve)).then(() => {
        if (this.#open?.items === items) this.#open = undefined;
        return this.#send(items);
      });
      this.#open = { items, reply };
    }
    return [this.#open.reply, this.#open.items.push(item) - 1];
  }
}
