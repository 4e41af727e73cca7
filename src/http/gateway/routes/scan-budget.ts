const RUNS_READ_PER_PAGE = 5000;
const RUNS_SKIPPED_PER_PAGE = 20_000;

/**
 * Pipelines, labels and ids have no index, so a filter that matches few runs could keep a request, and Redis, busy for
 * long. A page ends early once it has read, or skipped, enough runs.
 */
export class ScanBudget {
  #read = 0;
  #skipped = 0;

  get isSpent(): boolean {
    return this.#read >= RUNS_READ_PER_PAGE || this.#skipped >= RUNS_SKIPPED_PER_PAGE;
  }

  spend(read: number, skipped = 0): void {
    this.#read += read;
    this.#skipped += skipped;
  }
}
