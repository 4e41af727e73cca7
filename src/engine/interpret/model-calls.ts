/** Calls models, for `p.infer`, `p.stream` and a step's `ctx.infer`, and records which versions answered. */
import { hasCode, TensorlaneError, toTensorlaneError } from "../../core/errors.js";
import { deferredTensor, writerOf } from "../../core/tensor/deferred.js";
import type { Tensor, Tensors } from "../../core/tensor/tensor.js";
import type { Lifetime } from "../../core/util/lifetime.js";
import { mapValues } from "../../core/util/objects.js";
import { rejectUnknownNames } from "../../core/util/option-names.js";
import { definitionError } from "../../pipeline/checks.js";
import type { InferDetail, StreamDetail } from "../../pipeline/graph.js";
import { isModelDeclaration, type Model } from "../../pipeline/model.js";
import type { ModelCallOptions } from "../../pipeline/options.js";
import { Interruption } from "../errors.js";
import { retryWhileUnavailable } from "../outage.js";
import { checkedInputs, type ModelCall, type ModelReply } from "../ports/inference.js";
import { measureValue } from "../profile-recorder.js";
import { weightsPart } from "../record.js";
import { callTrace } from "../tracing.js";
import { type Attempt, logPartial, reportOutage, waitAsAsked, waitedOut } from "./step.js";

/** The milliseconds for which a batch's step may keep its slot through an outage. */
const BATCH_WAIT = 5000;

export async function infer(
  { model, outputs }: Omit<InferDetail, "kind">,
  args: unknown,
  current: Attempt,
): Promise<Tensors> {
  const reply = await current.scope.task.host.inference.infer({ ...toCall(model, args, current), outputs });
  return accept(model, reply, current);
}

export async function stream(
  { model, map, reduce }: StreamDetail,
  args: unknown,
  current: Attempt,
): Promise<unknown> {
  const parts: unknown[] = [];
  for await (const reply of current.scope.task.host.inference.stream(toCall(model, args, current))) {
    const outputs = accept(model, reply, current);
    const part = map === undefined ? outputs : await map(outputs);
    logPartial(current, part);
    parts.push(part);
  }
  return reduce === undefined ? parts : reduce(parts);
}

/** A step's `ctx.infer`. */
export function inferInStep(
  current: Attempt,
  model: unknown,
  inputs: unknown,
  options?: object,
): Promise<Tensors> {
  const outputs = callInStep(current, model, inputs, options ?? {});
  // A call that the step does not await is cancelled, which must not end the process.
  outputs.catch(() => {});
  return outputs;
}

async function callInStep(
  current: Attempt,
  model: unknown,
  inputs: unknown,
  options: object,
): Promise<Tensors> {
  const { scope, step } = current;
  const { task, index } = scope;
  if (!scope.lifetime.active) throw scope.lifetime.reason ?? stepEnded(step);
  if (!isModelDeclaration(model))
    throw definitionError(
      `Step "${step}" must give infer a model declared with model(name, { inputs, outputs }).`,
    );
  rejectUnknownNames(
    `The infer of step "${step}"`,
    options,
    ["parameters", "sequence"],
    "invalid_definition",
  );

  const calls = (current.calls ??= { lifetime: scope.lifetime.branch(), hasAnswer: false });
  current.entry.cancelCalls = () => calls.lifetime.abort(stepEnded(step));
  const entry = task.recorder.start(`${step}/${model.name}`, "infer", index, undefined, current.entry.early);
  if (entry.listed) ({ bytes: entry.bytesIn, tensors: entry.inputs } = measureValue(inputs));
  try {
    const outputs = await throughOutage(current, calls, (lifetime) =>
      infer({ model }, { ...options, inputs }, { ...current, scope: { ...scope, lifetime }, entry }),
    );
    if (entry.listed) ({ bytes: entry.bytesOut, tensors: entry.outputs } = measureValue(outputs));
    task.hasProgressed = calls.hasAnswer = true;
    task.recorder.end(entry);
    return outputs;
  } catch (thrown) {
    const { code, message } = toTensorlaneError(thrown, "model_failed");
    // The step could catch these: the task's release, and a test's model that has no fake.
    if (thrown instanceof Interruption) task.lifetime.abort(thrown);
    else task.recorder.end(entry, calls.lifetime.active ? code : "cancelled");
    if (task.host.harness !== undefined && code === "invalid_config")
      task.lifetime.abort(new TensorlaneError(code, message, { step }));
    throw thrown;
  }
}

function stepEnded(step: string): TensorlaneError {
  return new TensorlaneError(
    "cancelled",
    `Step "${step}" has ended, and its model calls with it. Await them.`,
  );
}

/** Waits for an outage inside the step, so that its earlier calls are not repeated. */
async function throughOutage(
  { scope, step }: Attempt,
  calls: NonNullable<Attempt["calls"]>,
  call: (lifetime: Lifetime) => Promise<Tensors>,
): Promise<Tensors> {
  const { lifetime } = calls;
  const { task, failFast } = scope;
  const { outageWait } = task.host;
  const parks = !failFast && task.spec.priority === "batch";
  // Parking repeats the step, so the first time a batch waits a little, for the sake of the answers that it has.
  const batchWait = calls.hasAnswer && task.claim.lease.epoch === 1 ? Math.min(outageWait, BATCH_WAIT) : 0;
  let waited = 0;
  try {
    return await retryWhileUnavailable(() => lifetime.run(call), {
      lifetime,
      maxWait: failFast ? 0 : parks ? batchWait || "park" : outageWait,
      onWait: (error) => reportOutage(task, step, error, error.message),
      async waitAsAsked(delay, error) {
        await waitAsAsked({ ...scope, lifetime }, delay, error, waited);
        waited += delay;
      },
    });
  } catch (error) {
    if (!hasCode(error, "unavailable") || !lifetime.active) throw error;
    if (parks) throw new Interruption("outage", error.toJSON().message);
    waitedOut.add(error);
    throw error;
  }
}

function accept(
  { name }: Model,
  { outputs, version, weights, request }: ModelReply,
  { scope, entry }: Attempt,
): Tensors {
  entry.model = { name, version, batchSize: request?.batchSize, waitMs: request?.waitMs };
  scope.task.models.set(`${name}/${version}`, [name, version]);
  if (weights !== undefined && scope.task.spec.priority === "batch") {
    const part = weightsPart(name, version);
    scope.task.models.set(`${part}/${weights}`, [part, weights]);
  }
  return outputs;
}

function toCall(model: Model, args: unknown, { scope, step, entry }: Attempt): ModelCall {
  const { inputs, parameters, sequence } = args as ModelCallOptions & { inputs: unknown };
  return {
    model,
    inputs: mapValues(checkedInputs(model, inputs, `Step "${step}"`), keepDeferred),
    parameters,
    sequence,
    signal: scope.lifetime.signal,
    priority: scope.task.spec.priority,
    trace: callTrace(scope, entry),
  };
}

/** A server in this process reads `data`. The run's own tensor must stay unwritten, or each later reader would copy it. */
function keepDeferred(tensor: Tensor): Tensor {
  const write = writerOf(tensor);
  return write === undefined ? tensor : deferredTensor(tensor.shape, write);
}
