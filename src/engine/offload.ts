/**
 * Keeps large values in an object store, and pointers to them in the run store.
 *
 * An object is written before its pointer is recorded, and deleted only once nothing will read it. A crash, or a write
 * whose outcome is unknown, therefore leaves at worst an object that nothing points to, which the sweep deletes.
 */
import { hasCode, messageOf } from "../core/errors.js";
import { Interruption } from "./errors.js";
import type { Connection, Consumer, RunCheck } from "./ports/backend.js";
import type { ObjectRef, ObjectStore } from "./ports/object-store.js";
import { ANSWER_PREFIX, LARGE_INPUT_BYTES, type RunStore } from "./ports/run-store.js";
import { hasEnded } from "./record.js";
import { decodePointer, pointersIn, RunObjects } from "./run-objects.js";

type Values = ReadonlyMap<string, Uint8Array>;

/** Returns a connection on which values of `minBytes` or more are kept in `store`. Its callers never see a pointer. */
export function offloadLargeValues(
  connection: Connection,
  store: ObjectStore,
  minBytes: number,
  onError: (error: Error) => void,
): Connection {
  const { runs, admission } = connection;
  const objects = new RunObjects(store, connection);
  const deletions = new Set<Promise<void>>();

  function largeOf(values: Values): Values {
    return new Map([...values].filter(([, bytes]) => bytes.length >= minBytes));
  }

  async function recordedAs(runId: string, names: readonly string[]): Promise<Map<string, ObjectRef>> {
    const stored = await runs.load(runId, names);
    return pointersIn(names.map((name, index) => [name, stored[index]]));
  }

  /** Deletes in the background. It reads the pointers again first, since a write that seemed refused may have succeeded. */
  function deleteUnused(runId: string, pointers: Iterable<readonly [name: string, object: ObjectRef]>): void {
    const candidates = [...pointers];
    if (candidates.length === 0) return;
    const names = candidates.map(([name]) => name);
    const deletion = recordedAs(runId, names)
      .then((recorded) => {
        const unused = candidates.flatMap(([name, object]) =>
          recorded.get(name)?.key === object.key ? [] : [object],
        );
        return objects.delete(runId, unused);
      })
      .catch(onError)
      .finally(() => deletions.delete(deletion));
    deletions.add(deletion);
  }

  /** Neither an outage nor expired credentials is the run's fault, so its task frees its slot and runs again later. */
  async function parkOnOutage<T>(work: Promise<T>): Promise<T> {
    try {
      return await work;
    } catch (error) {
      if (hasCode(error, "invalid_config")) onError(error);
      else if (!hasCode(error, "unavailable")) throw error;
      throw new Interruption("outage", messageOf(error));
    }
  }

  /** Only the calls that write, read or delete values are replaced. */
  const offloadedRuns: RunStore = {
    ...runs,

    async create(run) {
      const { id } = run.spec;
      const large = largeOf(run.values);
      if (large.size === 0) return runs.create(run);
      const repeated = await runs.read(id);
      if (repeated !== undefined) return repeated.spec;
      const pointers = await objects.upload(id, large);
      const existing = await runs.create({ ...run, values: new Map([...run.values, ...pointers]) });
      if (existing === undefined) return undefined;
      deleteUnused(id, pointersIn(pointers));
      // A submitter may be frozen as soon as it has answered, as a Lambda is.
      await Promise.all(deletions);
      return existing;
    },

    async claim(ticket, claimId, likelyKeys) {
      const claim = await runs.claim(ticket, claimId, likelyKeys);
      if (typeof claim !== "object") return claim;
      if (claim.input === undefined)
        return claim.loaded && pointersIn(claim.loaded).size > 0 ? { ...claim, loaded: undefined } : claim;
      try {
        const bytes = decodePointer(claim.input)?.bytes ?? 0;
        if (bytes > LARGE_INPUT_BYTES) return { ...claim, input: undefined, largeInputBytes: bytes };
        const [input] = await parkOnOutage(objects.download([claim.input]));
        return { ...claim, input };
      } catch (error) {
        return { ...claim, input: undefined, inputError: error as Error };
      }
    },

    async load(runId, keys) {
      return parkOnOutage(objects.download(await runs.load(runId, keys)));
    },

    async commit(lease, commit) {
      const { runId } = lease;
      const large = largeOf(commit.values);
      if (large.size > 0 && !(await runs.holds(lease))) return undefined;
      const { close, withdraw, range } = commit.advance;
      const names = [
        // An item's result overwrites the item, and the retry of a map of version 1 writes its items again.
        ...(range !== undefined || lease.task.includes(".") ? commit.values.keys() : []),
        ...(close === undefined ? [] : await runs.namesUnder(runId, close)),
        ...(withdraw === undefined ? [] : [ANSWER_PREFIX + withdraw]),
      ];
      const replaced = names.length > 0 ? await recordedAs(runId, names) : [];
      const pointers = large.size > 0 ? await parkOnOutage(objects.upload(runId, large)) : [];
      const ready = await runs.commit(lease, { ...commit, values: new Map([...commit.values, ...pointers]) });
      deleteUnused(runId, ready === undefined ? [...replaced, ...pointersIn(pointers)] : replaced);
      return ready;
    },

    async answer(runId, answer) {
      const name = ANSWER_PREFIX + answer.id;
      const large = largeOf(new Map([[name, answer.bytes]]));
      if (large.size === 0) return runs.answer(runId, answer);
      const pointers = await objects.upload(runId, large);
      const outcome = await runs.answer(runId, { ...answer, bytes: pointers.get(name) as Uint8Array });
      if (outcome?.status !== "stored") deleteUnused(runId, pointersIn(pointers));
      return outcome;
    },

    async end(runId, end, lease) {
      const freed = end.frees ? await objects.recorded(runId) : [];
      const ready = await runs.end(runId, end, lease);
      deleteUnused(runId, freed);
      return ready;
    },

    async restart(restart) {
      const before = await objects.recorded(restart.spec.id);
      const restarted = await runs.restart(restart);
      deleteUnused(restart.spec.id, before);
      return restarted;
    },

    /** Downloads the values, so that a retry writes objects of its own. */
    async readCheckpoints(runId) {
      const { values, ...rest } = await runs.readCheckpoints(runId);
      const contents = await objects.download(values.values());
      const names = [...values.keys()];
      return { ...rest, values: new Map(contents.map((bytes, index) => [names[index] as string, bytes])) };
    },

    /** Deletes the objects first: if the object store is down, the run is still there to be deleted again. */
    async erase(runId) {
      const pointers = await objects.recorded(runId);
      const record = pointers.size > 0 ? await runs.read(runId) : undefined;
      if (record !== undefined && hasEnded(record.status))
        await objects.delete(runId, [...pointers.values()]);
      await runs.erase(runId);
    },
  };

  return {
    ...connection,
    runs: offloadedRuns,
    admission: {
      // A new run's bytes are those of its input. A retry's small checkpoints go uncounted beside a large one.
      admit: (queues, priority, bytes) => admission.admit(queues, priority, bytes < minBytes ? bytes : 0),
    },
    sweep: (newCheck) => sweepWithObjects(connection, objects, newCheck, onError),
    async close() {
      await Promise.all(deletions);
      await connection.close();
    },
  };
}

/**
 * With each of the backend's sweeps, sweeps the objects of one 256th of the runs. One worker sweeps at a time, so the
 * cost does not grow with the workers, and the share is drawn at random, so they need no common cursor. With a sweep
 * every 5 s, an unused object is found about 20 minutes after it is old enough, on average.
 */
async function sweepWithObjects(
  connection: Connection,
  objects: RunObjects,
  newCheck: () => RunCheck,
  onError: (error: Error) => void,
): Promise<Consumer> {
  // Every worker gets here before it takes a job. One with wrong rights should not start, but an outage is only reported.
  await objects.checkAccess().catch((error: unknown) => {
    if (!hasCode(error, "unavailable")) throw error;
    onError(error);
  });
  const stopping = new AbortController();
  let sweeping: Promise<void> | undefined;
  const sweeper = await connection.sweep(() => {
    sweeping ??= objects
      .sweep(crypto.randomUUID().slice(0, 2), stopping.signal)
      .catch(onError)
      .finally(() => (sweeping = undefined));
    return newCheck();
  });
  return {
    async stop() {
      stopping.abort();
      await sweeper.stop();
      await sweeping;
    },
  };
}
