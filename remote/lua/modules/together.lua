-- Runs takes that are granted all or not at all: the twin of local.TakeAll. Each replies with
-- what it would have got.
--
-- A set's members are written as they are added. So if there is a set among them, they are all
-- tried first, and their replies taken back if they pass.

return function(group, apply, write, conclude)
  local function answer(t, op) return apply(t.q, op, t.key, call('HMGET', t.key, 'u', 'r', 'b', 'e', 's', 'x')) end

  local start, has_set, set_op = size, false, TAKE
  for _, t in ipairs(group) do has_set = has_set or t.q.engine.is_set end
  if has_set then
    for _, t in ipairs(group) do
      local ok, r = pcall(answer, t, PEEK)
      if not ok or r.granted == 0 then set_op = PEEK end
    end
    take_back(start)
  end

  local granted = set_op == TAKE
  for _, t in ipairs(group) do
    local ok
    ok, t.r, t.usage, t.ttl = pcall(answer, t, t.q.engine.is_set and set_op or TAKE)
    conclude(t.q, t.index, ok, t.r)
    granted = granted and ok and t.r.granted > 0
  end
  if not granted then return end
  for _, t in ipairs(group) do write(t.key, t.r, t.usage, t.ttl) end
end
