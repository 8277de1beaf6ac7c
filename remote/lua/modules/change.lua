-- The ops that ask for no tokens: the twin of local/change.go.
--
-- Request  stamp, taken, span (of a block), tentative, ticket (see parts.lua)

local usage = use('usage')

local function reset(r, q)
  local life = r.engine.life and r.engine.life(r) or r.engine.wait(r, r.used + r.out)
  if r.split and r.split.live then life = max(life, r.engine.wait(r, q.burst)) end
  if life > 0 then
    r.reset_at, r.reset_until = max(r.now, r.reset_at or 0) + 1, max(r.reset_until or 0, r.now + life)
  end
  r.engine.clear(r)
  r.blocked, r.seed, r.held = 0, r.seed and SEEDED, nil
end

local function unbook(r, q, stamp)
  local engine = r.engine
  if engine.is_bucket and stamp > r.now and r.used + r.out - engine.refill(r, stamp - r.now) <= max(q.burst, q.cost) then
    r.lows = r.lows and use('lows').lower(r.lows, 0, q.cost)
    engine.clear(r, q.cost)
  end
end

local function charge(r, q, stamp)
  local lapsed = usage.lapsed(r, stamp)
  local fits_pace = r.held_back_burst and q.cost <= r.held_back_burst
  if q.op ~= KEEP_SLOT and q.cost > 0 and r.used + r.out <= q.burst and not fits_pace then usage.refill_by(r, q.n, q.per, q.pace) end
  if q.op ~= REPAY and q.op ~= OVERDRAW then
    r.engine.charge(r, r.now, q.cost, nil, lapsed)
  elseif not lapsed then
    r.engine.charge(r, r.now, q.cost, q.op == REPAY and q.stamp or nil, q.op == OVERDRAW)
  end
  if q.op == OVERDRAW and r.waiters then say(SAY_CLAIMED, use('waitlist').claimed(r, q)) end
end

-- apply carries out q in a record whose key may have moved. It returns a status
-- if that takes the place of the record's own.
local function apply(r, q, moved)
  local op, stamp = q.op, q.stamp or 0
  local adds = op == CHARGE or op == OVERDRAW or op == REPAY
  if r.pending and (op == CONFIRM or op == REFUND and q.tentative) then r.pending = max(r.pending - q.cost, 0) end
  r.granted = 1
  local has_nothing_to_refund = op == REFUND and q.ticket and not use('parts').remove(r, q)
  if has_nothing_to_refund or (op == KEEP_SLOT or op == REFUND) and usage.was_reset(r, stamp) then
    if op == KEEP_SLOT then return STALE end
  elseif moved and (adds or op == REFUND) then
    r.granted = 0
    return
  elseif adds or op == KEEP_SLOT then
    charge(r, q, stamp)
  elseif op == REFUND then
    usage.refund(r, q.cost, stamp, q.taken or 0)
  elseif op == UNBOOK then
    unbook(r, q, stamp)
  elseif op == DEQUEUE then
    use('waitlist').dequeue(r, q)
  elseif op == REPORT then
    use('escrow').report(r, q, true)
  elseif op == BLOCK then
    r.blocked = r.now + (q.span or 0)
  elseif op == RESET then
    reset(r, q)
  elseif op == SEED then
    if r.seed == AWAITS_SEED and not usage.lapsed(r, stamp) then r.used, r.seed = max(r.used, q.cost), SEEDED end
  elseif op == KEEP_PART then
    use('parts').keep(r, q)
  elseif op == DEFER_PART then
    use('parts').defer(r, q)
  elseif op == LIST_PARTS then
    use('parts').list(r)
  elseif op ~= CONFIRM and op ~= UNBLOCK then
    use('split').step(r, q)
  end
  if r.waiters and (op == REFUND or op == RESET or op == UNBOOK) then use('waitlist').shorten(r) end
end

-- repair deletes a record that cannot be read, so that a reset is a way to be rid of it. It leaves
-- the replies as they are.
local function repair(q, key, answer)
  local start = size
  local readable = pcall(function() use('escrow').read_all((answer(q, PEEK, key))) end)
  take_back(start)
  if not readable then pcall(call, 'DEL', key, q.engine.is_set and key .. '+' or key) end
end

return {apply = apply, repair = repair}
