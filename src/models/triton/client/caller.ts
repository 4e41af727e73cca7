import { hasCode, messageOf, TensorlaneError } from "../../../core/errors.js";
import { after, backoffDelay, onAbort } from "../../../core/util/async.js";
import { ABOVE_ZERO, checkedDuration, type Duration, ZERO_OR_MORE } from "../../../core/util/duration.js";
import { Lifetime } from "../../../core/util/lifetime.js";
import { isCount } from "../../../pipeline/checks.js";
import type { ModelName } from "../../protocol/messages.js";
import { checkedHeaders } from "../credentials.js";
import type { TransportCall } from "../transport.js";
import type { CallOptions, TritonClientOptions } from "./types.js";

const LONGEST_BACKOFF = 60_000;

/** One call of the client, from its first attempt to its end. */
export interface Call extends Pick<TransportCall, "signal" | "headers"> {
  end(): void;
}

/** Applies deadlines, cancellation and retries to the client's calls. */
export class Caller {
  readonly #timeout: number | undefined;
  readonly #attempts: number;
  readonly #backoff: number;
  readonly #lifetime = new Lifetime();

  constructor({ timeout, retry }: Pick<TritonClientOptions, "timeout" | "retry">) {
    const { attempts = 3 } = retry ?? {};
    if (!isCount(attempts)) throw new TensorlaneError("invalid_config", "retry needs attempts above 0.");
    this.#timeout = checkedTimeout(timeout);
    this.#attempts = attempts;
    this.#backoff = checkedDuration("retry.backoff", retry?.backoff ?? 100, ZERO_OR_MORE);
  }

  /** The call's signal aborts with a `TensorlaneError`. Signals are costly, so it has one only if it needs one. */
  begin(options: CallOptions, model?: ModelName): Call {
    const { signal } = options;
    const timeout = checkedTimeout(options.timeout) ?? this.#timeout;
    const headers = options.headers && checkedHeaders(options.headers);
    if (signal === undefined && timeout === undefined) return { headers, end: nothing };
    const what = model ? `The call to model "${model.name}"` : "The call to Triton";
    if (signal?.aborted) throw stopped(what, signal.reason);
    const own = new AbortController();
    const unsubscribe = onAbort(signal, () => own.abort(stopped(what, signal?.reason)));
    const expire = (): void =>
      own.abort(
        new TensorlaneError("deadline_exceeded", `${what} took longer than its timeout of ${timeout} ms.`),
      );
    const cancel = timeout === undefined ? nothing : after(timeout, expire);
    return {
      signal: own.signal,
      headers,
      end() {
        unsubscribe();
        cancel();
      },
    };
  }

  /** With `repeatable`, retries after `unavailable`. */
  async run<T>(
    options: CallOptions,
    model: ModelName | undefined,
    repeatable: boolean,
    work: (call: Call) => Promise<T>,
  ): Promise<T> {
    const call = this.begin(options, model);
    try {
      return await (repeatable ? this.retrying(call, work) : work(call));
    } finally {
      call.end();
    }
  }

  async retrying<T>(call: Call, work: (call: Call) => Promise<T>): Promise<T> {
    for (let attempt = 1; ; attempt++) {
      try {
        return await work(call);
      } catch (error) {
        if (attempt >= this.#attempts || !hasCode(error, "unavailable")) throw error;
      }
      await this.pause(backoffDelay(attempt, this.#backoff, LONGEST_BACKOFF), call);
    }
  }

  async pause(delay: number, { signal }: Pick<Call, "signal">): Promise<void> {
    const waiting = this.#lifetime.branch(signal);
    await waiting.sleep(delay);
    waiting.abort(new Error("The pause is over."));
  }

  close(reason: Error): void {
    this.#lifetime.abort(reason);
  }
}

function stopped(what: string, cause: unknown): TensorlaneError {
  const timedOut = (cause as Error | undefined)?.name === "TimeoutError";
  return new TensorlaneError(
    timedOut ? "deadline_exceeded" : "cancelled",
    `${what} was stopped: ${messageOf(cause)}`,
    { cause },
  );
}

function checkedTimeout(timeout: Duration | undefined): number | undefined {
  return timeout === undefined ? undefined : checkedDuration("timeout", timeout, ABOVE_ZERO);
}

function nothing(): void {}
