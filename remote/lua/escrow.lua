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
