import { invalidInput, messageOf } from "../../errors.js";
import { jsonIn } from "../../util/json.js";
import { checkJsonSize } from "../../util/json-size.js";

const utf8 = new TextDecoder("utf-8", { fatal: true });

/** `undefined` for bytes that are not UTF-8. */
export function asText(bytes: Uint8Array): string | undefined {
  try {
    return utf8.decode(bytes);
  } catch {
    return undefined;
  }
}

/** `what` names the text in errors, such as `The body`. */
export function parseJson(text: string, what: string): unknown {
  checkJsonSize(text, what);
  try {
    return JSON.parse(text);
  } catch (error) {
    throw invalidInput(`${what} is not JSON: ${messageOf(error)}`);
  }
}

/** `undefined` for text that is not JSON. */
export function asJson(text: string, what: string): unknown {
  if (/^\s*[[{]/.test(text)) checkJsonSize(text, what);
  return jsonIn(text);
}
