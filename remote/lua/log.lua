-- Usage in which each token comes back one window after it was spent: the twin
-- of local/log.go.
--
-- Stored   "total count base entries"; an entry is "time:tokens,", oldest first,
--          with its time counted from base
--
-- The entries stay one string, cut at the front and extended at the back. They
-- are taken apart only to merge them or to change one in the middle.

local engine = {args = 0}
do
  local ENTRIES, SLICES = 100, 80
  local total, count, base, entries = 0, 0, 0, ''

  function engine.load(text)
    local a, b, c, d = readable(match(text, '^(%d+) (%d+) (%d+) ([%d:,]*)$'))
    total, count, base, entries = a + 0, b + 0, c + 0, d
  end

  function engine.dump() return format('%.0f %.0f %.0f ', total, count, base) .. entries end

  function engine.used() return total end

  local function newest()
    if count == 0 then return 0 end
    return readable(match(string.sub(entries, -40), '(%d+):%d+,$')) + base
  end

  local function split()
    local list = {}
    for at, tokens in string.gmatch(entries, '(%d+):(%d+),') do
      list[#list + 1] = {at = at + base, tokens = tokens + 0}
    end
    return list
  end

  local function join(list)
    local parts = {}
    base = list[1] and list[1].at or 0
    for _, e in ipairs(list) do
      if e.tokens > 0 then parts[#parts + 1] = format('%.0f:%.0f,', e.at - base, e.tokens) end
    end
    count, entries = #parts, table.concat(parts)
  end

  local function compact()
    local list = split()
    local slice = div(max(per, list[#list].at - list[1].at), SLICES) + 1
    for i = 2, #list do
      local earlier, later = list[i - 1], list[i]
      if div(earlier.at, slice) == div(later.at, slice) then
        earlier.tokens, later.tokens = 0, earlier.tokens + later.tokens
      end
    end
    join(list)
  end

  local function add(at, tokens)
    if tokens == 0 then return end
    total = total + tokens
    if count == 0 then base = at end
    if at >= newest() then
      count, entries = count + 1, entries .. format('%.0f:%.0f,', at - base, tokens)
    else
      local list = split()
      local i = #list
      while i > 0 and list[i].at > at do i = i - 1 end
      table.insert(list, i + 1, {at = at, tokens = tokens})
      join(list)
    end
    if count > ENTRIES then compact() end
  end

  function engine.advance(_, now)
    local from = 1
    while count > 0 do
      local _, to, at, tokens = readable(string.find(entries, '(%d+):(%d+),', from))
      if at + base + per > now then break end
      total, count, from = total - tokens, count - 1, to + 1
    end
    if from > 1 then entries = string.sub(entries, from) end
  end

  function engine.charge(now, tokens, stamp, carry)
    local at = stamp > 0 and min(stamp, now) or now
    tokens = min(tokens, MAX_USAGE - total)
    if at + per <= now then return end
    local over = carry and n > 0 and min(max(total + tokens - n, 0), tokens) or 0
    add(at, tokens - over)
    if over > 0 then add(at + max(per, (mul_div(over, per, n, CENTURY / 2))), over) end
  end

  function engine.credit(now, tokens, stamp)
    if stamp > 0 and stamp + per <= now then return end
    local list = split()
    for i = 1, #list do
      local e = list[stamp > 0 and i or #list + 1 - i]
      if e.at >= stamp then
        local taken = min(tokens, e.tokens)
        e.tokens, tokens, total = e.tokens - taken, tokens - taken, total - taken
      end
    end
    join(list)
  end

  function engine.wait(now, tokens)
    if tokens > total then return max(newest(), now) + per - now end
    if tokens < total then
      for at, spent in string.gmatch(entries, '(%d+):(%d+),') do
        tokens = tokens - spent
        if tokens <= 0 then return at + base + per - now end
      end
    end
    return newest() + per - now
  end

  function engine.clear() total, count, entries = 0, 0, '' end
end
