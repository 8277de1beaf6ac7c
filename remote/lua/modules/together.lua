-- Runs takes that are granted all or not at all: the twin of local.TakeAll. Each replies with
-- what it would have got.
--
-- A set's members are written as they are added. So if there is a set among them, they are all
-- tried first, and their replies taken back if they pass.
--
-- A denied take for waiters is written all the same, for its place on the wait list. The last of a
-- group without sets may be a TAKE_HOLD: see hold.lua.

return function(group, answer, write, conclude)
  local start, has_set, set_op = size, false, TAKE
  for i = 1, #group do has_set = has_set or group[i].q.engine.is_set end
  if has_set then
    for _, t in ipairs(group) do
      local ok, r = pcall(answer, t.q, PEEK, t.key, t.index)
      if not ok or r.granted == 0 then set_op = PEEK end
      t.denied = ok and r.granted == 0
    end
    take_back(start)
  end

  local granted = set_op == TAKE
  for _, t in ipairs(group) do
    local ok
    if t.q.op == TAKE_HOLD then
      ok, t.r = pcall(use('hold').answer, t.q, t.key)
    else
      ok, t.r, t.usage, t.ttl = pcall(answer, t.q, t.q.engine.is_set and not (t.denied and t.q.waiter) and set_op or TAKE, t.key, t.index)
    end
    conclude(t.q, t.index, ok, t.r)
    granted = granted and ok and t.r.granted > 0
    t.denied = ok and t.r.granted == 0
  end
  for _, t in ipairs(group) do
    if granted and t.q.op == TAKE_HOLD then
      use('hold').save_tied(group)
    elseif granted or t.denied and t.q.waiter and t.usage then
      write(t.key, t.r, t.usage, t.ttl)
    end
  end
end
