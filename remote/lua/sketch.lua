-- Usage by members, estimated afresh in each window: the twin of
-- local/sketch.go, within the error of the two estimates.
--
-- KEYS[2]  a HyperLogLog
-- ARGV     the member
-- Stored   "end"

local engine = {args = 1, members = KEYS[2]}
do
  local members, finish, ignored = KEYS[2], 0, false

  function engine.load(text) finish = readable(match(text, '^%d+$')) + 0 end

  function engine.dump() return format('%.0f', finish) end

  function engine.used() return ignored and 0 or redis.call('PFCOUNT', members) end

  function engine.clear() redis.call('DEL', members) end

  function engine.advance(_, now)
    if now >= finish then
      if op == PEEK then ignored = true else engine.clear() end
      finish = (div(now, per) + 1) * per
    end
  end

  function engine.charge() redis.call('PFADD', members, ARGV[6]) end

  function engine.credit() end

  function engine.wait(now) return finish - now end

  engine.life = engine.wait
end
