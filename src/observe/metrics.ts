/** Prometheus metrics. Only this file imports prom-client, so import it only where metrics are wanted. */

import { createServer } from "node:http";
import { Counter, collectDefaultMetrics, exponentialBuckets, Histogram, Registry } from "prom-client";
import { TensorlaneError } from "../core/errors.js";
import { bind } from "../core/net/bind.js";
import type { Inference, ModelCall } from "../engine/ports/inference.js";
import type { Observation } from "../engine/ports/observer.js";
import type { RunSpec } from "../engine/record.js";
import { NODE_KINDS } from "../pipeline/graph.js";
import { METRICS_TYPE, type Metrics } from "./metrics-port.js";

/**
 * Creates Prometheus metrics, to pass as `metrics` to `createWorker` or `createRuntime`. One serves a whole process.
 * It has its own registry, and leaves prom-client's global one alone.
 *
 * @example
 * const metrics = createMetrics();
 * const worker = createWorker({ pipelines: [shout], backend: redis(url), metrics });
 * await serveMetrics(metrics, { port: 9464 });
 */
export function createMetrics(): Metrics {
  return metricsOn(new Instruments());
}

export function metricsOn(to: Instruments): Metrics {
  return {
    text: () => to.registry.metrics(),
    observe: (spec, observation) => record(to, spec, observation),
    answered: ({ method, route, status, durationMs }) =>
      to.requests.observe({ method, route, status }, durationMs / 1000),
    answeredGrpc: ({ method, status, durationMs }) =>
      to.grpcRequests.observe({ method, status }, durationMs / 1000),
    timeCalls: (inference) => timeCalls(to, inference),
  };
}

function record(to: Instruments, { pipeline, priority }: RunSpec, observation: Observation): void {
  switch (observation.type) {
    case "step.ended": {
      // Not the error's code, which a step can make up.
      const { step, kind, error, durationMs } = observation.step;
      const outcome = error === undefined ? "done" : error === "cancelled" ? error : "failed";
      return (NODE_KINDS[kind] === "pause" ? to.pauses : to.steps).observe(
        { pipeline, step, outcome },
        durationMs / 1000,
      );
    }
    case "job.ended": {
      const { stage, lane, readyAt, startedAt, durationMs } = observation.job;
      to.waits.observe({ pipeline, lane, priority }, (startedAt - readyAt) / 1000);
      return to.jobs.observe({ pipeline, stage, outcome: observation.outcome }, durationMs / 1000);
    }
    case "step.retried":
      return to.stepRetries.inc({ pipeline, step: observation.step });
    case "job.retried":
      return to.jobRetries.inc({ pipeline, stage: observation.stage });
    case "job.parked":
      return to.parked.inc({ pipeline, lane: observation.lane });
    default:
  }
}

/**
 * Times model calls. A step's duration would include every try and the waits between them, and resources call models
 * too.
 */
function timeCalls(to: Instruments, inference: Inference): Inference {
  const failed = ({ model, signal }: ModelCall, error: unknown): unknown => {
    const timedOut = error instanceof TensorlaneError && error.code === "deadline_exceeded";
    const code = error instanceof TensorlaneError ? error.code : "internal";
    to.callErrors.inc({ model: model.name, code: signal.aborted && !timedOut ? "cancelled" : code });
    return error;
  };
  return {
    ...inference,
    async infer(call) {
      const labels = { model: call.model.name };
      const end = to.calls.startTimer(labels);
      try {
        const reply = await inference.infer(call);
        end();
        if (reply.request) to.batches.observe(labels, reply.request.batchSize);
        return reply;
      } catch (error) {
        throw failed(call, error);
      }
    },
    async *stream(call) {
      const end = to.calls.startTimer({ model: call.model.name });
      try {
        yield* inference.stream(call);
        end();
      } catch (error) {
        throw failed(call, error);
      }
    },
  };
}

const SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120];
/** A job of batch priority can wait for hours. */
const WAITS = [0.005, 0.025, 0.1, 0.5, 1, 5, 15, 60, 300, 1800, 7200, 86_400];
const PAUSES = [1, 10, 60, 300, 1800, 7200, 28_800, 86_400, 259_200, 604_800];
/** Gauges that are named like counters, which promtool refuses. Each is the sum of another. */
const MISNAMED = ["handles", "requests", "resources"].map((kind) => `nodejs_active_${kind}_total`);

/** Every label's values come from the pipelines' code or from a fixed list, so no caller can add a series. */
export class Instruments {
  /** A separate registry, which cannot clash with an application's own use of prom-client. */
  readonly registry = new Registry();

  readonly jobs = this.#histogram("job_duration_seconds", "Time in a job.", ["pipeline", "stage", "outcome"]);
  /** It includes the time that a job lost to parking and crashes. */
  readonly waits = this.#histogram(
    "queue_wait_seconds",
    "Time from when a job was ready until a worker began it.",
    ["pipeline", "lane", "priority"],
    WAITS,
  );
  readonly steps = this.#histogram("step_duration_seconds", "Time in a step, with its retries.", [
    "pipeline",
    "step",
    "outcome",
  ]);
  /** Apart from other steps, whose latency days of waiting would drown. */
  readonly pauses = this.#histogram(
    "pause_duration_seconds",
    "Time in a wait or a sleep.",
    ["pipeline", "step", "outcome"],
    PAUSES,
  );
  readonly stepRetries = this.#counter("step_retries_total", "Repeats of a step that failed.", [
    "pipeline",
    "step",
  ]);
  readonly jobRetries = this.#counter("job_retries_total", "Repeats of a job that lost its worker.", [
    "pipeline",
    "stage",
  ]);
  readonly parked = this.#counter("jobs_parked_total", "Times that an outage put a job aside.", [
    "pipeline",
    "lane",
  ]);
  readonly calls = this.#histogram("model_call_duration_seconds", "Time in a model call that succeeded.", [
    "model",
  ]);
  /** A merged request is counted once for each call in it. */
  readonly batches = this.#histogram(
    "model_batch_size",
    "Rows in the request that carried a model call.",
    ["model"],
    exponentialBuckets(1, 2, 9),
  );
  readonly callErrors = this.#counter("model_errors_total", "Model calls that failed.", ["model", "code"]);
  readonly requests = this.#histogram("http_request_duration_seconds", "Time until the headers of a reply.", [
    "method",
    "route",
    "status",
  ]);
  readonly grpcRequests = this.#histogram("grpc_request_duration_seconds", "Time until the last reply.", [
    "method",
    "status",
  ]);

  constructor() {
    collectDefaultMetrics({ register: this.registry });
    for (const name of MISNAMED) this.registry.removeSingleMetric(name);
  }

  #counter<Label extends string>(name: string, help: string, labelNames: Label[]): Counter<Label> {
    return new Counter({ name: `tensorlane_${name}`, help, labelNames, registers: [this.registry] });
  }

  #histogram<Label extends string>(
    name: string,
    help: string,
    labelNames: Label[],
    buckets = SECONDS,
  ): Histogram<Label> {
    return new Histogram({
      name: `tensorlane_${name}`,
      help,
      labelNames,
      buckets,
      registers: [this.registry],
    });
  }
}

/**
 * Serves `GET /metrics`, with no authentication, on loopback unless `host` is given. Port 0 picks a free port.
 * Resolves with the endpoint's `url`, and a `close` function.
 */
export async function serveMetrics(
  { text }: Pick<Metrics, "text">,
  { port, host }: { readonly port: number; readonly host?: string },
): Promise<{ readonly url: string; close(): void }> {
  const server = createServer(({ url }, reply) => {
    if (url?.split("?")[0] !== "/metrics") return void reply.writeHead(404).end("See /metrics.\n");
    text().then(
      (body) => reply.writeHead(200, { "content-type": METRICS_TYPE }).end(body),
      () => reply.writeHead(500).end("The metrics could not be collected.\n"),
    );
  });
  // Node takes an empty host for every interface.
  const binding = { host: host || "127.0.0.1", port, flag: "--metrics-port", hostFlag: "--metrics-host" };
  return {
    url: `http://${await bind(server, binding)}/metrics`,
    close: () => server.close().closeAllConnections(),
  };
}
