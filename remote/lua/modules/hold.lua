-- One request to the record of a hold's id: the twin of local/hold.go, which explains the steps.
--
-- Request  ticket, span, answer, parts, life (of its tokens); lasting
-- Stored   field u: "time state ends tokens expires ticket": the time of the last write, when the
--                   attempt or the hold ends, until when its tokens count, and when it is forgotten
--          fields a, p: its answer and its parts, which only the nodes read: see internal/hold/stored.go
--
-- Invariant: a hold that has been granted ends in one way only.

local function load(key)
  local stored = call('HMGET', key, 'u', 'a', 'p')
  if not stored[1] then return {state = NO_HOLD} end
  local state, ends, tokens_until, expires, ticket = assert(match(stored[1], '^%d+ (%d) (%d+) (%d+) (%d+) (%S+)$'))
  if expires + 0.0 <= clock then return {state = NO_HOLD} end
  return {state = state + 0, ends = ends + 0.0, tokens_until = tokens_until + 0.0, expires = expires + 0.0, ticket = ticket, answer = stored[2], parts = stored[3]}
end

local function lapse(h, op)
  if h.state == HELD and clock >= h.ends then
    h.state = LAPSED
  elseif h.state == OPENING and clock >= h.ends and op ~= GRANT_HOLD and op ~= REFUSE_HOLD then
    h.state = NO_HOLD
  end
end

-- run reports whether it has changed h.
local function run(h, q)
  local op, state, span = q.op, h.state, q.span or 0
  local is_free, is_own_attempt = state == NO_HOLD or state == REFUSED, state == OPENING and h.ticket == q.ticket
  if op == OPEN_HOLD and is_free then
    h.state, h.ticket, h.answer, h.parts = OPENING, q.ticket, false, false
    h.ends, h.tokens_until, h.expires = clock + span, 0, clock + span + ATTEMPT_MEMORY
  elseif op == REFUSE_HOLD and is_own_attempt then
    h.state, h.answer, h.expires = REFUSED, q.answer, clock + ATTEMPT_MEMORY
  elseif op == GRANT_HOLD and is_own_attempt or op == TAKE_HOLD and is_free then
    h.state, h.ticket, h.answer, h.parts = HELD, q.ticket, q.answer, q.parts
    h.ends, h.tokens_until, h.expires = clock + span, clock + (q.life or 0), clock + span + HOLD_MEMORY
  elseif op == COMMIT_HOLD and state == HELD then
    h.state, h.expires = COMMITTED, max(clock + HOLD_MEMORY, h.tokens_until)
  elseif op == CLOSE_HOLD and state == COMMITTED then
    h.parts, h.expires = false, min(h.expires, clock + HOLD_MEMORY)
  elseif op == RELEASE_HOLD and state == HELD then
    h.state, h.expires = RELEASED, clock + HOLD_MEMORY
  elseif op == RELEASE_HOLD and state == OPENING then
    h.state = NO_HOLD
  else
    return false
  end
  return true
end

local function save(key, h, q)
  if h.state == NO_HOLD then return call('DEL', key) end
  call('HSET', key, 'u', format('%d %d %d %d %d %s', clock, h.state, h.ends, h.tokens_until, h.expires, h.ticket), 'a', h.answer or '', 'p', h.parts or '')
  local ttl = format('%d', div(h.expires - clock + 1999, 1000))
  if q.lasting then return use('lasting').keep(key, clock, ttl) end
  call('PEXPIRE', key, ttl)
end

-- answer adds q's reply. It returns the hold as q leaves it, and whether that has to be saved.
local function answer(q, key)
  local h = load(key)
  local before = h.state
  lapse(h, q.op)
  local changed = run(h, q) or h.state ~= before

  local first, exists = size + 1, h.state ~= NO_HOLD
  h.granted, h.now = exists and h.ticket == q.ticket and 1 or 0, clock
  replies[first + 1], replies[first + 2], replies[first + 3], size = h.granted, 0, 0, first + 3
  say(SAY_HOLD, h.state)
  if h.state == OPENING or h.state == HELD then say(SAY_TTL, max(h.ends - clock, 0)) end
  local text = h.answer
  if q.op == COMMIT_HOLD or q.op == RELEASE_HOLD then text = h.parts end
  if exists and text then say(SAY_TEXT, text) end
  replies[first] = size - first
  return h, changed
end

return {
  answer = answer,

  apply = function(q, key)
    local h, changed = answer(q, key)
    if changed then save(key, h, q) end
    return h
  end,

  -- save_tied saves a TAKE_HOLD that ends a group (see together.lua), with what the sender could
  -- not know of the takes before it.
  save_tied = function(group)
    local own = group[#group]
    local answer_text, parts_text = {own.r.answer}, {own.r.parts}
    for i = 1, #group - 1 do
      local r = group[i].r
      local used = r.used + r.out
      answer_text[i + 1] = format('%d,%d,0,0', max(r.q.burst - used, 0), r.engine.wait(r, used))
      parts_text[i + 1] = format('%d', r.stamp or r.now)
    end
    own.r.answer, own.r.parts = table.concat(answer_text, ';'), table.concat(parts_text, ';')
    save(own.key, own.r, own.q)
  end,
}
