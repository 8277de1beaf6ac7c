-- Usage by members, estimated afresh in each window: the twin of
-- local/sketch.go, within the error of the two estimates.
--
-- Request  member
-- Stored   "end"; r.members is a HyperLogLog

local function sketch()
  local function clear(r)
    call('DEL', r.members)
    r.used = 0
  end

  local function until_the_end(r) return r.finish - r.now end

  return {
    clear = clear, wait = until_the_end, life = until_the_end,

    start = function(r) r.finish = 0 end,

    load = function(r, text) r.finish = readable(match(text, '^%d+$')) + 0.0 end,

    dump = function(r) return format('%d %d', r.now, r.finish) end,

    advance = function(r, _, now)
      if now < r.finish then
        r.used = call('PFCOUNT', r.members)
        return
      end
      if r.op ~= PEEK then clear(r) end
      r.finish = (div(now, r.per) + 1) * r.per
    end,

    charge = function(r)
      if call('PFADD', r.members, r.q.member or '') == 1 then r.used = call('PFCOUNT', r.members) end
    end,

    credit = function() end,
  }
end
