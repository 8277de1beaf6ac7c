-- Usage that drains at n tokens per period: the twin of local/bucket.go.
--
-- Stored   "level", or "level part per" while part/per of a token has drained

local engine = {args = 0}
do
  local level, part = 0, 0

  function engine.load(text)
    local whole, rest = readable(match(text, '^(%d+)(.*)$'))
    level = whole + 0
    if rest ~= '' then
      local drained, of = readable(match(rest, '^ (%d+) ([1-9]%d*)$'))
      part = drained + 0
      if of + 0 ~= per then part = mul_div(part, per, of + 0, CENTURY) end
    end
  end

  function engine.dump()
    if part == 0 then return format('%.0f', level) end
    return format('%.0f %.0f %.0f', level, part, per)
  end

  function engine.used() return level end

  -- refill returns the whole tokens that drain in span, and the part left over.
  function engine.refill(span)
    local whole, rest = mul_div(span, n, per, MAX_USAGE)
    rest = rest + part
    if rest >= per then return whole + 1, rest - per end
    return whole, rest
  end

  function engine.charge(_, tokens) level = min(level + tokens, MAX_USAGE) end

  function engine.credit(_, tokens)
    level = level - tokens
    if level <= 0 then level, part = 0, 0 end
  end

  function engine.advance(from, now)
    if level == 0 then return end
    local whole
    whole, part = engine.refill(now - from)
    engine.credit(now, whole)
  end

  function engine.wait(_, tokens)
    if n == 0 then return CENTURY end
    local span, rest = mul_div(tokens - 1, per, n, CENTURY)
    return min(span + ceil_div(rest + per - part, n), CENTURY)
  end

  function engine.clear() level, part = 0, 0 end
end
