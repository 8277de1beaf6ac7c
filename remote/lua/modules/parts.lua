-- The tokens that holds have of a record: the twin of local/parts.go.
--
-- Request  ticket, span (until the part is due), stamp
-- Stored   in field x: "tokens due latest": their sum, when the first is due, and when the last was taken
--          a sorted set of "ticket cost stamp", scored by when each is due
--
-- The set counts only while field x says that there are parts, so any request can drop them all
-- without having it among its keys. It is written after the record, since a take that is tied to
-- others may yet be withheld.

local function set_of(r) return r.key .. '+{' .. r.key .. '}' end

local function member(q, stamp) return format('%s %d %d', q.ticket, q.cost, stamp) end

-- first_due returns when the first part other than one is due, or nil.
local function first_due(r, other_than)
  local first = call('ZRANGE', set_of(r), '0', '1', 'WITHSCORES')
  return tonumber(first[first[1] == other_than and 4 or 2])
end

-- schedule has a part written with the record.
local function schedule(r, part, due, is_first)
  r.changed = r.changed or {}
  r.then_write = function(ttl)
    local set = set_of(r)
    if is_first then call('DEL', set) end
    call('ZADD', set, format('%d', due), part)
    local lasts = r.q.lasting and type(redis.pcall('PERSIST', set)) == 'number'
    if not lasts then call('PEXPIRE', set, format('%d', ttl + HOLD_MEMORY / 1000)) end
  end
end

-- find returns the part that the request names, if the record has it.
local function find(r, q)
  local part = member(q, q.stamp or 0)
  if not (r.held and call('ZSCORE', set_of(r), part)) then return end
  say(SAY_HOLD, HELD)
  return part
end

local function remove(r, q)
  local part = find(r, q)
  if not part then return false end
  r.due = first_due(r, part)
  r.held, r.changed = r.due and max(r.held - q.cost, 0), r.changed or {}
  r.then_write = function() call('ZREM', set_of(r), part) end
  return true
end

return {
  remove = remove,

  read = function(r, text)
    local tokens, due, latest = assert(match(text, '^(%d+) (%d+) (%d+)$'))
    if r.q.kind == SLIDING_WINDOW and r.now >= latest + r.per then return end
    r.held, r.due, r.latest = tokens + 0.0, due + 0.0, latest + 0.0
  end,

  add = function(r, q)
    local due = r.now + (q.span or 0)
    schedule(r, member(q, r.stamp or r.now), due, not r.held)
    r.held, r.due, r.latest = min((r.held or 0) + q.cost, MAX_USAGE), r.held and min(r.due, due) or due, r.now
  end,

  keep = function(r, q)
    if remove(r, q) and q.finish then
      r.engine.charge(r, r.now, 1)
      r.used, r.returned = r.used - 1, r.returned + 1
    end
  end,

  defer = function(r, q)
    local part, due = find(r, q), r.now + (q.span or 0)
    if not part then return end
    r.due = min(first_due(r, part) or due, due)
    schedule(r, part, due)
  end,

  list = function(r)
    if not r.held then return end
    local due = call('ZRANGE', set_of(r), '-inf', format('%d', r.now), 'BYSCORE', 'LIMIT', '0', format('%d', PARTS_AT_ONCE))
    if #due > 0 then return say(SAY_TEXT, table.concat(due, '\n')) end
    r.due = first_due(r) -- the set may have been evicted
    r.held = r.due and r.held
  end,
}
