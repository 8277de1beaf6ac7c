-- The start of every record script: the size of a lease, which quick.lua needs too.
-- It is the twin of grant in local/escrow.go, which explains the arithmetic.

local min, max, floor, format, match = math.min, math.max, math.floor, string.format, string.match
local LEASE_LIFE, SHARD_MEMORY = 1000000, 600000000

-- grant decides how many of the free tokens go to h, one of so many holders with a total
-- demand, and updates its supply and credit. It returns the tokens, h's share in
-- millionths if they are rationed, and what given becomes.
local function grant(kind, rate, burst, holders, total, given, h, known, kept, free, unit, need, want)
  local share = h.demand / total
  local fair = share * free
  local credit, most = fair, max(need + want - kept, 0)
  local granted, millionths = 0, 0

  local scarce = 0
  if total > rate and kind ~= 'counter' then
    scarce = min(burst / 2, rate * 2, max(rate / 10, 4 * holders * unit))
    if known and kind == 'log' then scarce = max(scarce, total / 40) end
  end
  if free < scarce then
    if known then
      credit = h.credit / 1000 + share * max(given + free - h.supply, 0)
      credit = credit + (fair - credit) / 16
    end
    millionths = math.ceil(share * 1e6)
    granted = min(floor(max(credit, 0) / unit + 0.5) * unit, free, most)
  else
    granted = min(max(need - kept, 0, floor(share * (free + kept) / 2) - kept), most, free)
  end
  if need > 0 and kept + granted < unit then granted = 0 end
  h.supply, h.credit = given + free, floor(min(credit - granted, burst) * 1000)
  return granted, millionths, math.fmod(given + granted, 2 ^ 50)
end
