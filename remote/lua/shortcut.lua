-- The commonest call, answered before the rest of the bucket script has spent
-- time on defining its functions: one plain take from a bucket or open shard that
-- has no block and no leases, in numbers small enough to multiply. It replies and writes
-- exactly as the rest would, and leaves every other case to it.

if #ARGV == 5 and (ARGV[1] == '1' or string.sub(ARGV[1], 1, 2) == '1 ') then
  local call, key = redis.call, KEYS[1]
  local stored = call('HMGET', key, 'u', 'b', 'e', 's')
  local here = stored[4] == (ARGV[1] ~= '1' and 'open' .. string.sub(ARGV[1], 2))
  local n, per, burst, cost = ARGV[2] + 0, ARGV[3] + 0, ARGV[4] + 0, ARGV[5] + 0
  local at, level, part = 0, 0, 0
  if stored[1] then
    local seen, whole, rest = string.match(stored[1], '^(%d+) (%d+)(.*)$')
    if rest ~= '' then part = rest and string.match(rest, '^ (%d+) ' .. ARGV[3] .. '$') end
    if part then at, level, part = seen + 0, whole + 0, part + 0 end
  end

  if part and here and not (stored[2] or stored[3]) and (level + cost + 1) * per < 2 ^ 51 and cost <= burst then
    local time, ceil, format = call('TIME'), math.ceil, string.format
    local clock = time[1] * 1000000 + time[2]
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

    local reset = ceil(owed / n)
    part = level * per - owed
    call('HSET', key, 'u',
      part == 0 and format('%.0f %.0f', now, level) or format('%.0f %.0f %.0f %s', now, level, part, ARGV[3]))
    call('PEXPIRE', key, format('%.0f', ceil((now - clock + reset) / 1000) + (stored[4] and 600001 or 1)))
    return {now, granted, burst - level, reset, retry}
  end
end
