/** The gateway's public HTTP API as the pages use it, and the hook that polls it. */
import { createContext } from "preact";
import { useContext, useEffect, useMemo, useState } from "preact/hooks";
import { type TensorlaneError, toTensorlaneError } from "../src/core/errors.js";
import { Notifier } from "../src/core/util/async.js";
import type { JobCounts, QueueId } from "../src/engine/ports/backend.js";
import type { RunInfo } from "../src/engine/run/info.js";
import type { OpenWait } from "../src/engine/run/waits.js";
import { type Client, type ClientRunHandle, createClient, createHandle } from "../src/http/client/client.js";
import { type ClientOptions, createTransport, pathSegment } from "../src/http/client/transport.js";
import type { TensorSpecs } from "../src/pipeline/model.js";
import type { PlanDescription } from "../src/plan/description.js";
import type { JsonSchema } from "../src/plan/input-schema.js";

export interface PipelineInfo {
  readonly name: string;
  readonly fingerprint: string;
  readonly served: boolean;
  readonly input: JsonSchema;
  readonly output?: JsonSchema;
}

export type QueueInfo = QueueId & JobCounts & { readonly workers: number };

export interface ModelInfo {
  readonly name: string;
  readonly version?: string;
  readonly inputs: TensorSpecs;
  readonly outputs: TensorSpecs;
  readonly pipelines: readonly string[];
  readonly health?: { readonly status: "ready" | "unavailable" | "unknown"; readonly reason?: string };
}

/** One page of a list. `next` is the cursor of the page that follows. */
export interface Paged<Item> {
  readonly items: readonly Item[];
  readonly next?: string;
}

export interface Api {
  readonly submit: Client["submit"];
  run(id: string): ClientRunHandle;
  /** Leaves out what the run's waits show. */
  info(id: string, signal: AbortSignal): Promise<RunInfo & { readonly output?: unknown }>;
  runs(query: URLSearchParams, signal: AbortSignal): Promise<Paged<RunInfo>>;
  waits(query: URLSearchParams, signal: AbortSignal): Promise<Paged<OpenWait>>;
  plan(of: "pipelines" | "runs", name: string, signal: AbortSignal): Promise<PlanDescription>;
  pipelines(this: void, signal: AbortSignal): Promise<PipelineInfo[]>;
  queues(this: void, signal: AbortSignal): Promise<QueueInfo[]>;
  models(this: void, signal: AbortSignal): Promise<ModelInfo[]>;
}

export function createApi(apiKey: string | undefined, onUnauthorized: () => void): Api {
  const options: ClientOptions = {
    url: new URL(location.pathname, location.origin),
    apiKey,
    // The pages retry by themselves, and show meanwhile that the gateway is down.
    outageWait: 0,
    async fetch(url, init) {
      const response = await fetch(url, init);
      if (response.status === 401) onUnauthorized();
      return response;
    },
  };
  const transport = createTransport(options);
  const client = createClient(options);
  const listing =
    <Item>(name: string) =>
    async (signal: AbortSignal): Promise<Item[]> =>
      (await transport.json<Record<string, Item[]>>(name, { signal }))[name] as Item[];
  const paging =
    <Item>(name: string) =>
    async (query: URLSearchParams, signal: AbortSignal): Promise<Paged<Item>> => {
      const page = await transport.json<Record<string, unknown>>(`${name}?${String(query)}`, { signal });
      return { items: page[name] as Item[], next: page.next as string | undefined };
    };
  return {
    submit: (...args) => client.submit(...args),
    run: (id) => createHandle(transport, id),
    info: (id, signal) => transport.json(`runs/${pathSegment(id)}?waits=false`, { signal }),
    runs: paging("runs"),
    waits: paging("waits"),
    plan: (of, name, signal) => transport.json(`${of}/${pathSegment(name)}/plan`, { signal }),
    pipelines: listing("pipelines"),
    queues: listing("queues"),
    models: listing("models"),
  };
}

export const ApiContext = createContext<Api | undefined>(undefined);

export function useApi(): Api {
  return useContext(ApiContext) as Api;
}

export const POLL_INTERVAL = 3000;
/** A slow query is polled less often, so that an open page takes little of the gateway's time. */
const DELAY_PER_LOAD_TIME = 20;
const MAX_POLL_DELAY = 60_000;

/** For `useQuery`, when what it has loaded will not change. */
export const SETTLED = Number.POSITIVE_INFINITY;

/** With both `data` and `error`, the data is from before the error. */
export interface Query<Data> {
  readonly data?: Data;
  readonly error?: TensorlaneError;
  refresh(this: void): void;
}

/**
 * Loads again every few seconds, while the tab is shown, but pauses for at least `pauseAfter`. A change of `subject`
 * drops what was loaded. A long first load can `preview` what it has so far.
 */
export function useQuery<Data>(
  subject: string,
  load: (signal: AbortSignal, preview: (part: Data) => void) => Promise<Data>,
  pauseAfter: (data: Data) => number = () => 0,
): Query<Data> {
  const api = useApi();
  const notifier = useMemo(() => new Notifier(), [api, subject]);
  const [state, setState] = useState<Omit<Query<Data>, "refresh"> & { readonly notifier?: Notifier }>({});
  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    const poll = async (): Promise<void> => {
      for (let data: Data | undefined; !signal.aborted; ) {
        const began = performance.now();
        let error: TensorlaneError | undefined;
        try {
          data = await load(
            signal,
            (part) => data === undefined && !signal.aborted && setState({ notifier, data: part }),
          );
        } catch (thrown) {
          error = toTensorlaneError(thrown, "internal");
        }
        if (signal.aborted) return;
        setState({ notifier, data, error });
        const delay = error ? 0 : Math.min((performance.now() - began) * DELAY_PER_LOAD_TIME, MAX_POLL_DELAY);
        do await notifier.wait(Math.max(delay, error ? 0 : pauseAfter(data as Data), POLL_INTERVAL));
        while (document.hidden && !signal.aborted);
      }
    };
    void poll();
    document.addEventListener("visibilitychange", notifier.notify, { signal });
    return () => {
      controller.abort();
      notifier.notify();
    };
  }, [notifier]);
  return { ...(state.notifier === notifier && state), refresh: notifier.notify };
}
