import type { ErrorInfo } from "../../core/errors.js";
import { asBuffer } from "../../core/util/bytes.js";
import { checkFormatVersion } from "../../core/util/version.js";
import {
  type AnswerOutcome,
  INPUT_KEY,
  LARGE_INPUT_BYTES,
  type OpenTicket,
  type Route,
  type RunStore,
  type TaskChanges,
  type TaskReport,
  type Timer,
} from "../../engine/ports/run-store.js";
import {
  type Delivery,
  type ModelVersion,
  RECORD_VERSION,
  type RunRecord,
  type RunSpec,
  type RunStatus,
} from "../../engine/record.js";
import { nextCheckAt } from "../../engine/run/sweep.js";
import { FIRST_TASK, isStageTask } from "../../engine/task-id.js";
import type { Stage } from "../../plan/plan.js";
import { Batcher } from "./batcher.js";
import type { ClientPool } from "./client-pool.js";
import { type Keys, SHARDS } from "./keys.js";
import { listRuns } from "./run-list.js";
import * as scripts from "./run-scripts.js";
import type { ScriptArgument } from "./script.js";
import { RunEndSubscription, type Subscriber } from "./subscriber.js";

const LOG_PAGE = 256;
const SPECS_KEPT = 256;
/** The calls that one script serves, and the size from which a call has a script to itself. */
const MAX_BATCH = 8;
const MAX_BATCHED_BYTES = 16_384;
/** A batch run with no more time than this is swept with the live runs. */
const URGENT_WITHIN = 60 * 60_000;
/** The counters that a retry copies. The scripts work out the others from its open tasks. */
const COUNTER = /^(?!(?:awake|busy|held|task|answer):)[a-zA-Z]+:\d/;
const ANSWER = "answer:";

interface Call {
  readonly runId: string;
  readonly args: object;
  readonly data: readonly ScriptArgument[];
  readonly bytes: number;
}

/** The run store on Redis. Every write is one of the Lua scripts in run-scripts.ts, which also describes the format. */
export function redisRunStore(pool: ClientPool, keys: Keys, subscriber: Subscriber): RunStore {
  const runEnds = new RunEndSubscription(subscriber, keys);
  // Every task makes these. On a cluster each run has its own hash slot, so there they go one by one.
  const batchers = new Map(
    [scripts.create, scripts.claim, scripts.commit, scripts.end].map((script: scripts.RunScript<unknown>) => [
      script,
      new Batcher(MAX_BATCH, (calls: readonly Call[]) => send(script, calls)),
    ]),
  );
  const specs = new Map<string, { readonly stored: Buffer; readonly spec: RunSpec }>();

  function readFields(runId: string): Promise<Record<string, string>> {
    return pool.call((client) => client.hgetall(keys.record(runId)));
  }

  /** A run's later tasks often come to the same worker. One object for its spec also lets the engine keep its plan. */
  function sharedSpec(runId: string, stored: Buffer): RunSpec {
    const known = specs.get(runId);
    if (known?.stored.equals(stored)) return known.spec;
    if (specs.size >= SPECS_KEPT) specs.clear();
    const spec = parseSpec(stored);
    // A copy, since a reply's buffer may hold other replies too.
    specs.set(runId, { stored: Buffer.from(stored), spec });
    return spec;
  }

  /** Adds to `args` what a script needs in order to take `reportData`. */
  function reportArgs(runId: string, { log, models, profile, build }: TaskReport, args: object): object {
    const batches = log.map(({ count, once }) => ({ count, once }));
    return Object.assign(args, {
      id: runId,
      channel: log.length > 0 ? keys.logChannel(runId) : undefined,
      models: models.length,
      build: build === undefined ? undefined : true,
      profile: profile === undefined ? undefined : true,
      log: batches,
    });
  }

  function send<Reply>(script: scripts.RunScript<Reply>, calls: readonly Call[]): Promise<(Reply | Error)[]> {
    const [heads, argv]: [unknown[], ScriptArgument[]] = [[], [""]];
    let bytes = 0;
    for (const call of calls) {
      heads.push([call.args, argv.length]);
      for (const part of call.data) argv.push(part);
      bytes += call.bytes;
    }
    argv[0] = JSON.stringify(heads);
    // While a cluster moves a hash slot, a script that uses an undeclared key fails halfway, and its writes so far stay.
    const declared = calls.flatMap(({ runId }) =>
      pool.isCluster ? keys.touchedBy(runId) : keys.record(runId),
    );
    return pool.call((client) => script(client, declared, argv), bytes);
  }

  async function runScript<Reply>(
    script: scripts.RunScript<Reply>,
    runId: string,
    args: object,
    data: readonly ScriptArgument[] = [],
  ): Promise<Reply> {
    const bytes = data.reduce<number>((sum, part) => sum + (typeof part === "object" ? part.length : 0), 0);
    const call = { runId, args, data, bytes };
    const batcher = bytes < MAX_BATCHED_BYTES && !pool.isCluster ? batchers.get(script) : undefined;
    const [replies, at] = batcher?.add(call) ?? [send(script, [call]), 0];
    const reply = (await replies)[at];
    if (reply instanceof Error) throw pool.toRedisError(reply);
    return reply as Reply;
  }

  const store: RunStore = {
    async create({ spec, values, counts, answers, open, watched, build, log = [] }) {
      const report = { log, models: [], build };
      const { id, createdAt } = spec;
      const inbox = watched ? runEnds.channel : "";
      const args = reportArgs(id, report, {
        createdAt,
        checkAt: nextCheckAt(spec.deadline, createdAt),
        urgent: spec.priority === "live" || spec.deadline - createdAt <= URGENT_WITHIN,
        inbox,
        counts: counts && [...counts],
        answers: answers && [...answers],
        open,
        values: values.size,
      });
      const data = [JSON.stringify(spec), ...valueData(values), ...reportData(report)];
      const existing = await runScript(scripts.create, id, args, data);
      return existing === null ? undefined : parseSpec(existing);
    },

    async read(runId) {
      return parseRecord(await readFields(runId));
    },

    list(query, after) {
      return listRuns(pool, keys, query, after, (runId) => store.read(runId));
    },

    async tickets(runId, only) {
      const [, open] = keys.run(runId);
      const states = await pool.call<Fields | (string | null)[]>((client) =>
        only === undefined ? client.hgetall(open) : client.hmget(open, ...only),
      );
      return Object.entries(states).flatMap(([key, state]) =>
        state === null ? [] : [parseTicket(runId, only?.[Number(key)] ?? key, state)],
      );
    },

    async reissue({ runId, task, generation }, route) {
      const next = await runScript(
        scripts.reissue,
        runId,
        { task, generation },
        route ? [JSON.stringify(route)] : [],
      );
      return next === null ? undefined : { runId, task, generation: next, route };
    },

    async restart({ spec, replaces, build, keep, values = new Map(), log }) {
      const report = { log, models: [], build };
      const { id, generation, kept } = spec;
      const args = reportArgs(id, report, {
        replaces,
        generation,
        keep: keep.length,
        values: values.size,
        keepsModels: kept && true,
      });
      return (
        (await runScript(scripts.restart, id, args, [
          JSON.stringify(spec),
          ...keep,
          ...valueData(values),
          ...reportData(report),
        ])) === 1
      );
    },

    async readCheckpoints(runId) {
      const [[record, nested, open, values], [input]] = await Promise.all([
        runScript(scripts.readProgress, runId, {}),
        store.load(runId, [INPUT_KEY]),
      ]);
      const fields = [...pairsOf(record), ...pairsOf(nested)].map(
        ([name, value]) => [name, String(value)] as const,
      );
      const { spec, unfinished } = Object.fromEntries(fields);
      // A newer format may keep its values elsewhere, and the sweep of large values deletes what it does not find here.
      if (spec !== undefined) parseSpec(spec);
      const tasks = pairsOf<Buffer | string>(
        unfinished === undefined ? open : (JSON.parse(unfinished) as string[]),
      );
      return {
        values: new Map<string, Uint8Array>([
          ...(input ? [[INPUT_KEY, input] as const] : []),
          ...pairsOf(values),
        ]),
        counts: new Map(
          fields.flatMap(([name, count]) => (COUNTER.test(name) ? [[name, Number(count)]] : [])),
        ),
        answers: new Map(
          fields.flatMap(([name, digest]) =>
            name.startsWith(ANSWER) ? [[name.slice(ANSWER.length), digest]] : [],
          ),
        ),
        open: tasks.flatMap(([task, state]) =>
          isStageTask(task) ? [{ task, timer: parseTicket(runId, task, String(state)).timer }] : [],
        ),
      };
    },

    namesUnder(runId, path) {
      const paths = keys.run(runId)[6];
      return pool.call((client) => client.zrangebylex(paths, `[${path}`, `(${path}0`));
    },

    async answer(runId, { id, bytes, digest, early }) {
      const reply = await runScript(scripts.answer, runId, { id: runId, digest, early }, [
        id,
        asBuffer(bytes),
      ]);
      if (reply === null) return undefined;
      const status = String(reply[0]) as AnswerOutcome["status"];
      if (status === "stored") return { status, ...parseChanges(runId, reply[1] as Buffer) };
      return status === "answered" ? { status, digest: String(reply[1]) } : { status };
    },

    async erase(runId) {
      await runScript(scripts.erase, runId, { id: runId });
    },

    async claim({ runId, task, generation }, claimId, likelyKeys = []) {
      const args = { id: runId, task, generation, claimId, keys: likelyKeys.length };
      const reply = await runScript(scripts.claim, runId, args, likelyKeys);
      if (reply === null) return undefined;
      if (typeof reply === "number") return reply || "busy";
      const [stored, state, logBytes, claimed, build, progressAt, waits, found = []] = reply;
      const spec = task === FIRST_TASK ? parseSpec(stored) : sharedSpec(runId, stored);
      const isLarge = typeof claimed === "number" && claimed > LARGE_INPUT_BYTES;
      const input = isLarge
        ? null
        : typeof claimed === "number"
          ? (await store.load(runId, [INPUT_KEY]))[0]
          : claimed;
      // The run has ended since, and its values are freed.
      if (input === undefined) return undefined;
      const {
        epoch,
        crashes,
        loneCrashes,
        afterCrash,
        opened = [],
        timer,
        memo,
        parked,
        readyAt = spec.createdAt,
      } = JSON.parse(String(state)) as TaskState;
      const lease = { runId, task, epoch, claimId };
      return {
        spec,
        readyAt,
        lease,
        crashes,
        loneCrashes,
        afterCrash,
        build: build?.toString(),
        opened: opened.map((ticket) => ({ ...ticket, runId })),
        timer,
        memo,
        loaded:
          found.length === 0
            ? undefined
            : new Map(found.flatMap((bytes, at) => (bytes ? [[likelyKeys[at] as string, bytes]] : []))),
        progressAt: progressAt || undefined,
        waits,
        parked,
        logBytes,
        input: input ?? undefined,
        largeInputBytes: isLarge ? claimed : undefined,
      };
    },

    async holds(lease) {
      return (await runScript(scripts.holds, lease.runId, lease)) === 1;
    },

    async suspect(lease, suspected) {
      const state = suspected ? "alone" : "running";
      return (await runScript(scripts.setState, lease.runId, { ...lease, state })) === 1;
    },

    async protect({ runId, task }, duration) {
      await runScript(scripts.protect, runId, { task, duration });
    },

    async load(runId, names) {
      const [, , values] = keys.run(runId);
      // ioredis takes a list in place of separate arguments, of which a wide map would have too many.
      const found = await pool.call((client) => client.hmgetBuffer(values, names as unknown as string));
      return found.map((bytes) => bytes ?? undefined);
    },

    async append({ runId, task, claimId }, serial, log) {
      const report = { log, models: [] };
      const args = reportArgs(runId, report, { task, claimId, serial });
      return (await runScript(scripts.append, runId, args, reportData(report))) ?? undefined;
    },

    async release(lease, waitingFor, deferral) {
      const state = waitingFor === undefined ? "ready" : "parked";
      const args = { ...lease, id: lease.runId, state, notBefore: deferral?.notBefore };
      await runScript(scripts.setState, lease.runId, args, [
        JSON.stringify(waitingFor ?? null),
        deferral?.memo ?? "",
      ]);
    },

    async noteDelivery(lease, delivery) {
      return (await runScript(scripts.noteDelivery, lease.runId, lease, [JSON.stringify(delivery)])) === 1;
    },

    async commit({ runId, task, claimId }, commit) {
      const { values, advance } = commit;
      const stopChannel = advance.close && keys.stopChannel;
      const args = reportArgs(runId, commit, { task, claimId, advance, stopChannel, values: values.size });
      const reply = await runScript(scripts.commit, runId, args, [
        ...valueData(values),
        ...reportData(commit),
      ]);
      return reply === null ? undefined : parseChanges(runId, reply);
    },

    async end(runId, end, lease) {
      const { pipeline, status, error, frees, closing, keepFor } = end;
      const { stopChannel } = keys;
      const { task, claimId } = lease ?? {};
      const args = reportArgs(runId, end, {
        task,
        claimId,
        pipeline,
        status,
        frees,
        closing,
        keepFor,
        stopChannel,
      });
      const reply = await runScript(scripts.end, runId, args, [
        ...reportData(end),
        JSON.stringify(error ?? null),
      ]);
      return reply === null ? undefined : parseChanges(runId, reply);
    },

    async endedTotals() {
      const shards = Array.from({ length: SHARDS }, (_, shard) =>
        pool.call((client) => client.hgetall(keys.index("ended", shard))),
      );
      const counts = new Map<string, number>();
      for (const [name, count] of (await Promise.all(shards)).flatMap((shard) => Object.entries(shard)))
        counts.set(name, (counts.get(name) ?? 0) + Number(count));
      return counts;
    },

    async readLog(runId, seq) {
      const reply = await runScript(scripts.readLog, runId, { from: seq + 1, count: LOG_PAGE });
      if (reply === null) return undefined;
      const entries = reply[1].map(([id, [, bytes]]) => ({
        lastSeq: Number.parseInt(String(id), 10),
        bytes,
      }));
      return { status: String(reply[0]) as RunStatus, entries, more: reply[2] === 1 };
    },

    readProfile(runId) {
      const [, , , , profile] = keys.run(runId);
      return pool.call((client) => client.lrange(profile, 0, -1));
    },

    async readEnd(runId) {
      const reply = await runScript(scripts.readEnd, runId, {});
      return reply === null
        ? undefined
        : { status: String(reply[0]) as RunStatus, last: reply[1][0]?.[1][1] };
    },

    watch(runId, hint) {
      return subscriber.listen(keys.logChannel(runId), (message) => hint(String(message) !== "more"));
    },

    watchOwn(runId, hint) {
      return runEnds.watch(runId, hint);
    },

    async watchStops(hint) {
      await subscriber.listen(keys.stopChannel, (runId) => runId !== undefined && hint(String(runId)));
    },
  };
  return store;
}

function valueData(values: ReadonlyMap<string, Uint8Array>): ScriptArgument[] {
  const data: ScriptArgument[] = [];
  for (const [key, bytes] of values) data.push(key, asBuffer(bytes));
  return data;
}

function reportData({ log, models, profile, build }: TaskReport): ScriptArgument[] {
  return [
    ...models.map((model) => JSON.stringify(model)),
    ...[build, profile].filter((text) => text !== undefined),
    ...log.map(({ bytes }) => asBuffer(bytes)),
  ];
}

type Fields = Readonly<Record<string, string>>;

/** An open task, as the scripts store it. */
interface TaskState {
  readonly generation: number;
  readonly epoch: number;
  readonly crashes: number;
  readonly loneCrashes: number;
  readonly state: "asleep" | "held" | "ready" | "running" | "alone" | "parked";
  /** Whether it was parked before the latest claim. */
  readonly parked: boolean;
  readonly afterCrash: boolean;
  readonly readyAt?: number;
  /** The tasks that its first claim opened. */
  readonly opened?: readonly StoredTicket[];
  readonly timer?: Timer;
  readonly wakeAt?: number;
  readonly memo?: string;
  /** As JSON. */
  readonly route?: string;
}

type StoredTicket = Omit<OpenTicket, "runId">;

function parseTicket(runId: string, task: string, json: string): OpenTicket {
  const { generation, route, timer, wakeAt, state } = JSON.parse(json) as TaskState;
  const held = state === "held" || undefined;
  return {
    runId,
    task,
    generation,
    route: route === undefined ? undefined : (JSON.parse(route) as Route),
    timer,
    wakeAt,
    held,
  };
}

function parseChanges(runId: string, json: Buffer): TaskChanges {
  const { opened = [], closed = [] } = JSON.parse(String(json)) as Record<string, StoredTicket[] | undefined>;
  const withRun = ({ task, generation, wakeAt }: StoredTicket): OpenTicket => ({
    runId,
    task,
    generation,
    wakeAt,
  });
  return { opened: opened.map(withRun), closed: closed.map(withRun) };
}

function pairsOf<T extends Buffer | string>(list: readonly T[]): [string, T][] {
  return list.flatMap((name, at): [string, T][] => (at % 2 === 0 ? [[String(name), list[at + 1] as T]] : []));
}

function parseSpec(json: Buffer | string): RunSpec {
  const spec = JSON.parse(String(json)) as RunSpec;
  if (spec.version !== 1) checkFormatVersion("run record", spec.version, RECORD_VERSION);
  return spec.version === 1 && spec.stages?.some(({ blocks }) => blocks)
    ? { ...spec, stages: spec.stages.map(asInVersion1) }
    : spec;
}

/**
 * A submitter of version 1 copies child plans from a newer manifest, and a worker of version 1 ignores them. For a plain
 * spread map the two kinds of worker must still agree on the keys of its items.
 */
function asInVersion1(stage: Stage): Stage {
  const [item, ...others] = stage.blocks?.[0] ?? [];
  return stage.spread && item?.lane === stage.lane && others.length === 0
    ? { ...stage, blocks: undefined }
    : stage;
}

function parseRecord(fields: Fields): RunRecord | undefined {
  const {
    spec,
    status,
    startedAt,
    endedAt,
    error,
    waitingFor,
    delivery,
    erased,
    build,
    progressAt,
    asleep,
    waits,
  } = fields;
  if (spec === undefined) return undefined;
  return {
    spec: parseSpec(spec),
    status: status as RunStatus,
    startedAt: startedAt === undefined ? undefined : Number(startedAt),
    endedAt: endedAt === undefined ? undefined : Number(endedAt),
    progressAt: progressAt === undefined ? undefined : Number(progressAt),
    asleep: Number(asleep ?? 0),
    waits: Number(waits ?? 0),
    error: error === undefined ? undefined : (JSON.parse(error) as ErrorInfo),
    waitingFor: waitingFor === undefined ? undefined : (JSON.parse(waitingFor) as string),
    models: namesAfter("model:", fields).map((name) => JSON.parse(name) as ModelVersion),
    delivery: delivery === undefined ? undefined : (JSON.parse(delivery) as Delivery),
    build,
    erased: erased !== undefined,
  };
}

function namesAfter(prefix: string, fields: Fields): string[] {
  return Object.keys(fields).flatMap((name) => (name.startsWith(prefix) ? [name.slice(prefix.length)] : []));
}
