-- What takes, leases and changes share, whatever the engine: the twin of parts of
-- local/record.go, take.go and change.go.
--
-- Stored   field r: "n per", the limit that the usage was incurred under, if that may matter
--          field z: "at until", while tokens that a reset cleared could still be refunded

-- refill_by changes the limit that tokens come back by. pace is its "n per".
local function refill_by(r, n, per, pace)
  if r.part > 0 and per ~= r.per then r.part = mul_div(r.part, per, r.per, CENTURY) end
  r.n, r.per, r.pace = n, per, pace
end

-- expect_refunds has a bucket keep its low points.
local function expect_refunds(r)
  if r.engine.is_bucket and not r.lows then r.lows = {{at = r.now, level = 0}} end
end

local function refunds()
  -- was_reset tells whether a reset has cleared the tokens with a stamp.
  local function was_reset(r, stamp) return stamp > 0 and stamp < (r.reset_at or 0) end

  -- lapsed tells whether the period of the tokens with a stamp is over.
  local function lapsed(r, stamp) return stamp > 0 and r.engine.lapsed and r.engine.lapsed(r, stamp) end

  local function refund(r, tokens, stamp, taken)
    if r.q.kind == CONCURRENCY then
      stamp = 0
    elseif stamp == r.reset_at then
      stamp = stamp - 1
    end
    if not lapsed(r, stamp) then r.engine.credit(r, tokens, stamp, taken) end
  end

  local function clear(r)
    if r.engine.is_bucket then r.engine.lower(r, r.used) else r.engine.clear(r) end
  end

  return {was_reset = was_reset, lapsed = lapsed, refund = refund, clear = clear}
end
