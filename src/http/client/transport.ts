/** Sends the client's requests: authentication, idle timeouts, retries, and HTTP failures as coded errors. */
import {
  type ErrorCode,
  type ErrorInfo,
  hasCode,
  invalidConfig,
  messageOf,
  TensorlaneError,
} from "../../core/errors.js";
import { backoffDelay, childController, sleep } from "../../core/util/async.js";
import { checkedDuration, type Duration, ZERO_OR_MORE } from "../../core/util/duration.js";

export const JSON_TYPE = "application/json";

/** Long enough to retry a request whose response was lost, and short enough to report a wrong address soon. */
const CALL_OUTAGE_WAIT = 2000;
const FIRST_RETRY_DELAY = 150;
const MAX_RETRY_DELAY = 5000;
/** What the `Retry-After` of a `BusyError` asks for. */
const BUSY_DELAY = 1000;
/** A body gets time to upload at this rate, since fetch does not report its progress. */
const SLOWEST_BYTES_PER_MS = 10;

/** For errors that are not the gateway's own, such as a proxy's. */
const CODE_OF_STATUS: Readonly<Record<number, ErrorCode>> = {
  400: "invalid_input",
  401: "unauthorized",
  403: "forbidden",
  408: "unavailable",
  413: "too_large",
  414: "too_large",
  429: "overloaded",
};

class IdleTimeout extends Error {}
/** A 429 with `Retry-After: 1`: the gateway had no memory for the body. A full queue asks for a longer delay. */
class BusyError extends TensorlaneError {}

/** The options of `createClient`. */
export interface ClientOptions {
  /** The gateway's address, without `/v1`. In a browser it may be relative. */
  readonly url: string | URL;
  /** Sent as a bearer token. Do not put it in a page: use a run's token there. */
  readonly apiKey?: string;
  /** Sent with every request to the gateway, and to no other host. */
  readonly headers?: Readonly<Record<string, string>>;
  /**
   * Replaces the global `fetch`. It also makes the requests of `upload`, which go to the bucket, so secrets belong
   * in `headers`.
   */
  readonly fetch?: (url: string, init: RequestInit) => Promise<Response>;
  /**
   * The time without data after which a connection counts as dead. Keep it above the 15 s between heartbeats.
   * A request gets 1 s more for each 10 KB of its body. Default: 45 s.
   */
  readonly timeout?: Duration;
  /**
   * How long `events` and `result` retry while the gateway is down, and a submit retries while it is
   * short of memory. Default: 60 s.
   */
  readonly outageWait?: Duration;
}

/** Sends requests to one gateway. Paths start after `/v1/`. */
export interface GatewayTransport extends Required<Pick<ClientOptions, "fetch">> {
  readonly timeout: number;
  readonly outageWait: number;
  stream(path: string, request: RequestOptions, onStatus?: (status: number) => void): AsyncIterable<string>;
  /** May retry the request, so it must be idempotent. */
  json<Reply>(path: string, request?: RequestOptions, outageWait?: number): Promise<Reply>;
}

interface RequestOptions {
  readonly method?: string;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: Blob;
  readonly signal?: AbortSignal;
}

export function createTransport(options: ClientOptions): GatewayTransport {
  const {
    url,
    apiKey,
    headers: given,
    fetch = globalThis.fetch,
    timeout: idleTime = 45_000,
    outageWait: outageTime = 60_000,
    ...rest
  } = options;
  rejectUnknownOptions(rest);
  const timeout = checkedDuration("timeout", idleTime, [
    "a duration above 0, up to 11 days",
    (time) => time > 0 && time < 1e9,
  ]);
  const outageWait = checkedDuration("outageWait", outageTime, ZERO_OR_MORE);
  let base: string;
  let shared: Record<string, string>;
  // The platform's own errors would quote the key or the password.
  try {
    base = `${new Request(url || "http:").url.replace(/\/*$/, "")}/v1/`;
    const headers = new Headers(given);
    if (apiKey) headers.set("authorization", `Bearer ${apiKey}`);
    shared = Object.fromEntries(headers);
  } catch {
    base = "";
  }
  if (!/^https?:\/\/[^/@]+\/[^?#]*$/.test(base)) {
    throw invalidConfig(
      "createClient needs an http(s) url with no password or query, and ASCII in apiKey and headers.",
    );
  }
  const transport: GatewayTransport = {
    fetch,
    timeout,
    outageWait,
    stream: (path, request, onStatus) =>
      send(transport, base + path, { ...request, headers: { ...shared, ...request.headers } }, onStatus),
    async json<Reply>(
      path: string,
      request: RequestOptions = {},
      limit = Math.min(outageWait, CALL_OUTAGE_WAIT),
    ): Promise<Reply> {
      const { signal } = request;
      const attempt = (): AsyncIterable<string> =>
        transport.stream(path, { ...request, headers: { ...request.headers, accept: JSON_TYPE } });
      let until: number | undefined;
      for (let failures = 1; ; failures++) {
        try {
          return await readWithRetries(attempt, signal, limit, parseReply<Reply>);
        } catch (error) {
          if (!(error instanceof BusyError) || Date.now() >= (until ??= Date.now() + outageWait)) throw error;
        }
        await sleep(backoffDelay(failures, BUSY_DELAY, 2 * BUSY_DELAY), signal);
      }
    },
  };
  return transport;
}

/** Reads a whole response, and retries for `outageWait` milliseconds while the server is unavailable. */
export async function readWithRetries<Reply>(
  attempt: () => AsyncIterable<string>,
  signal?: AbortSignal,
  outageWait = CALL_OUTAGE_WAIT,
  parse?: (text: string) => Reply,
): Promise<Reply> {
  for (const backoff = createBackoff(outageWait, signal); ; await backoff.wait()) {
    try {
      let text = "";
      for await (const chunk of attempt()) text += chunk;
      return (text && parse?.(text)) as Reply;
    } catch (error) {
      backoff.recordFailure(error);
    }
  }
}

/** Sends one request, and yields the text of its response as it arrives. */
export async function* send(
  { fetch, timeout }: GatewayTransport,
  url: string,
  request: RequestOptions,
  onStatus?: (status: number) => void,
): AsyncGenerator<string, void> {
  const { method, signal, headers, body } = request;
  const { origin } = new URL(url);
  const controller = childController(signal);
  // Only time spent on the network counts, however long the caller takes over a chunk.
  const withTimeout = <T>(work: Promise<T>, limit = timeout): Promise<T> => {
    const timer = setTimeout(
      () => controller.abort(new IdleTimeout(`silent for ${timeout / 1000} s`)),
      limit,
    );
    return work.finally(() => clearTimeout(timer));
  };
  try {
    // A redirect would take the key, or another secret header, to another host.
    const response = await withTimeout(
      fetch(url, { ...request, redirect: "manual", signal: controller.signal }),
      timeout + (body?.size ?? 0) / SLOWEST_BYTES_PER_MS,
    );
    const { ok, status } = response;
    if (!ok) {
      const reply = (await withTimeout(response.json()).catch(() => {})) as { error?: ErrorInfo } | undefined;
      // Other services have errors of this shape too, with codes such as 503 or "BadGateway".
      if (reply?.error?.code && /^[a-z_]+$/.test(reply.error.code)) {
        const isBusy = status === 429 && response.headers.get("retry-after") === "1";
        throw isBusy ? new BusyError("overloaded", reply.error.message) : errorOf(reply.error);
      }
      // A GET queues nothing, so its 429 is a proxy's rate limit, which is temporary.
      const isTransient = status >= 500 || (status === 429 && !method);
      const code = isTransient ? "unavailable" : CODE_OF_STATUS[status];
      if (code) throw new TensorlaneError(code, `${origin} answered ${status} ${response.statusText}`);
      throw notAGateway(url, status < 400 ? "a redirect" : status);
    }
    onStatus?.(status);
    if (status === 204) return;
    const type = response.headers.get("content-type");
    if (headers?.accept && !type?.startsWith(headers.accept)) throw notAGateway(url, type);
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let text; reader && (text = (await withTimeout(reader.read())).value); ) yield text;
  } catch (error) {
    signal?.throwIfAborted();
    if (error instanceof TensorlaneError) throw error;
    const cause: unknown = controller.signal.reason ?? (error as Error).cause ?? error;
    throw new TensorlaneError("unavailable", `No answer from ${origin}: ${messageOf(cause)}`, { cause });
  } finally {
    controller.abort();
  }
}

/** Spaces out the retries of a request, and gives up once they have failed for `outageWait` milliseconds. */
interface Backoff {
  /** Call it when the gateway has responded. */
  reset(): void;
  /** Throws unless the request should be retried. */
  recordFailure(error: unknown): void;
  /** Sleeps for a time that grows with each failure. */
  wait(): Promise<void>;
}

export function createBackoff(outageWait: number, signal?: AbortSignal): Backoff {
  let failures = 0;
  let since = 0;
  return {
    reset(): void {
      failures = 0;
    },
    recordFailure(error): void {
      signal?.throwIfAborted();
      if (!hasCode(error, "unavailable")) throw error;
      if (failures++ === 0) since = Date.now();
      if (Date.now() - since < outageWait) return;
      throw new TensorlaneError("unavailable", `Gave up after ${outageWait / 1000} s. ${error.message}`, {
        cause: error,
      });
    },
    wait: () => sleep(backoffDelay(failures, FIRST_RETRY_DELAY, MAX_RETRY_DELAY), signal),
  };
}

/** Unlike `checkOptionNames`, it needs no list of names, which keeps the bundle small. */
export function rejectUnknownOptions(rest: object): void {
  for (const name of Object.keys(rest)) throw invalidConfig(`The client has no option "${name}".`);
}

/** Escapes a name or id as one segment of a path. "." and ".." would lead to another route. */
export function pathSegment(name: string): string {
  if (/^\.*$/.test(name)) throw new TensorlaneError("not_found", `Nothing is called "${name}".`);
  return encodeURIComponent(name);
}

export function parseReply<Reply>(text: string): Reply {
  try {
    return JSON.parse(text) as Reply;
  } catch {
    throw truncatedReply();
  }
}

export function truncatedReply(): TensorlaneError {
  return new TensorlaneError("unavailable", "The gateway's reply broke off.");
}

export function isIdleTimeout(error: unknown): boolean {
  return (error as Error | undefined)?.cause instanceof IdleTimeout;
}

export function errorOf({ code, message, step }: ErrorInfo): TensorlaneError {
  return new TensorlaneError(code, message, { step });
}

function notAGateway(url: string, answer: string | number | null): TensorlaneError {
  return invalidConfig(
    `${url.split("?")[0]} answered with ${answer}. Give the gateway's own address as url.`,
  );
}
