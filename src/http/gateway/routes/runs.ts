/** The routes under `/v1/runs`. */
import type { Context } from "hono";
import { traceHeadersIn } from "../../../core/util/trace-headers.js";
import { decodeEnding, resultOf } from "../../../engine/events.js";
import { hasEnded, type RunRecord } from "../../../engine/record.js";
import { runNotFound } from "../../../engine/run/follow.js";
import { describeRun, type RunInfo, StrandedCheck, scanRuns } from "../../../engine/run/info.js";
import { retryRun } from "../../../engine/run/retry.js";
import { cameWithToken, issueToken } from "../access.js";
import { labelsOf, QUERIES, readHeader, readQuery, seq } from "../parameters.js";
import { eventStream, redactRun, runResponse } from "../responses.js";
import { decodeForJson, type Service } from "../service.js";
import { ScanBudget } from "./scan-budget.js";
import { acceptedResponse } from "./submit.js";
import { firstWaits } from "./waits.js";

export async function getRun(c: Context, service: Service): Promise<Response> {
  const { wait, waits } = readQuery(c, QUERIES.run);
  const record = await recordInPath(c, service);
  if (!wait || hasEnded(record.status)) return recordResponse(service, record, waits);
  await service.awaitEnd(record.spec, c.req.raw.signal, wait);
  return recordResponse(service, await recordInPath(c, service), waits);
}

export async function getEvents(c: Context, service: Service): Promise<Response> {
  const query = readQuery(c, QUERIES.events);
  // An EventSource repeats its first URL, so the header is more recent.
  const after = c.req.header("last-event-id")
    ? (readHeader(c, "Last-Event-ID", seq) as number)
    : (query.after ?? 0);
  const { spec, status } = await recordInPath(c, service);
  if (after > 0 && hasEnded(status)) {
    const rest = await service.runtime.connection.runs.readLog(spec.id, after);
    if (rest?.entries.length === 0) return c.body(null, 204);
  }
  return eventStream(service, spec, { after, signal: c.req.raw.signal, forToken: cameWithToken(c.req.raw) });
}

export async function getProfile(c: Context, service: Service): Promise<Response> {
  return c.json(await service.runtime.handleFor((await recordInPath(c, service)).spec).profile());
}

export async function cancelRun(c: Context, service: Service): Promise<Response> {
  await service.runtime.handleFor((await recordInPath(c, service)).spec).cancel();
  return recordResponse(service, await recordInPath(c, service));
}

export async function createRetry(c: Context, service: Service): Promise<Response> {
  const { id, pipeline } = (await recordInPath(c, service)).spec;
  const retried = await retryRun(
    service.runtime.connection,
    id,
    await service.manifest(pipeline),
    traceHeadersIn(c.req.raw.headers),
  );
  return acceptedResponse(service, retried, true);
}

export async function deleteRun(c: Context, service: Service): Promise<Response> {
  await service.runtime.handleFor((await recordInPath(c, service)).spec).delete();
  return c.body(null, 204);
}

export async function createToken(c: Context, service: Service): Promise<Response> {
  const { ttl = 600 } = readQuery(c, QUERIES.token);
  return c.json(await issueToken(service, (await recordInPath(c, service)).spec.id, ttl));
}

export async function listRuns(c: Context, service: Service): Promise<Response> {
  const { label, limit = 50, cursor, ...filter } = readQuery(c, QUERIES.runs);
  const [createdAt, id] = cursor?.split(".") ?? [];
  const after = id === undefined ? undefined : { id, createdAt: Number(createdAt) };
  const scan = scanRuns(service.runtime.connection, { ...filter, labels: labelsOf(label) }, after);
  const runs: RunInfo[] = [];
  const budget = new ScanBudget();
  let last = cursor;
  for await (const { position, record, passed, match } of scan) {
    const isFull = runs.length === limit && record !== undefined;
    if (isFull || budget.isSpent) return c.json({ runs: runs.map(redactRun), next: last });
    budget.spend(record === undefined ? 0 : 1, passed);
    if (match !== undefined && service.exposes(match.pipeline)) runs.push(match);
    last = `${position.createdAt}.${position.id}`;
  }
  return c.json({ runs: runs.map(redactRun) });
}

function recordInPath(c: Context, service: Service): Promise<RunRecord> {
  return service.record(c.req.param("id") as string);
}

async function recordResponse(service: Service, record: RunRecord, withWaits = true): Promise<Response> {
  const { connection } = service.runtime;
  const info = {
    ...(await describeRun(record, new StrandedCheck(connection))),
    waits: withWaits ? await firstWaits(service, record) : undefined,
  };
  if (record.status !== "succeeded") return runResponse(info);
  const last = (await connection.runs.readEnd(info.id))?.last;
  if (last === undefined) throw runNotFound(info.id);
  return runResponse({ ...info, output: resultOf(decodeEnding(last, decodeForJson)) });
}
