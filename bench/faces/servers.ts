import { cpSync, rmSync } from "node:fs";
import { startTriton } from "../../test/support/triton.js";
import { redisCounters } from "../support/faces-batch.js";
import { startDurableRedis } from "../support/redis.js";
import { realModels } from "./models.js";
import { cpuMs, family } from "./usage.js";

const MODELS = ["yunet", "sface"] as const;

/** Totals so far. */
export type Counters = Record<"redisMs" | "tritonMs" | (typeof MODELS)[number], number>;

export interface Servers {
  readonly triton: string;
  readonly redis: string;
  /** Swaps Triton's models for those of another repository, while the contenders stay connected and warm. */
  serve(repository: string): Promise<void>;
  counters(): Promise<Counters>;
  stop(): Promise<void>;
}

/** Starts Redis, and Triton on a copy of the real models in `folder`. */
export async function startServers(folder: string): Promise<Servers> {
  let served = realModels;
  const copy = (): void => {
    rmSync(folder, { recursive: true, force: true });
    cpSync(served, folder, { recursive: true });
  };
  copy();
  const triton = await startTriton({ repositories: [folder], models: MODELS });
  const redis = await startDurableRedis();

  async function ask(method: string, path: string): Promise<Response> {
    const response = await fetch(`${triton.httpUrl}/v2/${path}`, { method });
    if (!response.ok) throw new Error(`Triton refused ${path}: ${await response.text()}`);
    return response;
  }

  async function calls(model: string): Promise<number> {
    const response = await ask("GET", `models/${model}/stats`);
    const body = (await response.json()) as { model_stats: [{ inference_count: number }] };
    return body.model_stats[0].inference_count;
  }

  return {
    triton: triton.address,
    redis: redis.url,
    async serve(repository) {
      if (repository === served) return;
      served = repository;
      for (const model of MODELS) await ask("POST", `repository/models/${model}/unload`);
      copy();
      for (const model of MODELS) await ask("POST", `repository/models/${model}/load`);
    },
    async counters() {
      const info = await redisCounters(redis);
      return {
        redisMs: 1000 * (info("used_cpu_user") + info("used_cpu_sys")),
        tritonMs: cpuMs(family(triton.pid)),
        yunet: await calls("yunet"),
        sface: await calls("sface"),
      };
    },
    async stop() {
      await Promise.all([triton.stop(), redis.stop()]);
    },
  };
}
