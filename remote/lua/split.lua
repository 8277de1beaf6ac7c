-- A record's part in the split of a hot key: the twin of local/split.go, which
-- explains the steps.
--
-- ARGV     DIVIDE         how long it is wanted, the shards' hash tags
--          BEGIN, END     stamp, tokens in escrow, the span of a block
--          MERGE          stamp, tokens in escrow, the epoch
-- Stored   field s:  "open epoch"                 an open shard
--                    "split epoch wanted tags"    a home that is split
--                    "over epoch forgotten"       either, afterwards
--
-- Invariant: home and its shards never grant at the same time.

local SPLIT_REST, HOME_MEMORY = 10000000, 3600000000

local function read_split(text)
  local state, at, rest = readable(match(text, '^(%l+) (%d+)(.*)$'))
  if state == 'open' and rest == '' then return {live = true, epoch = at + 0, ends = 0, tags = ''} end
  local ends, tags = readable(match(rest, state == 'split' and '^ (%d+) (%d[%d,]*)$' or '^ (%d+)()$'))
  return {live = state == 'split', epoch = at + 0, ends = ends + 0, tags = state == 'split' and tags or ''}
end

local function dump_split(s)
  if not s.live then return format('over %.0f %.0f', s.epoch, s.ends) end
  if s.tags == '' then return format('open %.0f', s.epoch) end
  return format('split %.0f %.0f %s', s.epoch, s.ends, s.tags)
end

-- resplit returns what s becomes, and the end of its block if that changes.
local function resplit(s, now)
  local first, old = engine.args + 6, s or {epoch = 0, ends = 0}
  local function number(i) return tonumber(ARGV[first + i]) or 0 end
  local function take_over()
    engine.clear()
    engine.charge(now, cost, number(0))
    if number(1) > 0 then hold('l:split', number(1), now) end
  end

  if op == DIVIDE and old.live then
    s.ends = max(s.ends, now + number(0))
  elseif op == DIVIDE and now >= old.ends then
    s = {live = true, epoch = now, ends = now + number(0), tags = ARGV[first + 1]}
  elseif op == MERGE and old.live and old.epoch == number(2) then
    take_over()
    s = {epoch = old.epoch, ends = now + SPLIT_REST}
  elseif (op == BEGIN or op == END) and old.epoch <= epoch then
    local blocked
    if old.epoch < epoch then
      take_over()
      s, blocked = {live = true, epoch = epoch, ends = 0, tags = ''}, now + number(2)
    end
    if op == END then s = {epoch = epoch, ends = now + SHARD_MEMORY} end
    return s, blocked
  end
  return s
end
