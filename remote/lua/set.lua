-- Usage by members, each of which counts until one period after it was last
-- seen: the twin of local/set.go.
--
-- KEYS[2]  a sorted set of members, scored by expiry
-- ARGV     the member

local engine = {args = 1, members = KEYS[2]}
do
  local members, member = KEYS[2], ARGV[6]

  local function expiry() return tonumber(redis.call('ZSCORE', members, member)) end

  function engine.load() end

  function engine.dump() return '' end

  function engine.has() return expiry() ~= nil end

  function engine.used() return redis.call('ZCARD', members) end

  function engine.advance(_, now) redis.call('ZREMRANGEBYSCORE', members, '-inf', format('%.0f', now)) end

  function engine.charge(now)
    redis.call('ZADD', members, format('%.0f', max(now + per, (expiry() or 0) + 1)), member)
  end

  function engine.credit(_, _, stamp)
    if stamp == 0 or stamp == expiry() then redis.call('ZREM', members, member) end
  end

  function engine.wait(now, tokens)
    local rank = format('%.0f', min(tokens, engine.used()) - 1)
    return (tonumber(redis.call('ZRANGE', members, rank, rank, 'WITHSCORES')[2]) or now) - now
  end

  function engine.clear() redis.call('DEL', members) end
end
