-- The record's side of its leases: the twin of local/escrow.go, which explains
-- the arithmetic.
--
-- Request  lease: "id,seq,spent,held,unit,need,want,demand,supply,credit"; life, of a long lease
-- Stored   field e:      "holders out demand flow soonest"
--          field l:<id>: "seq tokens demand expires spent 0"
--          field f:<id>: the same of a lease that ran out, until its node says what was spent
--
-- Invariant: out is the sum of the holders' tokens, and counts against the
-- burst without draining. A call reads one holder; all of them are read only
-- when one may have expired, or a window has ended.

local function read_holder(text)
  local seq, tokens, demand, expires, spent = assert(match(text, '^(%d+) (%d+) (%d+) (%d+) (%d+) %-?%d+$'))
  return {seq = seq + 0.0, tokens = tokens + 0.0, demand = demand + 0.0, expires = expires + 0.0, spent = spent + 0.0}
end

local function dump_holder(h) return format('%d %d %d %d %d 0', h.seq, h.tokens, h.demand, h.expires, h.spent) end

local function read(r, text)
  local e = {holders = 0, demand = 0, flow = 0, soonest = 0}
  if text then
    local holders, out, demand, flow, soonest = assert(match(text, '^(%d+) (%d+) (%d+) (%d+) (%d+)$'))
    e.holders, r.out, e.demand, e.flow, e.soonest = holders + 0, out + 0.0, demand + 0.0, flow + 0.0, soonest + 0.0
  end
  r.escrow = e
  return e
end

local function dump(r)
  local e = r.escrow
  return e.holders > 0 and format('%d %d %d %d %d', e.holders, r.out, e.demand, e.flow, e.soonest)
end

-- read_all returns the holders and the leases that ran out, by field.
local function read_all(r)
  local all, fields = {}, call('HGETALL', r.key)
  for i = 1, #fields, 2 do
    if match(fields[i], '^[lf]:') then all[fields[i]] = read_holder(fields[i + 1]) end
  end
  return all
end

local function find(r, field)
  local text = r.changed and r.changed[field]
  if text == nil then text = call('HGET', r.key, field) end
  return text and read_holder(text)
end

local function add(r, field, h)
  local e = r.escrow
  if e.holders == 0 or h.expires < e.soonest then e.soonest = h.expires end
  e.holders, e.demand, r.out = e.holders + 1, e.demand + h.demand, r.out + h.tokens
  put(r, field, dump_holder(h))
end

local function remove(r, field, h)
  local e = r.escrow
  e.holders, e.demand, r.out = e.holders - 1, e.demand - h.demand, r.out - h.tokens
  put(r, field, false)
end

local function window_end(r) return r.engine.is_counter and r.q.kind ~= QUOTA and r.finish or math.huge end

-- load reads field e, and ends the leases whose time is up. It returns the time that the engine
-- has reached, from at.
local function load(r, text, at)
  local e, now = read(r, text), r.now
  local window_over = r.out > 0 and now >= window_end(r)
  if not window_over and now < e.soonest then return at end
  local spent, when, all = 0, 0, read_all(r)
  for field, h in pairs(all) do
    if match(field, '^f') then
      all[field] = nil
      if h.expires + EXPIRED_LIFE <= now then put(r, field, false) end
    end
  end
  e.soonest = now + LONGEST_LIFE
  for field, h in pairs(all) do
    if window_over and h.tokens > 0 then
      r.out, h.tokens = r.out - h.tokens, 0
      put(r, field, dump_holder(h))
    end
    if h.expires > now then
      e.soonest = min(e.soonest, h.expires)
    else
      remove(r, field, h)
      if h.tokens > 0 then
        spent, when = spent + h.tokens, max(when, h.expires - 1)
        put(r, 'f' .. string.sub(field, 2), dump_holder(h))
      end
    end
  end
  if e.holders == 0 then e.flow = 0 end
  if spent == 0 then return at end
  r.engine.advance(r, at, when)
  r.engine.charge(r, when, spent)
  return when
end

-- hold puts tokens in escrow for the leases at the other end of a split.
local function hold(r, tokens)
  if not r.escrow then read(r) end
  local h = find(r, 'l:split')
  if h then remove(r, 'l:split', h) end
  add(r, 'l:split', {seq = 0, tokens = tokens + (h and h.tokens or 0), demand = 0, expires = r.now + LEASE_LIFE, spent = 0})
end

local function read_ask(q)
  local id, seq, spent, held, unit, need, want, demand, supply, credit =
    match(q.lease, '^(.*),(%d+),(%d+),(%d+),(%d+),(%d+),(%d+),(%d+),(%d+),(%-?%d+)$')
  return {
    id = id, seq = seq + 0.0, spent = spent + 0.0, held = held + 0.0, unit = unit + 0.0, need = need + 0.0,
    want = want + 0.0, demand = demand + 0.0, supply = supply + 0.0, credit = credit + 0.0,
  }
end

-- charge_spent moves what h's node has newly reported from its escrow to the usage.
local function charge_spent(r, ask, h)
  local tokens = min(max(ask.spent - h.spent, 0), h.tokens)
  if r.q.refundable then use('usage').expect_refunds(r) end
  r.engine.charge(r, r.now, tokens)
  if tokens > 0 and r.held_back_burst and r.used > r.held_back_burst then use('usage').refill_by(r, r.q.n, r.q.per, r.q.pace) end
  h.tokens, h.spent = h.tokens - tokens, max(h.spent, ask.spent)
end

-- report charges what the sender's lease has spent. Unless the lease goes on, the rest is freed.
local function report(r, q, goes_on)
  local ask = read_ask(q)
  local field = 'l:' .. ask.id
  local h = r.escrow and find(r, field)
  if not h then return end
  remove(r, field, h)
  charge_spent(r, ask, h)
  if goes_on then add(r, field, h) end
end

-- settle_expired refunds what the sender did not spend of a lease that ran out. It returns
-- a status if the renewal cannot go on.
local function settle_expired(r, ask)
  local field = 'f:' .. ask.id
  local h = find(r, field)
  if not h then return end
  if h.expires + EXPIRED_LIFE > r.now then
    if ask.seq <= h.seq then return STALE end
    if ask.held > 0 then return EXPIRED end
    if not use('usage').was_reset(r, h.expires - 1) then
      use('usage').refund(r, h.tokens - min(max(ask.spent - h.spent, 0), h.tokens), h.expires - 1, h.tokens)
    end
  end
  put(r, field, false)
end

-- long_room is the most that a long lease may hold, beside the holders: see local/long.go.
local function long_room(r, q, unit, free)
  local others, reserve, all = r.escrow.holders, RESERVE_REQUESTS * unit, div(q.burst * UNREPORTED_PERCENT, 100)
  local unreported = min(div(all, others + 1), all - (r.out - others * reserve))
  return min(max(unreported, 0) + reserve, div(free, FREE_PER_LEASED) - r.out)
end

-- has_long_lease tells whether any of the tokens are in one.
local function has_long_lease(r)
  for field, h in pairs(read_all(r)) do
    local remains = not r.changed or r.changed[field] == nil -- it has not been ended or emptied by this request
    if remains and match(field, '^l') and h.tokens > 0 and h.expires > r.now + LEASE_LIFE then return true end
  end
end

-- grant returns how many of the free tokens go to a lease that is not among the holders.
local function grant(r, q, ask, kept, free)
  local e = r.escrow
  local demand, rate = e.demand + ask.demand, q.n / q.per * 1e6
  local share = ask.demand / demand
  local need, most = max(ask.need - kept, 0), max(ask.need + ask.want - kept, 0)
  if q.life then most = max(min(most, long_room(r, q, ask.unit, free + kept) - kept), need) end

  local scarce = 0
  if demand > rate and not r.engine.is_counter then
    scarce = min(q.burst / 2, rate * 2, max(rate / 10, 4 * (e.holders + 1) * ask.unit))
    if q.kind == SLIDING_WINDOW and e.flow > 0 then scarce = max(scarce, demand / 40) end
  end
  local overloaded = demand > rate and not r.engine.is_counter and free < max(scarce, q.burst / 2)
  if not overloaded then e.flow = 0 end

  local fair = share * free
  local credit, granted = fair, 0
  if e.flow == 0 or free >= scarce then
    granted = min(max(need, math.floor(share * (free + kept) / 2) - kept), most, free)
  else
    if ask.supply > 0 and share < 1 then
      local fresh = max(e.flow + free - ask.supply, 0)
      credit = ask.credit / 1000 + share * fresh
      credit = credit + (fair - credit) / (fresh == 0 and q.kind == SLIDING_WINDOW and 2 or 16)
    end
    say(SAY_SHARE, math.ceil(share * 1e6))
    granted = min(math.floor(max(credit, 0) / ask.unit + 0.5) * ask.unit, free, most)
    if share == 1 then granted = max(granted, min(need, free)) end
  end
  if ask.need > 0 and kept + granted < ask.unit then granted = 0 end

  if e.flow > 0 then
    say(SAY_SUPPLY, e.flow + free)
    say(SAY_CREDIT, math.floor(min(credit - granted, q.burst) * 1000))
    e.flow = (e.flow + granted - 1) % FLOW_WRAP + 1
  elseif overloaded and free - granted < max(ask.unit, rate / 200) then
    e.flow = 1
  end
  return granted
end

-- renew settles a lease against its holder's report and tops it up, in a record with the
-- given status. It returns the sender's own tokens in escrow.
local function renew(r, q, status)
  local ask, e = read_ask(q), r.escrow or read(r)
  local field = 'l:' .. ask.id
  local h = e.holders > 0 and find(r, field)
  local refusal
  if h then refusal = ask.seq <= h.seq and STALE else refusal = settle_expired(r, ask) end
  if refusal then
    say(SAY_STATUS, refusal)
    return 0
  end
  if h then remove(r, field, h) else h = {seq = 0, tokens = 0, demand = 0, expires = 0, spent = 0} end
  local overtaken = min(max(h.spent - ask.spent, 0), ask.held)
  charge_spent(r, ask, h)
  local kept = min(ask.held - overtaken, h.tokens)
  say(SAY_KEPT, kept + overtaken)
  if ask.demand == 0 and kept == 0 then return 0 end

  local claimed = r.waiters and use('waitlist').claimed(r, q) or 0
  local free = q.burst - r.used - r.out - kept - claimed
  if status == OPEN and ask.demand > 0 then r.granted = grant(r, q, ask, kept, max(free, 0)) end
  if r.granted > 0 and r.pace ~= q.pace and not r.held_back_burst then use('usage').refill_by(r, q.n, q.per, q.pace) end
  h.seq, h.tokens, h.demand, h.expires = ask.seq, kept + r.granted, ask.demand, r.now + (q.life or LEASE_LIFE)
  add(r, field, h)
  say(SAY_CLAIMED, claimed)
  say(SAY_TTL, min(h.expires, window_end(r)) - r.now)
  if status == OPEN then
    local spare = free - r.granted
    say(SAY_RETRY, r.engine.wait(r, 1 + max(-spare, 0)))
    if not r.engine.is_bucket and q.cost > 1 + max(spare, 0) then say(SAY_WAIT, r.engine.wait(r, q.cost - spare)) end
  end
  return h.tokens
end

return {load = load, dump = dump, read_all = read_all, hold = hold, has_long_lease = has_long_lease, report = report, renew = renew}
