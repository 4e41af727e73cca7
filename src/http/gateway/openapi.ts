/** Builds `/openapi.json`. Each route in routes/table.ts needs an entry in `pipelinePaths`, `runPaths` or `otherPaths`. */
import * as z from "zod";
import { type JsonSchema, SchemaCursor } from "../../plan/input-schema.js";
import type { Manifest } from "../../plan/manifest.js";
import { asComponent, COMPONENTS, FILE, formSchema, object, RUN_ID, ref } from "./openapi-schemas.js";
import { idempotencyKey, QUERIES, seq } from "./parameters.js";
import type { Service } from "./service.js";

const EVENTS = { "text/event-stream": { "x-itemSchema": ref("Event") } };
const json = (schema: JsonSchema): object => ({ "application/json": { schema } });
const reply = (description: string, name: string): object => ({ description, content: json(ref(name)) });
const PLAN = { 200: reply("The plan", "Plan") };

export function openApiDocument(manifests: readonly Manifest[], { basePath, keys }: Service): object {
  const schemas = manifests.flatMap(({ pipeline, input, output = {} }) =>
    Object.entries({ input, output }).map(([side, schema]) => {
      const name = `${pipeline}.${side}`;
      return [name, asComponent(schema, name)];
    }),
  );
  const pipelinePaths = manifests.flatMap((manifest) => {
    const { pipeline } = manifest;
    const plan = operation(`getPlan_${pipeline}`, `Read the graph and stages of ${pipeline}`, PLAN);
    return [
      [`/v1/pipelines/${pipeline}/runs`, { post: submission(manifest) }],
      [`/v1/pipelines/${pipeline}/plan`, { get: plan }],
    ];
  });
  return {
    openapi: "3.1.0",
    info: { title: "Tensorlane", version: "1" },
    servers: [{ url: basePath || "/" }],
    security: keys.length > 0 ? [{ key: [] }] : [],
    paths: { ...Object.fromEntries(pipelinePaths), ...runPaths(), ...otherPaths() },
    components: {
      schemas: { ...COMPONENTS, ...Object.fromEntries(schemas) },
      securitySchemes: { key: { type: "http", scheme: "bearer" } },
    },
  };
}

function submission({ pipeline, input }: Manifest): object {
  const form = formSchema(input, `${pipeline}.input`);
  const content = {
    ...json(ref(`${pipeline}.input`)),
    ...(form && { "multipart/form-data": { schema: form } }),
    ...(SchemaCursor.of(input).fileFields().length === 1 && { "application/octet-stream": { schema: FILE } }),
  };
  const ended = object(
    { id: RUN_ID, status: ref("Status") },
    { output: ref(`${pipeline}.output`), error: ref("Error") },
  );
  const responses = {
    200: {
      description: "The run ended within `wait`, failed or not; or its events",
      content: { ...json(ended), ...EVENTS },
    },
    202: reply("The run is recorded", "Accepted"),
  };
  const parameters = [...inQuery(QUERIES.submit), inHeader("Idempotency-Key", idempotencyKey)];
  return {
    ...operation(`submit_${pipeline}`, `Start a run of ${pipeline}`, responses, parameters),
    requestBody: { content },
  };
}

function runPaths(): object {
  const parameters = [{ name: "id", in: "path", required: true, schema: RUN_ID }];
  const run = { 200: reply("The run", "Run") };
  const events = {
    200: {
      description: "A message for each event, named by its type. Its data is an Event",
      content: EVENTS,
    },
    204: { description: "The run has ended, and has no later event" },
  };
  const resumption = [...inQuery(QUERIES.events), inHeader("Last-Event-ID", seq)];
  const token = { 200: reply("It opens the run's events", "Token") };
  return {
    "/v1/runs": {
      get: operation(
        "listRuns",
        "List runs, newest first",
        { 200: reply("A page", "Runs") },
        inQuery(QUERIES.runs),
      ),
    },
    "/v1/runs/{id}": {
      parameters,
      get: operation("getRun", "Read a run", run, inQuery(QUERIES.run)),
      delete: operation("deleteRun", "Erase all that a run stored", { 204: { description: "It is gone" } }),
    },
    "/v1/runs/{id}/events": { parameters, get: operation("getEvents", "Follow a run", events, resumption) },
    "/v1/runs/{id}/profile": {
      parameters,
      get: operation("getProfile", "See where a run's time went", { 200: reply("Its profile", "Profile") }),
    },
    "/v1/runs/{id}/plan": {
      parameters,
      get: operation("getRunPlan", "Read the graph and stages of a run", PLAN),
    },
    "/v1/runs/{id}/cancel": { parameters, post: operation("cancelRun", "Cancel a run", run) },
    "/v1/runs/{id}/retry": {
      parameters,
      post: operation("retryRun", "Start a failed, cancelled or stranded run again", {
        202: reply("The new run", "Accepted"),
      }),
    },
    "/v1/runs/{id}/waits/{wait}": {
      parameters: [
        ...parameters,
        {
          name: "wait",
          in: "path",
          required: true,
          description: "The wait's id",
          schema: { type: "string" },
        },
      ],
      post: {
        ...operation("answerWait", "Answer a wait", {
          204: { description: "The answer is stored, or an equal one was" },
          400: reply("The wait's schema refuses it, and the wait stays open", "Failure"),
          404: reply("There is no such run or wait", "Failure"),
          409: reply("The wait has another answer, has timed out or was replaced", "Failure"),
        }),
        requestBody: {
          required: true,
          content: json({ description: "A value that fits the wait's schema" }),
        },
      },
    },
    "/v1/waits": {
      get: operation(
        "listWaits",
        "List open waits, newest run first",
        { 200: reply("A page", "Waits") },
        inQuery(QUERIES.waits),
      ),
    },
    "/v1/runs/{id}/token": {
      parameters,
      post: operation("createToken", "Make a token for a browser", token, inQuery(QUERIES.token)),
    },
  };
}

function otherPaths(): object {
  const listing = (name: string): object => ({
    get: operation(`list${name}`, `List ${name.toLowerCase()}`, { 200: reply("All of them", name) }),
  });
  const health = (id: string, summary: string): object => ({
    get: { ...operation(id, summary, { 200: reply("It is", "Health") }), security: [] },
  });
  const upload = operation("createUpload", "Get a presigned upload", {
    201: reply("How to send it", "Upload"),
  });
  return {
    "/v1/uploads": {
      post: { ...upload, requestBody: { required: true, content: json(ref("UploadRequest")) } },
    },
    "/v1/pipelines": listing("Pipelines"),
    "/v1/queues": listing("Queues"),
    "/v1/models": listing("Models"),
    "/metrics": {
      get: operation("getMetrics", "Get Prometheus metrics", {
        200: {
          description: "In Prometheus's text format",
          content: { "text/plain": { schema: { type: "string" } } },
        },
      }),
    },
    "/healthz": health("getHealth", "Whether the process is up"),
    "/readyz": health("getReadiness", "Whether it is able to take runs"),
  };
}

function operation(
  operationId: string,
  summary: string,
  responses: object,
  parameters: object[] = [],
): object {
  return {
    operationId,
    summary,
    parameters,
    responses: {
      ...responses,
      431: { description: "The URL and headers are too long" },
      default: reply("An error", "Failure"),
    },
  };
}

function inQuery(query: z.ZodObject): object[] {
  return Object.entries(z.toJSONSchema(query).properties ?? {}).map(([name, part]) => {
    const { description, ...schema } = part as JsonSchema;
    return { name, in: "query", description, schema };
  });
}

function inHeader(name: string, value: z.ZodType): object {
  const { $schema: _, ...schema } = z.toJSONSchema(value);
  return { name, in: "header", schema };
}
