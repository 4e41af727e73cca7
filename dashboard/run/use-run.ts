import { useEffect, useMemo, useState } from "preact/hooks";
import { type TensorlaneError, toTensorlaneError } from "../../src/core/errors.js";
import { sleep } from "../../src/core/util/async.js";
import type { RunInfo } from "../../src/engine/run/info.js";
import { isFinal } from "../../src/http/client/events.js";
import type { RunProfile } from "../../src/observe/run-profile.js";
import type { PlanDescription } from "../../src/plan/description.js";
import { POLL_INTERVAL, type Query, SETTLED, useApi, useQuery } from "../api.js";
import { loadWaits, pauseAfterWaits, type WaitPage } from "../waits/load.js";
import { type Execution, executionsOf, RunLog, type StepEvent } from "./log.js";

/** However fast events come, the page is drawn no more often than this. */
const REDRAW_INTERVAL = 50;

export interface RunView {
  readonly info: Query<RunInfo & { readonly output?: unknown }>;
  readonly plan: Query<PlanDescription>;
  readonly profile: Query<RunProfile>;
  readonly waits: Query<WaitPage>;
  readonly log: RunLog;
  /** The steps' events that no retry has superseded. */
  readonly stepEvents: readonly StepEvent[];
  readonly executions: readonly Execution[];
  /** Why its events cannot be followed just now. */
  readonly logError: TensorlaneError | undefined;
}

/** Follows a run until it ends. */
export function useRun(id: string): RunView {
  const api = useApi();
  const info = useQuery(
    id,
    (signal) => api.info(id, signal),
    ({ status, webhook }) => (isFinal(status) && webhook?.status !== "pending" ? SETTLED : 0),
  );
  const plan = useQuery(
    id,
    (signal) => api.plan("runs", id, signal),
    () => SETTLED,
  );
  const profile = useQuery(
    id,
    () => api.run(id).profile(),
    ({ status }) => (isFinal(status) ? SETTLED : 0),
  );
  const { log, logError } = useLog(id);
  const stepEvents = useMemo(() => log.stepEvents(), [log, log.count]);
  const executions = useMemo(() => executionsOf(stepEvents), [stepEvents]);
  const waits = useWaits(id, info, stepEvents);
  useEffect(() => {
    for (const { data, refresh } of [info, profile])
      if (log.count > 0 && !isFinal(data?.status ?? "")) refresh();
  }, [log.count > 0, log.ending]);
  // It may have moved to another plan.
  useEffect(() => {
    if (log.restartedAt > 0) plan.refresh();
  }, [log.restartedAt]);
  return { info, plan, profile, waits, log, stepEvents, executions, logError };
}

/** What waits show may be photos, so they are loaded again only when the record or the log says that they differ. */
function useWaits(id: string, info: RunView["info"], events: readonly StepEvent[]): Query<WaitPage> {
  const api = useApi();
  const waits = useQuery(
    id,
    (signal) => loadWaits(api, new URLSearchParams({ run: id }), signal),
    (page) => (page.next ? pauseAfterWaits(page) : SETTLED),
  );
  const { data, refresh } = waits;
  const count = info.data && (info.data.openWaits ?? 0);
  const asked = events.findLast((event) => event.type === "step.waiting" && event.wait !== undefined);
  useEffect(() => {
    if (data === undefined || count === undefined) return;
    if (data.next ? count < data.waits.length : count !== data.waits.length) refresh();
  }, [count, data === undefined]);
  useEffect(() => {
    if (data === undefined || data.next || asked?.type !== "step.waiting") return undefined;
    const isListed = data.waits.some(({ id, until }) => id === asked.wait && until === asked.until);
    // The items of a map ask in a burst.
    const timer = isListed && !asked.error ? undefined : setTimeout(refresh, 4 * REDRAW_INTERVAL);
    return () => clearTimeout(timer);
  }, [asked, data === undefined]);
  useEffect(() => {
    if (data && count !== undefined && !data.next && count !== data.waits.length) info.refresh();
  }, [data]);
  return waits;
}

/** Finds the waits and sleeps that are open. Inside a map or loop, nothing is logged when one ends. */
export function openPauses({ executions, waits, log }: RunView, now: number): Set<Execution> {
  const listed = waits.data?.next === undefined && new Set(waits.data?.waits.map(({ id }) => id));
  const isOpen = ({ last, stoppedAt }: Execution): boolean =>
    last.type === "step.waiting" &&
    stoppedAt === undefined &&
    (last.wait !== undefined && listed ? listed.has(last.wait) : last.until > now);
  return new Set(log.ending ? [] : executions.filter(isOpen));
}

function useLog(id: string): Pick<RunView, "log" | "logError"> {
  const api = useApi();
  const log = useMemo(() => new RunLog(), [id]);
  const [, redraw] = useState(0);
  const [logError, setError] = useState<TensorlaneError>();
  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    let timer: ReturnType<typeof setTimeout> | undefined;
    const draw = (): void => {
      timer = undefined;
      redraw(log.count);
    };
    const follow = async (): Promise<void> => {
      while (log.ending === undefined && !signal.aborted) {
        // A stream may be silent for long, so one that has not failed soon counts as working.
        const recovery = setTimeout(() => setError(undefined), POLL_INTERVAL);
        try {
          for await (const event of api.run(id).events({ after: log.count, signal })) {
            log.add(event);
            setError(undefined);
            timer ??= setTimeout(draw, REDRAW_INTERVAL);
          }
          return;
        } catch (thrown) {
          if (signal.aborted) return;
          const error = toTensorlaneError(thrown, "internal");
          clearTimeout(recovery);
          setError(error);
          if (error.code !== "unavailable") return;
          await sleep(POLL_INTERVAL);
        }
      }
    };
    void follow();
    return () => controller.abort();
  }, [api, log]);
  return { log, logError };
}
