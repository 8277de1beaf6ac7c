-- Usage by members, each of which counts until one period after it was last
-- seen: the twin of local/set.go.
--
-- Request  member
-- Stored   nothing in the record; r.members is a sorted set, scored by expiry

local function set()
  local function expiry(r) return tonumber(call('ZSCORE', r.members, r.q.member or '')) end

  return {
    has = expiry,

    load = function() end,

    dump = function(r) return format('%d ', r.now) end,

    advance = function(r, _, now)
      call('ZREMRANGEBYSCORE', r.members, '-inf', format('%d', now))
      r.used = call('ZCARD', r.members)
    end,

    charge = function(r, now)
      r.used = r.used + call('ZADD', r.members, format('%d', max(now + r.per, (expiry(r) or 0) + 1)), r.q.member or '')
    end,

    credit = function(r, _, stamp)
      if stamp == 0 or stamp == expiry(r) then r.used = r.used - call('ZREM', r.members, r.q.member or '') end
    end,

    wait = function(r, tokens)
      local rank = format('%d', min(tokens, r.used) - 1)
      return (tonumber(call('ZRANGE', r.members, rank, rank, 'WITHSCORES')[2]) or r.now) - r.now
    end,

    clear = function(r)
      call('DEL', r.members)
      r.used = 0
    end,
  }
end
