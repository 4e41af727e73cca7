/** The JSON Schemas of the OpenAPI document: the shared components, and each pipeline's own as written over HTTP. */
import { isPlainObject } from "../../core/util/objects.js";
import type { RunEvent } from "../../engine/events.js";
import { RUN_STATUSES } from "../../engine/record.js";
import { NODE_KINDS } from "../../pipeline/graph.js";
import { SCHEMA_KIND } from "../../pipeline/schemas.js";
import { type JsonSchema, SchemaCursor } from "../../plan/input-schema.js";

export const ref = (name: string): JsonSchema => ({ $ref: `#/components/schemas/${name}` });
const listOf = (items: JsonSchema): JsonSchema => ({ type: "array", items });

export function object(
  required: Record<string, JsonSchema>,
  optional: Record<string, JsonSchema> = {},
): JsonSchema {
  return { type: "object", properties: { ...required, ...optional }, required: Object.keys(required) };
}

const text: JsonSchema = { type: "string" };
const count: JsonSchema = { type: "integer" };
const flag: JsonSchema = { type: "boolean" };
const time: JsonSchema = { type: "integer", description: "Milliseconds since 1970" };
const described = (schema: JsonSchema, description: string): JsonSchema => ({ ...schema, description });
const mapOf = (values: JsonSchema): JsonSchema => ({ type: "object", additionalProperties: values });
const tensors = mapOf(object({ datatype: text, shape: listOf(count) }));

const encoding: JsonSchema = { type: "string", description: "Of a text file, such as windows-1252" };

export const RUN_ID: JsonSchema = { type: "string", format: "uuid" };

const kind: JsonSchema = { type: "string", enum: Object.keys(NODE_KINDS) };
const index = described(listOf(count), "The position in each enclosing map and loop, outermost first");
const openWaits = described(count, "How many of its waits are open, if any are");
const WAIT = {
  id: described(text, "Its key, or a digest of its step, index and `shown`"),
  step: text,
  index,
  shown: { description: "What the pipeline gave it to show" },
  since: time,
  until: time,
  schema: described({ type: "object" }, "The JSON Schema of its answer"),
};

/** A record, so that a new type of event does not compile until it is here. */
const EVENT_TYPES: Readonly<Record<RunEvent["type"], string>> = {
  "run.started": "A worker has begun the run",
  "run.restarted": "The run has moved, and starts again",
  "run.waiting": "A model or a resource is unavailable",
  "step.started": "A step has begun",
  "step.skipped": "A step is not needed",
  "step.waiting": "A wait has opened, or a sleep has begun",
  "step.partial": "A step has emitted a value",
  "step.completed": "A step has ended",
  "step.failed": "A step has failed",
  "step.retried": "A step starts again",
  "stage.retried": "A stage starts again",
  "log.truncated": "Later events have no value",
  "run.succeeded": "The last event, with the output",
  "run.failed": "The last event, with the error",
  "run.cancelled": "The last event, with the error",
};

export const COMPONENTS: Readonly<Record<string, JsonSchema>> = {
  Blob: {
    anyOf: [
      object({ base64: { type: "string", contentEncoding: "base64" } }, { encoding }),
      object(
        { url: { type: "string", format: "uri", description: "Only where the operator allows" } },
        { encoding },
      ),
    ],
  },
  Error: object({ code: text, message: text }, { step: text }),
  Failure: object({ error: ref("Error") }),
  Health: object({ status: { const: "ok" } }),
  Status: { type: "string", enum: [...RUN_STATUSES] },
  Accepted: object({ id: RUN_ID, status: ref("Status") }, { openWaits }),
  Run: object(
    {
      id: RUN_ID,
      pipeline: text,
      fingerprint: text,
      status: ref("Status"),
      priority: { type: "string", enum: ["live", "batch"] },
      labels: mapOf(text),
      createdAt: time,
      deadline: time,
      models: listOf(object({ name: text, version: text })),
      stranded: flag,
    },
    {
      startedAt: time,
      endedAt: time,
      retryOf: RUN_ID,
      build: text,
      waitingFor: text,
      openWaits,
      waits: described(
        listOf(ref("Wait")),
        "Its open waits, up to 4 MiB of them. A list of runs leaves them out",
      ),
      webhook: { type: "object" },
      output: {},
      error: ref("Error"),
    },
  ),
  Runs: object({ runs: listOf(ref("Run")) }, { next: text }),
  Wait: object(WAIT),
  OpenWait: object({ runId: RUN_ID, pipeline: text, labels: mapOf(text), ...WAIT }),
  Waits: object({ waits: listOf(ref("OpenWait")) }, { next: text }),
  Event: object(
    {
      seq: count,
      runId: RUN_ID,
      time,
      type: {
        oneOf: Object.entries(EVENT_TYPES).map(([type, description]) => ({ const: type, description })),
      },
    },
    {
      step: text,
      stage: text,
      attempt: count,
      index,
      value: {},
      durationMs: { type: "number" },
      until: described(time, "When a sleep ends, or a wait times out"),
      wait: described(text, "The id of the wait that has opened. A run's token is not shown it"),
      reason: text,
      error: ref("Error"),
      output: {},
    },
  ),
  Profile: object(
    {
      runId: RUN_ID,
      pipeline: text,
      fingerprint: text,
      status: ref("Status"),
      createdAt: time,
      jobs: listOf({ type: "object" }),
      criticalPath: listOf({ type: "object" }),
    },
    { endedAt: time, nodes: listOf({ type: "object" }) },
  ),
  Token: object({ token: text, expiresAt: time }),
  UploadRequest: object({ size: { type: "integer", minimum: 1 } }),
  Upload: object({
    url: text,
    upload: object({ method: text, url: text, headers: mapOf(text) }),
    expiresAt: time,
  }),
  Pipelines: object({
    pipelines: listOf(
      object(
        { name: text, fingerprint: text, served: flag, input: { type: "object" } },
        { output: { type: "object" } },
      ),
    ),
  }),
  Plan: object(
    {
      pipeline: text,
      fingerprint: text,
      nodes: listOf(ref("Node")),
      stages: listOf(ref("Stage")),
    },
    { version: text },
  ),
  Stage: object(
    {
      name: text,
      lane: text,
      nodes: listOf(text),
      after: described(listOf(count), "The positions in its own list of the stages that it waits for"),
      spread: flag,
    },
    {
      kind: described(
        kind,
        "The kind of its one node, if that is a wait, a sleep or a node that holds a cut",
      ),
      blocks: described(
        listOf(listOf(ref("Stage"))),
        "The child plans: the stages of that node's body, or of each branch",
      ),
    },
  ),
  Node: object(
    {
      path: described(text, "As in events"),
      kind,
      after: described(listOf(text), "The sibling nodes that it waits for"),
    },
    {
      checkpoint: flag,
      spread: flag,
      model: object({ name: text }, { version: text }),
      calls: described(text, "The name of the pipeline that it calls"),
      blocks: described(
        listOf(listOf(ref("Node"))),
        "The nodes of the body of a map, loop, group or call, or of each branch",
      ),
    },
  ),
  Queues: object({
    queues: listOf(
      object({
        pipeline: text,
        fingerprint: text,
        lane: text,
        workers: described(count, "Live worker processes"),
        live: described(count, "Waiting jobs of live priority"),
        batch: described(count, "Waiting jobs of batch priority"),
        delayed: described(count, "Delayed jobs that are not yet due"),
        active: described(count, "Jobs in progress"),
        liveAgeMs: described(count, "The age of the oldest waiting live job, or 0"),
        batchAgeMs: described(count, "The age of the oldest waiting batch job, or 0"),
      }),
    ),
  }),
  Models: object({
    models: listOf(
      object(
        {
          name: text,
          inputs: tensors,
          outputs: tensors,
          pipelines: listOf(text),
          health: object({ status: { enum: ["ready", "unavailable", "unknown"] } }, { reason: text }),
        },
        { version: text, optionalInputs: tensors, optionalOutputs: tensors },
      ),
    ),
  }),
};

export const FILE: JsonSchema = { type: "string", format: "binary" };

const NON_FINITE = 'NaN and the infinities are "NaN", "Infinity" and "-Infinity"';
const AS_TEXT: Readonly<Record<string, string>> = {
  date: "An ISO 8601 date or time, in UTC unless it has an offset",
  bigint: "A whole number of any length, bare or as a string",
  nonfinite: NON_FINITE,
};

/** Turns a pipeline's schema into the component `name`, and points its `$ref`s into that component. */
export function asComponent({ $schema: _, ...schema }: JsonSchema, name: string): JsonSchema {
  return JSON.parse(JSON.stringify(schema), (key, part: unknown) => {
    if (key === "$ref" && typeof part === "string") return part.replace("#", ref(name).$ref as string);
    if (!isPlainObject(part)) return part;
    if (part[SCHEMA_KIND] === "blob") return { ...part, ...ref("Blob") };
    const description = AS_TEXT[String(part[SCHEMA_KIND])];
    if (description !== undefined) return { description, ...part };
    return part[SCHEMA_KIND] === "tensor" ? { ...part, ...tensorSchema(part) } : part;
  }) as JsonSchema;
}

/** Returns `undefined` for an input that is not an object with files. */
export function formSchema(input: JsonSchema, name: string): JsonSchema | undefined {
  const root = SchemaCursor.of(input);
  const files = root
    .fileFields()
    .map((field) => [field, root.field(field).takes("blob") ? FILE : listOf(FILE)]);
  const { properties, required } = asComponent(input, name);
  if (properties === undefined || files.length === 0) return undefined;
  return { type: "object", properties: { ...properties, ...Object.fromEntries(files) }, required };
}

function tensorSchema(part: Record<string, unknown>): JsonSchema {
  const isFloat = /^(FP|BF)/.test(part["x-datatype"] as string);
  const data: JsonSchema = {
    type: "array",
    items: {},
    description: isFloat ? `Flat or nested. ${NON_FINITE}` : "Flat or nested",
  };
  const datatype = { const: part["x-datatype"] as string };
  return { anyOf: [data, object({ data }, { datatype, shape: listOf({ type: "integer", minimum: 0 }) })] };
}
