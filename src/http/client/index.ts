export { type ErrorCode, TensorlaneError } from "../../core/errors.js";
export type { RunEvent } from "../../engine/events.js";
export type { OpenWait, WaitInfo } from "../../engine/run/waits.js";
export { type Client, type ClientRunHandle, type ClientSubmitOptions, createClient } from "./client.js";
export type { AsJson, JsonOutputOf } from "./json-types.js";
export type { ClientOptions } from "./transport.js";
