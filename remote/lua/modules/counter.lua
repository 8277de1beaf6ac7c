-- Usage that ends with its window: the twin of local/counter.go. A quota has one endless window.
--
-- Request  start, finish: a calendar's window, or the end of a quota
--          sold, returned, since: the sender's watermarks; secondhand
-- Stored   "sold returned start end owed restoring", and in a quota " since run"
--
-- Within a window sold and returned only grow, so watermarks merge by maximum. A quota
-- also counts its current run of sales, which begins with the record or after a
-- silence. Watermarks from before that run cannot include it, so the two add up.

local function next_window(r, q, now)
  local start = q.start or div(now, q.per) * q.per
  local owed = r.owed
  if owed > 0 then
    local skipped = div(max(start - r.finish, 0) + div(q.per, 2), q.per)
    owed = max(owed - mul_div(skipped, r.n, 1, MAX_USAGE), 0)
  end
  r.used, r.held = min(owed, r.n), nil
  r.returned, r.start, r.finish, r.owed = 0, start, q.finish or start + q.per, owed - r.used
end

local function wait_for(r, tokens)
  if tokens <= 0 then return 0 end
  if r.q.kind == QUOTA or r.n == 0 then return CENTURY end
  local extra = r.owed - max(r.used - tokens, 0)
  if extra <= 0 then return r.finish - r.now end
  return min(r.finish - r.now + mul_div(div(extra + r.n - 1, r.n), r.per, 1, CENTURY), CENTURY)
end

return {
  is_counter = true, wait = wait_for,

  load = function(r, text)
    if not text then
      r.returned, r.start, r.finish, r.owed = 0, 0, 0, 0
      return
    end
    local at, sold, returned, start, finish, owed, rest = assert(match(text, '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (.*)$'))
    r.used, r.returned, r.start, r.finish, r.owed = sold + 0.0 - returned, returned + 0.0, start + 0.0, finish + 0.0, owed + 0.0
    if r.q.kind == QUOTA then
      local restoring, since, run = assert(match(rest, '^(%d+) (%d+) (%d+)$'))
      r.restoring, r.since, r.run = restoring + 0.0, since + 0.0, run + 0.0
    else
      assert(rest == '0')
    end
    return at + 0.0
  end,

  dump = function(r)
    local sold = r.used + r.returned
    if not r.since then return format('%d %d %d %d %d %d 0', r.now, sold, r.returned, r.start, r.finish, r.owed) end
    return format('%d %d %d 0 %d 0 %d %d %d', r.now, sold, r.returned, r.finish, r.restoring, r.since, r.run)
  end,

  advance = function(r, from, now)
    local q = r.q
    if q.kind == QUOTA then
      r.restoring, r.finish = r.restoring or 0, max(r.finish, q.finish)
      if not r.since or now - from >= RUN_GAP and now >= max(r.since + RESTORE_TIME, r.restoring) then r.since, r.run = now, 0 end
    elseif now >= r.finish then
      next_window(r, q, now)
    end
  end,

  -- merge raises the counters of a quota or a calendar to the sender's watermarks.
  merge = function(r, q)
    local sold, seen = r.used + r.returned, q.sold or 0
    if r.seed == SEEDED then sold = sold + max((q.returned or 0) - r.returned, 0) end
    if r.since then
      if (q.since or 0) < r.since then seen = min(seen + r.run, MAX_USAGE) end
      if seen > sold and q.op ~= PEEK and not q.secondhand then r.restoring = r.now + RESTORE_TIME end
    elseif q.since ~= r.start then
      return
    end
    if seen > sold or (q.returned or 0) > r.returned then r.held = nil end -- some parts may have ended already
    r.returned = max(r.returned, q.returned or 0)
    r.used = max(sold, seen) - r.returned
  end,

  say_watermarks = function(r)
    say(SAY_SOLD, r.used + r.returned)
    say(SAY_RETURNED, r.returned)
    say(SAY_SINCE, r.since or r.start)
  end,

  lapsed = function(r, stamp) return stamp < r.start end,

  charge = function(r, _, tokens, _, carry)
    if carry and not r.since then
      local over = min(max(r.used + r.out + tokens - r.q.n, 0), tokens)
      r.owed, tokens = min(r.owed + over, MAX_USAGE), tokens - over
    end
    r.used = min(r.used + tokens, MAX_USAGE - r.returned)
    if r.since then r.run = min(r.run + tokens, MAX_USAGE) end
  end,

  credit = function(r, tokens)
    local forgiven = min(tokens, r.owed)
    tokens = min(tokens - forgiven, r.used)
    r.owed, r.used, r.returned = r.owed - forgiven, r.used - tokens, r.returned + tokens
  end,

  life = function(r)
    if r.since then return max(r.finish + QUOTA_GRACE - r.now, 0) end
    return r.owed > 0 and wait_for(r, MAX_USAGE) or r.finish - r.now
  end,

  clear = function(r) r.used, r.returned, r.owed = 0.0, r.returned + r.used, 0 end,
}
