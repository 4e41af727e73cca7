/** Maps a pipeline's input to a model's input tensors, and a run's result and events to output tensors. */
import { invalidInput } from "../../core/errors.js";
import { Tensor, type Tensors } from "../../core/tensor/tensor.js";
import { joined } from "../../core/util/bytes.js";
import { isPlainObject, mapValues } from "../../core/util/objects.js";
import { collectSlices } from "../../core/util/slices.js";
import { BlobValue } from "../../core/value/blob.js";
import { valueSlices } from "../../core/value/json.js";
import type { RunEvent } from "../../engine/events.js";
import type { AdmittedRequest } from "../../models/server/host.js";
import type { TensorSpec, TensorSpecs } from "../../pipeline/model.js";
import { SCHEMA_KIND } from "../../pipeline/schemas.js";
import { type JsonSchema, SchemaCursor } from "../../plan/input-schema.js";
import { asText, parseJson } from "./input.js";
import { publicEvent } from "./responses.js";

/** The one tensor of a pipeline whose input has no named fields. */
const WHOLE_INPUT = "input";

interface Encoding extends TensorSpec {
  /** `what` names the tensor in errors. */
  readonly read: (tensor: Tensor, what: string) => unknown;
}

interface InputField extends Encoding {
  readonly name: string;
  readonly optional: boolean;
  /** Its value when its tensor is left out. */
  readonly absent: null | undefined;
}

export interface ModelInputs {
  readonly fields: readonly InputField[];
  read(tensors: Tensors): unknown;
}

const AS_JSON = single("BYTES", (tensor, what) => parseJson(textOf(tensor, what), what));
const BY_TYPE: Readonly<Record<string, Encoding>> = {
  blob: single("BYTES", ({ data }) => new BlobValue(data[0] as Uint8Array)),
  string: single("BYTES", textOf),
  number: single("FP64", ({ data }) => data[0]),
  integer: single("INT64", integerOf),
  boolean: single("BOOL", ({ data }) => data[0] !== 0),
};

export function modelInputs(root: SchemaCursor): ModelInputs {
  if (!root.choices.every(({ properties }) => properties !== undefined)) {
    const whole = fieldAt(WHOLE_INPUT, root, !root.choices.some(takesAnything));
    return { fields: [whole], read: (tensors) => valueOf(whole, tensors) };
  }
  const fields = root.fields().map((name) => {
    const required = root.choices.every(({ required }) => required?.includes(name));
    return fieldAt(name, root.field(name), required);
  });
  return {
    fields,
    read: (tensors) =>
      Object.fromEntries(
        fields
          .map((field) => [field.name, valueOf(field, tensors)])
          .filter(([, value]) => value !== undefined),
      ),
  };
}

/** The datatype and shape of a field that holds one kind of tensor, and may be null. */
function tensorAt({ choices }: SchemaCursor): TensorSpec | undefined {
  const [only, ...others] = choices.filter(({ type }) => type !== "null");
  if (others.length > 0 || only?.[SCHEMA_KIND] !== "tensor") return undefined;
  return { datatype: only["x-datatype"], shape: only["x-shape"] } as TensorSpec;
}

/** No tensor can hold null, so a missing tensor stands for it. */
function fieldAt(name: string, place: SchemaCursor, required: boolean): InputField {
  const nullable = place.takes("null");
  return {
    ...encodingOf(place),
    name,
    optional: !required || nullable,
    absent: required && nullable ? null : undefined,
  };
}

function encodingOf(place: SchemaCursor): Encoding {
  const spec = tensorAt(place);
  if (spec !== undefined) return { ...spec, read: (tensor) => tensor };
  const types = new Set(
    place.choices.flatMap((schema) => (schema[SCHEMA_KIND] as string | undefined) ?? schema.type),
  );
  types.delete("null");
  return (types.size === 1 ? BY_TYPE[String([...types][0])] : undefined) ?? AS_JSON;
}

function takesAnything(schema: JsonSchema): boolean {
  return (schema[SCHEMA_KIND] ?? schema.type ?? schema.enum) === undefined;
}

function valueOf({ name, read, absent }: InputField, tensors: Tensors): unknown {
  return Object.hasOwn(tensors, name) ? read(tensors[name] as Tensor, `The input "${name}"`) : absent;
}

function single(datatype: Encoding["datatype"], read: Encoding["read"]): Encoding {
  return { datatype, shape: [1], read };
}

function textOf({ data }: Tensor, what: string): string {
  const text = asText(data[0] as Uint8Array);
  if (text === undefined) throw invalidInput(`${what} takes text, and these bytes are not UTF-8.`);
  return text;
}

function integerOf({ data }: Tensor, what: string): number {
  const value = Number(data[0]);
  if (!Number.isSafeInteger(value)) throw invalidInput(`${what} is beyond 2^53, so a number cannot hold it.`);
  return value;
}

const JSON_TEXT: TensorSpec = { datatype: "BYTES", shape: [1] };
const MAX_ELEMENTS_IN_JSON = 16_384;
/** These have no value, but say that the run pauses, that a retry replaces earlier values, or that later ones are missing. */
const NOTICES: readonly RunEvent["type"][] = [
  "step.waiting",
  "step.retried",
  "stage.retried",
  "run.restarted",
  "log.truncated",
];

type Path = readonly string[];

export function outputSpecs(schema: JsonSchema | undefined, streams: boolean): TensorSpecs {
  const declared = schema === undefined ? [] : declaredTensors(SchemaCursor.of(schema), [], []);
  return { output: JSON_TEXT, ...(streams && { event: JSON_TEXT }), ...Object.fromEntries(declared) };
}

/** The JSON of a large tensor takes seconds to write, so it is left out wherever the reply has that tensor anyway. */
export async function resultTensors(
  result: unknown,
  { outputs, allOutputs }: AdmittedRequest,
): Promise<Tensors> {
  const withoutLargeData = (value: unknown, path: Path): unknown => {
    if (isPlainObject(value))
      return mapValues(value, (field, name) => withoutLargeData(field, [...path, name]));
    const sent = value instanceof Tensor && (allOutputs || outputs.includes(nameOf(path)));
    return sent && value.data.length > MAX_ELEMENTS_IN_JSON
      ? { datatype: value.datatype, shape: value.shape }
      : value;
  };
  return {
    ...(outputs.includes("output") && { output: await jsonTensor(withoutLargeData(result, [])) }),
    ...Object.fromEntries(tensorsIn(result, [])),
  };
}

/** Returns `undefined` for an event that is not sent. */
export async function eventTensors(event: RunEvent): Promise<Tensors | undefined> {
  return "value" in event || NOTICES.includes(event.type)
    ? { event: await jsonTensor(publicEvent(event)) }
    : undefined;
}

/** `ancestors` stops the recursion, since a schema may contain itself. */
function declaredTensors(
  place: SchemaCursor,
  path: Path,
  ancestors: readonly JsonSchema[],
): [string, TensorSpec][] {
  const spec = tensorAt(place);
  if (spec !== undefined) return [[nameOf(path), spec]];
  if (place.choices.some((schema) => ancestors.includes(schema))) return [];
  return place
    .fields()
    .flatMap((name) => declaredTensors(place.field(name), [...path, name], [...ancestors, ...place.choices]));
}

function tensorsIn(value: unknown, path: Path): [string, Tensor][] {
  if (value instanceof Tensor) return [[nameOf(path), value]];
  if (!isPlainObject(value)) return [];
  return Object.entries(value).flatMap(([name, field]) => tensorsIn(field, [...path, name]));
}

function nameOf(path: Path): string {
  const name = path.join(".");
  return ["", "output", "event"].includes(name) ? ["result", ...path].join(".") : name;
}

async function jsonTensor(value: unknown): Promise<Tensor> {
  return new Tensor("BYTES", [1], [joined(await collectSlices(valueSlices(value)))]);
}
