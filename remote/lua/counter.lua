-- Usage that ends with its window: the twin of local/counter.go.
--
-- ARGV     the start and end of a calendar window, or 0 and the end of a quota,
--          or 0 and 0 for a fixed window; the sender's marks: sold, returned, since
-- Stored   "sold returned start end owed restoring", and in a quota " since run"
--
-- Within a window sold and returned only grow, so marks merge by maximum. A quota
-- also counts its current run of sales, which begins with the record or after a
-- silence. Marks from before that run cannot include it, so the two add up.

local engine = {args = 5}
do
  local QUOTA_GRACE, RESTORE_TIME, RUN_GAP = 86400000000, 4000000, 1000000
  local given_start, given_end = tonumber(ARGV[6]) or 0, tonumber(ARGV[7]) or 0
  local quota = per == 0
  local sold, returned, start, finish, owed, restoring = 0, 0, 0, 0, 0, 0
  local since, run = 0, 0

  function engine.load(text)
    if quota then
      local rest, a, b = readable(match(text, '^(.*) (%d+) (%d+)$'))
      text, since, run = rest, a + 0, b + 0
    end
    local a, b, c, d, e, f = readable(match(text, '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+)$'))
    sold, returned, start, finish, owed, restoring = a + 0, b + 0, c + 0, d + 0, e + 0, f + 0
  end

  function engine.dump()
    local text = format('%.0f %.0f %.0f %.0f %.0f %.0f', sold, returned, start, finish, owed, restoring)
    return quota and format('%s %.0f %.0f', text, since, run) or text
  end

  function engine.used() return sold - returned end

  function engine.window_end() return not quota and finish end

  -- off_date tells whether a new window is due and the sender named another.
  function engine.off_date(now)
    return not quota and given_end > 0 and now >= finish and (now < given_start or now >= given_end)
  end

  function engine.advance(from, now)
    if quota then
      if since == 0 or now - from >= RUN_GAP and now >= max(since + RESTORE_TIME, restoring) then since, run = now, 0 end
      finish = max(finish, given_end)
    elseif now >= finish then
      local last = finish
      start, finish = given_start, given_end
      if finish == 0 then
        start = div(now, per) * per
        finish = start + per
      end
      owed = max(owed - mul_div(div(max(start - last, 0) + floor(per / 2), per), n, 1, MAX_USAGE), 0)
      sold, returned = min(owed, n), 0
      owed = owed - sold
    end
  end

  if quota then
    function engine.merge(now)
      local seen = tonumber(ARGV[8]) or 0
      if (tonumber(ARGV[10]) or 0) < since then seen = min(seen + run, MAX_USAGE) end
      if seen > sold then sold, restoring = seen, now + RESTORE_TIME end
      returned = max(returned, tonumber(ARGV[9]) or 0)
    end

    function engine.marks() return sold, returned, since end

    function engine.ended(now) return now >= given_end end

    function engine.restoring() return restoring end
  end

  function engine.charge(_, tokens, stamp, carry)
    if stamp > 0 and stamp < start then return end
    if carry and not quota then
      local over = min(max(sold - returned + tokens - n, 0), tokens)
      owed, tokens = min(owed + over, MAX_USAGE), tokens - over
    end
    sold, run = min(sold + tokens, MAX_USAGE), min(run + tokens, MAX_USAGE)
  end

  function engine.credit(_, tokens, stamp)
    if stamp > 0 and stamp < start then return end
    local forgiven = min(tokens, owed)
    owed = owed - forgiven
    returned = returned + min(tokens - forgiven, sold - returned)
  end

  function engine.wait(now, tokens)
    if quota or n == 0 then return CENTURY end
    local extra = max(owed - max(sold - returned - tokens, 0), 0)
    return min(finish - now + mul_div(ceil_div(extra, n), per, 1, CENTURY), CENTURY)
  end

  function engine.life(now)
    if quota then return max(finish + QUOTA_GRACE - now, 0) end
    if owed > 0 then return engine.wait(now, MAX_USAGE) end
    return finish - now
  end

  function engine.clear() returned, owed = sold, 0 end
end
