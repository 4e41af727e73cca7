import { availableParallelism } from "node:os";
import { median, quantile, sum } from "../support/statistics.js";
import { checkCounts } from "./agreement.js";
import type { Name } from "./contenders.js";
import type { Runner } from "./runner.js";
import type { Counters, Servers } from "./servers.js";
import { cpuMs, family, forgetPeaks, machineCpuMs, peakBytes } from "./usage.js";

export interface Race {
  readonly servers: Servers;
  readonly runners: readonly Runner[];
  /** The faces that each photo must give. */
  readonly counts: readonly number[];
  readonly rounds: number;
  readonly seconds: number;
}

type Totals = Counters & Record<"clientMs" | "machineMs", number>;

/** CPU and model calls are for one photo. */
export interface Figures extends Omit<Totals, "machineMs"> {
  readonly name: Name;
  readonly inFlight: number;
  /** For each round. */
  readonly rates: readonly number[];
  readonly perSecond: number;
  readonly p50: number;
  readonly p99: number;
  readonly peakBytes: number;
  /** The share of the machine that neither this contender nor the servers used, but something did. */
  readonly otherLoad: number;
}

interface Round {
  readonly seconds: number;
  readonly latencies: readonly number[];
  readonly spent: (key: keyof Totals) => number;
}

/** Each round gives every contender a turn, and starts with the next of them. */
export async function race(settings: Race): Promise<Figures[]> {
  const { runners } = settings;
  const rounds = runners.map((): Round[] => []);
  for (const { pid } of runners) forgetPeaks(family(pid));
  for (let round = 0; round < settings.rounds; round++) {
    for (const turn of runners.keys()) {
      const at = (round + turn) % runners.length;
      rounds[at]!.push(await measure(runners[at]!, settings));
    }
  }
  return runners.map((runner, at) => summarise(runner, rounds[at]!));
}

async function measure(runner: Runner, { servers, counts, seconds }: Race): Promise<Round> {
  const totals = async (): Promise<Totals> => ({
    ...(await servers.counters()),
    clientMs: cpuMs(family(runner.pid)),
    machineMs: machineCpuMs(),
  });
  await runner.wake();
  const before = await totals();
  const answer = await runner.run(seconds);
  const after = await totals();
  checkCounts(runner, answer.results, counts);
  const latencies = answer.results.map(({ ms }) => ms);
  return { seconds: answer.seconds, latencies, spent: (key) => after[key] - before[key] };
}

function summarise({ name, pid, inFlight }: Runner, rounds: readonly Round[]): Figures {
  const each = (key: keyof Totals): number =>
    median(rounds.map(({ spent, latencies }) => spent(key) / latencies.length));
  const total = (key: keyof Totals): number => sum(rounds.map(({ spent }) => spent(key)));
  const rates = rounds.map(({ seconds, latencies }) => latencies.length / seconds);
  const latencies = rounds.flatMap((round) => round.latencies);
  const otherMs = total("machineMs") - total("clientMs") - total("redisMs") - total("tritonMs");
  return {
    name,
    inFlight,
    rates,
    perSecond: median(rates),
    clientMs: each("clientMs"),
    redisMs: each("redisMs"),
    tritonMs: each("tritonMs"),
    yunet: total("yunet") / latencies.length,
    sface: total("sface") / latencies.length,
    p50: median(latencies),
    p99: quantile(latencies, 0.99),
    peakBytes: peakBytes(family(pid)),
    otherLoad: Math.max(
      0,
      otherMs / 1000 / sum(rounds.map(({ seconds }) => seconds)) / availableParallelism(),
    ),
  };
}
