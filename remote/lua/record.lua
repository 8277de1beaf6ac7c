-- One request to one record: the twin of local/record.go.
--
-- ARGV     TAKE, PEEK             count, patience, queue
--          HOLD                   lease id
--          RENEW                  lease id, seq, held, back, unit, need, want, demand
--          CHARGE ... UNBOOK      stamp
--          BLOCK                  span
-- Stored   field u: "time usage", the latest time seen and the engine's state
--          field b: the end of a block
-- Reply    now, granted, left, reset, retry, status, out, wait, stamp, sold,
--          returned, kept, ttl, share, since; if it is split, the epoch, how long
--          that is wanted, and each tag plus 1. Zeros are left off the end.
--
-- Invariant: nothing is granted beyond burst - used - out, time never runs back
-- within the key, and the key outlives all that it records.

local function arg(i) return tonumber(ARGV[engine.args + 5 + i]) or 0 end

local function wait(now, tokens) return tokens > 0 and engine.wait(now, tokens) or 0 end

local function window_end() return engine.window_end and engine.window_end() or math.huge end

local time = redis.call('TIME')
local clock = time[1] * 1000000 + time[2]
local at, blocked, split = clock, 0, nil

local function load()
  local stored = redis.call('HMGET', key, 'u', 'b', 'e', 's')
  if stored[4] then split = read_split(stored[4]) end
  if stored[2] then blocked = readable(match(stored[2], '^%d+$')) + 0 end
  if stored[3] then
    local a, b, c, d, e = readable(match(stored[3], '^(%d+) (%d+) (%d+) (%d+) (%d+)$'))
    holders, out, demand, given, soonest = a + 0, b + 0, c + 0, d + 0, e + 0
  end
  if stored[1] then
    local seen, usage = readable(match(stored[1], '^(%d+) (.*)$'))
    engine.load(usage)
    at = seen + 0
  end
end

if op ~= RESET then
  load()
else -- also the way to be rid of a key that cannot be read
  if not (pcall(load) and (holders == 0 or pcall(read_holders))) then
    redis.call('DEL', key)
    holders, out, demand, split = 0, 0, 0, nil
  end
  engine.clear()
end

local now, was_blocked = max(clock, at), blocked > 0
if engine.off_date and engine.off_date(now) then return {now, 0, 0, 0, 0, OFF_DATE} end
local void = out > 0 and now >= window_end()
if void or holders > 0 and now >= soonest then
  local spent, when = expire(now, void)
  if spent > 0 then
    engine.advance(at, when)
    engine.charge(when, spent, 0)
    at = when
  end
end
if holders == 0 then given = 0 end
engine.advance(at, now)
if engine.merge then engine.merge(now) end

local was_split = split
if split and not split.live and now >= split.ends then split = nil end

local function moved()
  if epoch == 0 then return split and split.live end
  return not (split and split.live and split.epoch == epoch)
end

if op == CHARGE or op == REPAY then
  engine.charge(now, cost, arg(1), op == REPAY)
elseif op == REFUND then
  if not moved() then engine.credit(now, cost, arg(1)) end
elseif op == UNBOOK then
  if engine.refill and arg(1) > now and engine.used() + out - engine.refill(arg(1) - now) <= max(burst, cost) then
    engine.credit(now, cost)
  end
elseif op == BLOCK then
  blocked = now + arg(1)
elseif op == RESET then
  engine.clear()
  blocked = 0
elseif op >= DIVIDE then
  local handed
  split, handed = resplit(split, now)
  blocked = handed or blocked
end

local status, retry = OPEN, 0
if engine.ended and engine.ended(now) then
  status, retry = ENDED, CENTURY
elseif moved() then
  status, retry = MOVED, max(blocked - now, 0)
elseif now < blocked then
  status, retry = BLOCKED, blocked - now
elseif engine.restoring and now < engine.restoring() then
  status, retry = RESTORING, engine.restoring() - now
end

local granted, booked, stamp, kept, ttl, share, own = 0, 0, 0, 0, 0, 0, 0

local function take()
  if engine.has and engine.has() then
    if op ~= PEEK then engine.charge(now) end
    granted = 1
    return
  end
  local count, room, left, ahead = 1, cost, burst - engine.used() - out, 0
  if op ~= HOLD then count = max(arg(1), 1) end
  if engine.refill then
    room = min(cost, burst)
    if op ~= HOLD and arg(2) > 0 and room + out <= burst then ahead = min(engine.refill(arg(2)), arg(3)) end
  end
  if left + ahead >= room and op == PEEK then
    granted = 1
  elseif left + ahead >= room then
    granted = min(count, 1 + div(left + ahead - room, cost))
    if op == HOLD then
      hold('l:' .. ARGV[engine.args + 6], cost, now)
    else
      engine.charge(now, granted * cost, 0)
    end
    if engine.has then stamp = now + per end
    left = left - granted * cost
    booked = wait(now, room - left - cost)
  end
  if granted < count then retry = wait(now, room - left) end
end

local function renew()
  local field, seq = 'l:' .. ARGV[engine.args + 6], arg(2)
  local known = find_holder(field)
  if known and seq <= known.seq then
    status = STALE
    return
  end
  local h = known or {tokens = 0, supply = 0, credit = 0}
  if known then remove_holder(field, h) end
  kept = min(arg(3), h.tokens)
  engine.charge(now, h.tokens - kept - min(arg(4), h.tokens - kept), 0)
  h.seq, h.demand, h.expires = seq, arg(8), now + LEASE_LIFE
  if h.demand == 0 and kept == 0 then return end

  local left = burst - engine.used() - out - kept
  if status == OPEN and h.demand > 0 then
    local kind = engine.refill and 'bucket' or engine.window_end and 'counter' or 'log'
    granted, share, given = grant(kind, n / per * 1e6, burst, holders + 1, demand + h.demand, given,
      h, known, kept, max(left, 0), arg(5), arg(6), arg(7))
  end
  own, ttl = kept + granted, min(h.expires, window_end()) - now
  h.tokens = own
  put_holder(field, h)
  if status == OPEN then retry = wait(now, 1 + max(granted - left, 0)) end
end

if op == RENEW then
  renew()
elseif op <= HOLD and status == OPEN then
  take()
end

local used = engine.used() + out
local reset = wait(now, used)

if op ~= PEEK then
  -- This write comes first so that a server out of memory refuses the whole script.
  redis.call('HSET', key, 'u', format('%.0f ', now) .. engine.dump())
  if op >= BLOCK and blocked > now then
    redis.call('HSET', key, 'b', format('%.0f', blocked))
  elseif was_blocked and blocked <= now then
    redis.call('HDEL', key, 'b')
  end
  if changed then
    for field, h in pairs(changed) do
      if h then
        redis.call('HSET', key, field,
          format('%.0f %.0f %.0f %.0f %.0f %.0f', h.seq, h.tokens, h.demand, h.expires, h.supply, h.credit))
      else
        redis.call('HDEL', key, field)
      end
    end
  end
  local life = engine.life and engine.life(now) or reset
  if holders > 0 then
    life = life + LEASE_LIFE
    redis.call('HSET', key, 'e', format('%.0f %.0f %.0f %.0f %.0f', holders, out, demand, given, soonest))
  elseif changed then
    redis.call('HDEL', key, 'e')
  end
  local ends = max(now + life, blocked)
  if split then
    if op >= DIVIDE then redis.call('HSET', key, 's', dump_split(split)) end
    ends = max(ends, not split.live and split.ends or now + life + (split.tags == '' and SHARD_MEMORY or HOME_MEMORY))
  elseif was_split then
    redis.call('HDEL', key, 's')
  end
  local millis = format('%.0f', ceil_div(ends - clock, 1000) + 1)
  redis.call('PEXPIRE', key, millis)
  if engine.members then redis.call('PEXPIRE', engine.members, millis) end
end

local sold, returned, since = 0, 0, 0
if engine.marks then sold, returned, since = engine.marks() end
local reply = {now, granted, burst - used, reset, retry, status, out - own, booked, stamp, sold, returned, kept, ttl, share, since}
if split and split.live and split.tags ~= '' then
  reply[16], reply[17] = split.epoch, max(split.ends - now, 0)
  for tag in string.gmatch(split.tags, '%d+') do reply[#reply + 1] = tag + 1 end
end
for i = #reply, 2, -1 do
  if reply[i] ~= 0 then break end
  reply[i] = nil
end
return reply
