import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import type { Found } from "../accuracy/contenders.js";
import { CONTENDERS, type Name } from "./contenders.js";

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
  /** Makes whole passes over the photos, at least one, until the time is up. */
  run(seconds: number, embeddings?: boolean): Promise<{ seconds: number; results: Result[] }>;
  stop(): Promise<void>;
}

export function startRunner(name: Name, task: Task, cwd: string): Runner {
  const [program, script, ...flags] = CONTENDERS[name].command;
  const child = spawn(program, [script, JSON.stringify(task), ...flags], {
    cwd,
    stdio: ["pipe", "pipe", "inherit"],
  });
  const exited = once(child, "exit");
  // A contender that has died is reported below, where its answer is missed.
  child.stdin.on("error", () => {});
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  return {
    name,
    pid: child.pid!,
    inFlight: task.inFlight,
    async run(seconds, embeddings = false) {
      child.stdin.write(`${JSON.stringify({ seconds, embeddings })}\n`);
      const line = await lines.next();
      if (line.done) throw new Error(`${CONTENDERS[name].title} failed.`);
      return JSON.parse(line.value);
    },
    async stop() {
      child.stdin.end();
      await exited;
    },
  };
}
