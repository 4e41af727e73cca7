import { type ErrorInfo, hasCode, invalidConfig, TensorlaneError } from "../../core/errors.js";
import { hostnameOf, keysOf } from "../../core/net/access.js";
import { type BodyShare, bodyBudget } from "../../core/net/body-budget.js";
import { after, onAbort } from "../../core/util/async.js";
import { ABOVE_ZERO, checkedDuration } from "../../core/util/duration.js";
import { Lifetime } from "../../core/util/lifetime.js";
import { quoteAll } from "../../core/util/objects.js";
import { keepSecrets } from "../../core/util/secrets.js";
import { type AllowList, checkAllowList, checkAllowUrls } from "../../core/value/allow-list.js";
import { decodeValue, plainJsonOf } from "../../core/value/codec.js";
import { JsonText } from "../../core/value/json.js";
import type { Ending } from "../../engine/events.js";
import type { Uploads } from "../../engine/ports/uploads.js";
import type { RunRecord, RunSpec } from "../../engine/record.js";
import { type Follower, followToEnd, runNotFound } from "../../engine/run/follow.js";
import { Log } from "../../observe/log.js";
import type { Manifest } from "../../plan/manifest.js";
import { errorReporter } from "../../runtime/monitor.js";
import type { RuntimeImpl } from "../../runtime/runtime.js";
import { checkGatewayOptions, type GatewayOptions } from "./options.js";

const DEFAULT_MAX_BODY = 64 * 2 ** 20;
export const CLOSING: ErrorInfo = { code: "unavailable", message: "The gateway is closing." };
const STOPPED_WAITING = new Error("The gateway has stopped waiting.");
/** A smaller result is parsed in a few milliseconds. */
const LARGE_BYTES = 256 * 1024;
/** How `encodeEnding` starts the last event of a run that succeeded. */
const BEFORE_OUTPUT = /^\{"type":"run\.succeeded","time":[\d.]+,"output":/;

/** Follows a run for one request. Its lifetime ends on `unsubscribe`, a time limit, a disconnect or the gateway's close. */
export interface Subscription extends Follower {
  unsubscribe(this: void): void;
}

/** What every route is given: the parsed options, the pipelines and runs that are exposed, and ways to wait for a run. */
export class Service {
  readonly runtime: RuntimeImpl;
  readonly keys: readonly string[];
  readonly cors: readonly string[];
  readonly allowHosts: readonly string[];
  readonly allowUrls: AllowList;
  readonly allowWebhooks: AllowList;
  readonly uploads: Uploads | undefined;
  readonly maxBodyBytes: number;
  readonly maxWait: number;
  /** Empty, or starts with a slash and does not end in one. */
  readonly basePath: string;
  readonly log: Log | undefined;
  readonly onError: (error: Error) => void;
  readonly #pipelines: readonly string[] | undefined;
  readonly #lifetime = new Lifetime();
  /** The ids of the in-process runs that hold a share of the body budget. */
  readonly #runsWithShare = new Set<string>();

  constructor(options: GatewayOptions) {
    checkGatewayOptions(options);
    const {
      runtime,
      uploads,
      logger,
      cors = [],
      allowHosts = [],
      allowUrls = [],
      allowWebhooks = [],
    } = options;
    this.keys = keysOf(options.apiKey);
    if (this.keys.length === 0 && cors.includes("*")) {
      throw invalidConfig(
        'With no API key, "*" in cors would let every site use the gateway. Name the origins.',
      );
    }
    keepSecrets(...this.keys);
    this.runtime = runtime;
    this.cors = cors.map(originOf);
    this.allowHosts = allowHosts.map(hostnameOf);
    this.allowUrls = [...checkAllowUrls(allowUrls), ...(uploads ? [uploads.location] : [])];
    this.allowWebhooks = checkAllowList(allowWebhooks, "allowWebhooks");
    this.uploads = uploads;
    this.maxBodyBytes = options.maxBodyBytes ?? DEFAULT_MAX_BODY;
    this.maxWait = checkedDuration("maxWait", options.maxWait ?? Number.POSITIVE_INFINITY, ABOVE_ZERO);
    this.basePath = options.basePath?.replace(/\/$/, "") ?? "";
    this.log = logger ? new Log(logger) : runtime.monitor.log;
    this.onError = errorReporter(options.onError ?? (this.log ? undefined : console.error), this.log);
    this.#pipelines = options.pipelines;
    bodyBudget.allow(this.maxBodyBytes);
  }

  get closed(): boolean {
    return !this.#lifetime.active;
  }

  /** Returns why no run can be accepted, or `undefined` when ready. It needs no key, so the cause goes only to `onError`. */
  async readinessError(): Promise<ErrorInfo | undefined> {
    if (this.closed) return CLOSING;
    try {
      await this.runtime.connection.ping();
      return undefined;
    } catch (error) {
      this.onError(error as Error);
      return { code: "unavailable", message: "The gateway cannot reach its backend." };
    }
  }

  exposes(pipeline: string): boolean {
    return this.#pipelines?.includes(pipeline) ?? true;
  }

  async manifests(): Promise<Manifest[]> {
    return (await this.runtime.manifests()).filter(({ pipeline }) => this.exposes(pipeline));
  }

  async findManifest(name: string): Promise<Manifest | undefined> {
    return this.exposes(name) ? this.runtime.findManifest(name) : undefined;
  }

  async manifest(name: string): Promise<Manifest> {
    const found = await this.findManifest(name);
    if (found !== undefined) return found;
    const known = (await this.manifests()).map(({ pipeline }) => pipeline);
    const fix = known.length > 0 ? `There are: ${quoteAll(known)}.` : "No worker has published one yet.";
    throw new TensorlaneError("not_found", `There is no pipeline "${name}". ${fix}`);
  }

  async record(runId: string): Promise<RunRecord> {
    const record = await this.runtime.read(runId);
    if (!this.exposes(record.spec.pipeline)) throw runNotFound(runId);
    return record;
  }

  /** `limit` is in milliseconds. The caller must unsubscribe, which clears the timer. */
  subscribe(spec: RunSpec, caller: AbortSignal, limit = Number.POSITIVE_INFINITY): Subscription {
    // Not `branch(caller)`: a disconnect must clear the timer too, and a caller who has already left must end the
    // lifetime only after listeners could be added to it.
    const lifetime = this.#lifetime.branch();
    const unsubscribe = (): void => {
      cancelTimer();
      removeListener?.();
      lifetime.abort(STOPPED_WAITING);
    };
    const cancelTimer = after(caller.aborted ? 0 : Math.min(limit, this.maxWait), unsubscribe);
    const removeListener = caller.aborted ? undefined : onAbort(caller, unsubscribe);
    return { connection: this.runtime.connection, spec, lifetime, decode: decodeForJson, unsubscribe };
  }

  /** Returns `undefined` if the run has not ended in time, and also if Redis is down: the caller still needs the run's id. */
  async awaitEnd(spec: RunSpec, caller: AbortSignal, seconds: number): Promise<Ending | undefined> {
    const subscription = this.subscribe(spec, caller, seconds * 1000);
    try {
      return await followToEnd(subscription);
    } catch (error) {
      if (error === STOPPED_WAITING || hasCode(error, "unavailable")) return undefined;
      throw error;
    } finally {
      subscription.unsubscribe();
    }
  }

  /**
   * Opens one request's share of the body budget, which must be released. A compressed body counts as its inflated
   * size, and each number in a list as 8 more bytes. What an in-process run holds beyond its input is not counted:
   * downloads, its result, and the input that a failed run keeps.
   */
  openShare(caller?: AbortSignal): BodyShare {
    return bodyBudget.open(caller, this.maxWait);
  }

  /** An in-process run keeps its input in memory until it ends. Any other run, or an idempotent repeat, releases at once. */
  releaseShareAfterRun(spec: RunSpec, share: BodyShare): void {
    const { local, connection } = this.runtime;
    if (local === undefined || share.isEmpty || this.#runsWithShare.has(spec.id)) return share.release();
    this.#runsWithShare.add(spec.id);
    const release = (): void => {
      this.#runsWithShare.delete(spec.id);
      share.release();
    };
    followToEnd({ connection, spec, lifetime: this.#lifetime, decode: decodeForJson }).then(release, release);
  }

  close(): void {
    this.#lifetime.abort(STOPPED_WAITING);
  }
}

function originOf(entry: string): string {
  if (entry === "*") return entry;
  const origin = /^([a-z][\w+.-]*:\/\/[^/?#*@]+)\/?$/i.exec(entry)?.[1];
  if (origin === undefined || !URL.canParse(origin)) {
    throw invalidConfig(`"${entry}" is not an origin for cors. Write it as in "https://app.example.com".`);
  }
  const { protocol, host } = new URL(origin);
  return `${protocol}//${host}`;
}

/** As `decodeValue`, for stored events that will only be written as JSON. A large result that is plain JSON is not parsed. */
export function decodeForJson(bytes: Uint8Array): unknown {
  const json = bytes.length > LARGE_BYTES ? plainJsonOf(bytes) : undefined;
  const head = json && BEFORE_OUTPUT.exec(String.fromCharCode(...json.subarray(0, 100)))?.[0];
  if (json === undefined || head === undefined) return decodeValue(bytes);
  return { ...(JSON.parse(`${head}null}`) as object), output: new JsonText(json.subarray(head.length, -1)) };
}
