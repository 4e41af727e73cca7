/**
 * The Lua that opens, wakes and closes a run's tasks, for the scripts in run-scripts.ts. It applies an `Advance`, and knows
 * nothing of maps, loops or branches. memory/open-tasks.ts has the same rules in TypeScript.
 */
import { SOONEST_CHECK, WAKE_LEAD } from "../../engine/run/sweep.js";

/** Names, counters and the index by path. Nothing closes the top level, so its names are not indexed. */
const NAMES = `
local function isNested(name) return string.find(name, '^%d+[%.r]') end
local function hashOf(path) return isNested(path) and counts or record end
local function index(name) if isNested(name) then redis.call('ZADD', paths, 0, name) end end
-- The counters that this script has already read or written.
local known
local function readCounter(name)
  return type(name) == 'number' and name or known[name] or tonumber(redis.call('HGET', hashOf(string.match(name, ':(.*)')), name))
end
local function writeCounter(command, name, amount)
  local path = string.match(name, ':(.*)')
  index(path .. ' ' .. name)
  return redis.call(command, hashOf(path), name, amount)
end
local function storeValues()
  for _ = 1, args.values do
    local key = take()
    redis.call('HSET', values, key, take())
    if key ~= args.task then index(key) end
  end
end
`;

/** A script reads each range once, and `settle` writes it back. One that version 1 began has no window, and keeps its number of open tasks. */
const RANGES = `
local ranges
local function rangeAt(path)
  if ranges[path] == nil then
    local found = redis.call('HMGET', hashOf(path), 'width:' .. path, 'window:' .. path, 'handedOut:' .. path,
      'started:' .. path, 'busy:' .. path, 'held:' .. path)
    for at = 1, 6 do found[at] = tonumber(found[at]) or false end
    known['width:' .. path] = found[1] or nil
    ranges[path] = found[1] and { path = path, stored = found, width = found[1], window = found[2] or 0,
      handedOut = found[3] or 0, started = found[4] or 0, busy = found[5] or 0, held = found[6] or 0 }
  end
  return ranges[path]
end
-- Each range that a task is in, outermost first, with the path of the item that holds it.
local function itemsOf(id)
  local nextPart = string.gmatch(id, '()%.%d+()')
  return function()
    for dot, stop in nextPart do
      local range = rangeAt(string.sub(id, 1, dot - 1))
      if range then return range, string.sub(id, 1, stop - 1) end
    end
  end
end
local function countAwake(id, change)
  for range, item in itemsOf(id) do
    -- While an item's first task is open, it has no other to count.
    local awake = item == id and change or redis.call('HINCRBY', counts, 'awake:' .. item, change)
    if awake == 0 then redis.call('HDEL', counts, 'awake:' .. item) end
    if awake == 0 or awake == change then range.busy = range.busy + change end
  end
end
`;

const TASKS = `
local opened, closed, runGeneration
local function beginWrite() known, ranges, opened, closed, runGeneration = {}, {}, {}, {}, nil end
local function countAsleep(task, change)
  redis.call('HINCRBY', record, 'asleep', change)
  if not task.timer.answer then return end
  if redis.call('HINCRBY', record, 'waits', change) == 0 then redis.call('ZREM', waiting, args.id)
  else redis.call('ZADD', waiting, redis.call('HGET', record, 'createdAt'), args.id) end
end
-- Has the sweeper look soon. The score always changes, so that a check which is under way cannot put it off.
local function checkSoon(time)
  for _, key in ipairs({ due, urgent }) do
    local score = tonumber(redis.call('ZSCORE', key, args.id))
    if score then redis.call('ZADD', key, time or math.min(score - 1, now + ${SOONEST_CHECK}), args.id) end
  end
end
local function wake(id, task)
  if task.state == 'asleep' then countAsleep(task, -1) end
  task.state, task.wakeAt, task.readyAt = 'ready', nil, now
  for range, item in itemsOf(id) do
    if range.busy >= range.window and redis.call('HEXISTS', counts, 'awake:' .. item) == 0 then
      task.state, task.generation, range.held = 'held', task.generation + 1, range.held + 1
      redis.call('ZADD', paths, 0, range.path .. '!' .. id)
      return writeTask(task, id)
    end
  end
  countAwake(id, 1)
  writeTask(task, id)
  opened[#opened + 1] = { task = id, generation = task.generation }
end
-- Returns whether the task has to sleep. Only one task at a time can wait for an answer.
local function registerTimer(id, timer)
  if timer.answer then
    local other, digest = unpack(redis.call('HMGET', counts, 'task:' .. timer.answer, 'answer:' .. timer.answer))
    if other and other ~= id and redis.call('HEXISTS', open, other) == 1 then return false end
    redis.call('HSET', counts, 'task:' .. timer.answer, id)
    if digest then return false end
  end
  return now < timer.notBefore
end
local function openTask(id, timer, generation)
  if not generation then
    runGeneration = runGeneration or tonumber(redis.call('HGET', record, 'generation') or 0)
    generation = runGeneration
  end
  index(id)
  if not timer then
    redis.call('HSET', open, id, '{"generation":' .. generation .. ',"epoch":0,"crashes":0,"loneCrashes":0,"state":"ready","readyAt":' .. now .. '}')
    countAwake(id, 1)
    opened[#opened + 1] = { task = id, generation = generation }
    return
  end
  local task = { generation = generation, epoch = 0, crashes = 0, loneCrashes = 0, timer = timer }
  if not registerTimer(id, timer) then return wake(id, task) end
  task.state, task.wakeAt = 'asleep', timer.notBefore
  countAsleep(task, 1)
  writeTask(task, id)
  opened[#opened + 1] = { task = id, generation = generation, wakeAt = task.wakeAt }
end
local function closeTask(id, task)
  redis.call('HDEL', open, id)
  if task.wakeAt then closed[#closed + 1] = { task = id, generation = task.generation, wakeAt = task.wakeAt } end
  if task.state == 'asleep' then countAsleep(task, -1) elseif task.state ~= 'held' then countAwake(id, -1) end
end
-- "0" is the first character after "." and "/". Returns whether it closed a task that was running.
local function closeUnder(path)
  local names, interrupted = redis.call('ZRANGEBYLEX', paths, '[' .. path, '(' .. path .. '0'), false
  for _, name in ipairs(names) do
    local task = readTask(name)
    if task then
      closeTask(name, task)
      interrupted = interrupted or isRunning(task)
    end
  end
  for _, name in ipairs(names) do
    local counter = string.match(name, '^[%dr%./]+ (%a+:.*)')
    redis.call('HDEL', counter and counts or values, counter or name)
  end
  redis.call('ZREMRANGEBYLEX', paths, '[' .. path, '(' .. path .. '0')
  for other in pairs(ranges) do
    if other == path or string.find(string.sub(other, #path + 1), '^[%./]') and string.sub(other, 1, #path) == path then ranges[other] = false end
  end
  return interrupted
end
-- The rule of roomIn.
local function fill(range)
  while range.held > 0 and range.busy < range.window do
    local name = redis.call('ZRANGEBYLEX', paths, '[' .. range.path .. '!', '(' .. range.path .. '"', 'LIMIT', 0, 1)[1]
    range.held = name and range.held - 1 or 0
    if name then
      redis.call('ZREM', paths, name)
      local id = string.sub(name, #range.path + 2)
      local task = readTask(id)
      if task and task.state == 'held' then wake(id, task) end
    end
  end
  local queued = range.handedOut - range.started
  local mayQueue = range.stored[2] and math.ceil(4 * math.sqrt(math.max(range.busy - queued, 1))) or math.huge
  for _ = 1, math.min(range.width - range.handedOut, range.window - range.busy, mayQueue - queued) do
    range.handedOut = range.handedOut + 1
    openTask(range.path .. '.' .. (range.handedOut - 1))
  end
end
-- Innermost first, so that an item which still has work keeps its place in the range around it.
local function settle()
  if not next(ranges) then return end
  local touched = {}
  for _, range in pairs(ranges) do touched[#touched + 1] = range or nil end
  table.sort(touched, function(a, b) return #a.path > #b.path end)
  for _, range in ipairs(touched) do fill(range) end
  for path, range in pairs(ranges) do
    local changed = {}
    for at, field in ipairs(range and (range.stored[2] and { 'handedOut', 'started', 'busy', 'held' } or { 'handedOut' }) or {}) do
      if range[field] ~= (range.stored[at + 2] or 0) then
        changed[#changed + 1], changed[#changed + 2] = field .. ':' .. path, range[field]
        if not range.stored[at + 2] then index(path .. ' ' .. field .. ':' .. path) end
      end
    end
    if changed[1] then redis.call('HSET', hashOf(path), unpack(changed)) end
  end
end
-- A run that has only one task, which sleeps, needs no check until that is about to wake.
local function watchSleepers()
  for _, ticket in ipairs(opened) do
    if ticket.wakeAt then
      return checkSoon(redis.call('HLEN', open) == 1 and math.max(ticket.wakeAt - ${WAKE_LEAD}, now + ${SOONEST_CHECK}))
    end
  end
end
local function changes() return cjson.encode({ opened = opened[1] and opened, closed = closed[1] and closed }) end
`;

/** It needs the keys of a run and of its shard, `now`, and the prelude of run-scripts.ts. */
export const TASK_HELPERS = NAMES + RANGES + TASKS;
