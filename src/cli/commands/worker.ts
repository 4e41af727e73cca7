/** `tensorlane worker`: one worker or, with `--processes`, a supervisor that runs this command in each child. */
import { invalidConfig } from "../../core/errors.js";
import type { Log } from "../../observe/log.js";
import type { Metrics } from "../../observe/metrics-port.js";
import { plan } from "../../plan/plan.js";
import { DEFAULT_DRAIN } from "../../runtime/options.js";
import { createWorker } from "../../runtime/worker.js";
import { interruptSignal, untilAborted } from "../exit.js";
import { findPipelines } from "../find-pipeline.js";
import { type LogFlags, logsJson, openLog } from "../log.js";
import { backendOf, expectingGallery, listInEnvironment, readSettings, workOptionsOf } from "../settings.js";
import { joinSupervisor, type Supervisor } from "../supervisor/supervised.js";
import { type Children, supervise } from "../supervisor/supervisor.js";

interface WorkerFlags extends LogFlags {
  readonly lane?: readonly string[];
  readonly processes?: number | "auto";
  /** Milliseconds. */
  readonly drain?: number;
  readonly hangLimit?: number;
  readonly metricsPort?: number;
  readonly metricsHost?: string;
}

export async function worker(names: readonly string[], flags: WorkerFlags): Promise<void> {
  const { log } = openLog(flags);
  const drain = flags.drain ?? DEFAULT_DRAIN;
  if (flags.hangLimit !== undefined && flags.processes === undefined)
    throw invalidConfig("--hang-limit needs --processes.");
  if (flags.metricsHost !== undefined && flags.metricsPort === undefined)
    throw invalidConfig("--metrics-host needs --metrics-port.");
  const supervisor = joinSupervisor(flags.hangLimit ?? 120_000, logsJson(flags));
  if (flags.processes === undefined || supervisor) return consume(names, flags, drain, supervisor);
  const children: Children = new Map();
  if (flags.metricsPort !== undefined) {
    const { gatherMetrics } = await import("../supervisor/metrics.js");
    await expose({ text: () => gatherMetrics(children) }, flags.metricsPort, flags.metricsHost, log);
  }
  process.exitCode = await supervise(flags.processes, drain, { stop: interruptSignal(), log, children });
}

async function metricsOf(flags: WorkerFlags, supervised: boolean, log: Log): Promise<Metrics | undefined> {
  if (flags.metricsPort === undefined) return undefined;
  if (supervised) return (await import("../supervisor/metrics.js")).metricsForSupervisor();
  const metrics = (await import("../../observe/metrics.js")).createMetrics();
  await expose(metrics, flags.metricsPort, flags.metricsHost, log);
  return metrics;
}

/** The port stays open until the process exits, so that a drain is seen too. */
async function expose(
  metrics: Pick<Metrics, "text">,
  port: number,
  host: string | undefined,
  log: Log,
): Promise<void> {
  const { serveMetrics } = await import("../../observe/metrics.js");
  const { url } = await serveMetrics(metrics, { port, host });
  log.write("info", "metrics.started", `Metrics are at ${url}`);
}

async function consume(
  names: readonly string[],
  flags: WorkerFlags,
  drain: number,
  supervisor: Supervisor | undefined,
): Promise<void> {
  const settings = expectingGallery(await readSettings(flags));
  const { log, logger } = openLog(flags, settings);
  const named = names.length > 0 ? names : listInEnvironment("TENSORLANE_PIPELINES");
  const pipelines = named ? await findPipelines(named, settings) : (settings.pipelines ?? []);
  if (pipelines.length === 0)
    throw invalidConfig("Name the pipelines to serve, as in: tensorlane worker faces");
  const backend = await backendOf(settings, flags);
  if (!backend)
    throw invalidConfig("A worker takes its jobs from Redis. Give --redis, or set TENSORLANE_REDIS.");

  const metrics = await metricsOf(flags, supervisor !== undefined, log);
  const stop = supervisor?.stop ?? interruptSignal();
  const lanes = flags.lane ?? listInEnvironment("TENSORLANE_LANES") ?? settings.lanes;
  const consumer = createWorker({
    ...workOptionsOf({ ...settings, logger }),
    pipelines,
    backend,
    lanes,
    build: settings.build,
    metrics,
  });
  await Promise.race([consumer.ready(), untilAborted(stop)]);
  if (!stop.aborted) {
    supervisor?.reportReady();
    const served = pipelines.map((pipeline) => `${pipeline.name} (plan ${plan(pipeline).fingerprint})`);
    const where = `${lanes ? `, on lane ${lanes.join(", ")}` : ""}${supervisor ? `, in process ${process.pid}` : ""}`;
    log.write("info", "worker.ready", `The worker is ready: ${served.join(", ")}${where}`);
  }
  await untilAborted(stop);
  if (!supervisor)
    log.write("info", "worker.stopping", "Finishing the active jobs. Interrupt again to stop at once.");
  await consumer.close({ timeout: supervisor?.isGone() ? 0 : drain });
}
