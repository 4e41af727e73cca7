import { join } from "node:path";
import { pythonTool } from "../../test/support/services.js";

export interface Contender {
  readonly title: string;
  /** The program, its script in this folder, and flags. */
  readonly command: readonly [string, string, ...string[]];
  readonly inFlight: number;
  /** For one that uses CPU while idle, which would slow the others. */
  readonly pausedBetweenTurns?: true;
}

export const PEERS_TOOL = "faces-peers";
const [node, python] = [process.execPath, pythonTool(PEERS_TOOL, "python").program];
const script = (name: string): string => join(import.meta.dirname, name);
const ours = [node, script("tensorlane.js")] as const;

export const CONTENDERS = {
  redis: { title: "Tensorlane on Redis", command: [...ours, "--redis"], inFlight: 8 },
  "in-process": { title: "Tensorlane in-process", command: ours, inFlight: 8 },
  python: { title: "Python threads", command: [python, script("python/threads.py")], inFlight: 8 },
  // More than its 8 threads, which would otherwise wait while requests travel.
  ray: {
    title: "Ray Serve",
    command: [python, script("python/ray_serve.py")],
    inFlight: 12,
    pausedBetweenTurns: true,
  },
  flow: { title: "BullMQ flow", command: [node, script("flow/main.js")], inFlight: 8 },
  "shared-memory": {
    title: "Tensorlane on Redis, sharedMemory",
    command: [...ours, "--redis", "--shared-memory"],
    inFlight: 8,
  },
} as const satisfies Record<string, Contender>;

export type Name = keyof typeof CONTENDERS;
