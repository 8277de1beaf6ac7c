-- The fields that few records have, between the record and r: the twin of extras in
-- local/record.go. Each lapses by itself, and is deleted by the next write.
--
-- Stored   field b: the end of a block
--          field p: "tokens until", of tentative takes that may yet be undone
--          fields e, s, z, m, w: see escrow.lua, split.lua, usage.lua, lows.lua, waitlist.lua

local function extras()
  local function read_pair(text)
    local a, b = readable(match(text, '^(%d+) (%d+)$'))
    return a + 0.0, b + 0.0
  end

  -- load takes the record's fields, in the order that record.lua reads them.
  local function load(r, stored)
    local now = r.now
    local block, leases, shards, reset, pending, low_points, waiters = unpack(stored, 3, 9)
    r.blocked = block and readable(match(block, '^%d+$')) + 0.0 or 0
    if leases then use(escrow).load(r, leases) end
    r.split = shards and use(split).read(shards, now)
    if reset then
      local at, ends = read_pair(reset)
      if ends > now then r.reset_at, r.reset_until = at, ends end
    end
    if pending then
      local tokens, ends = read_pair(pending)
      if ends > now then r.pending, r.pending_until = tokens, ends end
    end
    r.lows = low_points and use(lows).read(low_points)
    r.waiters = waiters and use(waitlist).read(waiters, now)
  end

  -- save notes the fields that differ from those stored. It returns until when the record
  -- must exist, given the time at which its usage ends.
  local function save(r, stored, ends)
    local function update(i, field, text)
      if (text or false) ~= stored[i] then put(r, field, text or false) end
    end
    local waiters, waiters_end = false, 0
    if r.waiters then waiters, waiters_end = use(waitlist).dump(r.waiters) end
    local blocked, pending = r.blocked or 0, r.pending or 0

    update(3, 'b', blocked > r.now and format('%d', blocked))
    update(4, 'e', r.escrow and use(escrow).dump(r))
    if not r.split then update(5, 's') end
    if not r.reset_at then update(6, 'z') end
    update(7, 'p', pending > 0 and format('%d %d', pending, r.pending_until))
    update(8, 'm', r.lows and r.used > 0 and use(lows).dump(r.lows))
    update(9, 'w', waiters)
    say(r, SAY_PENDING, pending)

    if r.escrow and r.escrow.holders > 0 then ends = ends + LEASE_LIFE end
    if r.split then ends = max(ends, use(split).describe(r, ends)) end
    return max(ends, blocked, r.reset_until or 0, waiters_end)
  end

  return {load = load, save = save}
end
