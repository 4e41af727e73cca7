import { Code, ConnectError } from "@connectrpc/connect";
import { messageOf, TensorlaneError } from "../../errors.js";
import { closedError } from "../../inference/model-server.js";
import { unlessAborted } from "../../util/abort.js";
import { joined } from "../../util/bytes.js";
import type { Endpoint } from "../address.js";
import type { Credentials, HeaderFields } from "../credentials.js";
import { Watchdog } from "../watchdog.js";
import type { WireCall } from "../wire.js";
import type { Body } from "./body/writer.js";
import type { Http, HttpResponse } from "./http.js";

/** The same as over gRPC. */
const MAX_REPLY_BYTES = 2 ** 31 - 1;

export interface RestHost {
  readonly connect: () => Http;
  /** Gives each call a watchdog of its own, where one request may not touch another's timers and signals. */
  readonly isolated?: boolean;
}

type Call = Pick<WireCall, "signal" | "headers">;

export interface Answer extends Omit<HttpResponse, "body"> {
  readonly url: string;
  readonly bytes: Uint8Array;
}

/** Carries requests to one server, with its credentials, and gives up on them if it freezes. */
export class RestLink {
  readonly #endpoint: Endpoint;
  readonly #credentials: Credentials;
  readonly #main: Http;
  readonly #aside: Http;
  readonly #shared: Watchdog | undefined;
  readonly #watchdogs = new Set<Watchdog>();
  /** For the watchdog's questions, which a proxy would otherwise answer itself. */
  #lastCredentials: HeaderFields = {};
  #closed = false;

  constructor(endpoint: Endpoint, credentials: Credentials, { connect, isolated }: RestHost) {
    this.#endpoint = endpoint;
    this.#credentials = credentials;
    this.#main = connect();
    this.#aside = connect();
    this.#shared = isolated ? undefined : this.#newWatchdog();
  }

  /** `path` follows `/v2`. Any status is an answer. */
  async request(path: string, body: Body | undefined, call: Call): Promise<Answer> {
    if (this.#closed) throw closedError();
    const watchdog = this.#shared ?? this.#newWatchdog();
    try {
      // Neither a token function nor the user's own fetch need heed the signal.
      return await watchdog.run(call.signal, (signal) =>
        unlessAborted(signal, () => this.#exchange(path, body, { ...call, signal }, watchdog)),
      );
    } finally {
      if (watchdog !== this.#shared && this.#watchdogs.delete(watchdog)) watchdog.close();
    }
  }

  close(): void {
    this.#closed = true;
    for (const watchdog of this.#watchdogs) watchdog.close();
    this.#watchdogs.clear();
  }

  async #exchange(
    path: string,
    body: Body | undefined,
    { signal, headers: own }: Call & { readonly signal: AbortSignal },
    watchdog: Watchdog,
  ): Promise<Answer> {
    const url = this.#url(path);
    this.#lastCredentials = await this.#credentials.headers();
    signal.throwIfAborted();
    // Left to itself, fetch asks for gzip, which costs Triton more time than it saves.
    const headers = { "accept-encoding": "identity", ...this.#lastCredentials, ...own, ...body?.headers };
    try {
      const response = await this.#main.send({ url, headers, parts: body?.parts, signal });
      return { ...response, url, bytes: await readAll(response, () => watchdog.heard()) };
    } catch (thrown) {
      throw linkFault(thrown);
    }
  }

  #url(path: string): string {
    return `${this.#endpoint.origin}${this.#endpoint.path}/v2${path}`;
  }

  /** An HTTP/1.1 connection carries one request at a time, so both kinds of question go on other ones. */
  #newWatchdog(): Watchdog {
    const questions = new Set<AbortController>();
    const ask = async (): Promise<void> => {
      const question = new AbortController();
      questions.add(question);
      await this.#aside
        .send({ url: this.#url("/health/live"), headers: this.#lastCredentials, signal: question.signal })
        .then((response) => readAll(response))
        .catch(() => {});
      if (questions.delete(question)) watchdog.heard();
    };
    const watchdog = new Watchdog(this.#endpoint.address, {
      askInLine: ask,
      askAside: ask,
      disconnect: () => {
        for (const question of questions) question.abort();
        questions.clear();
        for (const http of [this.#main, this.#aside]) http.disconnect?.();
      },
    });
    this.#watchdogs.add(watchdog);
    return watchdog;
  }
}

async function readAll({ body }: HttpResponse, onProgress?: () => void): Promise<Uint8Array> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  onProgress?.();
  for await (const chunk of body) {
    onProgress?.();
    size += chunk.length;
    if (size > MAX_REPLY_BYTES)
      throw new TensorlaneError("too_large", "Triton's reply is over the limit of 2 GiB.");
    chunks.push(chunk);
  }
  return chunks.length === 1 ? (chunks[0] as Uint8Array) : joined(chunks);
}

function linkFault(thrown: unknown): Error {
  if (thrown instanceof TensorlaneError || thrown instanceof ConnectError) return thrown;
  // Node's fetch says only "fetch failed", and keeps the reason in the cause.
  const reason = messageOf((thrown as Error | undefined)?.cause ?? thrown);
  return new ConnectError(reason, Code.Unavailable, undefined, undefined, thrown);
}
