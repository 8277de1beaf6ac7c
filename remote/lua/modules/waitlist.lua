-- The nodes that have callers waiting for a record's tokens: the twin of local/waitlist.go.
--
-- Request  waiter (the id of their queue, and "~priority" unless that is 0), runs ("cost:count," for each), total, ahead,
--          patience, recheck, queue
-- Stored   in field x: "id:first:total:expires," for each node, first come first

local function read(text, now)
  local list = {}
  for id, first, total, expires in string.gmatch(text, '([^:,]+):(%d+):(%d+):(%d+),') do
    if expires + 0.0 > now then
      list[#list + 1] = {id = id, first = first + 0.0, total = total + 0.0, expires = expires + 0.0}
    end
  end
  return list
end

-- dump returns the field, or false, and when the last place expires.
local function dump(list)
  local parts, last = {}, 0
  for i, p in ipairs(list) do
    parts[i], last = format('%s:%d:%d:%d,', p.id, p.first, p.total, p.expires), max(last, p.expires)
  end
  return #parts > 0 and table.concat(parts), last
end

-- split returns the queue and the priority in a waiter's id.
local function split(id)
  local queue, priority = match(id or '', '^([^~]*)~?(.*)$')
  return queue, tonumber(priority) or 0
end

-- claimed is the tokens that are kept for those ahead of the sender.
local function claimed(r, q)
  local sum, came_first, sender, own = 0, true, split(q.waiter)
  for _, p in ipairs(r.waiters) do
    local queue, priority = split(p.id)
    came_first = came_first and queue ~= sender
    local ahead = not q.waiter or queue ~= sender and (priority > own or priority == own and came_first)
    if ahead and (not r.engine.is_counter or sum + p.first <= q.burst - r.used) then sum = sum + p.first end
  end
  return sum
end

-- find returns the sender's index in the list, and the tokens that others have waiting.
local function find(r, q)
  local index, others, sender = nil, 0, split(q.waiter)
  for i, p in ipairs(r.waiters or {}) do
    if split(p.id) == sender then index = i else others = others + p.total end
  end
  return index, others
end

local function dequeue(r, q)
  local index = find(r, q)
  if index then table.remove(r.waiters, index) end
end

-- bookable is the number of tokens that waiters may take before they have come back.
local function bookable(r, q)
  if not r.engine.is_bucket or r.pace ~= q.pace then return 0 end
  local _, others = find(r, q)
  return max(min(r.engine.refill(r, q.ahead or 0), (q.queue or 0) - others), 0)
end

-- terms returns, for a take: the waiters' costs and counts in turn, if it is for waiters; the
-- tokens that they may book; and those that are claimed.
local function terms(r, q)
  local runs = q.runs and {}
  for number in string.gmatch(q.runs or '', '%d+') do runs[#runs + 1] = number + 0.0 end
  return runs, runs and bookable(r, q) or 0, r.waiters and claimed(r, q) or 0
end

-- place_life is how soon the sender must ask again.
local function place_life(r, q, left, retry)
  local life = min(retry, q.recheck or 0)
  if q.recheck == CENTURY or r.engine.is_counter and r.out == 0 then return life end
  return min(life, max(r.engine.wait(r, 1 - left - r.out), CLAIM_LIFE))
end

-- enqueue updates the sender's place after a take.
local function enqueue(r, q, first, total, left, retry)
  local index, others = find(r, q)
  local room = q.kind == LEAKY_BUCKET and max((q.queue or 0) + min(left, 0) - others, 0) or MAX_TOKENS
  say(SAY_QUEUE_ROOM, room)
  local waits = q.waiter and first > 0 and (room > 0 or index) and retry < CENTURY and (retry <= (q.patience or 0) or r.out > 0)
  if index and (not waits or r.granted > 0) then
    table.remove(r.waiters, index)
    index = nil
  end
  r.waiters = r.waiters or {}
  if waits and (index or #r.waiters < MAX_WAIT_LIST) then
    local life = place_life(r, q, left, retry)
    r.waiters[index or #r.waiters + 1] = {id = q.waiter, first = first, total = max(min(total, room), 1), expires = r.now + life + WAITER_GRACE}
    say(SAY_TTL, life)
  end
end

-- shorten has each node ask again soon, or lose its place.
local function shorten(r)
  for _, p in ipairs(r.waiters) do p.expires = min(p.expires, r.now + CLAIM_LIFE + WAITER_GRACE) end
end

return {read = read, dump = dump, claimed = claimed, dequeue = dequeue, terms = terms, enqueue = enqueue, shorten = shorten}
