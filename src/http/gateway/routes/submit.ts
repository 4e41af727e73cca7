/** The routes that read a body: submitting a run, and presigning an upload. */
import type { Context } from "hono";
import type * as z from "zod";
import { invalidInput, TensorlaneError } from "../../../core/errors.js";
import { isPlainObject } from "../../../core/util/objects.js";
import { traceHeadersIn } from "../../../core/util/trace-headers.js";
import { checkAllowed } from "../../../core/value/allow-list.js";
import { outcomeOf } from "../../../engine/events.js";
import type { RunSpec } from "../../../engine/record.js";
import type { SubmitOptions } from "../../../engine/run/submit.js";
import { isCount } from "../../../pipeline/checks.js";
import { SchemaCursor } from "../../../plan/input-schema.js";
import { asJson, asText, inputHeading, parseBinaryParts, readBytes, readInput } from "../input.js";
import { idempotencyKey, labelsOf, QUERIES, readHeader, readQuery, seq } from "../parameters.js";
import { eventStream, runResponse } from "../responses.js";
import type { Service } from "../service.js";

export async function submitRun(c: Context, service: Service): Promise<Response> {
  const query = readQuery(c, QUERIES.submit);
  if (typeof query.deadline === "string") await service.runtime.connection.clock.sync();
  const options = submitOptions(c, query, service);
  const after = readHeader(c, "Last-Event-ID", seq) ?? 0;
  const manifest = await service.manifest(c.req.param("name") as string);
  const root = SchemaCursor.of(manifest.input);
  const share = service.openShare(c.req.raw.signal);
  // No variable holds the body or the input, so that each is freed as soon as the next form of it is made.
  const spec = await readBytes(c, service.maxBodyBytes, share)
    .then((body) => readInput({ ...query, body, contentType: c.req.header("content-type") ?? "" }, root))
    .then((given) => parseBinaryParts(given, root, inputHeading(manifest.pipeline), service.allowUrls))
    .then((input) => service.runtime.start(() => manifest, input, options))
    .catch((error: unknown) => {
      share.release();
      throw error;
    });
  service.releaseShareAfterRun(spec, share);
  return respondToSubmit(c, service, spec, { after, wait: query.wait });
}

/** Responds with the run's events, its result if it ends within `wait`, or else a 202. */
async function respondToSubmit(
  c: Context,
  service: Service,
  spec: RunSpec,
  { after, wait }: { after: number; wait: number | undefined },
): Promise<Response> {
  const { signal } = c.req.raw;
  if (c.req.header("accept")?.includes("text/event-stream")) {
    return withLocation(eventStream(service, spec, { after, signal }), service, spec);
  }
  const ending = wait ? await service.awaitEnd(spec, signal, wait) : undefined;
  if (ending !== undefined)
    return withLocation(runResponse({ id: spec.id, ...outcomeOf(ending) }), service, spec);
  return acceptedResponse(service, spec, Boolean(wait) || spec.inputDigest !== undefined);
}

/** The 202 response. `mayHaveBegun` is for a run that was waited for, or may be an idempotent repeat. */
export async function acceptedResponse(
  service: Service,
  spec: RunSpec,
  mayHaveBegun: boolean,
): Promise<Response> {
  // The run exists, so its id must reach the caller whatever happens now.
  const record = mayHaveBegun ? await service.record(spec.id).catch(() => undefined) : undefined;
  const run = { id: spec.id, status: record?.status ?? "queued", openWaits: record?.waits || undefined };
  return withLocation(runResponse(run, 202), service, spec);
}

function withLocation(response: Response, { basePath }: Service, { id }: RunSpec): Response {
  response.headers.set("location", `${basePath}/v1/runs/${id}`);
  return response;
}

function submitOptions(c: Context, query: z.output<typeof QUERIES.submit>, service: Service): SubmitOptions {
  const { priority, deadline, label, webhook, fuse } = query;
  if (webhook !== undefined) {
    const message = "The gateway's allowWebhooks (--allow-webhook) does not have this URL";
    checkAllowed(service.allowWebhooks, new URL(webhook), message);
  }
  if (typeof deadline === "string" && !(Date.parse(deadline) > service.runtime.connection.clock.now())) {
    throw invalidInput("The deadline has passed.");
  }
  return {
    priority,
    deadline: typeof deadline === "string" ? new Date(deadline) : deadline && deadline * 1000,
    labels: labelsOf(label),
    idempotencyKey: readHeader(c, "Idempotency-Key", idempotencyKey),
    webhook,
    fuse,
    trace: traceHeadersIn(c.req.raw.headers),
    onlyUrls: service.allowUrls,
  };
}

export async function createUpload(c: Context, service: Service): Promise<Response> {
  if (service.uploads === undefined) {
    throw new TensorlaneError("not_found", "This gateway takes no uploads. Give it uploads (--uploads).");
  }
  const share = service.openShare(c.req.raw.signal);
  const size = await readBytes(c, service.maxBodyBytes, share).then(sizeIn).finally(share.release);
  if (typeof size !== "number" || !isCount(size))
    throw invalidInput('Send the size of the file, as: {"size": BYTES}');
  return c.json(await service.uploads.create(size), 201);
}

function sizeIn(bytes: Uint8Array): unknown {
  const body = asJson(asText(bytes) ?? "", "The body");
  return isPlainObject(body) ? body.size : undefined;
}
