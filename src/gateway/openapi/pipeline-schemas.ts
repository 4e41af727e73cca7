/** A pipeline's own schemas, as they are written over HTTP. */
import { SCHEMA_KIND } from "../../pipeline/schemas.js";
import type { JsonSchema } from "../../plan/input-schema.js";
import { Place } from "../../plan/place.js";
import { isPlainObject } from "../../util/objects.js";
import { listOf, object, ref } from "./components.js";

export const FILE: JsonSchema = { type: "string", format: "binary" };

/** The schema as the component `name`, which its references must then lead into. */
export function asComponent({ $schema: _, ...schema }: JsonSchema, name: string): JsonSchema {
  return JSON.parse(JSON.stringify(schema), (key, part: unknown) => {
    if (key === "$ref" && typeof part === "string") return part.replace("#", ref(name).$ref as string);
    if (!isPlainObject(part)) return part;
    if (part[SCHEMA_KIND] === "blob") return { ...part, ...ref("Blob") };
    return part[SCHEMA_KIND] === "tensor" ? { ...part, ...tensorSchema(part) } : part;
  }) as JsonSchema;
}

/** `undefined` for an input that is not an object with files. */
export function formSchema(input: JsonSchema, name: string): JsonSchema | undefined {
  const root = Place.of(input);
  const files = root
    .fileFields()
    .map((field) => [field, root.field(field).takes("blob") ? FILE : listOf(FILE)]);
  const { properties, required } = asComponent(input, name);
  if (properties === undefined || files.length === 0) return undefined;
  return { type: "object", properties: { ...properties, ...Object.fromEntries(files) }, required };
}

function tensorSchema(part: Record<string, unknown>): JsonSchema {
  const data: JsonSchema = { type: "array", items: {}, description: "Flat or nested" };
  const datatype = { const: part["x-datatype"] as string };
  return { anyOf: [data, object({ data }, { datatype, shape: listOf({ type: "integer", minimum: 0 }) })] };
}
