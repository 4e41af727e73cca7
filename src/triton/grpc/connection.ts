import type { ClientHttp2Session, ClientHttp2Stream } from "node:http2";
import { connect as connectTcp, isIP, type Socket } from "node:net";
import { connect as connectTls, type TLSSocket } from "node:tls";
import { Code, ConnectError } from "@connectrpc/connect";
import { Http2SessionManager } from "@connectrpc/connect-node";
import { TensorlaneError } from "../../errors.js";
import { checkedTls } from "../../net/tls.js";
import type { TlsOptions } from "../../net/tls-options.js";
import { onAbort } from "../../util/abort.js";
import type { Endpoint } from "../address.js";
import type { HeaderFields } from "../credentials.js";

const STREAM_WINDOW_BYTES = 16 * 2 ** 20;
const CONNECTION_WINDOW_BYTES = 64 * 2 ** 20;
/** Node counts unsent tensors against this, and its default of 10 MB refuses the third camera frame. */
const MAX_SESSION_MEGABYTES = 4096;
/** Shorter than the time after which load balancers forget a quiet connection without telling either end. */
const IDLE_CONNECTION_MS = 30_000;

/** An HTTP/2 connection, made when it is needed. It never keeps the process alive: that is for whoever waits on it. */
export class Connection {
  readonly origin: string;
  /** Is told of every sign of life from the server. */
  readonly onHeard: () => void;
  /** Is told when the server asks for further calls to go on a new connection. */
  onGoAway: (() => void) | undefined;
  readonly #endpoint: Endpoint;
  readonly #tls: TlsOptions | undefined;
  #current: { readonly sessions: Http2SessionManager; readonly sockets: AbortController } | undefined;
  #socket: Socket | undefined;
  #session: ClientHttp2Session | undefined;

  constructor(endpoint: Endpoint, tls: TlsOptions | undefined, onHeard: () => void) {
    this.origin = endpoint.origin;
    this.onHeard = onHeard;
    this.#endpoint = endpoint;
    this.#tls = tls;
  }

  async request(path: string, fields: HeaderFields): Promise<ClientHttp2Stream> {
    try {
      const stream = await this.#sessions().request("POST", path, fields, {});
      const session = stream.session as ClientHttp2Session;
      session.unref();
      if (session !== this.#session) {
        this.#session = session.once("goaway", () => this.onGoAway?.());
        session.setLocalWindowSize(CONNECTION_WINDOW_BYTES);
      }
      return stream;
    } catch (cause) {
      throw this.#explain(cause);
    }
  }

  /** Fails what is in flight. The next request connects afresh. */
  disconnect(): void {
    // Ending the session would leave its socket waiting to flush, which to a frozen server is for ever.
    this.#current?.sockets.abort();
    this.#current = undefined;
  }

  #explain(cause: unknown): Error {
    const reason = ConnectError.from(cause).rawMessage;
    const misconfigured = (problem: string): Error =>
      new TensorlaneError("invalid_config", `Triton at ${this.#endpoint.address} ${problem}`, { cause });
    if ((this.#socket as TLSSocket | undefined)?.authorizationError) {
      return misconfigured(
        `has a certificate that is not trusted (${reason.trim()}). Give its authority as tls.ca, or its name as tls.servername.`,
      );
    }
    if (cause instanceof TypeError) return misconfigured(`cannot be sent these headers: ${reason}`);
    return new ConnectError(reason, Code.Unavailable, undefined, undefined, cause);
  }

  #sessions(): Http2SessionManager {
    if (!this.#current) {
      const sockets = new AbortController();
      const options = {
        maxSessionMemory: MAX_SESSION_MEGABYTES,
        settings: { initialWindowSize: STREAM_WINDOW_BYTES },
        createConnection: (url: URL) =>
          (this.#socket = dial(url, this.#endpoint.ip, this.#tls, sockets.signal)),
      };
      const idle = { idleConnectionTimeoutMs: IDLE_CONNECTION_MS };
      this.#current = { sessions: new Http2SessionManager(this.origin, idle, options), sockets };
    }
    return this.#current.sessions;
  }
}

/** A socket that `signal` destroys. */
function dial(
  { protocol, hostname, port }: URL,
  ip: string | undefined,
  tls: TlsOptions = {},
  signal: AbortSignal,
): Socket {
  // The session manager redials for a request that was just starting when its connection was dropped.
  signal.throwIfAborted();
  const host = hostname.replace(/^\[|\]$/g, "");
  const secure = protocol === "https:";
  const options = { host: ip ?? host, port: Number(port || (secure ? 443 : 80)) };
  const socket = secure
    ? connectTls({
        ...options,
        ALPNProtocols: ["h2"],
        servername: isIP(host) ? undefined : host,
        ...checkedTls("Triton", () => tls),
      })
    : connectTcp(options);
  // Node's own `signal` option keeps its listener after a failed dial, and an outage has many of those.
  return socket.once(
    "close",
    // A caller who closes on hearing a reply is still inside HTTP/2's read. Destroying the socket there corrupts Node's heap.
    onAbort(signal, () => setImmediate(() => socket.destroy(signal.reason))),
  );
}
