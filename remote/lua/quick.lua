-- The end of the bucket script, whose files from common.lua on are the body of
-- general(KEYS, ARGV).
--
-- It answers the two commonest calls without the time that general spends on defining its
-- functions: a plain take, and the renewal of a live lease. The record must be a home or an
-- open shard, with no block and no lease that may have expired, in numbers small enough
-- to multiply. It replies and writes exactly as general would.
--
-- KEYS     one record; or several, each to have the same plain take, or a renewal
-- ARGV     as for general, but with the eight arguments of a renewal for each key
-- Reply    for several, each one's reply after its length. A length of -1 stands for the
--          reply before. One of 0 means that the key failed, and should be sent by
--          itself to learn why.

local op, open = ARGV[1], false
if #op > 2 then
  open = 'open' .. match(op, ' %d+$')
  op = match(op, '^%d+')
end
if not (op == '1' and #ARGV == 5 or op == '4' and #ARGV == 5 + 8 * #KEYS) then return general(KEYS, ARGV) end

local call, try, ceil = redis.call, redis.pcall, math.ceil
local n, per, burst, cost = ARGV[2] + 0, ARGV[3] + 0, ARGV[4] + 0, ARGV[5] + 0
local time = call('TIME')
local clock = time[1] * 1000000 + time[2]
local most = n > 0 and 2 ^ 51 / per - 1 or -1 -- tokens that can be counted in parts

-- drain reads field u, and returns the time and the usage then: its level, less part/per.
local function drain(text)
  local at, level, part = match(text, '^(%d+) (%d+)(.*)$')
  part = part == '' and 0 or part and match(part, '^ (%d+) ' .. ARGV[3] .. '$')
  if not part or level + 0 > most then return end
  local now = max(clock, at + 0)
  local owed = max(level * per - part - (now - at) * n, 0)
  level = owed > 0 and ceil(owed / per) or 0
  return now, level, level * per - owed
end

local function usage(now, level, part)
  return part == 0 and format('%.0f %.0f', now, level) or format('%.0f %.0f %.0f %s', now, level, part, ARGV[3])
end

local function millis(ends) return format('%.0f', ceil((ends - clock + (open and SHARD_MEMORY or 0)) / 1000) + 1) end

-- Both of these return nothing if the key needs general.
local answer
if op == '1' then
  -- With few of the keys there, it is quicker to create each than to look first.
  local new = #KEYS > 2 and not open and cost <= min(burst, most) and call('EXISTS', unpack(KEYS)) < #KEYS / 2
  local new_usage, new_life
  if new then
    local reset = ceil(cost * per / n)
    new, new_usage, new_life = {clock, 1, burst - cost, reset}, usage(clock, cost, 0), millis(clock + reset)
  end

  function answer(key)
    if new and try('HSETNX', key, 'u', new_usage) == 1 then
      call('PEXPIRE', key, new_life)
      return new
    end
    local stored = try('HMGET', key, 'u', 'b', 'e', 's')
    if not stored or stored[2] ~= false or stored[4] ~= open or cost > burst then return end
    local now, level, part = clock, 0, 0
    if stored[1] then now, level, part = drain(stored[1]) end
    local out, soonest = 0, math.huge
    if stored[3] then out, soonest = match(stored[3], '^[1-9]%d* (%d+) %d+ %d+ (%d+)$') end
    if not (now and out) or now >= soonest + 0 or level + out + cost > most then return end

    local granted, used, retry = 0, level + out, 0
    if used + cost <= burst then
      granted, level, used = 1, level + cost, used + cost
    else
      retry = ceil(((used + cost - burst) * per - part) / n)
    end
    local reset = ceil((used * per - part) / n)
    call('HSET', key, 'u', usage(now, level, part))
    call('PEXPIRE', key, millis(now + reset + (stored[3] and LEASE_LIFE or 0)))
    if stored[3] then return {now, granted, burst - used, reset, retry, 0, out + 0} end
    return {now, granted, burst - used, reset, retry}
  end
else
  local h = {}

  function answer(key, i)
    local field, seq, held, back, unit, need, want, asked = unpack(ARGV, i, i + 7)
    field = 'l:' .. field
    local stored = try('HMGET', key, 'u', 'b', 'e', 's', field)
    if not (stored and stored[1] and stored[3] and stored[5]) or stored[2] or stored[4] ~= open or asked == '0' then return end
    local now, level, part = drain(stored[1])
    local holders, out, demand, given, soonest = match(stored[3], '^([1-9]%d*) (%d+) (%d+) (%d+) (%d+)$')
    local last, tokens, had_asked, supply, credit = match(stored[5], '^(%d+) (%d+) (%d+) %d+ (%d+) (%-?%d+)$')
    if not (now and holders and last) or now >= soonest + 0 or seq + 0 <= last + 0 then return end

    tokens, h.demand, h.supply, h.credit = tokens + 0, asked + 0, supply + 0, credit + 0
    local kept = min(held + 0, tokens)
    level, out, demand = level + max(tokens - kept - back, 0), out - tokens, demand - had_asked + h.demand
    local left = burst - level - out - kept
    local granted, share
    granted, share, given = grant('bucket', n / per * 1e6, burst, holders + 0, demand, given + 0,
      h, true, kept, max(left, 0), unit + 0, need + 0, want + 0)
    local own = kept + granted
    local used = level + out + own
    if used > most then return end

    local reset, expires = ceil((used * per - part) / n), format('%.0f', now + LEASE_LIFE)
    call('HSET', key, 'u', usage(now, level, part),
      field, format('%s %.0f %s %s %.0f %.0f', seq, own, asked, expires, h.supply, h.credit),
      'e', format('%s %.0f %.0f %.0f %s', holders, out + own, demand, given, holders == '1' and expires or soonest))
    call('PEXPIRE', key, millis(now + reset + LEASE_LIFE))
    local retry = ceil(((1 + max(granted - left, 0)) * per - part) / n)
    return {now, granted, burst - used, reset, retry, 0, out, 0, 0, 0, 0, kept, LEASE_LIFE, share}
  end
end

if #KEYS == 1 then return answer(KEYS[1], 6) or general(KEYS, ARGV) end

local replies, size, before = {}, 0, nil
for k = 1, #KEYS do
  local i = 8 * k - 2
  local reply = answer(KEYS[k], i)
  if not reply then
    local ok
    ok, reply = pcall(general, {KEYS[k]}, op == '1' and ARGV or {ARGV[1], n, per, burst, cost, unpack(ARGV, i, i + 7)})
    if not ok then reply = {} end
  end
  size = size + 1
  if reply == before then
    replies[size] = -1
  else
    replies[size], before = #reply, reply
    for j = 1, #reply do replies[size + j] = reply[j] end
    size = size + #reply
  end
end
return replies
