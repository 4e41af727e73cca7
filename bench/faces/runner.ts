import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import type { Found } from "../accuracy/contenders.js";
import { CONTENDERS, type Contender, type Name } from "./contenders.js";
import { family } from "./usage.js";

const CATCH_UP_MS = 200;

export interface Task {
  readonly triton: string;
  readonly redis: string;
  readonly photos: readonly string[];
  readonly inFlight: number;
}

export interface Result {
  /** An index into the task's photos. */
  readonly photo: number;
  readonly ms: number;
  readonly count: number;
  /** Only where embeddings were asked for. */
  readonly faces?: Found[];
}

export interface Runner {
  readonly name: Name;
  readonly pid: number;
  readonly inFlight: number;
  /** Lets one that was paused see to its overdue timers, outside the timing. */
  wake(): Promise<void>;
  /** Makes whole passes over the photos, at least one, until the time is up. */
  run(seconds: number, embeddings?: boolean): Promise<{ seconds: number; results: Result[] }>;
  stop(): Promise<void>;
}

export function startRunner(name: Name, task: Task, cwd: string): Runner {
  const { title, command, env, pausedBetweenTurns }: Contender = CONTENDERS[name];
  const [program, ...args] = command;
  const child = spawn(program, [...args, JSON.stringify(task)], {
    cwd,
    env: { ...process.env, ...env },
    stdio: ["pipe", "pipe", "inherit"],
  });
  const exited = once(child, "exit");
  // A contender that has died is reported below, where its answer is missed.
  child.stdin.on("error", () => {});
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const signal = (which: "STOP" | "CONT"): void => {
    // Unlike process.kill, the shell's carries on past a process that has just ended.
    if (pausedBetweenTurns) spawnSync("sh", ["-c", `kill -s ${which} ${family(child.pid!).join(" ")}`]);
  };
  const resume = (): void => signal("CONT");
  process.on("exit", resume);
  return {
    name,
    pid: child.pid!,
    inFlight: task.inFlight,
    async wake() {
      resume();
      if (pausedBetweenTurns) await setTimeout(CATCH_UP_MS);
    },
    async run(seconds, embeddings = false) {
      resume();
      child.stdin.write(`${JSON.stringify({ seconds, embeddings })}\n`);
      const line = await lines.next();
      if (line.done) throw new Error(`${title} ended with ${(await exited).join(" ")}.`);
      signal("STOP");
      return JSON.parse(line.value);
    },
    async stop() {
      process.off("exit", resume);
      resume();
      child.stdin.end();
      await exited;
    },
  };
}
