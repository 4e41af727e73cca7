import { fork } from "node:child_process";
import { once } from "node:events";
import { onTestFinished } from "vitest";

const SCRIPT = new URL("../fixtures/workers/troubled.mjs", import.meta.url);

/** Starts a worker process that ends with the test. With `supervised`, another replaces it whenever it dies. */
export async function troubledWorker(settings: object, { supervised = false } = {}) {
  const worker = { child: undefined, deaths: 0 };
  let over = false;
  const start = () => {
    worker.child = fork(SCRIPT, [JSON.stringify(settings)], { execArgv: [] });
    worker.child.on("exit", () => over || (++worker.deaths && supervised && start()));
  };
  start();
  onTestFinished(() => void ((over = true), worker.child.kill("SIGKILL")));
  await once(worker.child, "message");
  return worker;
}
