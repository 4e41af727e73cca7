import { invalidConfig } from "../../core/errors.js";
import type { Duration } from "../../core/util/duration.js";
import { checkOptionNames } from "../../core/util/option-names.js";
import type { Uploads } from "../../engine/ports/uploads.js";
import type { Logger } from "../../observe/log.js";
import { isCount } from "../../pipeline/checks.js";
import { type Runtime, RuntimeImpl } from "../../runtime/runtime.js";
import type { Route } from "./routes/table.js";

/** The web app that "tensorlane/dashboard" exports. */
export interface Dashboard {
  readonly name: "dashboard";
  /** @internal */
  readonly routes: readonly Route[];
}

/** The options of `createGateway`. */
export interface GatewayOptions {
  /** With a backend, the gateway serves the pipelines that workers have published. It never closes the runtime. */
  readonly runtime: Runtime;
  /** The names of the only pipelines to expose, with their runs and the deployment's metrics about them. Default: all. */
  readonly pipelines?: readonly string[];
  /** Turns on bearer authentication. For several keys, pass a list or separate them with commas. The first signs run tokens. */
  readonly apiKey?: string | readonly string[];
  /** The origins whose pages may call the gateway. `"*"` needs an `apiKey`. Default: none. */
  readonly cors?: readonly string[];
  /** Without an `apiKey`, the `Host` names that are accepted besides localhost and IP addresses. */
  readonly allowHosts?: readonly string[];
  /** The hosts and buckets that a blob's URL may name, such as `*.example.com` or `s3://photos/in`. Default: none. */
  readonly allowUrls?: readonly string[];
  /** The hosts that a webhook may name. Default: none. */
  readonly allowWebhooks?: readonly string[];
  /** Turns on `POST /v1/uploads`, which presigns uploads. `s3Uploads` from "tensorlane/s3" makes one. */
  readonly uploads?: Uploads;
  /**
   * The largest request body, in bytes. A larger gRPC message fails with RESOURCE_EXHAUSTED, which ends its stream.
   * Default: 64 MiB.
   */
  readonly maxBodyBytes?: number;
  /** The longest that a request stays open: for `wait`, an event stream or a Triton call. Default: no limit. */
  readonly maxWait?: Duration;
  /** The part of each request's path that comes before `/v1` or `/v2`, such as `/ml`. Default: none. */
  readonly basePath?: string;
  /** Serves the dashboard at `basePath`. Import it from "tensorlane/dashboard". Default: none. */
  readonly dashboard?: Dashboard;
  /** Called with the cause of each 500 or 503 response. By default the cause goes to the logger, or to stderr. */
  readonly onError?: (error: Error) => void;
  /** Gets a line for each request and each error. Default: the runtime's logger. */
  readonly logger?: Logger;
}

/** Checks names, types and ranges. `Service` checks keys, origins, allow-lists and `maxWait` as it parses them. */
export function checkGatewayOptions(
  options: GatewayOptions,
): asserts options is GatewayOptions & { runtime: RuntimeImpl } {
  checkOptionNames("createGateway", options, [
    "runtime",
    "pipelines",
    "apiKey",
    "cors",
    "allowHosts",
    "allowUrls",
    "allowWebhooks",
    "uploads",
    "maxBodyBytes",
    "maxWait",
    "basePath",
    "dashboard",
    "onError",
    "logger",
  ]);
  const { runtime, pipelines, cors = [], allowHosts = [], maxBodyBytes = 1, basePath = "" } = options;
  if (!RuntimeImpl.is(runtime)) throw invalidConfig("A gateway needs a runtime from createRuntime.");
  if (!isCount(maxBodyBytes)) throw invalidConfig("maxBodyBytes must be above 0.");
  if (!/^(\/[\w.~-]+)*\/?$/.test(basePath))
    throw invalidConfig('basePath must be a plain path, such as "/ml".');
  for (const [name, list] of Object.entries({ pipelines: pipelines ?? [], cors, allowHosts })) {
    if (!Array.isArray(list) || list.some((entry) => typeof entry !== "string"))
      throw invalidConfig(`${name} must be a list of strings.`);
  }
}
