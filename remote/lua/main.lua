-- Runs any number of requests, each on its own record, in their order.
--
-- KEYS     a record for each request, followed by its members if it is a set, or by its parts if
--          the request is about those; last, if ARGV[1] is not empty, the node's receipts
-- ARGV     "lane seq life" for a receipt, or ""; then a text for each request, or ""
--          for the same as the last: "op kind n per burst cost", and then " name=number"
--          or " name:text" for each argument that is not zero
-- Reply    Redis's time; then for each request its reply (see record.lua), or -k for the
--          same reply as k requests earlier, or an error's text
-- Stored   in the receipts, under the lane: "seq time", and " index:granted:stamp" for each
--          request that was not simply granted once at that time
--
-- A receipt lets a node that lost the reply learn what the call did: see receipt.lua.

local receipts, lane, seq, receipt_life
if ARGV[1] ~= '' then
  receipts, lane, seq, receipt_life = KEYS[#KEYS], match(ARGV[1], '^(%d+) (%d+) (%d+)$')
  local last = call('HGET', receipts, lane)
  if last and match(last, '^%d+') + 0 >= seq + 0 then return redis.error_reply('ALLOTLATE the sender has given up on this call') end
end

local function parse(text)
  local op, kind, pace, n, per, burst, cost, more = match(text, '^(%d+) (%d+) ((%d+) (%d+) (%d+)) (%d+)(.*)$')
  op, kind = op + 0, kind + 0
  local engine = (kind == FIXED_WINDOW or kind == CALENDAR or kind == QUOTA) and 'counter' or kind == SLIDING_WINDOW and 'log'
    or (kind == DISTINCT or kind == CONCURRENCY) and 'set' or kind == APPROX_DISTINCT and 'sketch' or 'bucket'
  local q = {
    op = op, kind = kind, pace = pace, n = n + 0.0, per = per + 0.0, burst = burst + 0.0, cost = cost + 0.0, engine = use(engine), keys = 1,
    plain = op == TAKE or op == PEEK, -- it adds no extras to a record that has none
  }
  if more ~= '' then
    for name, sign, value in string.gmatch(more, ' (%l+)([=:])(%S*)') do q[name] = sign == '=' and value + 0.0 or value end
    q.plain = q.plain and not (q.refundable or q.tentative or q.runs or q.epoch or q.lease or q.claim or q.seedable or q.ticket)
  end
  if q.engine.is_set or q.ticket and kind ~= HOLD_ID then q.keys = 2 end
  return q
end

-- answer is apply for the request with an index. A plain request gets the same answer from every
-- record that does not exist, so that is worked out once. created says that the record is one.
local function answer(q, op, key, index, created)
  local stored = not created and call('HMGET', key, 'u', 'r', 'b', 'e', 's', 'x')
  local is_new, known = created or not stored[1], op == q.op and q.when_new
  if known then known.in_streak = is_new end
  if known and is_new then
    size = size + 1
    replies[size] = known.index - index
    return known.record, known.usage, known.ttl
  end
  local r, usage, ttl = apply(q, op, key, stored)
  if is_new and usage and op == q.op and q.plain and not q.engine.is_set and index < #ARGV - 1 then
    q.when_new = {record = r, usage = usage, ttl = ttl, index = index, in_streak = true}
  end
  return r, usage, ttl
end

-- run answers q and writes its record, which it returns. New records come in streaks, in which it
-- is quicker to create each than to look first.
local function run(q, key, index)
  local known = q.op == TAKE and q.when_new
  local created = known and known.in_streak and call('HSETNX', key, 'u', known.usage) == 1
  if q.op == UNBLOCK then call('HDEL', key, 'b') end
  local r, usage, ttl = answer(q, q.op, key, index, created)
  if created and not r.changed and not q.lasting then
    call('PEXPIRE', key, ttl)
  elseif usage and q.op ~= PEEK and q.op ~= UNBLOCK then
    write(key, r, usage, ttl)
  end
  return r
end

local exceptions, concluded = receipts and {}, size

-- conclude follows the request with an index: ok and r are what pcall made of it.
local function conclude(q, index, ok, r)
  if not ok then
    take_back(concluded + 1)
    replies[size] = type(r) == 'table' and r.err or tostring(r)
    if match(replies[size], 'assertion failed') then replies[size] = 'ALLOTKEY the record is not in a format that this version reads' end
  end
  concluded = size
  if receipts and q.op ~= RENEW and not (ok and r.granted == 1 and r.now == clock and not r.stamp) then
    exceptions[#exceptions + 1] = format(' %d:%d:%d', index, ok and r.granted or 0, ok and (r.stamp or r.now) - clock or 0)
  end
end

local parsed, q, group, next_key = {}, nil, nil, 1
for index = 1, #ARGV - 1 do
  local text, key = ARGV[index + 1], KEYS[next_key]
  if text ~= '' then
    q = parsed[text] or parse(text)
    parsed[text] = q
  end
  next_key = next_key + q.keys
  -- A quota that no node has swept yet must not carry its sales into a new one of the same name.
  if q.lasting and q.kind == QUOTA then pcall(use('lasting').expire, key) end
  if group or q.tied then
    group = group or {}
    group[#group + 1] = {q = q, key = key, index = index, r = false, usage = false, ttl = false}
    if not q.tied then
      use('together')(group, answer, write, conclude)
      group = nil
    end
  elseif q.kind == HOLD_ID then
    conclude(q, index, pcall(use('hold').apply, q, key))
  else
    if q.op == RESET then use('change').repair(q, key, answer) end
    conclude(q, index, pcall(run, q, key, index))
  end
end

if receipts then
  call('HSET', receipts, lane, format('%s %d%s', seq, clock, table.concat(exceptions)))
  call('PEXPIRE', receipts, receipt_life)
end
replies[1] = clock
if math.tointeger then -- Lua 5.4, whose floats a server may send as doubles
  for i = 1, #replies do
    if type(replies[i]) == 'number' then replies[i] = math.tointeger(replies[i]) end
  end
end
return replies
