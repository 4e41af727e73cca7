/** What processes have used, from Linux's /proc. */
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { cpus } from "node:os";
import { sum } from "../support/statistics.js";

const MS_PER_TICK = 10;

/** Empty for a process that has just ended. */
function read(pid: number, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, "utf8");
  } catch {
    return "";
  }
}

/** The fields of `stat` from the state on. The name before it may hold spaces. */
function stat(pid: number): number[] {
  return read(pid, "stat")
    .replace(/^.*\) /s, "")
    .split(" ")
    .map(Number);
}

/** A process and all that descend from it. */
export function family(root: number): number[] {
  const all = readdirSync("/proc").map(Number).filter(Boolean);
  const parents = all.map((pid) => stat(pid)[1]);
  const from = (pid: number): number[] => [pid, ...all.filter((_, at) => parents[at] === pid).flatMap(from)];
  return from(root);
}

/** User and system time, with that of children that have ended. */
export function cpuMs(pids: readonly number[]): number {
  return MS_PER_TICK * sum(pids.flatMap((pid) => stat(pid).slice(11, 15)));
}

export function machineCpuMs(): number {
  return sum(cpus().map(({ times }) => times.user + times.nice + times.sys));
}

/** The sum of each one's peak resident memory, less mapped files, which they share. */
export function peakBytes(pids: readonly number[]): number {
  const field = (pid: number, name: string): number =>
    Number(new RegExp(`^${name}:\\s*(\\d+)`, "m").exec(read(pid, "status"))?.[1] ?? 0);
  return 1024 * sum(pids.map((pid) => field(pid, "VmHWM") - field(pid, "RssFile")));
}

export function forgetPeaks(pids: readonly number[]): void {
  for (const pid of pids) writeFileSync(`/proc/${pid}/clear_refs`, "5");
}
