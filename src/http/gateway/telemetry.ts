/** Middleware that traces, counts and logs requests. */
import { context, type Span, SpanKind, TraceFlags, trace } from "@opentelemetry/api";
import type { Context, MiddlewareHandler } from "hono";
import { matchedRoutes } from "hono/route";
import { isRunId } from "../../engine/run/submit.js";
import { endSpan, markFailed, startSpan, traceIdOf } from "../../engine/tracing.js";
import { callerContext } from "../../models/server/tracing.js";
import type { Service } from "./service.js";

/** Health checks, scrapes and the dashboard's files get no spans: they would outnumber the rest. */
const TRACED_ROUTE = /^\/(v1\/|v2(?!\/health\/))/;

const METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/** These are polled every few seconds, so they are logged at debug level. */
const PROBE = /^\/(healthz|readyz|metrics|v2\/health\/.*)$/;

/**
 * Makes a server span for each API request, by OpenTelemetry's conventions, unless the host already has one. Its parent
 * comes from the SDK's propagators, or else from `traceparent`. An event stream's span ends with its headers.
 * With no SDK, a run still stores the incoming trace.
 */
export function traceRequests(basePath: string): MiddlewareHandler {
  return async (c, next) => {
    const route = routeOf(c) ?? "";
    if (!TRACED_ROUTE.test(route.slice(basePath.length)) || isHostSpan(trace.getActiveSpan())) return next();
    const { method, path, url, raw } = c.req;
    // The query is left out: it has labels, inputs and tokens.
    const attributes = {
      "http.request.method": method,
      "http.route": route,
      "url.path": path,
      "url.scheme": url.slice(0, url.indexOf(":")),
    };
    const parent = callerContext(raw.headers);
    const span = startSpan(`${method} ${route}`, { kind: SpanKind.SERVER, attributes }, parent);
    try {
      await context.with(trace.setSpan(parent, span), next);
      span.setAttribute("http.response.status_code", c.res.status);
      if (c.res.status >= 500) markFailed(span, String(c.res.status));
    } finally {
      endSpan(span);
    }
  };
}

/** The pattern that matched, without a parameter's regular expression. */
function routeOf(c: Context): string | undefined {
  return matchedRoutes(c)
    .find(({ method }) => method !== "ALL")
    ?.path.replace(/\{.*\}$/, "");
}

/** Whether the host is tracing this request. A server also inherits the ended span of the code that started it. */
function isHostSpan(span: Span | undefined): boolean {
  if (span === undefined) return false;
  const { isRemote, traceFlags } = span.spanContext();
  return span.isRecording() || !(isRemote || traceFlags & TraceFlags.SAMPLED);
}

/** Labels requests by route pattern, or `unmatched`, and never by a path, query or header, which callers control. */
export function observeRequests({ log, runtime, basePath }: Service): MiddlewareHandler {
  return async (c, next) => {
    const began = performance.now();
    await next();
    const { status, headers } = c.res;
    const pattern = routeOf(c);
    const answer = {
      method: METHODS.includes(c.req.method) ? c.req.method : "other",
      route: pattern === undefined ? "unmatched" : pattern.slice(basePath.length) || "/",
      status,
      durationMs: Math.round((performance.now() - began) * 100) / 100,
    };
    runtime.monitor.metrics?.answered(answer);
    if (log === undefined) return;
    const runId = /\/v1\/runs\/([^/]+)/.exec(headers.get("location") ?? c.req.path)?.[1];
    const level = status >= 500 ? "warn" : status < 400 && PROBE.test(answer.route) ? "debug" : "info";
    log.write(level, "http.request", "A request was answered.", {
      ...answer,
      runId: runId !== undefined && isRunId(runId) ? runId : undefined,
      traceId: traceIdOf(c.req.header("traceparent")),
    });
  };
}
