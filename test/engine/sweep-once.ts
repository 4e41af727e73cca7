import { onTestFinished } from "vitest";
import { runCheck } from "../../src/engine/run/sweep.js";
import type { Backend, RunHandle } from "../../src/index.js";

/** Checks a run as the sweeper does. With `aMinuteLater`, workers that have gone are no longer waited for. */
export async function sweep(backend: Backend, run: RunHandle, { aMinuteLater = true, now } = {}) {
  const connection = backend.connect(() => {});
  onTestFinished(() => connection.close());
  const list = connection.workers.list.bind(connection.workers);
  const workers = new Proxy(connection.workers, {
    get: (registry, name) =>
      name === "list"
        ? async () => (await list()).filter(({ live }) => live || !aMinuteLater)
        : registry[name].bind(registry),
  });
  const clock = now === undefined ? connection.clock : { now: () => now, sync() {} };
  const errors = [];
  await runCheck({ ...connection, workers, clock }, ({ message }) => errors.push(message))(run.id);
  return errors;
}
