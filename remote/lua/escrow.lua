-- The record's side of its leases: the twin of local/escrow.go, which explains
-- the arithmetic.
--
-- Stored   field e:      "holders out demand given soonest"
--          field l:<id>: "seq tokens demand expires supply credit"
--
-- Invariant: out is the sum of the holders' tokens, and counts against the
-- burst without draining. A call reads one holder; all of them are read only
-- when one may have expired, or a window has ended.

local holders, out, demand, given, soonest = 0, 0, 0, 0, 0
local changed -- holders by field, to be written; false for one that is gone

local function read_holder(text)
  local a, b, c, d, e, f = readable(match(text, '^(%d+) (%d+) (%d+) (%d+) (%d+) (%-?%d+)$'))
  return {seq = a + 0, tokens = b + 0, demand = c + 0, expires = d + 0, supply = e + 0, credit = f + 0}
end

local function read_holders()
  local all, fields = {}, redis.call('HGETALL', key)
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 1, 2) == 'l:' then all[fields[i]] = read_holder(fields[i + 1]) end
  end
  return all
end

local function find_holder(field)
  if holders == 0 then return nil end
  if changed and changed[field] ~= nil then return changed[field] end
  local text = redis.call('HGET', key, field)
  return text and read_holder(text)
end

local function put_holder(field, h)
  if holders == 0 or h.expires < soonest then soonest = h.expires end
  holders, out, demand = holders + 1, out + h.tokens, demand + h.demand
  changed = changed or {}
  changed[field] = h
end

local function remove_holder(field, h)
  holders, out, demand = holders - 1, out - h.tokens, demand - h.demand
  changed = changed or {}
  changed[field] = false
end

local function hold(field, tokens, now)
  local h = find_holder(field)
  if h then remove_holder(field, h) end
  put_holder(field, {seq = 0, tokens = tokens + (h and h.tokens or 0), demand = 0,
    expires = now + LEASE_LIFE, supply = 0, credit = 0})
end

-- expire ends the leases whose time is up. It returns their tokens, and the
-- last instant at which any of them could have been spent. With void, the
-- window is over: its tokens leave escrow uncounted, and their holders stay.
local function expire(now, void)
  local spent, when = 0, 0
  soonest, changed = now + LEASE_LIFE, {}
  for field, h in pairs(read_holders()) do
    if void and h.tokens > 0 then
      out = out - h.tokens
      h.tokens = 0
      changed[field] = h
    end
    if h.expires > now then
      soonest = min(soonest, h.expires)
    else
      remove_holder(field, h)
      if h.tokens > 0 then spent, when = spent + h.tokens, max(when, h.expires - 1) end
    end
  end
  return spent, when
end

-- grant decides how many of the free tokens go to h, which is not among the
-- holders. It returns them, and h's share in millionths if they are rationed.
local function grant(h, known, kept, free, unit, need, want)
  local total = demand + h.demand
  local share = h.demand / total
  local fair = share * free
  local credit, most = fair, max(need + want - kept, 0)
  local granted, millionths = 0, 0

  local rate = n / per * 1e6
  local scarce = min(burst / 2, rate * 2, max(rate / 10, 4 * (holders + 1) * unit))
  if known and not engine.refill then scarce = max(scarce, total / 40) end
  if not engine.window_end and total > rate and free < scarce then
    if known then
      credit = h.credit / 1000 + share * max(given + free - h.supply, 0)
      credit = credit + (fair - credit) / 16
    end
    millionths = math.ceil(share * 1e6)
    granted = min(floor(max(credit, 0) / unit + 0.5) * unit, free, most)
  else
    granted = min(max(need - kept, 0, floor(share * (free + kept) / 2) - kept), most, free)
  end
  if need > 0 and kept + granted < unit then granted = 0 end
  h.supply, h.credit = given + free, floor(min(credit - granted, burst) * 1000)
  given = math.fmod(given + granted, 2 ^ 50)
  return granted, millionths
end
