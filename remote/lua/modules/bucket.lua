-- Usage that drains at r.n tokens per r.per: the twin of local/bucket.go.
--
-- Stored   "level", or "level part per" while part/per of a token has drained
--
-- Every engine keeps the tokens in use in r.used, and has advance, charge, credit, clear and
-- wait, as local/engine.go describes them. Its load reads field u, which may be missing, and
-- returns the time in it; dump writes that field.

-- refill returns the whole tokens that drain in span, and the part left over.
local function refill(r, span)
  local whole, rest = mul_div(span, r.n, r.per, MAX_USAGE)
  rest = rest + r.part
  if rest >= r.per then return whole + 1, rest - r.per end
  return whole, rest
end

-- lower takes off so many tokens, or all.
local function lower(r, tokens)
  r.used = r.used - (tokens or r.used)
  if r.used <= 0 then r.used, r.part, r.lows = 0.0, 0, nil end
end

return {
  is_bucket = true, refill = refill, clear = lower,

  load = function(r, text)
    r.part = 0
    if not text then return end
    local at, level, part, per = match(text, '^(%d+) (%d+) (%d+) ([1-9]%d*)$')
    if at then
      r.part, per = part + 0.0, per + 0.0
      if per ~= r.per then r.part = mul_div(r.part, r.per, per, CENTURY) end
    else
      at, level = assert(match(text, '^(%d+) (%d+)$'))
    end
    r.used = level + 0.0
    return at + 0.0
  end,

  dump = function(r)
    if r.part == 0 then return format('%d %d', r.now, r.used) end
    return format('%d %d %d %d', r.now, r.used, r.part, r.per)
  end,

  advance = function(r, from, now)
    local whole = 0
    if r.used > 0 then whole, r.part = refill(r, now - from) end
    lower(r, whole)
  end,

  charge = function(r, now, tokens)
    if r.lows and tokens > 0 then use('lows').note(r.lows, now, r.used - min(r.part, 1)) end
    r.used = min(r.used + tokens, MAX_USAGE)
  end,

  credit = function(r, tokens, stamp, taken)
    if stamp > 0 then
      local drained, part = mul_div(max(r.now - stamp, 0), r.n, r.per, MAX_USAGE)
      local undrained = max(taken, tokens) - drained
      local lowest = r.lows and use('lows').since(r.lows, stamp, r.used - min(r.part, 1)) or 0
      tokens = min(tokens, max(undrained, lowest))
      if tokens == undrained and undrained > lowest then r.part = max(r.part - part, 0) end
      r.lows = r.lows and use('lows').lower(r.lows, stamp, tokens)
    end
    lower(r, tokens)
  end,

  wait = function(r, tokens)
    local n = r.n
    if tokens <= 0 then return 0 elseif n == 0 then return CENTURY end
    local span, rest = mul_div(tokens - 1, r.per, n, CENTURY)
    span = span + div(rest + r.per - r.part + n - 1, n)
    return span < CENTURY and span or CENTURY
  end,
}
