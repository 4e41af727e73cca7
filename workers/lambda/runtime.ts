import { createRuntime, type Runtime, TensorlaneError } from "tensorlane";
import { backendOfEnvironment } from "../settings.js";

/** Milliseconds in which a connection that has been frozen must answer. */
const PING_TIME_LIMIT = 1000;

const backend = backendOfEnvironment();
let kept: Runtime | undefined;

/**
 * The runtime for one invocation, which is that of the last if its connection still works. Lambda freezes a process
 * between invocations, and an idle socket may then be dropped without a word: the first call on it would fail.
 */
export async function thawedRuntime(): Promise<Runtime> {
  if (kept !== undefined && (await answers(kept))) return kept;
  await kept?.close();
  kept = createRuntime({ backend });
  return kept;
}

function answers(runtime: Runtime): Promise<boolean> {
  return new Promise<boolean>((resolve) => {
    const timer = setTimeout(resolve, PING_TIME_LIMIT, false);
    runtime
      .ready()
      .finally(() => clearTimeout(timer))
      .then(
        () => resolve(true),
        // A Redis that is refused has answered, and its runs can still be read.
        (error: unknown) => resolve(error instanceof TensorlaneError && error.code === "invalid_config"),
      );
  });
}
