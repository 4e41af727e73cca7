/** Every label's values come from the pipelines' code or from a fixed list, so no caller can add a series. */
import { Counter, collectDefaultMetrics, exponentialBuckets, Histogram, Registry } from "prom-client";

const SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120];
/** A batch job can wait for hours. */
const WAITS = [0.005, 0.025, 0.1, 0.5, 1, 5, 15, 60, 300, 1800, 7200, 86_400];
/** Gauges that are named like counters, which promtool refuses. Each is the sum of another. */
const MISNAMED = ["handles", "requests", "resources"].map((kind) => `nodejs_active_${kind}_total`);

export class Instruments {
  /** Our own, so that an application's use of prom-client never meets it. */
  readonly registry = new Registry();

  readonly jobs = this.#histogram("job_duration_seconds", "Time in a job.", ["pipeline", "stage", "outcome"]);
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
