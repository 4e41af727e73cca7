/** Puts a web handler on a port. */
import { once } from "node:events";
import { createServer } from "node:http";
import { getRequestListener } from "@hono/node-server";
import { invalidInput, TensorlaneError } from "../errors.js";
import { settlesWithin } from "../util/async.js";
import { type Binding, bind } from "./bind.js";

/** Above a load balancer's usual 60 s, so that it never reuses a connection as we close it. */
const KEEP_ALIVE = 75_000;
const IDLE_CHECK_INTERVAL = 50;
/** The URL and headers. Node's 16 KiB would not hold the labels that a run may have. */
const MAX_HEAD_BYTES = 128 * 1024;

export interface Listener {
  readonly url: string;
  /** Takes no more connections. Those that are open still get their replies. */
  stopAccepting(): void;
  /** Gives requests in progress `timeout` milliseconds, then drops them. */
  close(timeout: number): Promise<void>;
}

/** `refuse` answers what cannot be made into a `Request`. */
export async function listenHttp(
  fetch: (request: Request) => Response | Promise<Response>,
  refuse: (error: TensorlaneError) => Response,
  binding: Binding,
): Promise<Listener> {
  const handle = getRequestListener(fetch, {
    // Steps may run in this process, and must see the real Request and Response.
    overrideGlobalObjects: false,
    errorHandler: () => refuse(invalidInput("The URL or Host header is malformed.")),
  });
  const server = createServer(
    { keepAliveTimeout: KEEP_ALIVE, maxHeaderSize: MAX_HEAD_BYTES },
    (request, reply) => void handle(request, reply),
  );
  // Ask for the body only once it is read, so that one that is refused is never sent.
  server.on("checkContinue", (request, reply) => {
    request.once("resume", () => reply.headersSent || reply.writeContinue());
    void handle(request, reply);
  });
  const address = await bind(server, binding);
  let closed: Promise<unknown> | undefined;
  const stopAccepting = (): Promise<unknown> => (closed ??= once(server.close(), "close"));
  return {
    url: `http://${address}`,
    stopAccepting: () => void stopAccepting(),
    async close(timeout) {
      // Node closes only the connections that are idle at the call.
      const reaper = setInterval(() => server.closeIdleConnections(), IDLE_CHECK_INTERVAL);
      await settlesWithin(timeout, stopAccepting());
      clearInterval(reaper);
      server.closeAllConnections();
      await closed;
    },
  };
}
