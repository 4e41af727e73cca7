/**
 * The run record in Redis, format version 2:
 *
 *     record      hash    spec (JSON), status, createdAt, startedAt, progressAt, endedAt, error and waitingFor (JSON),
 *                         inbox, seq, logBytes, once:MARK, model:[NAME,VERSION], erased, delivery (JSON), build,
 *                         generation, asleep, waits, and the counters of the top level, as KIND:STAGE
 *     open        hash    task -> its state (JSON), for as long as it is not recorded
 *     values      hash    $input, the values that pass between jobs, and each wait's question and answer
 *     log         stream  one entry for each batch of events, whose id is the number of the batch's last event
 *     profile     list    the profile of each recorded task (JSON)
 *     counts      hash    the counters of child plans, as KIND:PATH; awake:ITEM; task:WAIT and answer:WAIT, which is
 *                         a digest; early; and unfinished, the open tasks of a run that has stopped (JSON)
 *     paths       zset    in the order of their text: the tasks and values of child plans, PATH COUNTER, and RANGE!TASK
 *                         for each task that waits for a place in a range
 *
 * A range has the counters width, window, handedOut, started, busy and held.
 * Recording a task removes it from `open`, so whatever a commit counts is counted once.
 * A task's `delivery` is the id of its claim. The record's `delivery` is its webhook's, and `inbox` is the channel on
 * which its submitter waits for its end. memory/run-store.ts has the same rules in TypeScript.
 *
 * Version 1 has no counts or paths, and of the counters only done, width, handedOut and recorded. It is read as it is.
 */
import { ANSWER_PREFIX, LOG_PAGE_BYTES, MAX_EARLY_ANSWERS } from "../../engine/ports/run-store.js";
import { RECORD_VERSION } from "../../engine/record.js";
import { SOONEST_CHECK } from "../../engine/run/sweep.js";
import { NOW } from "./clock.js";
import { RUN_KEYS } from "./keys.js";
import { type Script, script } from "./script.js";
import { TASK_HELPERS } from "./task-scripts.js";

/** A larger last event is fetched rather than published: Redis drops a subscriber that falls far behind. */
const MAX_PUBLISHED_BYTES = 16_384;
/** A larger input or value is fetched separately from its claim: Lua hashes every byte of a string that passes through it. */
const MAX_CLAIMED_BYTES = 16_384;

/**
 * A script serves a list of calls, and its first keys are the records of their runs. ARGV is, as JSON, each call's `args` and
 * where its data starts, and then that data: bytes and users' text, which `take` reads in order.
 */
const PRELUDE = `${RUN_KEYS}
local args, taken
local function take() taken = taken + 1 return ARGV[taken] end

local function readTask(id)
  local text = redis.call('HGET', open, id or args.task)
  return text and cjson.decode(text)
end
local function writeTask(task, id) redis.call('HSET', open, id or args.task, cjson.encode(task)) end
local function isRunning(task) return task.state == 'running' or task.state == 'alone' end
local function ticketedTask()
  local task = readTask()
  return task and task.generation == args.generation and task
end
local function leasedTask()
  local task = readTask()
  return task and isRunning(task) and task.delivery == args.claimId and task
end
local function hasEnded(status) return status ~= 'queued' and status ~= 'running' end
`;

/** `storeValues` and `storeReport` take what `valueData` and `reportData` of run-store.ts send. `retire` starts retention. */
const WRITE_HELPERS = `${NOW}${TASK_HELPERS}
local function storeReport(notice)
  for _ = 1, args.models do redis.call('HSET', record, 'model:' .. take(), 1) end
  if args.build then redis.call('HSETNX', record, 'build', take()) end
  if args.profile then redis.call('RPUSH', profile, take()) end
  if #args.log == 0 then return end
  local seq, logBytes = unpack(redis.call('HMGET', record, 'seq', 'logBytes'))
  local bytes
  seq, logBytes = seq or 0, logBytes or 0
  for _, batch in ipairs(args.log) do
    bytes = take()
    if not batch.once or redis.call('HSETNX', record, 'once:' .. batch.once, 1) == 1 then
      seq, logBytes = seq + batch.count, logBytes + #bytes
      redis.call('XADD', log, seq .. '-0', 'events', bytes)
    end
  end
  redis.call('HSET', record, 'seq', seq, 'logBytes', logBytes)
  redis.call('PUBLISH', args.channel, notice)
  return bytes
end
local function erase()
  redis.call('UNLINK', record, values, log, profile, counts)
  for _, index in ipairs({ due, urgent, expiring, all, stopped }) do redis.call('ZREM', index, args.id) end
end
local function retire(keepFor)
  if redis.call('ZREM', urgent, args.id) == 0 then redis.call('ZREM', due, args.id) end
  redis.call('ZADD', expiring, now + keepFor, args.id)
  for _, key in ipairs({ record, values, log, profile, counts }) do redis.call('PEXPIRE', key, keepFor) end
end
`;

/** The reply to each call, or its error. */
export type RunScript<Reply> = Script<(Reply | Error)[]>;

/** All but `create` may run when Redis is full, so that runs in progress can finish and free their memory. */
const MODES = {
  reads: `#!lua flags=no-writes${PRELUDE}local function beginWrite() end`,
  writes: `#!lua flags=allow-oom${PRELUDE}${WRITE_HELPERS}`,
  creates: `#!lua${PRELUDE}${WRITE_HELPERS}`,
};

function runScript<Reply>(name: string, mode: keyof typeof MODES, body: string): RunScript<Reply> {
  return script(
    name,
    `${MODES[mode]}
local function serve()${body}
end
local replies = {}
for at, call in ipairs(cjson.decode(ARGV[1])) do
  args, taken = call[1], call[2]
  useRun(KEYS[at])
  beginWrite()
  -- A damaged record must not fail the calls of other runs.
  local succeeded, reply = pcall(serve)
  if succeeded then replies[at] = reply or false
  else replies[at] = type(reply) == 'table' and reply or redis.error_reply(reply) end
end
return replies`,
  );
}

export const create = runScript<Buffer | null>(
  "create",
  "creates",
  `
local existing = redis.call('HGET', record, 'spec')
if existing then return existing end
redis.call('HSET', record, 'spec', take(), 'status', 'queued', 'createdAt', args.createdAt, 'inbox', args.inbox)
storeValues()
storeReport('more')
if args.log[1] then redis.call('HSET', record, 'status', 'running', 'startedAt', now) end
for _, counter in ipairs(args.counts or {}) do writeCounter('HSET', counter[1], counter[2]) end
for _, answer in ipairs(args.answers or {}) do redis.call('HSET', counts, 'answer:' .. answer[1], answer[2]) end
for _, opening in ipairs(args.open) do
  openTask(opening.task, opening.timer, 0)
  -- A range may have room, even if all its open tasks sleep.
  for _ in itemsOf(opening.task) do end
end
settle()
redis.call('ZADD', args.urgent and urgent or due, args.checkAt, args.id)
redis.call('ZADD', active, args.createdAt, args.id)
if redis.call('ZADD', all, args.createdAt, args.id) == 0 then
  -- An earlier run with this idempotency key has expired, and was not yet swept.
  redis.call('ZREM', expiring, args.id)
  redis.call('ZREM', stopped, args.id)
end
return false`,
);

export const reissue = runScript<number | null>(
  "reissue",
  "writes",
  `
local task = ticketedTask()
if not task then return false end
task.generation, task.route = task.generation + 1, ARGV[2]
writeTask(task)
return task.generation`,
);

export const restart = runScript<1 | null>(
  "restart",
  "writes",
  `
local status, generation = unpack(redis.call('HMGET', record, 'status', 'generation'))
if not status or hasEnded(status) or tonumber(generation or 0) ~= args.replaces then return false end
local cleared = { build = true, waitingFor = true, asleep = true, waits = true, model = not args.keepsModels }
for _, field in ipairs(redis.call('HKEYS', record)) do
  if cleared[string.match(field, '^[^:]*')] or string.find(field, '^%a+:%d+$') then redis.call('HDEL', record, field) end
end
for _, field in ipairs(redis.call('HKEYS', counts)) do
  if not string.find(field, '^answer:') then redis.call('HDEL', counts, field) end
end
redis.call('ZREM', waiting, args.id)
redis.call('HSET', record, 'spec', take(), 'generation', args.generation, 'progressAt', now)
local kept = {}
for _ = 1, args.keep do kept[take()] = true end
for _, key in ipairs(redis.call('HKEYS', values)) do
  if not kept[key] and string.sub(key, 1, 1) ~= '$' then redis.call('HDEL', values, key) end
end
redis.call('UNLINK', open, profile, paths)
storeValues()
storeReport('more')
openTask('0')
checkSoon()
return 1`,
);

/**
 * Returns 0 if the task is busy, or the milliseconds for which it still sleeps. A number in place of the input is its size:
 * the caller fetches it separately.
 */
export const claim = runScript<
  | [
      spec: Buffer,
      state: Buffer,
      logBytes: number,
      input: Buffer | number | null,
      build: Buffer | null,
      progressAt: number,
      waits: number,
      found?: (Buffer | null)[],
    ]
  | number
  | null
>(
  "claim",
  "writes",
  `
local task = ticketedTask()
local spec, status, logBytes, build, progressAt, waits, generation =
  unpack(redis.call('HMGET', record, 'spec', 'status', 'logBytes', 'build', 'progressAt', 'waits', 'generation'))
runGeneration = tonumber(generation or 0)
if not spec then return false end
-- A newer release's run is left as it is, and the worker reports the version.
if tonumber(string.match(spec, '^{"version":(%d+)') or 0) > ${RECORD_VERSION} then return { spec } end
if not task then return false end
if task.wakeAt then
  if now < task.wakeAt then return task.wakeAt - now end
  progressAt = math.max(tonumber(progressAt or 0), task.wakeAt)
  redis.call('HSET', record, 'progressAt', progressAt)
  task.wakeAt = nil
  if task.state == 'asleep' then
    wake(args.task, task)
    opened[1] = nil
  end
end
if task.state == 'held' then
  settle()
  return false
end
if task.delivery ~= args.claimId then
  if isRunning(task) then
    if task.protection and now < task.claimedAt + task.protection then return 0 end
    task.crashes = task.crashes + 1
    if task.state == 'alone' then task.loneCrashes = task.loneCrashes + 1 end
  end
  local path = task.epoch == 0 and string.match(args.task, '^(.*)%.%d+$')
  local range = path and rangeAt(path)
  if range then range.started = math.min(range.started + 1, range.handedOut) end
  settle()
  -- Kept, so that a claim which is repeated, or follows a crash, queues them too.
  if opened[1] then task.opened = opened end
  task.epoch, task.parked, task.afterCrash = task.epoch + 1, task.state == 'parked', isRunning(task)
  task.state, task.serial, task.claimedAt, task.delivery = 'running', 0, now, args.claimId
  writeTask(task)
end
if status == 'queued' then redis.call('HSET', record, 'status', 'running', 'startedAt', now) end
local function readIfSmall(key)
  local size = redis.call('HSTRLEN', values, key)
  return size <= ${MAX_CLAIMED_BYTES} and redis.call('HGET', values, key), size
end
local input, size, found = false, false, {}
if args.task == '0' then input, size = readIfSmall('$input') end
for at = 1, args.keys do found[at] = readIfSmall(take()) end
return { spec, cjson.encode(task), tonumber(logBytes or 0), input or (size and size > 0 and size), build,
  tonumber(progressAt or 0), tonumber(waits or 0), found }`,
);

export const holds = runScript<1 | null>("holds", "reads", ` return leasedTask() and 1`);

/** Moves a leased task to another state. */
export const setState = runScript<1 | null>(
  "setState",
  "writes",
  `
local task = leasedTask()
if not task then return false end
task.state = args.state
if task.state == 'parked' then redis.call('HSET', record, 'waitingFor', take()) end
if args.notBefore then
  task.wakeAt, task.memo = args.notBefore, take()
  checkSoon()
end
writeTask(task)
return 1`,
);

export const noteDelivery = runScript<1 | null>(
  "noteDelivery",
  "writes",
  `
if not leasedTask() then return false end
redis.call('HSET', record, 'delivery', take())
return 1`,
);

export const protect = runScript<null>(
  "protect",
  "writes",
  `
local task = readTask()
if task then
  task.protection = math.max(task.protection or 0, args.duration)
  writeTask(task)
end
return false`,
);

export const append = runScript<number | null>(
  "append",
  "writes",
  `
local task = leasedTask()
if not task then return false end
if args.serial > task.serial then
  task.serial = args.serial
  writeTask(task)
  storeReport('more')
end
return tonumber(redis.call('HGET', record, 'logBytes') or 0)`,
);

/** Returns `TaskChanges` as JSON, as `end` does. */
export const commit = runScript<Buffer | null>(
  "commit",
  "writes",
  `
local task, advance = leasedTask(), args.advance
if not task then return false end
closeTask(args.task, task)
local waitingFor, progressAt, generation = unpack(redis.call('HMGET', record, 'waitingFor', 'progressAt', 'generation'))
runGeneration = tonumber(generation or 0)
if waitingFor then redis.call('HDEL', record, 'waitingFor') end
if tonumber(progressAt) ~= now then redis.call('HSET', record, 'progressAt', now) end
if advance.close and closeUnder(advance.close) then redis.call('PUBLISH', args.stopChannel, args.id) end
if advance.withdraw then
  redis.call('HDEL', counts, 'answer:' .. advance.withdraw)
  redis.call('HDEL', values, '${ANSWER_PREFIX}' .. advance.withdraw)
end
storeValues()
storeReport('more')
if advance.count then known[advance.count] = writeCounter('HINCRBY', advance.count, 1) end
for _, opening in ipairs(advance.open or {}) do
  local isReached = true
  for _, condition in ipairs(opening.when or {}) do
    isReached = isReached and readCounter(condition[1]) == readCounter(condition[2])
  end
  -- The job of this task has not ended yet, and would be taken for the new one.
  if isReached then openTask(opening.task, opening.timer, opening.task == args.task and task.generation + 1) end
end
local range = advance.range
if range then
  writeCounter('HSET', 'width:' .. range.path, range.width)
  writeCounter('HSET', 'window:' .. range.path, range.window)
  ranges[range.path] = nil
  rangeAt(range.path)
end
settle()
watchSleepers()
if advance.keepFor and redis.call('EXISTS', open) == 0 then
  if redis.call('HEXISTS', record, 'erased') == 1 then erase() else retire(advance.keepFor) end
end
return changes()`,
);

export const answer = runScript<[status: Buffer, detail?: Buffer] | null>(
  "answer",
  "writes",
  `
local status = redis.call('HGET', record, 'status')
if not status then return false end
local wait = take()
local digest, id = unpack(redis.call('HMGET', counts, 'answer:' .. wait, 'task:' .. wait))
if digest then return { 'answered', digest } end
local task = id and readTask(id)
local isOpen = task and task.state == 'asleep' and task.timer.answer == wait and now < task.wakeAt
if hasEnded(status) or not (isOpen or (args.early and not id)) then return { 'closed' } end
if not id and redis.call('HINCRBY', counts, 'early', 1) > ${MAX_EARLY_ANSWERS} then return { 'full' } end
redis.call('HSET', counts, 'answer:' .. wait, args.digest)
redis.call('HSET', values, '${ANSWER_PREFIX}' .. wait, take())
if id then
  closed[1] = { task = id, generation = task.generation, wakeAt = task.wakeAt }
  task.generation = task.generation + 1
  redis.call('HSET', record, 'progressAt', now)
  wake(id, task)
  settle()
  checkSoon()
end
return { 'stored', changes() }`,
);

export const end = runScript<Buffer | null>(
  "end",
  "writes",
  `
local status, createdAt, inbox, waitingFor, asleep =
  unpack(redis.call('HMGET', record, 'status', 'createdAt', 'inbox', 'waitingFor', 'asleep'))
if not status or hasEnded(status) or (args.task and not leasedTask()) then return false end
redis.call('HSET', record, 'status', args.status, 'endedAt', now)
if waitingFor or asleep then redis.call('HDEL', record, 'waitingFor', 'asleep', 'waits') end
if asleep then redis.call('ZREM', waiting, args.id) end
redis.call('ZREM', active, args.id)
redis.call('HINCRBY', ended, args.pipeline .. ' ' .. args.status, 1)
local last = storeReport('ended')
if not args.frees and redis.call('EXISTS', paths) == 1 then
  redis.call('HSET', counts, 'unfinished', cjson.encode(redis.call('HGETALL', open)))
end
redis.call('UNLINK', open, paths, args.frees and values or open)
if args.status ~= 'succeeded' then
  redis.call('HSET', record, 'error', take())
  redis.call('ZADD', stopped, createdAt, args.id)
  redis.call('PUBLISH', args.stopChannel, args.id)
end
if inbox ~= '' then redis.call('PUBLISH', inbox, args.id .. (#last <= ${MAX_PUBLISHED_BYTES} and last or '')) end
for _, task in ipairs(args.closing) do openTask(task, nil, 0) end
if not opened[1] then
  retire(args.keepFor)
else
  for _, index in ipairs({ due, urgent }) do redis.call('ZADD', index, 'XX', now + ${SOONEST_CHECK}, args.id) end
end
return changes()`,
);

export const erase = runScript<null>(
  "erase",
  "writes",
  `
if not hasEnded(redis.call('HGET', record, 'status')) then return false end
redis.call('HDEL', open, 'webhook')
if redis.call('EXISTS', open) == 0 then
  erase()
else
  redis.call('UNLINK', values)
  redis.call('HSET', record, 'erased', 1)
end
return false`,
);

/** Each hash as a list of fields and values. The input never changes, and may be large, so the caller reads it apart. */
export const readProgress = runScript<[record: Buffer[], counts: Buffer[], open: Buffer[], values: Buffer[]]>(
  "readProgress",
  "reads",
  `
local stored = {}
for _, key in ipairs(redis.call('HKEYS', values)) do
  if key ~= '$input' then
    stored[#stored + 1] = key
    stored[#stored + 1] = redis.call('HGET', values, key)
  end
end
return { redis.call('HGETALL', record), redis.call('HGETALL', counts), redis.call('HGETALL', open), stored }`,
);

type StreamEntry = [id: Buffer, fields: [name: Buffer, bytes: Buffer]];

export const readLog = runScript<[status: Buffer, entries: StreamEntry[], more: 1 | null] | null>(
  "readLog",
  "reads",
  `
local status = redis.call('HGET', record, 'status')
if not status then return false end
local entries, bytes, from = {}, 0, args.from
while bytes < ${LOG_PAGE_BYTES} and #entries < args.count do
  -- A few at a time, since any of them may be large.
  local found = redis.call('XRANGE', log, from, '+', 'COUNT', 8)
  for _, entry in ipairs(found) do
    if bytes >= ${LOG_PAGE_BYTES} then return { status, entries, 1 } end
    entries[#entries + 1], bytes, from = entry, bytes + #entry[2][2], '(' .. entry[1]
  end
  if #found < 8 then return { status, entries, false } end
end
return { status, entries, 1 }`,
);

export const readEnd = runScript<[status: Buffer, entries: StreamEntry[]] | null>(
  "readEnd",
  "reads",
  `
local status = redis.call('HGET', record, 'status')
return status and { status, hasEnded(status) and redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1) or {} }`,
);
