-- What takes, leases and changes share, whatever the engine: the twin of parts of
-- local/record.go, take.go and change.go.
--
-- Stored   field r: "n per burst", the limit that the usage was incurred under, if that may matter

-- refill_by changes the limit that tokens come back by. pace is its "n per burst".
local function refill_by(r, n, per, pace)
  if r.part and per ~= r.per then r.part = mul_div(r.part, per, r.per, CENTURY) end
  r.n, r.per, r.pace, r.held_back_burst = n, per, pace, nil
end

-- is_aside tells whether no caller is asking for tokens through q.
local function is_aside(q)
  local op = q.op
  if op == RENEW then return match(q.lease, ',(%d+),%d+,%d+,%d+,%-?%d+$') == '0' end -- its need
  return not (op == TAKE or op == PEEK or op == OVERDRAW or op == DIVIDE or op == OPEN_SHARD or op == CLOSE_SHARD or op == MERGE)
end

-- expect_refunds has a bucket keep its low points.
local function expect_refunds(r)
  if r.engine.is_bucket and not r.lows then r.lows = {{at = r.now, level = 0}} end
end

-- lapsed tells whether the period of the tokens with a stamp is over.
local function lapsed(r, stamp) return stamp > 0 and r.engine.lapsed and r.engine.lapsed(r, stamp) end

return {
  refill_by = refill_by, expect_refunds = expect_refunds, lapsed = lapsed,

  -- load_pace has the usage come back at its stored pace, if that is the faster or the request
  -- is an aside. If it is the slower, its burst is kept in r.held_back_burst.
  load_pace = function(r, pace)
    local n, per, burst = assert(match(pace, '^(%d+) ([1-9]%d*) (%d+)$'))
    local stored, asked = n / per * 1e6, r.n / r.per * 1e6
    if stored > asked or stored < asked and is_aside(r.q) then
      refill_by(r, n + 0.0, per + 0.0, pace)
      r.held_back_burst = stored < asked and burst + 0.0
    end
  end,

  -- prepare_grant comes before the charge of a take.
  prepare_grant = function(r, q, tokens)
    refill_by(r, q.n, q.per, q.pace)
    if q.refundable then expect_refunds(r) end
    if q.ticket then use('parts').add(r, q) end
    if q.tentative then r.pending, r.pending_until = min((r.pending or 0) + tokens, MAX_USAGE), r.now + PENDING_LIFE end
  end,

  -- was_reset tells whether a reset has cleared the tokens with a stamp.
  was_reset = function(r, stamp) return stamp > 0 and stamp < (r.reset_at or 0) end,

  refund = function(r, tokens, stamp, taken)
    if r.q.kind == CONCURRENCY then
      stamp = 0
    elseif stamp == r.reset_at then
      stamp = stamp - 1
    end
    if not lapsed(r, stamp) then r.engine.credit(r, tokens, stamp, taken) end
  end,
}
