/** Writes a run as JSON, and its events as server-sent events, with secrets redacted. */
import { redact, redactError } from "../../core/util/secrets.js";
import { bodyOfSlices, encodeSlices } from "../../core/util/slices.js";
import { valueSlices } from "../../core/value/json.js";
import type { RunEvent } from "../../engine/events.js";
import type { RunSpec } from "../../engine/record.js";
import { followEvents } from "../../engine/run/follow.js";
import type { RunInfo } from "../../engine/run/info.js";
import { publicError } from "./errors.js";
import type { Service, Subscription } from "./service.js";

/** A comment is sent after this much silence, so that proxies keep the connection open. */
const HEARTBEAT_INTERVAL = 15_000;
const utf8 = new TextEncoder();
/** Flushes the headers, and tells an EventSource to reconnect after a second. */
const OPENING = "retry: 1000\n\n";
const HEARTBEAT = ": heartbeat\n\n";

const STREAM_HEADERS = {
  "content-type": "text/event-stream",
  // Proxies and compressors would otherwise buffer events.
  "cache-control": "no-store, no-transform",
  "x-accel-buffering": "no",
};

type Run = Pick<RunInfo, "id" | "status"> &
  Partial<RunInfo> & { readonly output?: unknown; readonly waits?: unknown };

export function runResponse(run: Run, status = 200): Response {
  // JSON has no undefined, and a run that succeeded always has an output.
  const shown = "output" in run ? { ...run, output: run.output ?? null } : run;
  return valueResponse(redactRun(shown), status);
}

/** A large value is written in slices as the response is read, and has no Content-Length. */
export function valueResponse(value: unknown, status = 200): Response {
  return new Response(bodyOfSlices(valueSlices(value)), {
    status,
    headers: { "content-type": "application/json" },
  });
}

export function redactRun(run: Run): Run {
  const { error, waitingFor } = run;
  return { ...run, error: error && redactError(error), waitingFor: waitingFor && redact(waitingFor) };
}

interface Reader {
  readonly after: number;
  readonly signal: AbortSignal;
  /** The reader has only the run's token. */
  readonly forToken?: boolean;
}

/**
 * Reads the log about 256 KB at a time, and only as fast as the response is read. It subscribes at the first read,
 * since the response to a HEAD is never read.
 */
export function eventStream(service: Service, spec: RunSpec, { after, signal, forToken }: Reader): Response {
  let subscription: Subscription | undefined;
  let cancelled = false;
  let isMidMessage = false;

  async function* messages(): AsyncGenerator<Uint8Array, void> {
    subscription = service.subscribe(spec, signal);
    try {
      for await (const event of followEvents(subscription, after)) {
        isMidMessage = true;
        yield* encodeSlices(serverSentEvent(forToken ? withoutReview(event) : event));
        isMidMessage = false;
      }
    } catch (thrown) {
      if (!subscription.lifetime.active) return;
      const error = publicError(thrown, service.onError);
      yield utf8.encode(`event: error\ndata: ${JSON.stringify({ error })}\n\n`);
    } finally {
      subscription.unsubscribe();
    }
  }

  const source = messages();
  const body = new ReadableStream<Uint8Array>(
    {
      start: (stream) => stream.enqueue(utf8.encode(OPENING)),
      async pull(stream) {
        const heartbeat = setInterval(() => {
          if (stream.desiredSize === 0 && !isMidMessage) stream.enqueue(utf8.encode(HEARTBEAT));
        }, HEARTBEAT_INTERVAL);
        const { done, value } = await source.next().finally(() => clearInterval(heartbeat));
        if (cancelled) return;
        if (done) stream.close();
        else stream.enqueue(value);
      },
      async cancel() {
        cancelled = true;
        subscription?.unsubscribe();
        await source.return();
      },
    },
    { highWaterMark: 0 },
  );
  return new Response(body, { headers: STREAM_HEADERS });
}

/**
 * A token's holder is the one under review. A wait's id is a key or a digest of what it shows, which would confirm a
 * guess, and its error may quote the reviewer.
 */
function withoutReview(event: RunEvent): RunEvent {
  return event.type === "step.waiting" ? { ...event, wait: undefined, error: undefined } : event;
}

function* serverSentEvent(event: RunEvent): Generator<string, void> {
  yield `id: ${event.seq}\nevent: ${event.type}\ndata: `;
  yield* valueSlices(publicEvent(event));
  yield "\n\n";
}

export function publicEvent(event: RunEvent): RunEvent {
  if (event.type === "run.succeeded") return { ...event, output: event.output ?? null };
  if ("error" in event && event.error) return { ...event, error: redactError(event.error) };
  return "reason" in event ? { ...event, reason: redact(event.reason) } : event;
}
