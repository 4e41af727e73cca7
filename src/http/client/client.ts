/** The HTTP client's public API: `createClient`, and the handle of a run. */
import type { ContextManager, TextMapPropagator } from "@opentelemetry/api";
import { hasCode, invalidInput } from "../../core/errors.js";
import { checkedDuration, type Duration, ZERO_OR_MORE } from "../../core/util/duration.js";
import {
  fetchIsInstrumented,
  OPENTELEMETRY,
  type TraceHeaders,
  traceHeadersIn,
} from "../../core/util/trace-headers.js";
import type { RunEvent } from "../../engine/events.js";
import type { Upload } from "../../engine/ports/uploads.js";
import type { RunInfo } from "../../engine/run/info.js";
import type { SubmitOptions } from "../../engine/run/submit.js";
import type { OpenWait, WaitFilter, WaitInfo } from "../../engine/run/waits.js";
import type { RunProfile } from "../../observe/run-profile.js";
import type { InputOf, Pipeline } from "../../pipeline/graph.js";
import { type EventOptions, followEvents, isFinal } from "./events.js";
import { bufferBody, encodeInput, type FileInput, stringify, toBlob } from "./input.js";
import type { JsonOutputOf } from "./json-types.js";
import {
  type ClientOptions,
  createBackoff,
  createTransport,
  errorOf,
  type GatewayTransport,
  JSON_TYPE,
  pathSegment,
  readWithRetries,
  rejectUnknownOptions,
  send,
} from "./transport.js";

/** Under the 29 s or so after which API gateways and routers drop a request. */
const MAX_LONG_POLL = 20_000;
const POST = { method: "POST" };
const POST_JSON = { ...POST, headers: { "content-type": JSON_TYPE } };

interface Abortable {
  /** Stops the call, which rejects with the signal's reason. The run continues. */
  readonly signal?: AbortSignal;
}

/**
 * The options of a client's `run` and `submit`. A label's name cannot contain "=". Characters beyond ASCII in
 * `idempotencyKey` are percent-encoded.
 */
export interface ClientSubmitOptions extends Omit<SubmitOptions, "allowUrls">, Abortable {}

/**
 * Calls the pipelines of one gateway. Take the type `P` from an `import type`, so that none of the pipeline's code
 * is loaded.
 */
export interface Client {
  /** Submits a run, as `submit` does, and waits for its result. Rejects with a `TensorlaneError` unless it succeeds. */
  run<P extends Pipeline>(
    pipeline: string,
    input: InputOf<NoInfer<P>>,
    options?: ClientSubmitOptions,
  ): Promise<JsonOutputOf<P>>;
  /**
   * Submits a run, and resolves once it is queued.
   *
   * One file field is sent as the raw body and several as a multipart form, with the other fields in the URL. With no
   * file, or past 2,000 characters of URL, the whole input is sent as JSON. A `Map`, an instance of another class, and
   * a `Uint16Array` that is not stated to be UINT16 are rejected with `invalid_input`.
   *
   * Given a `Request`, it forwards that request's body and query parameters, except `wait`.
   */
  submit<P extends Pipeline>(
    pipeline: string,
    input: InputOf<NoInfer<P>> | Request,
    options?: ClientSubmitOptions,
  ): Promise<ClientRunHandle<JsonOutputOf<P>>>;
  /** Returns the handle of an existing run. Rejects with `not_found` if there is none. */
  get<P extends Pipeline>(id: string): Promise<ClientRunHandle<JsonOutputOf<P>>>;
  /**
   * Follows a run as `ClientRunHandle.events` does. With the run's `token` it needs no API key. It throws
   * `unauthorized` if the token has expired when it reconnects. A token cannot read the run's record, so behind a
   * buffering proxy it waits only for `outageWait`.
   */
  events<P extends Pipeline>(id: string, options?: EventOptions): AsyncIterable<RunEvent<JsonOutputOf<P>>>;
  /** Lists the open waits of all runs, newest run first, with `shown` as JSON. It reads only as far as the loop goes. */
  waits(filter?: WaitFilter & Abortable): AsyncIterable<OpenWait>;
  /** Sends a file straight to the gateway's bucket, and returns the blob to submit in its place. */
  upload(file: FileInput, options?: Abortable): Promise<{ readonly url: string }>;
}

/** A run on a gateway, as a client's `submit` and `get` return it. */
export interface ClientRunHandle<Output = unknown> {
  /** The run's UUID. */
  readonly id: string;
  /**
   * Yields every event whose `seq` is above `after`, once each, up to the run's last. It reconnects with delays of
   * about 0.1 to 5 s, and throws `unavailable` after `outageWait` (resume with `after`), or `not_found` if the log is
   * gone. Behind a buffering proxy it waits for as long as the run is unfinished.
   */
  events(options?: Abortable & { readonly after?: number }): AsyncIterable<RunEvent<Output>>;
  /** Waits for the run to end. Rejects with a `TensorlaneError` unless it succeeded. */
  result(options?: Abortable): Promise<Output>;
  /** Cancels the run. Returns `false` if it had already ended. */
  cancel(): Promise<boolean>;
  /** Reads the run's record, with its open waits, and its output if it has succeeded. */
  info(): Promise<RunInfo & { readonly waits: readonly WaitInfo[]; readonly output?: Output }>;
  /**
   * Answers the wait with this id. The first answer wins, and repeating it is harmless. It rejects with `invalid_input`
   * if the wait's schema refuses the value, and the wait then stays open; with `conflict` if the wait has another answer,
   * has timed out or was replaced; and with `not_found` if there is no such wait.
   */
  answer(id: string, value: unknown, options?: Abortable): Promise<void>;
  /** Reads where the run's time went. It covers the jobs that have ended. */
  profile(): Promise<RunProfile>;
  /** Starts a failed, cancelled or stranded run again, as a new run. Calling it twice returns the same new run. */
  retry(): Promise<ClientRunHandle<Output>>;
  /** Deletes all that the run stored, after cancelling it if it is unfinished. */
  delete(): Promise<void>;
  /**
   * Creates a token with which a browser can read this run's events and nothing else. `ttl` is up to an
   * hour. Default: 10 minutes.
   */
  token(options?: {
    readonly ttl?: Duration;
  }): Promise<{ readonly token: string; readonly expiresAt: number }>;
}

/**
 * Creates a client of the HTTP gateway. It needs only `fetch`, so it runs in browsers and at the edge too.
 *
 * @example
 * import type { faces } from "tensorlane/pipelines";
 *
 * const client = createClient({ url: "http://127.0.0.1:8080", apiKey });
 * const run = await client.submit<typeof faces>("faces", { image: file });
 * for await (const event of run.events()) console.log(event.type);
 * console.log(await run.result());
 */
export function createClient(options: ClientOptions): Client {
  const transport = createTransport(options);
  return {
    run: async (pipeline, input, given = {}) =>
      pollForResult(
        transport,
        await submit(transport, pipeline, input, given, longPollSeconds(transport)),
        given.signal,
      ),
    submit: async (pipeline, input, given = {}) =>
      createHandle(transport, (await submit(transport, pipeline, input, given)).id),
    get: async (id) =>
      createHandle(transport, (await transport.json<RunState>(`runs/${pathSegment(id)}`)).id),
    events: (id, given) => followEvents(transport, id, given),
    async *waits({ pipeline, labels, signal, ...rest } = {}) {
      rejectUnknownOptions(rest);
      yield* listWaits(
        transport,
        withLabels(new URLSearchParams(pipeline === undefined ? {} : { pipeline }), labels),
        signal,
      );
    },
    async upload(file, { signal } = {}) {
      const body = toBlob(file);
      const { url, upload } = await transport.json<Upload>("uploads", {
        ...POST_JSON,
        body: new Blob([JSON.stringify({ size: body.size })]),
        signal,
      });
      const { method, headers } = upload;
      await readWithRetries(() => send(transport, upload.url, { method, headers, body, signal }), signal);
      return { url };
    },
  };
}

async function submit(
  transport: GatewayTransport,
  pipeline: string,
  input: unknown,
  options: ClientSubmitOptions,
  wait?: number,
): Promise<RunState> {
  const { priority, deadline, idempotencyKey, labels, webhook, fuse, trace, signal, ...rest } = options;
  rejectUnknownOptions(rest);
  const { body, type, query } = await (input instanceof Request
    ? bufferBody(input, new URL(input.url).searchParams)
    : encodeInput(input));
  const until =
    deadline instanceof Date
      ? deadline.toJSON()
      : deadline === undefined
        ? deadline
        : secondsOf("deadline", deadline);
  query.delete("wait");
  for (const [name, value] of Object.entries({ priority, deadline: until, webhook, fuse, wait })) {
    if (value !== undefined) query.set(name, String(value));
  }
  // With a key, a submit whose response was lost can be retried. Pages on plain HTTP have no randomUUID.
  const key = idempotencyKey ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  const headers = {
    ...callerTrace(trace ?? (input instanceof Request ? traceHeadersIn(input.headers) : undefined)),
    "content-type": type,
    "idempotency-key": key.replace(/[^ -~]+/g, encodeURIComponent),
  };
  return transport.json(`pipelines/${pathSegment(pipeline)}/runs?${String(withLabels(query, labels))}`, {
    ...POST,
    headers,
    body,
    signal,
  });
}

/** A query has seconds. The gateway checks their range. */
function secondsOf(name: string, duration: Duration): number {
  return checkedDuration(name, duration, ZERO_OR_MORE, "invalid_input") / 1000;
}

function withLabels(query: URLSearchParams, labels: WaitFilter["labels"] = {}): URLSearchParams {
  for (const [name, value] of Object.entries(labels)) {
    if (name.includes("=")) throw invalidInput(`A label's name cannot hold "=".`);
    query.append("label", `${name}=${value}`);
  }
  return query;
}

async function* listWaits(
  transport: GatewayTransport,
  query: URLSearchParams,
  signal?: AbortSignal,
): AsyncGenerator<OpenWait, void> {
  for (;;) {
    const { waits, next } = await transport.json<{ waits: OpenWait[]; next?: string }>(
      `waits?${String(query)}`,
      { signal },
    );
    yield* waits;
    if (!next) return;
    query.set("cursor", next);
  }
}

/** The part of a run that both a submit's response and its record have. */
type RunState = Pick<RunInfo, "id" | "status" | "error" | "openWaits"> & { readonly output?: unknown };

export function createHandle<Output>(transport: GatewayTransport, id: string): ClientRunHandle<Output> {
  const path = `runs/${pathSegment(id)}`;
  return {
    id,
    async info() {
      const { waits = [], ...run } = await transport.json<RunInfo & { waits?: WaitInfo[] }>(path);
      // The record has only a page of them.
      if (waits.length < (run.openWaits ?? 0)) {
        waits.length = 0;
        for await (const { runId, pipeline, labels, ...wait } of listWaits(
          transport,
          new URLSearchParams({ run: id }),
        ))
          waits.push(wait);
      }
      return { ...run, waits };
    },
    async answer(wait, value, { signal } = {}) {
      const body = new Blob([await stringify(value, "answer")]);
      await transport.json(`${path}/waits/${pathSegment(wait)}`, { ...POST_JSON, body, signal });
    },
    profile: () => transport.json(`${path}/profile`),
    events: (options) => followEvents(transport, id, options),
    result: ({ signal } = {}) => pollForResult(transport, { id, status: "queued" }, signal),
    // The gateway's reply does not say who cancelled it.
    cancel: async () =>
      !isFinal((await transport.json<RunState>(path)).status) &&
      (await transport.json<RunInfo>(`${path}/cancel`, POST)).status === "cancelled",
    retry: async () => createHandle(transport, (await transport.json<RunState>(`${path}/retry`, POST)).id),
    async delete(): Promise<void> {
      await transport.json(path, { method: "DELETE" }).catch((error: unknown) => {
        if (!hasCode(error, "not_found")) throw error;
      });
    },
    token: async ({ ttl } = {}) =>
      transport.json(
        `${path}/token${ttl === undefined ? "" : `?ttl=${Math.ceil(secondsOf("ttl", ttl))}`}`,
        POST,
      ),
  };
}

/** How long the gateway may keep a request open without the client's idle timeout firing. */
function longPollSeconds({ timeout }: GatewayTransport): number {
  return Math.min(timeout / 2, MAX_LONG_POLL) / 1000;
}

/** Polls the record, since the events may be megabytes and some hosts cannot stream them. */
async function pollForResult<Output>(
  transport: GatewayTransport,
  run: RunState,
  signal?: AbortSignal,
): Promise<Output> {
  // A 202 may have a final status too, but has no result.
  while (!(run.error || "output" in run)) {
    // What waits show may be photos. A gateway that has never heard of waits would refuse the parameter.
    run = await transport.json(
      `runs/${pathSegment(run.id)}?wait=${longPollSeconds(transport)}${run.openWaits ? "&waits=false" : ""}`,
      { signal },
      transport.outageWait,
    );
    // A gateway may cut the wait short, even to zero.
    if (!isFinal(run.status)) await createBackoff(0, signal).wait();
  }
  if (run.error) throw errorOf(run.error);
  return run.output as Output;
}

interface OpenTelemetryGlobals {
  readonly context?: ContextManager;
  readonly propagation?: TextMapPropagator<Headers>;
}

/**
 * The headers of the active span, or else `given`: the `trace` option, or those of a forwarded `Request`. It reads
 * OpenTelemetry's globals, since importing its API would add about 5 KB to the bundle.
 */
function callerTrace(given: TraceHeaders | undefined): TraceHeaders | undefined {
  if (fetchIsInstrumented()) return undefined;
  const { context, propagation } =
    (globalThis as { [OPENTELEMETRY]?: OpenTelemetryGlobals })[OPENTELEMETRY] ?? {};
  const headers = new Headers();
  const set = (carrier: Headers, name: string, value: unknown): void => {
    // A header that fetch would reject must not fail the submit.
    if (typeof value === "string" && /^trace(parent|state)$/.test(name) && /^[ -~]{1,512}$/.test(value))
      carrier.set(name, value);
  };
  if (context) propagation?.inject(context.active(), headers, { set });
  if (!headers.has("traceparent")) for (const entry of Object.entries(given ?? {})) set(headers, ...entry);
  return traceHeadersIn(headers);
}
