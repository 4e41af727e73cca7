/** Logs what happens to runs. It omits the message of a run's error, which may quote the input. */

import type { TensorlaneError } from "../core/errors.js";
import type { Observer } from "../engine/ports/observer.js";
import type { RunSpec } from "../engine/record.js";
import { traceIdOf } from "../engine/tracing.js";
import { type Log, type LogLevel, originOf } from "./log.js";

/** An outage affects every run, many times a second. It is logged once in this many milliseconds for each step. */
const OUTAGE_INTERVAL = 10_000;

export function logObserver(log: Log): Observer {
  const outages = new Map<string, number>();
  const write = (level: LogLevel, event: string, spec: RunSpec, message: string, fields: object): void => {
    const run = { runId: spec.id, pipeline: spec.pipeline, traceId: traceIdOf(spec.trace?.traceparent) };
    log.write(level, event, message, { ...run, ...fields });
  };
  return (spec, observation) => {
    switch (observation.type) {
      case "run.ended": {
        const { ending, durationMs } = observation;
        if (ending.status === "failed")
          return write("error", "run.failed", spec, "A run failed.", {
            ...causeOf(ending.error),
            durationMs,
          });
        // A large batch would drown out every other line.
        const level = spec.priority === "batch" ? "debug" : "info";
        const message = ending.status === "succeeded" ? "A run succeeded." : "A run was cancelled.";
        return write(level, `run.${ending.status}`, spec, message, { durationMs });
      }
      case "step.retried": {
        const fields = {
          ...causeOf(observation.error),
          step: observation.step,
          attempt: observation.attempt,
        };
        return write("warn", observation.type, spec, "A step failed, and is tried again.", fields);
      }
      case "job.ended": {
        // A wait or a sleep is a stage of its own name. Its id is left out, since a key may come from the input.
        const { pause, stage: step, index } = observation.job;
        if (pause !== "wait" && pause !== "sleep") return;
        const level = pause === "wait" && spec.priority === "live" ? "info" : "debug";
        const message = pause === "wait" ? "A step waits for an answer." : "A step sleeps.";
        return write(level, "step.waiting", spec, message, { step, index });
      }
      case "job.retried": {
        const fields = { stage: observation.stage, attempt: observation.attempt };
        return write("warn", observation.type, spec, "A stage lost its worker, and runs again.", fields);
      }
      case "outage": {
        const { step, reason = "A service that a step needs is unavailable." } = observation;
        const key = `${spec.pipeline} ${step}`;
        if (Date.now() - (outages.get(key) ?? 0) < OUTAGE_INTERVAL) return;
        outages.set(key, Date.now());
        return write("warn", observation.type, spec, reason, { step, code: "unavailable" });
      }
      case "job.parked":
        return write("debug", observation.type, spec, "A job waits for an outage to pass.", {
          lane: observation.lane,
        });
      default:
    }
  };
}

function causeOf({ code, step, cause }: TensorlaneError): object {
  return { code, step, ...(code === "step_failed" && originOf(cause)) };
}
