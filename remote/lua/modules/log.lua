-- Usage in which each token comes back one window after it was spent: the twin
-- of local/log.go.
--
-- Stored   "total count base entries"; an entry is "time:tokens,", oldest first,
--          with its time counted from base
--
-- The entries stay one string, cut at the front and extended at the back. They
-- are taken apart only to merge them or to change one in the middle.

-- newest returns the time of the last entry, or 0.
local function newest(r)
  if r.count == 0 then return 0 end
  r.newest = r.newest or assert(match(string.sub(r.entries, -40), '^.*,(%d+):%d+,$') or match(r.entries, '^(%d+):')) + r.base
  return r.newest
end

local function split(r)
  local list = {}
  for at, tokens in string.gmatch(r.entries, '(%d+):(%d+),') do
    list[#list + 1] = {at = at + r.base, tokens = tokens + 0.0}
  end
  return list
end

local function join(r, list)
  local parts = {}
  r.base = list[1] and list[1].at or 0.0
  for _, e in ipairs(list) do
    if e.tokens > 0 then parts[#parts + 1] = format('%d:%d,', e.at - r.base, e.tokens) end
  end
  r.count, r.entries, r.newest = #parts, table.concat(parts), false
end

local function compact(r)
  local list = split(r)
  local slice = div(max(r.per, list[#list].at - list[1].at), LOG_SLICES) + 1
  for i = 2, #list do
    local earlier, later = list[i - 1], list[i]
    if div(earlier.at, slice) == div(later.at, slice) then
      earlier.tokens, later.tokens = 0, earlier.tokens + later.tokens
    end
  end
  join(r, list)
end

local function add(r, at, tokens)
  if tokens == 0 then return end
  r.used = r.used + tokens
  if r.count == 0 then r.base = at end
  if at >= newest(r) then
    r.count, r.entries, r.newest = r.count + 1, r.entries .. format('%d:%d,', at - r.base, tokens), at
  else
    local list = split(r)
    local i = #list
    while i > 0 and list[i].at > at do i = i - 1 end
    table.insert(list, i + 1, {at = at, tokens = tokens})
    join(r, list)
  end
  if r.count > LOG_ENTRIES then compact(r) end
end

local function clear(r) r.used, r.count, r.base, r.entries, r.newest = 0.0, 0, 0.0, '', false end

return {
  clear = clear,

  load = function(r, text)
    if not text then return clear(r) end
    local at, total, count, base, from = assert(match(text, '^(%d+) (%d+) (%d+) (%d+) ()'))
    r.used, r.count, r.base, r.entries = total + 0.0, count + 0, base + 0.0, string.sub(text, from)
    return at + 0.0
  end,

  dump = function(r) return format('%d %d %d %d ', r.now, r.used, r.count, r.base) .. r.entries end,

  advance = function(r, _, now)
    local from = 1
    while r.count > 0 do
      local _, to, at, tokens = assert(string.find(r.entries, '(%d+):(%d+),', from))
      if at + r.base + r.per > now then break end
      r.used, r.count, from = r.used - tokens, r.count - 1, to + 1
    end
    if from > 1 then r.entries = string.sub(r.entries, from) end
  end,

  lapsed = function(r, stamp) return stamp + r.per <= r.now end,

  charge = function(r, now, tokens, stamp, carry)
    local at, n = stamp and min(stamp, now) or now, r.n
    tokens = min(tokens, MAX_USAGE - r.used)
    local over = carry and n > 0 and min(max(r.used + tokens - n, 0), tokens) or 0
    add(r, at, tokens - over)
    if over > 0 then
      local paid = max(newest(r), at) + mul_div(over, r.per, n, CENTURY / 2)
      add(r, max(at + r.per, min(paid, at + CENTURY / 2)), over)
    end
  end,

  credit = function(r, tokens, stamp)
    local list = split(r)
    for i = 1, #list do
      local e = list[stamp > 0 and i or #list + 1 - i]
      if e.at >= stamp then
        local taken = min(tokens, e.tokens)
        e.tokens, tokens, r.used = e.tokens - taken, tokens - taken, r.used - taken
      end
    end
    join(r, list)
  end,

  wait = function(r, tokens)
    if tokens <= 0 then return 0 end
    if tokens > r.used then return max(newest(r), r.now) + r.per - r.now end
    if tokens < r.used then
      for at, spent in string.gmatch(r.entries, '(%d+):(%d+),') do
        tokens = tokens - spent
        if tokens <= 0 then return at + r.base + r.per - r.now end
      end
    end
    return newest(r) + r.per - r.now
  end,
}
