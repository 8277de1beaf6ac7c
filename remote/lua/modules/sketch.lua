-- Usage by members, estimated afresh in each window: the twin of
-- local/sketch.go, within the error of the two estimates.
--
-- Request  member
-- Stored   "end"; r.members is a HyperLogLog

local function clear(r)
  call('DEL', r.members)
  r.used = 0
end

local function until_the_end(r) return r.finish - r.now end

return {
  is_set = true, clear = clear, life = until_the_end,

  wait = function(r, tokens) return tokens > 0 and until_the_end(r) or 0 end,

  load = function(r, text)
    r.members, r.finish = r.key .. '+', 0
    if not text then return end
    local at, finish = assert(match(text, '^(%d+) (%d+)$'))
    r.finish = finish + 0.0
    return at + 0.0
  end,

  dump = function(r) return format('%d %d', r.now, r.finish) end,

  advance = function(r, _, now, op)
    if now < r.finish then
      r.used = call('PFCOUNT', r.members)
      return
    end
    if op ~= PEEK then clear(r) end
    r.finish = (div(now, r.per) + 1) * r.per
  end,

  charge = function(r)
    if call('PFADD', r.members, r.q.member or '') == 1 then r.used = call('PFCOUNT', r.members) end
  end,

  credit = function() end,
}
