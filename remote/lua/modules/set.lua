-- Usage by members, each of which counts until one period after it was last
-- seen: the twin of local/set.go.
--
-- Request  member; alive, the time before which a slot is long; deaths (see deaths.lua)
-- Stored   nothing in the record; r.members is a sorted set, scored by expiry

-- expiry returns that of the request's member, or false.
local function expiry(r)
  if r.expiry == nil then r.expiry = r.used > 0 and tonumber(call('ZSCORE', r.members, r.q.member or '')) or false end
  return r.expiry
end

return {
  is_set = true, has = expiry,

  load = function(r, text)
    r.members, r.exists = r.key .. '+', text
    return text and assert(match(text, '^(%d+) ')) + 0.0
  end,

  dump = function(r) return format('%d ', r.now) end,

  advance = function(r, _, now)
    r.used = call('ZCARD', r.members)
    if r.used > 0 then r.used = r.used - call('ZREMRANGEBYSCORE', r.members, '-inf', format('%d', now)) end
    if r.used > 0 and r.q.deaths then use('deaths')(r) end
  end,

  charge = function(r, now)
    local life = now < (r.q.alive or 0) and LONG_SLOT_LIFE or r.per
    r.expiry = max(now + life, (expiry(r) or 0) + 1)
    r.used = r.used + call('ZADD', r.members, format('%d', r.expiry), r.q.member or '')
  end,

  credit = function(r, _, stamp)
    if stamp ~= 0 and stamp ~= expiry(r) then return end
    r.used, r.expiry = r.used - call('ZREM', r.members, r.q.member or ''), false
  end,

  wait = function(r, tokens)
    if tokens <= 0 or r.used == 0 then return 0 end
    if r.used == 1 and r.expiry then return r.expiry - r.now end
    local rank = format('%d', min(tokens, r.used) - 1)
    return (tonumber(call('ZRANGE', r.members, rank, rank, 'WITHSCORES')[2]) or r.now) - r.now
  end,

  clear = function(r)
    call('DEL', r.members)
    r.used = 0
  end,
}
