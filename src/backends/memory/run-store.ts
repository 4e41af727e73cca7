import { REAL_TIME } from "../../core/util/time.js";
import type { Harness } from "../../engine/ports/harness.js";
import {
  INPUT_KEY,
  type Lease,
  LOG_PAGE_BYTES,
  type OpenTicket,
  type RunStore,
  type TaskReport,
  type Ticket,
} from "../../engine/ports/run-store.js";
import { hasEnded, type RunRecord } from "../../engine/record.js";
import { FIRST_TASK, WEBHOOK_TASK } from "../../engine/task-id.js";
import { Listeners } from "../listeners.js";
import { isRunning, type OpenTask } from "./open-tasks.js";
import { RunOrder, StoredRun } from "./stored-run.js";

const PURGE_INTERVAL = 10_000;

export interface MemoryRunStore extends RunStore {
  unfinished(): RunRecord[];
  /** Whether the ticket is still that of an open task. */
  isCurrent(this: void, ticket: Ticket): boolean;
  /** The total size of the inputs that it holds. */
  inputBytes(): number;
}

/** The run store in this process. redis/run-scripts.ts implements the same rules in Lua. */
export function memoryRunStore(harness?: Harness): MemoryRunStore {
  const time = harness?.time ?? REAL_TIME;
  const runs = new Map<string, StoredRun>();
  const order = new RunOrder();
  const logListeners = new Listeners<boolean>();
  const stopListeners = new Set<(runId: string) => void>();
  const endedCounts = new Map<string, number>();
  let inputBytes = 0;
  let purgedAt = Date.now();

  function freeValues({ open: { values } }: StoredRun): void {
    inputBytes -= values.get(INPUT_KEY)?.length ?? 0;
    values.clear();
  }

  function forget(runId: string): void {
    const run = runs.get(runId);
    if (run === undefined) return;
    freeValues(run);
    order.delete(run);
    runs.delete(runId);
  }

  function find(runId: string): StoredRun | undefined {
    const run = runs.get(runId);
    return run !== undefined && run.expiresAt > Date.now() ? run : undefined;
  }

  function findLeased({ runId, task, claimId }: Lease): { run: StoredRun; open: OpenTask } | undefined {
    const run = runs.get(runId);
    const open = run?.open.tasks.get(task);
    return run !== undefined && open !== undefined && isRunning(open) && open.claimId === claimId
      ? { run, open }
      : undefined;
  }

  function addReport(run: StoredRun, report: TaskReport): void {
    run.addReport(report);
    if (report.log.length > 0) logListeners.send(run.record.spec.id, hasEnded(run.record.status));
  }

  function announceWaits(opened: readonly OpenTicket[]): void {
    if (harness === undefined) return;
    for (const { runId, timer, wakeAt } of opened)
      if (timer?.answer !== undefined && wakeAt !== undefined) harness.onWait(runId, timer.answer);
  }

  /** Called from other operations, since a timer would outlive a request at the edge. */
  function purge(): void {
    const now = Date.now();
    if (now - purgedAt < PURGE_INTERVAL) return;
    purgedAt = now;
    order.dropExpired(now);
    for (const [id, run] of runs) if (run.expiresAt <= now) forget(id);
  }

  const store: MemoryRunStore = {
    async create(run) {
      purge();
      const { id } = run.spec;
      const existing = find(id);
      if (existing !== undefined) return existing.record.spec;
      forget(id);
      const stored = new StoredRun(run, time);
      runs.set(id, stored);
      order.add(stored);
      inputBytes += run.values.get(INPUT_KEY)?.length ?? 0;
      // A retry goes on with the waits that were open.
      if (stored.open.waits > 0) announceWaits(await store.tickets(id));
      return undefined;
    },

    async read(runId) {
      return find(runId)?.record;
    },

    async *list(query, after) {
      yield* order.list(query, after);
    },

    async tickets(runId, only) {
      const open = find(runId)?.open;
      return open === undefined
        ? []
        : (only ?? [...open.tasks.keys()]).flatMap((task) => open.ticket(task) ?? []);
    },

    async reissue(ticket, route) {
      const open = find(ticket.runId)?.open.tasks.get(ticket.task);
      if (open?.generation !== ticket.generation) return undefined;
      open.route = route;
      return { ...ticket, generation: ++open.generation, route };
    },

    async restart(restart) {
      const run = find(restart.spec.id);
      if (run === undefined || hasEnded(run.record.status)) return false;
      if ((run.record.spec.generation ?? 0) !== restart.replaces) return false;
      run.restart(restart, time.now());
      addReport(run, { log: restart.log, models: [] });
      return true;
    },

    async readCheckpoints(runId) {
      return (
        find(runId)?.open.progress() ?? { values: new Map(), counts: new Map(), answers: new Map(), open: [] }
      );
    },

    async namesUnder(runId, path) {
      return find(runId)?.open.namesUnder(path) ?? [];
    },

    async answer(runId, answer) {
      const run = find(runId);
      const outcome = run?.open.answer(answer, hasEnded(run.record.status));
      if (outcome?.status === "stored" && outcome.closed.length > 0) run?.update({ progressAt: time.now() });
      return outcome;
    },

    async erase(runId) {
      const run = find(runId);
      if (run === undefined || !hasEnded(run.record.status)) return;
      freeValues(run);
      run.record = { ...run.record, erased: true };
      run.open.tasks.delete(WEBHOOK_TASK);
      if (run.open.tasks.size === 0) forget(runId);
    },

    async claim({ runId, task, generation }, claimId) {
      const run = find(runId);
      const open = run?.open.tasks.get(task);
      if (run === undefined || open?.generation !== generation) return undefined;
      const now = time.now();
      if (now < (open.wakeAt ?? 0)) return (open.wakeAt as number) - now;
      if (open.wakeAt !== undefined) {
        const progressAt = Math.max(run.record.progressAt ?? 0, open.wakeAt);
        if (open.state === "asleep") run.open.wake(task, open);
        run.open.settle();
        run.update({ progressAt });
        // This job ends, and the task gets another when it has a place.
        if (open.state === "held") open.generation++;
      }
      if (open.state === "held") return undefined;
      if (open.claimId !== claimId) {
        if (isRunning(open)) {
          if (now < open.claimedAt + open.protection) return "busy";
          open.crashes++;
          if (open.state === "alone") open.loneCrashes++;
        }
        if (open.epoch === 0 && task !== FIRST_TASK) {
          run.open.start(task);
          open.opened = run.open.settle().opened;
        }
        const parked = open.state === "parked";
        Object.assign(open, {
          epoch: open.epoch + 1,
          parked,
          afterCrash: isRunning(open),
          state: "running",
          wakeAt: undefined,
          serial: 0,
          claimedAt: now,
          claimId,
        });
      }
      if (run.record.status === "queued") run.record = { ...run.record, status: "running", startedAt: now };
      const { epoch, crashes, loneCrashes, afterCrash, opened, parked, readyAt, timer, memo } = open;
      const input = task === FIRST_TASK ? run.open.values.get(INPUT_KEY) : undefined;
      const lease = { runId, task, epoch, claimId };
      return {
        spec: run.record.spec,
        lease,
        crashes,
        loneCrashes,
        afterCrash,
        build: run.record.build,
        opened,
        timer,
        memo,
        progressAt: run.record.progressAt,
        waits: run.open.waits,
        parked,
        readyAt,
        logBytes: run.logBytes,
        input,
      };
    },

    async holds(lease) {
      return findLeased(lease) !== undefined;
    },

    async suspect(lease, suspected) {
      const leased = findLeased(lease);
      if (leased !== undefined) leased.open.state = suspected ? "alone" : "running";
      return leased !== undefined;
    },

    async protect({ runId, task }, duration) {
      const open = find(runId)?.open.tasks.get(task);
      if (open !== undefined) open.protection = Math.max(open.protection, duration);
    },

    async load(runId, keys) {
      const values = find(runId)?.open.values;
      return keys.map((key) => values?.get(key));
    },

    async append(lease, serial, log) {
      const leased = findLeased(lease);
      if (leased !== undefined && serial > leased.open.serial) {
        leased.open.serial = serial;
        addReport(leased.run, { log, models: [] });
      }
      return leased?.run.logBytes;
    },

    async release(lease, waitingFor, deferral) {
      const leased = findLeased(lease);
      if (leased === undefined) return;
      leased.open.state = waitingFor === undefined ? "ready" : "parked";
      if (waitingFor !== undefined) leased.run.update({ waitingFor });
      if (deferral !== undefined)
        Object.assign(leased.open, { wakeAt: deferral.notBefore, memo: deferral.memo });
    },

    async noteDelivery(lease, delivery) {
      const run = findLeased(lease)?.run;
      if (run !== undefined) run.record = { ...run.record, delivery };
      return run !== undefined;
    },

    async commit(lease, commit) {
      const run = findLeased(lease)?.run;
      if (run === undefined) return undefined;
      const { values, advance } = commit;
      const changes = run.open.commit(lease.task, values, advance);
      run.update({ waitingFor: undefined, progressAt: time.now() });
      if (run.open.hasInterrupted) for (const hint of stopListeners) hint(lease.runId);
      addReport(run, commit);
      if (advance.keepFor !== undefined) run.retire(advance.keepFor);
      if (run.record.erased) forget(lease.runId);
      announceWaits(changes.opened);
      return changes;
    },

    async end(runId, end, lease) {
      const { status, error, closing, keepFor } = end;
      const run = lease === undefined ? find(runId) : findLeased(lease)?.run;
      if (run === undefined || hasEnded(run.record.status)) return undefined;
      const changes = run.open.end(closing, end.frees);
      run.update({ status, error, endedAt: time.now(), waitingFor: undefined });
      const key = `${end.pipeline} ${status}`;
      endedCounts.set(key, (endedCounts.get(key) ?? 0) + 1);
      if (end.frees) freeValues(run);
      if (status !== "succeeded") for (const hint of stopListeners) hint(runId);
      addReport(run, end);
      run.retire(keepFor);
      return changes;
    },

    async endedTotals() {
      return endedCounts;
    },

    async readLog(runId, seq) {
      const run = find(runId);
      if (run === undefined) return undefined;
      const rest = run.log.slice(run.log.findLastIndex(({ lastSeq }) => lastSeq <= seq) + 1);
      let size = 0;
      const count =
        rest.findIndex(({ bytes }) => (size += bytes.length) >= LOG_PAGE_BYTES) + 1 || rest.length;
      return { status: run.record.status, entries: rest.slice(0, count), more: count < rest.length };
    },

    async readProfile(runId) {
      return [...(find(runId)?.profile ?? [])];
    },

    async readEnd(runId) {
      const run = find(runId);
      return (
        run && {
          status: run.record.status,
          last: hasEnded(run.record.status) ? run.log.at(-1)?.bytes : undefined,
        }
      );
    },

    async watch(runId, hint) {
      logListeners.add(runId, hint);
      return () => logListeners.delete(runId, hint);
    },

    watchOwn(runId, hint) {
      return store.watch(runId, (ended) => ended && hint(runs.get(runId)?.log.at(-1)?.bytes));
    },

    async watchStops(hint) {
      stopListeners.add(hint);
    },

    unfinished() {
      return [...runs.values()].flatMap(({ record }) => (hasEnded(record.status) ? [] : [record]));
    },

    isCurrent({ runId, task, generation }) {
      return runs.get(runId)?.open.tasks.get(task)?.generation === generation;
    },

    inputBytes() {
      purge();
      return inputBytes;
    },
  };
  return store;
}
