/** Authentication by API key or run token. With no key, requests from other sites' pages are rejected. */
import { sign, verify } from "hono/jwt";
import { TensorlaneError } from "../../core/errors.js";
import { bearerOf, foreignOrigin, isKey, spoofableHost } from "../../core/net/access.js";
import { sha256Hex } from "../../core/util/hash.js";
import { checkFormatVersion } from "../../core/util/version.js";
import type { Service } from "./service.js";

const TOKEN_VERSION = 1;
const admittedByToken = new WeakSet<Request>();

export async function checkAccess(request: Request, service: Service): Promise<void> {
  if (service.keys.length === 0) rejectOtherSites(request, service);
  else await authenticate(request, service);
}

/** Whether `checkAccess` admitted the request for a run's token, and not for a key. */
export function cameWithToken(request: Request): boolean {
  return admittedByToken.has(request);
}

/**
 * Signs with the first key, so every gateway that has that key accepts the token. A stream that is open outlives its
 * token. With no key a token is not needed, but a page written for tokens should still work.
 */
export async function issueToken(
  { keys: [key = ""] }: Service,
  runId: string,
  seconds: number,
): Promise<{ token: string; expiresAt: number }> {
  const exp = Math.ceil(Date.now() / 1000 + seconds);
  const claims = { version: TOKEN_VERSION, sub: runId, exp };
  return { token: await sign(claims, secretOf(key), "HS256"), expiresAt: exp * 1000 };
}

async function authenticate(request: Request, { keys, basePath }: Service): Promise<void> {
  const { headers, method, url } = request;
  const bearer = bearerOf(headers);
  if (await isKey(bearer, keys)) return;
  const { pathname, searchParams } = new URL(url);
  const token = searchParams.get("token") ?? bearer;
  if (token === undefined) {
    throw new TensorlaneError("unauthorized", "Send the API key, as: Authorization: Bearer KEY");
  }
  const claims = await Promise.any(keys.map((key) => verify(token, secretOf(key), "HS256"))).catch(() => {
    throw new TensorlaneError("unauthorized", "The key is wrong, or the token is wrong or has expired.");
  });
  checkFormatVersion("token", claims.version, TOKEN_VERSION);
  if (
    method !== "GET" ||
    pathname.replace(/\/$/, "") !== `${basePath}/v1/runs/${String(claims.sub)}/events`
  ) {
    throw new TensorlaneError("forbidden", "A token opens only the events of its own run.");
  }
  admittedByToken.add(request);
}

function secretOf(key: string): string {
  return sha256Hex(`tensorlane run token ${key}`);
}

function rejectOtherSites(request: Request, { allowHosts, cors }: Service): void {
  const hostname = spoofableHost(request, allowHosts);
  if (hostname !== undefined) {
    throw new TensorlaneError(
      "forbidden",
      `With no API key, the gateway does not answer to "${hostname}". Set a key, or add the name to allowHosts (--allow-host).`,
    );
  }
  const origin = foreignOrigin(request);
  if (origin === undefined || cors.includes(origin)) return;
  throw new TensorlaneError(
    "forbidden",
    `With no API key, the gateway refuses pages from ${origin}. Add the origin to cors (--cors).`,
  );
}
