-- Runs any number of requests, each on its own record, in their order.
--
-- KEYS     a record for each request, followed by its members if it is a set; last, if
--          ARGV[1] is not empty, the node's receipts
-- ARGV     "lane seq life" for a receipt, or ""; then a text for each request, or ""
--          for the same as the last: "op kind n per burst cost", and then " name=number",
--          " name:text" or " flag:" for each argument that is not zero
-- Reply    Redis's time; then for each request the length of its reply and the reply (see
--          record.lua), or -k for the same reply as k requests earlier, or an error's text
-- Stored   in the receipts, under the lane: "seq time", and " index:granted:stamp" for each
--          request that was not simply granted once at that time
--
-- A receipt lets a node that lost the reply learn what the call did: see receipt.lua.

local lane, seq, receipt_life = match(ARGV[1], '^(%d+) (%d+) (%d+)$')
local receipts = lane and KEYS[#KEYS]
if receipts and tonumber(match(call('HGET', receipts, lane) or '0', '^%d+')) >= seq + 0 then
  return redis.error_reply('ALLOTLATE the sender has given up on this call')
end

local function parse(text)
  local op, kind, pace, n, per, burst, cost, more = match(text, '^(%d+) (%d+) ((%d+) (%d+)) (%d+) (%d+)(.*)$')
  kind = kind + 0
  local is_counter = kind == FIXED_WINDOW or kind == CALENDAR or kind == QUOTA
  local members = kind == APPROX_DISTINCT and sketch or (kind == DISTINCT or kind == CONCURRENCY) and set
  local q = {
    op = op + 0, kind = kind, pace = pace, n = n + 0.0, per = per + 0.0, burst = burst + 0.0, cost = cost + 0.0,
    engine = use(members or is_counter and counter or kind == SLIDING_WINDOW and log or bucket), has_members = members,
  }
  if more ~= '' then
    for name, sign, value in string.gmatch(more, ' (%l+)([=:])(%S*)') do q[name] = sign == '=' and value + 0.0 or value end
  end
  -- A plain request adds no extras to a record that has none.
  q.plain = (q.op == TAKE or q.op == PEEK) and not (q.refundable or q.tentative or q.runs)
  return q
end

-- answer applies q as op, and returns the record to write.
local function answer(q, op, key, members)
  if op == RESET and not pcall(function()
    local r, at = load(q, PEEK, key, members, read_fields(key))
    q.engine.advance(r, at, r.now)
    wait(r, r.used)
    use(escrow).read_all(r)
  end) then -- a reset is also the way to be rid of a key that cannot be read
    call('DEL', key, members or key)
  end
  local stored = read_fields(key)
  if stored[1] or members or not q.plain then
    q.last_was_new = false
    return apply(q, op, key, members, stored)
  end
  -- A request gets the same answer from every record that does not exist.
  q.when_new = q.when_new or apply(q, op, key, members, stored)
  q.last_was_new = true
  return q.when_new
end

-- run answers q and writes its record.
local function run(q, key, members)
  local r = q.last_was_new and q.op == TAKE and q.when_new
  if r and r.usage and call('HSETNX', key, 'u', r.usage) == 1 then -- new keys come in streaks, and this spares the read
    if r.changed then write(r, key) else call('PEXPIRE', key, r.ttl) end
    return r
  end
  r = answer(q, q.op, key, members)
  if r.usage and q.op ~= PEEK then write(r, key, members) end
  return r
end

local replies, size, count, exceptions = {clock}, 1, 0, nil

-- reply adds the outcome of the next request, q, to the replies and the receipt.
local function reply(q, ok, r)
  count, size = count + 1, size + 1
  if not ok then
    replies[size] = tostring(type(r) == 'table' and r.err or r)
  elseif r.replied then
    replies[size] = r.replied - count
  else
    local length = #r
    replies[size], r.replied = length, count
    for i = 1, length do replies[size + i] = r[i] end
    size = size + length
  end
  if receipts and q.op ~= RENEW and not (ok and r.granted == 1 and r.now == clock and not r.stamp) then
    exceptions = exceptions or {}
    exceptions[#exceptions + 1] = format(' %d:%d:%d', count, ok and r.granted or 0, ok and (r.stamp or r.now) - clock or 0)
  end
end

-- run_together runs takes that are granted all or not at all. Members are written as they
-- are added, so a set is only peeked at until all have passed.
local function run_together(group)
  local granted = true
  for _, t in ipairs(group) do
    t.ok, t.r = pcall(answer, t.q, t.members and PEEK or TAKE, t.key, t.members)
    granted = granted and t.ok and t.r.granted > 0
  end
  for _, t in ipairs(group) do
    if granted and t.members then
      t.r = run(t.q, t.key, t.members)
    elseif granted then
      write(t.r, t.key)
    end
    reply(t.q, t.ok, t.r)
  end
end

local parsed, q, group, next_key = {}, nil, nil, 1
for i = 2, #ARGV do
  local text = ARGV[i]
  if text ~= '' then
    q = parsed[text] or parse(text)
    parsed[text] = q
  end
  local key, members = KEYS[next_key], q.has_members and KEYS[next_key + 1]
  next_key = next_key + (members and 2 or 1)
  if group or q.tied then
    group = group or {}
    group[#group + 1] = {q = q, key = key, members = members, ok = false, r = false}
    if not q.tied then
      run_together(group)
      group = nil
    end
  else
    reply(q, pcall(run, q, key, members))
  end
end

if receipts then
  call('HSET', receipts, lane, format('%s %d', seq, clock) .. (exceptions and table.concat(exceptions) or ''))
  call('PEXPIRE', receipts, receipt_life)
end
if math.tointeger then -- Lua 5.4, whose floats a server may send as doubles
  for i = 1, size do
    if type(replies[i]) == 'number' then replies[i] = math.tointeger(replies[i]) end
  end
end
return replies
