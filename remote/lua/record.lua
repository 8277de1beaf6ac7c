-- One request to one record: the twin of local/record.go and take.go.
--
-- Stored   field u: "time usage", the latest time seen and the engine's state
-- Reply    its length, granted, left, reset, and then pairs from say
--
-- Invariant: nothing is granted beyond burst - used - out, time never runs back
-- within the key, and the key outlives all that it records.

-- take admits as many of the request's costs as fit, in their order. Unless op is TAKE, it only
-- says what it would do.
local function take(r, q, op)
  local engine, burst, waitlist = r.engine, q.burst, (q.runs or r.waiters) and use('waitlist')
  local runs, ahead, claimed = nil, 0, 0
  if waitlist then runs, ahead, claimed = waitlist.terms(r, q) end
  local left, spent, last_cost, refused = burst - r.used - r.out, 0, 0, 0
  if engine.has and engine.has(r) then -- a member keeps its place
    r.granted, runs, claimed = 1, nil, 0
    if op == TAKE then spent = q.cost end
  else
    for i = 1, runs and #runs or 1, 2 do
      local cost, wanted = runs and runs[i] or q.cost, runs and runs[i + 1] or 1
      local room = cost > burst and engine.is_bucket and burst or cost
      local spare, count = left + ahead - claimed - room, 0
      if spare >= 0 and room + r.out <= burst then
        count, last_cost = wanted == 1 and 1 or min(wanted, 1 + div(spare, cost)), cost
      end
      r.granted, spent, left = r.granted + count, spent + count * cost, left - count * cost
      if count < wanted then
        refused = room
        break
      end
    end
    if q.kind == DISTINCT and spent > 0 and op == TAKE then r.stamp = r.now + q.per end
  end

  if spent > 0 and op == TAKE then
    if r.pace ~= q.pace or not q.plain then use('usage').prepare_grant(r, q, spent) end
    engine.charge(r, r.now, spent)
    if ahead > 0 then say(SAY_WAIT, engine.wait(r, min(last_cost, burst) - left - last_cost)) end
  end
  local retry = refused > 0 and engine.wait(r, refused + claimed - left) or 0
  if retry > 0 then say(SAY_RETRY, retry) end
  if claimed > 0 then say(SAY_CLAIMED, claimed) end
  if runs then waitlist.enqueue(r, q, refused, (q.total or 0) - spent, left, retry) end
end

-- apply answers q as op, for the record with the given fields. It writes only what concerns members,
-- and returns the record, with the usage and ttl to write unless it is to stay as it is.
local function apply(q, op, key, stored)
  local engine, first = q.engine, size + 1
  local r = {q = q, key = key, engine = engine, now = clock, granted = 0, used = 0.0, out = 0, n = q.n, per = q.per, pace = q.pace}
  for i = first, first + 3 do replies[i] = 0 end
  size = first + 3

  -- Bring the record up to now.
  if stored[2] and stored[2] ~= q.pace then use('usage').load_pace(r, stored[2]) end
  local at = engine.load(r, stored[1]) or clock
  local now = at > clock and at or clock
  r.now = now
  if now ~= clock then say(SAY_NOW, now - clock) end
  if q.start and now >= r.finish and (now < q.start or now >= q.finish) then -- the sender named another window
    say(SAY_STATUS, OFF_DATE)
    replies[first] = size - first
    return r
  end
  local extras = (stored[3] or stored[4] or stored[5] or stored[6] or not q.plain) and use('extras')
  if extras then at = extras.load(r, stored, at) end
  engine.advance(r, at, now, op)
  if q.sold or q.kind == QUOTA then engine.merge(r, q) end

  local own = 0 -- the sender's tokens in escrow
  if extras or q.kind == QUOTA and (now >= q.finish or now < r.restoring) then
    own = use('extras').dispatch(r, q, op, take)
  else
    take(r, q, op)
  end

  -- Complete the reply, and work out what to write.
  local used = r.used + r.out
  local reset = engine.wait(r, used)
  local ends = now + (engine.life and engine.life(r) or reset)
  if r.out ~= own then say(SAY_OUT, r.out - own) end
  if r.stamp then say(SAY_STAMP, r.stamp - now) end
  if q.finish then engine.say_watermarks(r) end
  if extras then ends = extras.save(r, stored, ends) end
  replies[first], replies[first + 1], replies[first + 2], replies[first + 3] = size - first, r.granted, q.burst - used, reset

  local keeps_pace = r.keeps_pace
  if keeps_pace == nil then keeps_pace = stored[2] end
  local pace = (keeps_pace or engine.is_bucket and used > 1 or (r.owed or 0) > 0) and r.pace
  if pace ~= stored[2] then put(r, 'r', pace) end
  local life = ends - clock + 1999
  return r, engine.dump(r), format('%d', (life - life % 1000) / 1000)
end

-- write stores a record. The HSET comes first, so that a server out of memory refuses it all.
local function write(key, r, usage, ttl)
  if r.changed then
    use('fields')(key, usage, r.changed)
    if r.then_write then r.then_write(ttl) end
  else
    call('HSET', key, 'u', usage)
  end
  if r.q.lasting then return use('lasting').keep(key, r.now, ttl) end
  call('PEXPIRE', key, ttl)
  if r.engine.is_set then call('PEXPIRE', key .. '+', ttl) end
end
