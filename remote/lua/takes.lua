-- The end of the bucket script, whose other files are the body of general(KEYS, ARGV).
--
-- It answers the commonest call without the time that general spends on defining its
-- functions: a plain take from a bucket or an open shard that has no block and no leases,
-- in numbers small enough to multiply. It replies and writes exactly as general would.
--
-- KEYS     one record; or several, each to have the same plain take
-- Reply    for several, each one's reply after its length. A length of 0 means that the
--          key failed, and should be sent by itself to learn why.

local op = ARGV[1]
if #ARGV ~= 5 or op ~= '1' and string.sub(op, 1, 2) ~= '1 ' then return general(KEYS, ARGV) end

local call, ceil, format, match = redis.call, math.ceil, string.format, string.match
local n, per, burst, cost = ARGV[2] + 0, ARGV[3] + 0, ARGV[4] + 0, ARGV[5] + 0
local open = op ~= '1' and 'open' .. string.sub(op, 2)
local time = call('TIME')
local clock = time[1] * 1000000 + time[2]
local fresh_usage, fresh_life -- what every new key is given

-- take returns now, granted, left, reset and retry, or nothing if the key needs general.
local function take(key, stored)
  if stored[2] or stored[3] or stored[4] ~= open or cost > burst then return end
  local at, level, part = 0, 0, 0
  if stored[1] then
    local seen, whole, rest = match(stored[1], '^(%d+) (%d+)(.*)$')
    if rest ~= '' then part = rest and match(rest, '^ (%d+) ' .. ARGV[3] .. '$') end
    if not part then return end
    at, level, part = seen + 0, whole + 0, part + 0
  end
  if (level + cost + 1) * per >= 2 ^ 51 then return end
  local now = clock > at and clock or at

  -- owed is the usage in 1/per of a token, of which n drain each microsecond.
  local owed = level * per - part - (now - at) * n
  if owed <= 0 then owed, level = 0, 0 else level = ceil(owed / per) end
  local granted, retry = 0, nil
  if level + cost <= burst then
    granted, level, owed = 1, level + cost, owed + cost * per
  else
    retry = ceil((owed - (burst - cost) * per) / n)
  end

  local reset, usage, life = ceil(owed / n), fresh_usage, fresh_life
  if stored[1] or not usage then
    part = level * per - owed
    usage = part == 0 and format('%.0f %.0f', now, level) or format('%.0f %.0f %.0f %s', now, level, part, ARGV[3])
    life = format('%.0f', ceil((now - clock + reset) / 1000) + (open and 600001 or 1))
    if not stored[1] then fresh_usage, fresh_life = usage, life end
  end
  call('HSET', key, 'u', usage)
  call('PEXPIRE', key, life)
  return now, granted, burst - level, reset, retry
end

if #KEYS == 1 then
  local reply = {take(KEYS[1], call('HMGET', KEYS[1], 'u', 'b', 'e', 's'))}
  return reply[1] and reply or general(KEYS, ARGV)
end

local replies, size = {}, 0
for _, key in ipairs(KEYS) do
  local stored = redis.pcall('HMGET', key, 'u', 'b', 'e', 's')
  local now, granted, left, reset, retry
  if stored and #stored == 4 then now, granted, left, reset, retry = take(key, stored) end
  if now then
    replies[size + 1], replies[size + 2], replies[size + 3] = retry and 5 or 4, now, granted
    replies[size + 4], replies[size + 5], replies[size + 6] = left, reset, retry
    size = size + (retry and 6 or 5)
  else
    local ok, reply = pcall(general, {key}, ARGV)
    if not ok then reply = {} end
    replies[size + 1] = #reply
    for i, value in ipairs(reply) do replies[size + 1 + i] = value end
    size = size + 1 + #reply
  end
end
return replies
