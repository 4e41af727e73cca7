/**
 * Signs and sends webhooks by Standard Webhooks 1.0.0. They have their own queue, with live runs first, and any worker
 * with the secret takes its jobs. A job holds only the run's id: each attempt reads the payload from the run.
 */
import { base64Decode, base64Encode } from "@bufbuild/protobuf/wire";
import { hmac } from "@noble/hashes/hmac.js";
import { sha256 } from "@noble/hashes/sha2.js";
import { utf8ToBytes } from "@noble/hashes/utils.js";
import { SpanKind } from "@opentelemetry/api";
import { invalidConfig, messageOf } from "../core/errors.js";
import { withJitter } from "../core/util/async.js";
import { sha256Hex } from "../core/util/hash.js";
import { Lifetime } from "../core/util/lifetime.js";
import { retryAfterOf } from "../core/util/retry-after.js";
import { redactError } from "../core/util/secrets.js";
import { fetchIsInstrumented, type TraceHeaders } from "../core/util/trace-headers.js";
import { allows, checkAllowed, checkAllowList } from "../core/value/allow-list.js";
import { stringifyValue } from "../core/value/json.js";
import { Interruption } from "../engine/errors.js";
import { decodeEnding, resultOf } from "../engine/events.js";
import { retryWhileUnavailable } from "../engine/outage.js";
import type { Connection } from "../engine/ports/backend.js";
import type { Lease, Ticket } from "../engine/ports/run-store.js";
import type { Delivery, RunRecord, RunSpec } from "../engine/record.js";
import { closeDelivery, deliveryDeadline, deliveryOf, undelivered } from "../engine/run/webhook.js";
import { contextFrom, headersOf, markFailed, startSpan, within } from "../engine/tracing.js";

/**
 * Lets a worker or an in-process runtime deliver webhooks. Each sends up to 64 at once, for all receivers together.
 *
 * In-process, `run()` does not wait for the delivery, and a pending retry keeps the process alive. `close()` waits for the
 * attempts that are due within its timeout, up to 30 s, and reports the others to `onError`.
 */
export interface WebhookOptions {
  /** `whsec_` and then 24 to 64 random bytes in base64. Each of several signs every delivery. */
  readonly secret: string | readonly string[];
  /**
   * Where webhooks may go, such as `example.com`, `*.example.com` or `https://example.com/hooks`. It is checked at each
   * attempt. It matches names, and trusts whatever they resolve to. An entry with no scheme allows plain http too.
   */
  readonly allow: readonly string[];
  /** @internal */
  readonly pauses?: readonly number[];
  /** @internal */
  readonly timeout?: number;
}

/** Standard Webhooks suggests 15 to 30 s. */
const TIMEOUT = 20_000;
const REDELIVERY_DELAY = 1000;
/** A job that a deleted run left behind would hold up the webhook of a later run with its id. */
const LONGEST_DELAY = 60 * 60_000;
const NOT_ALLOWED: Failure = {
  reason: "The worker does not allow its host. Add it to webhooks.allow, or with --allow-webhook.",
  final: true,
};

/** Works on the jobs of the webhook queue. The run's record says when each is due, and how it went. */
export class WebhookSender {
  readonly #connection: Connection;
  readonly #options: WebhookOptions;
  readonly #keys: readonly Uint8Array[];
  readonly #onError: (error: Error) => void;
  readonly #lifetime = new Lifetime();
  #lastRetryAt = Number.POSITIVE_INFINITY;

  constructor(connection: Connection, options: WebhookOptions, onError: (error: Error) => void) {
    this.#keys = signingKeys(options.secret);
    if (checkAllowList(options.allow, "webhooks.allow").length === 0) {
      throw invalidConfig(
        "Webhooks have a secret, but may go nowhere. Name a host in webhooks.allow, or with --allow-webhook or TENSORLANE_ALLOW_WEBHOOKS.",
      );
    }
    this.#connection = connection;
    this.#options = options;
    this.#onError = onError;
  }

  check(url: URL): void {
    checkAllowed(this.#options.allow, url, "webhooks.allow does not have this webhook's host");
  }

  /** Never rejects. Returns the milliseconds after which the job should be delivered again, if it should. */
  async process(ticket: Ticket): Promise<number | undefined> {
    const { runs } = this.#connection;
    const claimId = crypto.randomUUID();
    try {
      const claim = await this.#withRetry(() => runs.claim(ticket, claimId));
      if (claim === undefined) return undefined;
      return typeof claim !== "object" ? REDELIVERY_DELAY : await this.#advance(claim.lease);
    } catch (error) {
      if (error instanceof Interruption) return 0;
      this.#onError(error as Error);
      return REDELIVERY_DELAY;
    }
  }

  /** Drops the jobs whose next attempt would come later. Only for a backend that ends with this process. */
  retryOnlyBefore(time: number): void {
    this.#lastRetryAt = time;
  }

  /** Abandons the attempts under way, for another worker to repeat. */
  interrupt(): void {
    this.#lifetime.abort(new Interruption("shutdown", "The worker is shutting down."));
  }

  /** Where the run was deleted meanwhile the job comes again, since a new run may have its id by now. */
  async #advance(lease: Lease): Promise<number | undefined> {
    const connection = this.#connection;
    const { runs } = connection;
    const record = await this.#withRetry(() => runs.read(lease.runId));
    const before = record && deliveryOf(record);
    if (record === undefined || before === undefined) return 0;
    const { url, ...progress } = before;
    const { now } = connection.clock;
    const due = progress.status === "pending" && now() >= (progress.nextAttemptAt ?? 0);
    const delivery = due ? await this.#attempt(url, record, progress) : progress;

    if (delivery.nextAttemptAt === undefined) {
      if (!(await this.#withRetry(() => closeDelivery(connection, lease, record, delivery)))) return 0;
      if (delivery.status === "failed") this.#onError(undelivered(lease.runId, url, delivery));
      return undefined;
    }
    if (due && !(await this.#withRetry(() => runs.noteDelivery(lease, delivery)))) return 0;
    await this.#withRetry(() => runs.release(lease));
    if (delivery.nextAttemptAt > this.#lastRetryAt) return undefined;
    return Math.min(Math.max(delivery.nextAttemptAt - now(), 0), LONGEST_DELAY);
  }

  async #attempt(url: URL, record: RunRecord, before: Delivery): Promise<Delivery> {
    const { allow, pauses } = this.#options;
    const allowed = allows(allow, url);
    const failure = allowed ? await this.#send(url, record) : NOT_ALLOWED;
    const attempts = before.attempts + Number(allowed);
    if (failure === undefined) return { status: "delivered", attempts, lastError: before.lastError };
    return afterFailure(failure, attempts, this.#connection.clock.now(), deliveryDeadline(record), pauses);
  }

  async #send(url: URL, record: RunRecord): Promise<Failure | undefined> {
    const { timeout = TIMEOUT } = this.#options;
    const end = await this.#withRetry(() => this.#connection.runs.readEnd(record.spec.id));
    if (end?.last === undefined) throw new Interruption("lapsed", "The run was deleted.");
    const { last } = end;
    try {
      return await this.#lifetime.runWithin(timeout, "The receiver", ({ signal }) =>
        traceDelivery(record.spec, url, (headers) =>
          post(url, messageFor(record, last), this.#keys, this.#connection.clock.now(), signal, headers),
        ),
      );
    } catch (error) {
      if (error instanceof Interruption) throw error;
      return { reason: messageOf(error) };
    }
  }

  #withRetry<T>(call: () => Promise<T>): Promise<T> {
    const policy = { lifetime: this.#lifetime, maxWait: Number.POSITIVE_INFINITY, onWait: this.#onError };
    return retryWhileUnavailable(call, policy);
  }
}

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;

/** Between attempts, as Standard Webhooks suggests: ten attempts in a little over three days. */
const PAUSES = [
  5000,
  5 * MINUTE,
  30 * MINUTE,
  2 * HOUR,
  5 * HOUR,
  10 * HOUR,
  14 * HOUR,
  20 * HOUR,
  24 * HOUR,
];
const LONGEST_RETRY_AFTER = 24 * HOUR;

/** Where a delivery stands after its attempt number `attempts` failed. */
export function afterFailure(
  { reason, final, retryAfter = 0 }: Failure,
  attempts: number,
  now: number,
  deadline: number,
  pauses: readonly number[] = PAUSES,
): Delivery {
  const failed = { status: "failed", attempts, lastError: reason } as const;
  const pause = pauses[attempts - 1];
  if (final || pause === undefined) return failed;
  const nextAttemptAt = now + withJitter(Math.max(pause, Math.min(retryAfter, LONGEST_RETRY_AFTER)));
  return nextAttemptAt < deadline ? { ...failed, status: "pending", nextAttemptAt } : failed;
}

const GONE = 410;

/** Why an attempt failed. */
interface Failure {
  readonly reason: string;
  /** No other attempt should be made. */
  readonly final?: boolean;
  /** The milliseconds that the receiver asked for in `Retry-After`. */
  readonly retryAfter?: number;
}

/** One attempt. Returns `undefined` if the receiver took the message. */
async function post(
  url: URL,
  message: Message,
  keys: readonly Uint8Array[],
  now: number,
  signal: AbortSignal,
  trace?: TraceHeaders,
): Promise<Failure | undefined> {
  let response: Response;
  try {
    response = await fetch(url, {
      method: "POST",
      headers: {
        "content-type": "application/json",
        "user-agent": "Tensorlane",
        ...trace,
        ...signedHeaders(message, keys, now),
      },
      body: message.body,
      redirect: "manual",
      signal,
    });
  } catch (error) {
    const cause = messageOf((error as Error).cause ?? error).trim();
    // Some runtimes repeat the URL.
    return { reason: `Could not reach the receiver: ${cause.replaceAll(url.search, "")}.` };
  }
  // The status is the whole answer, whatever then becomes of the body.
  await response.body?.cancel().catch(() => {});
  const { ok, status, headers } = response;
  if (ok) return undefined;
  const redirect = headers.has("location") ? ", and redirects are not followed" : "";
  return {
    reason: `The receiver answered ${status}${redirect}.`,
    final: status === GONE,
    retryAfter: retryAfterOf(headers, now),
  };
}

/** Under the 1 MiB that nginx takes by default. */
const MAX_BODY_BYTES = 1_000_000;
/** An output stored in more is left out unread: as JSON it could exhaust the worker. */
const MAX_STORED_BYTES = 8 * MAX_BODY_BYTES;

/** The same for every attempt. `last` is the run's last event, as stored. */
function messageFor({ spec, status, endedAt, error }: RunRecord, last: Uint8Array): Message {
  const { id, pipeline, labels, createdAt } = spec;
  const bodyWith = (outcome: object): string =>
    stringifyValue({
      type: `run.${status}`,
      timestamp: new Date(endedAt as number),
      data: { id, pipeline, status, labels, ...outcome },
    });
  const bodyOfSuccess = (): string => {
    if (last.length <= MAX_STORED_BYTES) {
      const body = bodyWith({ output: resultOf(decodeEnding(last)) ?? null });
      if (utf8ToBytes(body).length <= MAX_BODY_BYTES) return body;
    }
    return bodyWith({ outputOmitted: true });
  };
  return {
    // A later run with the same idempotency key has the same id, once the first is gone.
    id: `msg_${sha256Hex(`${id} ${createdAt}`).slice(0, 32)}`,
    body: error === undefined ? bodyOfSuccess() : bodyWith({ error: redactError(error) }),
  };
}

const MIN_KEY_BYTES = 24;
const MAX_KEY_BYTES = 64;
/** Stricter than the decoder, since a receiver's library must read the same bytes from it. */
const SECRET = /^(?:whsec_)?((?:[A-Za-z\d+/]{4})*(?:[A-Za-z\d+/]{2}==|[A-Za-z\d+/]{3}=)?)$/;
const MAKE_ONE = 'Make one with: echo "whsec_$(openssl rand -base64 32)"';

interface Message {
  readonly id: string;
  readonly body: string;
}

function signingKeys(secret: string | readonly string[] | undefined): Uint8Array[] {
  const secrets = [secret ?? []].flat();
  if (secrets.length > 0) return secrets.map(keyOf);
  throw invalidConfig(
    `Webhooks need a secret to be signed with: webhooks.secret, or TENSORLANE_WEBHOOK_SECRET for the command line. ${MAKE_ONE}`,
  );
}

function keyOf(secret: string): Uint8Array {
  const key = base64Decode(SECRET.exec(String(secret).trim())?.[1] ?? "");
  if (key.length >= MIN_KEY_BYTES && key.length <= MAX_KEY_BYTES) return key;
  throw invalidConfig(
    `A webhook secret must be "whsec_" and then ${MIN_KEY_BYTES} to ${MAX_KEY_BYTES} bytes in base64. ${MAKE_ONE}`,
  );
}

/** Made anew for each attempt, since receivers refuse an old timestamp. */
function signedHeaders(
  { id, body }: Message,
  keys: readonly Uint8Array[],
  now: number,
): Record<string, string> {
  const timestamp = String(Math.floor(now / 1000));
  const content = utf8ToBytes(`${id}.${timestamp}.${body}`);
  return {
    "webhook-id": id,
    "webhook-timestamp": timestamp,
    "webhook-signature": keys.map((key) => `v1,${base64Encode(hmac(sha256, key, content))}`).join(" "),
  };
}

/** One attempt. The URL's path and query may be secret, and the receiver has no use for our `tracestate`. */
function traceDelivery(
  spec: RunSpec,
  url: URL,
  post: (headers: TraceHeaders | undefined) => Promise<Failure | undefined>,
): Promise<Failure | undefined> {
  const parent = contextFrom(spec.trace);
  const attributes = { "tensorlane.run.id": spec.id, "server.address": url.hostname };
  const span = startSpan("webhook", { kind: SpanKind.CLIENT, attributes }, parent);
  const traceparent = fetchIsInstrumented() ? undefined : headersOf(span)?.traceparent;
  return within(span, parent, "unavailable", async () => {
    const failure = await post(traceparent === undefined ? undefined : { traceparent });
    if (failure !== undefined) markFailed(span, "undelivered");
    return failure;
  });
}
