-- All that is not a plain take from a plain record: the twin of extras and of the ops in
-- local/record.go. Each field lapses by itself, and is deleted by the next write.
--
-- Stored   field b:     the end of a block
--          fields e, s: see escrow.lua and split.lua
--          field x:     "reset;pending;lows;waiters;claims;seed;parts", of which any may be empty:
--                       reset is "at until", while tokens that it cleared could be refunded;
--                       pending is "tokens until", of tentative takes that may yet be undone;
--                       seed is AWAITS_SEED or SEEDED;
--                       for the others, see lows.lua, waitlist.lua, claims.lua and parts.lua

-- read_until returns a number and the time after it, unless that has passed.
local function read_until(text, now)
  if text == '' then return end
  local number, ends = assert(match(text, '^(%d+) (%d+)$'))
  if ends + 0.0 > now then return number + 0.0, ends + 0.0 end
end

local function has_moved(r, q)
  local s = r.split
  if q.epoch then return not (s and s.live and s.epoch == q.epoch) end
  return s and s.live
end

-- say_status adds to the reply whether the record is open, and if not, for how long.
local function say_status(r, q)
  local status, now, blocked = OPEN, r.now, r.blocked or 0
  local retry = max(blocked - now, 0)
  if q.kind == QUOTA and now >= q.finish then
    status, retry = ENDED, CENTURY
  elseif has_moved(r, q) then
    status = MOVED
  elseif now < blocked then
    status = BLOCKED
  elseif q.seedable and r.seed == AWAITS_SEED then
    status = UNSEEDED
  elseif r.restoring and now < r.restoring and r.used < q.burst then
    status, retry = UNAVAILABLE, r.restoring - now
  else
    return OPEN
  end
  say(SAY_STATUS, status)
  say(SAY_RETRY, retry)
  return status
end

-- awaits_reports tells whether q should not be carried out yet, and says so in the reply.
local function awaits_reports(r, q, op)
  local needs = q.reports and (op ~= REFUND or r.used < q.cost) or op == DIVIDE and not (r.split and r.split.live)
  local awaits = needs and r.out > 0 and use('escrow').has_long_lease(r)
  if awaits then say(SAY_UNREPORTED, 1) end
  return awaits
end

return {
  -- load takes the record's fields u, r, b, e, s and x, and the latest time that it has seen.
  -- It returns the time that the engine has reached, once the leases that ran out are charged.
  load = function(r, stored, at)
    local now = r.now
    if stored[3] then r.blocked = assert(match(stored[3], '^%d+$')) + 0.0 end
    if stored[5] then r.split = use('split').read(stored[5], now) end
    if stored[6] then
      local reset, pending, lows, waiters, claims, seed, parts = assert(match(stored[6], '^([^;]*);([^;]*);([^;]*);([^;]*);([^;]*);(%d?);?(.*)$'))
      r.reset_at, r.reset_until = read_until(reset, now)
      r.pending, r.pending_until = read_until(pending, now)
      if lows ~= '' then r.lows = use('lows').read(lows) end
      if waiters ~= '' then r.waiters = use('waitlist').read(waiters, now) end
      if r.reset_at and r.reset_at > now then r.stamp = r.reset_at end
      if claims ~= '' then
        local ends, demand = assert(match(claims, '^(%d+) (%d+) '))
        if ends + 0.0 > now then r.claims, r.claims_until, r.demand = claims, ends + 0.0, demand + 0.0 end
      end
      r.seed = tonumber(seed)
      if parts ~= '' then use('parts').read(r, parts) end
    end
    if r.q.seedable and not stored[1] then r.seed = AWAITS_SEED end
    return stored[4] and use('escrow').load(r, stored[4], at) or at
  end,

  -- dispatch carries out q as op. It returns the sender's own tokens in escrow.
  dispatch = function(r, q, op, take)
    if q.claim then use('claims')(r, q) end
    if op == RENEW then return use('escrow').renew(r, q, say_status(r, q)) end
    if op ~= TAKE and op ~= PEEK then
      if awaits_reports(r, q, op) and op ~= BLOCK then return 0 end
      local status = use('change').apply(r, q, has_moved(r, q))
      if status then say(SAY_STATUS, status) else say_status(r, q) end
      return 0
    end
    if q.lease and op == PEEK then use('escrow').report(r, q, false) end
    awaits_reports(r, q, op)
    if say_status(r, q) == OPEN then
      take(r, q, op)
    elseif q.waiter then
      use('waitlist').dequeue(r, q)
    end
    return 0
  end,

  -- save notes the fields that differ from those stored. It returns until when the record
  -- must exist, given the time at which its usage ends.
  save = function(r, stored, ends)
    local blocked, pending, lows = r.blocked or 0, r.pending or 0, r.used > 0 and r.lows
    local waiters, waiters_end = false, 0
    if r.waiters then waiters, waiters_end = use('waitlist').dump(r.waiters) end
    local block = blocked > r.now and format('%d', blocked)
    local leases = r.escrow and use('escrow').dump(r) or false
    local others = (r.reset_at or pending > 0 or lows or waiters or r.claims or r.seed or r.held) and format('%s;%s;%s;%s;%s;%s%s',
      r.reset_at and format('%d %d', r.reset_at, r.reset_until) or '', pending > 0 and format('%d %d', pending, r.pending_until) or '',
      lows and use('lows').dump(lows) or '', waiters or '', r.claims or '', r.seed or '', r.held and format(';%d %d %d', r.held, r.due, r.latest) or '') or false

    if block ~= stored[3] then put(r, 'b', block) end
    if leases ~= stored[4] then put(r, 'e', leases) end
    if stored[5] and not r.split then put(r, 's', false) end
    if others ~= stored[6] then put(r, 'x', others) end
    say(SAY_PENDING, pending + min(r.held or 0, r.used))
    if r.held then say(SAY_DUE, r.due) end
    if waiters then say(SAY_WAITING, #r.waiters) end
    if r.claims then say(SAY_DEMAND, r.demand) end

    if leases then ends = ends + LONGEST_LIFE end
    if r.split then ends = max(ends, use('split').describe(r, ends)) end
    return max(ends, blocked, r.reset_until or 0, waiters_end, r.claims_until or 0)
  end,
}
