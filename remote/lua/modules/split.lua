-- A record's part in the split of a hot key: the twin of local/split.go, which
-- explains the steps.
--
-- Request  DIVIDE                   wanted, tags
--          OPEN_SHARD, CLOSE_SHARD  used, leased, stamp, blocked, drains
--          MERGE                    the same, and ending (the epoch) and rest
-- Stored   field s:  "open epoch"                 an open shard
--                    "split epoch wanted tags"    a home that is split
--                    "over epoch forgotten"       either, afterwards
--
-- Invariant: home and its shards never grant at the same time.

-- read returns nil for a split that is over and forgotten.
local function read(text, now)
  local state, epoch, rest = assert(match(text, '^(%l+) (%d+)(.*)$'))
  if state == 'open' and rest == '' then return {live = true, epoch = epoch + 0.0, ends = 0} end
  if state == 'split' then
    local ends, tags = assert(match(rest, '^ (%d+) (%d[%d,]*)$'))
    return {live = true, epoch = epoch + 0.0, ends = ends + 0.0, tags = tags}
  end
  local ends = assert(match(rest, '^ (%d+)$')) + 0.0
  return ends > now and {epoch = epoch + 0.0, ends = ends} or nil
end

local function dump(s)
  if not s.live then return format('over %d %d', s.epoch, s.ends) end
  if not s.tags then return format('open %d', s.epoch) end
  return format('split %d %d %s', s.epoch, s.ends, s.tags)
end

-- describe adds a split home's layout to the reply. It returns until when the record must
-- exist for the split's sake, given the time at which its usage ends.
local function describe(r, usage_ends)
  local s = r.split
  if not s.live then return s.ends end
  if not s.tags then return usage_ends + SHARD_MEMORY end
  say(SAY_EPOCH, s.epoch)
  say(SAY_WANTED, max(s.ends - r.now, 0))
  for tag in string.gmatch(s.tags, '%d+') do say(SAY_TAG, tag + 1) end
  return usage_ends + HOME_MEMORY
end

local function take_over(r, q)
  local used, leased = q.used or 0, q.leased or 0
  r.engine.clear(r)
  use('usage').refill_by(r, q.n, q.per, q.pace)
  r.keeps_pace = q.drains ~= nil
  if q.drains and (used + leased) / q.drains * 1e6 > q.n / q.per * 1e6 then
    use('usage').refill_by(r, used + leased, q.drains, format('%d %d %d', used + leased, q.drains, used + leased))
  end
  if not use('usage').lapsed(r, q.stamp or 0) then r.engine.charge(r, r.now, used) end
  if leased > 0 then use('escrow').hold(r, leased) end
end

local function step(r, q)
  local s, now, op, epoch = r.split or {epoch = 0, ends = 0}, r.now, q.op, q.epoch or 0
  if op == DIVIDE and s.live then
    s.ends = max(s.ends, now + (q.wanted or 0))
  elseif op == DIVIDE and now >= s.ends then
    s = {live = true, epoch = max(now, s.epoch + 1), ends = now + (q.wanted or 0), tags = q.tags}
  elseif op == MERGE and s.live and s.epoch == q.ending then
    take_over(r, q)
    s = {epoch = s.epoch, ends = now + (q.rest or 0)}
  elseif (op == OPEN_SHARD or op == CLOSE_SHARD) and s.epoch <= epoch then
    if s.epoch < epoch then
      take_over(r, q)
      s, r.blocked = {live = true, epoch = epoch, ends = 0}, now + (q.blocked or 0)
    end
    if op == CLOSE_SHARD then s = {epoch = epoch, ends = now + SHARD_MEMORY} end
  else
    return
  end
  r.split = s
  put(r, 's', dump(s))
end

return {read = read, describe = describe, step = step}
