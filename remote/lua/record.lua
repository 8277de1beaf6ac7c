-- One request to one record: the twin of local/record.go and take.go.
--
-- Stored   field u: "time usage", the latest time seen and the engine's state
--
-- r holds the record while a request is applied, and then what to write: usage, changed
-- and ttl. As a list it is the reply: granted, left, reset, and then pairs from say.
--
-- Invariant: nothing is granted beyond burst - used - out, time never runs back
-- within the key, and the key outlives all that it records.

local time = call('TIME')
local clock = time[1] * 1e6 + time[2]

local function read_fields(key) return call('HMGET', key, 'u', 'r', 'b', 'e', 's', 'z', 'p', 'm', 'w') end

-- load returns the record with the given fields, and the latest time that it has seen.
local function load(q, op, key, members, stored)
  local engine, at = q.engine, clock
  local r = {
    0, 0, 0, q = q, op = op, key = key, members = members, engine = engine, now = clock, granted = 0,
    used = 0.0, part = 0, out = 0, n = q.n, per = q.per, pace = q.pace,
  }
  if engine.start then engine.start(r) end
  local pace = stored[2]
  if pace and pace ~= q.pace then -- the usage comes back at the higher of the two rates
    local n, per = readable(match(pace, '^(%d+) ([1-9]%d*)$'))
    if n / per * 1e6 > q.n / q.per * 1e6 then refill_by(r, n + 0.0, per + 0.0, pace) end
  end
  if stored[1] then
    local seen, usage = readable(match(stored[1], '^(%d+) (.*)$'))
    at = seen + 0.0
    if at > clock then r.now = at end
    engine.load(r, usage)
  end
  if stored[3] or stored[4] or stored[5] or stored[6] or stored[7] or stored[8] or stored[9] then
    r.has_extras = true
    use(extras).load(r, stored)
  end
  return r, at
end

local function has_moved(r, q)
  local s = r.split
  if q.epoch then return not (s and s.live and s.epoch == q.epoch) end
  return s and s.live
end

-- say_status adds to the reply whether the record is open, and if not, for how long.
local function say_status(r, q)
  local status, now, blocked = OPEN, r.now, r.blocked or 0
  local retry = max(blocked - now, 0)
  if q.kind == QUOTA and now >= q.finish then
    status, retry = ENDED, CENTURY
  elseif has_moved(r, q) then
    status = MOVED
  elseif now < blocked then
    status = BLOCKED
  elseif r.restoring and now < r.restoring then
    status, retry = RESTORING, r.restoring - now
  else
    return OPEN
  end
  say(r, SAY_STATUS, status)
  say(r, SAY_RETRY, retry)
  return status
end

local function grant(r, q, tokens)
  if r.pace ~= q.pace then refill_by(r, q.n, q.per, q.pace) end
  if q.refundable then expect_refunds(r) end
  r.engine.charge(r, r.now, tokens)
  if q.tentative then r.pending, r.pending_until = min((r.pending or 0) + tokens, MAX_USAGE), r.now + PENDING_LIFE end
end

-- take admits as many of the request's costs as fit, in their order.
local function take(r, q)
  local engine, burst, runs = r.engine, q.burst, q.runs and use(waitlist).runs(q)
  if engine.has and engine.has(r) then
    r.granted = 1
    if r.op == TAKE then grant(r, q, q.cost) end
    return
  end

  local ahead = runs and use(waitlist).bookable(r, q) or 0
  local claimed = r.waiters and use(waitlist).claimed(r, q) or 0
  local left, spent, last_cost, refused = burst - r.used - r.out, 0, 0, 0
  for i = 1, runs and #runs or 1, 2 do
    local cost, wanted = runs and runs[i] or q.cost, runs and runs[i + 1] or 1
    local room = engine.is_bucket and cost > burst and burst or cost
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

  if spent > 0 and r.op == TAKE then
    grant(r, q, spent)
    if q.kind == DISTINCT then r.stamp = r.now + q.per end
    if ahead > 0 then say(r, SAY_WAIT, wait(r, min(last_cost, burst) - left - last_cost)) end
  end
  local retry = refused > 0 and wait(r, refused + claimed - left) or 0
  if retry > 0 then say(r, SAY_RETRY, retry) end
  if claimed > 0 then say(r, SAY_CLAIMED, claimed) end
  if runs then use(waitlist).enqueue(r, q, refused, (q.total or 0) - spent, left, retry) end
end

-- describe completes the reply, and works out what to write. own is the sender's tokens in escrow.
local function describe(r, q, stored, own)
  local engine, now, used = r.engine, r.now, r.used + r.out
  local reset = wait(r, used)
  r[1], r[2], r[3] = r.granted, q.burst - used, reset
  if r.out ~= own then say(r, SAY_OUT, r.out - own) end
  if now ~= clock then say(r, SAY_NOW, now - clock) end
  if r.stamp then say(r, SAY_STAMP, r.stamp - now) end
  if r.since then
    say(r, SAY_SOLD, r.used + r.returned)
    say(r, SAY_RETURNED, r.returned)
    say(r, SAY_SINCE, r.since)
  end

  local ends = now + (engine.life and engine.life(r) or reset)
  if r.has_extras or not q.plain then ends = use(extras).save(r, stored, ends) end
  local keeps_pace = r.keeps_pace
  if keeps_pace == nil then keeps_pace = stored[2] end
  local pace = (keeps_pace or engine.is_bucket and used > 1 or (r.owed or 0) > 0) and r.pace
  if pace ~= stored[2] then put(r, 'r', pace) end
  r.usage, r.ttl = engine.dump(r), format('%d', div(ends - clock + 999, 1000) + 1)
end

-- apply answers q as op, for the record with the given fields. It writes nothing but members.
local function apply(q, op, key, members, stored)
  local r, at = load(q, op, key, members, stored)
  local engine, now = r.engine, r.now
  if q.start and now >= r.finish and (now < q.start or now >= q.finish) then -- the sender named another window
    say(r, SAY_STATUS, OFF_DATE)
    say(r, SAY_NOW, now - clock)
    return r
  end
  if r.escrow then at = use(escrow).expire(r, at) end
  engine.advance(r, at, now)
  if q.kind == QUOTA then engine.merge(r, q) end
  if r.reset_at and r.reset_at > now then r.stamp = r.reset_at end

  local own = 0
  if op == TAKE or op == PEEK then
    if q.lease and op == PEEK then use(escrow).report(r, q, false) end
    if not (r.has_extras or r.since or q.epoch) or say_status(r, q) == OPEN then
      take(r, q)
    elseif q.waiter then
      use(waitlist).dequeue(r, q)
    end
  elseif op == RENEW then
    own = use(escrow).renew(r, q, say_status(r, q))
  else
    local status = use(change)(r, q, has_moved(r, q))
    if status then say(r, SAY_STATUS, status) else say_status(r, q) end
  end
  describe(r, q, stored, own)
  return r
end

-- write stores r under key. The HSET comes first, so that a server out of memory refuses it all.
local function write(r, key, members)
  if r.changed then
    local fields, gone = {'u', r.usage}, {}
    for field, text in pairs(r.changed) do
      if text then
        fields[#fields + 1] = field
        fields[#fields + 1] = text
      else
        gone[#gone + 1] = field
      end
    end
    for i = 1, #fields, 1000 do call('HSET', key, unpack(fields, i, min(i + 999, #fields))) end
    for i = 1, #gone, 1000 do call('HDEL', key, unpack(gone, i, min(i + 999, #gone))) end
  else
    call('HSET', key, 'u', r.usage)
  end
  call('PEXPIRE', key, r.ttl)
  if members then call('PEXPIRE', members, r.ttl) end
end
