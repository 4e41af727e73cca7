import { TensorlaneError } from "../errors.js";
import { onAbort } from "./async.js";
import { REAL_TIME, type Time } from "./time.js";

/**
 * A tree of cancellation. It does the job of nested AbortControllers, which cost more than a whole step may;
 * a real signal is made only for code that asks for one.
 */
export class Lifetime {
  /** Set once it is aborted. */
  reason: Error | undefined;
  /** What its sleeps and timeouts, and those of its children, go by. */
  readonly time: Time;
  #settled = false;
  #isSleep = false;
  #children: Set<Lifetime> | undefined;
  #controller: AbortController | undefined;
  #reject: ((reason: Error) => void) | undefined;

  constructor(time = REAL_TIME) {
    this.time = time;
  }

  /** Whether all the work in it is in a `sleep`. */
  get isAsleep(): boolean {
    const children = [...(this.#children ?? [])];
    return this.#isSleep || (children.length > 0 && children.every((child) => child.isAsleep));
  }

  /** False once its work has ended or been abandoned. */
  get active(): boolean {
    return !this.#settled && this.reason === undefined;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.reason !== undefined) this.#controller.abort(this.reason);
    return this.#controller.signal;
  }

  abort(reason: Error): void {
    if (this.reason !== undefined) return;
    this.reason = reason;
    this.#reject?.(reason);
    for (const child of this.#children ?? []) child.abort(reason);
    this.#controller?.abort(reason);
  }

  /** A child for work that is not one promise, which `signal` aborts too. Its owner must abort it, to free it. */
  branch(signal?: AbortSignal): Lifetime {
    const child = new Lifetime(this.time);
    const abort = (): void => child.abort(signal?.reason as Error);
    const unsubscribe = signal?.aborted ? undefined : onAbort(signal, abort);
    this.#children ??= new Set();
    const children = this.#children.add(child);
    const detach = (): void => {
      children.delete(child);
      unsubscribe?.();
    };
    child.#reject = detach;
    if (this.reason !== undefined) child.abort(this.reason);
    if (signal?.aborted) abort();
    return child;
  }

  /**
   * Runs `work` in a child lifetime, which is aborted if the work fails. It rejects as soon as the child is
   * aborted, so work that ignores its signal blocks nothing.
   */
  run<T>(work: (child: Lifetime) => T | PromiseLike<T>): Promise<T> {
    if (this.reason !== undefined) return Promise.reject(this.reason);
    const child = new Lifetime(this.time);
    this.#children ??= new Set();
    const children = this.#children.add(child);
    return new Promise<T>((resolve, reject) => {
      // V8 puts a function that is written straight into a property in the old generation. Through the promise, it
      // would keep every step's value until a full collection.
      const abandon = (reason: Error): void => {
        children.delete(child);
        reject(reason);
      };
      child.#reject = abandon;
      const succeed = (value: T): void => {
        children.delete(child);
        child.#settled = true;
        // The callback holds the promise, and so the value, for as long as a step holds its context.
        child.#reject = undefined;
        resolve(value);
      };
      const fail = (error: unknown): void => {
        reject(error);
        child.abort(new TensorlaneError("cancelled", "A step beside this one failed.", { cause: error }));
      };
      try {
        const result = work(child);
        if (isThenable(result)) Promise.resolve(result).then(succeed, fail);
        else succeed(result);
      } catch (error) {
        fail(error);
      }
    });
  }

  /** As `run`, but fails with `deadline_exceeded` after `timeout` milliseconds. `what` names the work. */
  runWithin<T>(
    timeout: number | undefined,
    what: string,
    work: (child: Lifetime) => T | PromiseLike<T>,
  ): Promise<T> {
    if (timeout === undefined) return this.run(work);
    let cancel = (): void => {};
    return this.run((child) => {
      const message = `${what} took longer than its timeout of ${timeout} ms.`;
      cancel = this.time.after(timeout, () => child.abort(new TensorlaneError("deadline_exceeded", message)));
      return work(child);
    }).finally(cancel);
  }

  async sleep(delay: number): Promise<void> {
    let cancel = (): void => {};
    try {
      await this.run((child) => {
        child.#isSleep = true;
        return new Promise<void>((resolve) => (cancel = this.time.after(delay, resolve)));
      });
    } finally {
      cancel();
    }
  }
}

function isThenable<T>(value: T | PromiseLike<T>): value is PromiseLike<T> {
  return typeof (value as Partial<PromiseLike<T>> | undefined)?.then === "function";
}
