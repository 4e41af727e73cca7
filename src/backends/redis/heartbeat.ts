import type { Consumer } from "../../engine/ports/backend.js";

const HEARTBEAT_INTERVAL = 5000;
/** The silence after which a worker counts as gone. */
export const HEARTBEAT_LIFE = 3 * HEARTBEAT_INTERVAL;

/** Calls `beat` now and then at intervals, so that what it writes comes back if Redis loses it. */
export async function keepAlive(
  beat: () => Promise<unknown>,
  onError: (error: Error) => void,
): Promise<Consumer> {
  await beat();
  const timer = setInterval(() => void beat().catch(onError), HEARTBEAT_INTERVAL);
  return { stop: async () => clearInterval(timer) };
}
