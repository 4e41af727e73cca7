import type { Listener } from "../net/listen.js";
import type { IndexEntry } from "../triton/client/types.js";
import { checkOptionNames } from "../util/option-names.js";
import { type GrpcListener, listenGrpc } from "./grpc/listen.js";
import { ModelRepository } from "./onnx/repository.js";
import { listenRest } from "./rest/listen.js";

export interface ServeOptions {
  /** A Triton model repository of ONNX models. */
  readonly repository: string;
  /** By default 127.0.0.1. The server has no authentication. */
  readonly host?: string;
  /** By default 8001, as on Triton. 0 picks a free port. */
  readonly grpcPort?: number;
  /** Serves REST too, which Triton does on 8000. 0 picks a free port. */
  readonly httpPort?: number;
  /** The names that REST answers to, besides `localhost` and IP addresses. */
  readonly allowHosts?: readonly string[];
}

export interface ModelService {
  /** `host:port`, as `--triton` takes it. */
  readonly address: string;
  /** `http://host:port`, if `httpPort` was given. */
  readonly url?: string;
  /** As they were at the start. */
  readonly models: {
    readonly loaded: readonly { readonly name: string; readonly versions: readonly string[] }[];
    readonly failed: readonly { readonly name: string; readonly reason: string }[];
  };
  /** Ends the calls in flight. Safe to repeat. */
  close(): Promise<void>;
}

/** Serves a repository over Triton's protocol. A model that cannot load is reported, and the others serve. */
export async function serveModels(options: ServeOptions): Promise<ModelService> {
  checkOptionNames("serveModels", options, ["repository", "host", "grpcPort", "httpPort", "allowHosts"]);
  const { repository, host = "127.0.0.1", grpcPort = 8001, httpPort, allowHosts = [] } = options;
  const models = await ModelRepository.open(repository);
  let grpc: GrpcListener | undefined;
  let rest: Listener | undefined;
  const close = async (): Promise<void> => {
    await Promise.all([grpc?.close(), rest?.close(0), models.close()]);
  };
  try {
    grpc = await listenGrpc(models, host, grpcPort);
    if (httpPort !== undefined) rest = await listenRest(models, host, httpPort, allowHosts);
  } catch (error) {
    await close();
    throw error;
  }
  return {
    address: grpc.address,
    url: rest?.url,
    models: summarise(await models.index()),
    close,
  };
}

function summarise(index: readonly IndexEntry[]): ModelService["models"] {
  const ready = index.filter(({ state }) => state === "READY");
  return {
    loaded: Array.from(new Set(ready.map(({ name }) => name)), (name) => ({
      name,
      versions: ready.filter((row) => row.name === name).map(({ version }) => version),
    })),
    failed: index.filter(({ reason }) => reason !== "").map(({ name, reason }) => ({ name, reason })),
  };
}
