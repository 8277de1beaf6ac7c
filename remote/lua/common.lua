-- What every record script shares. A script is grant.lua, this file, one engine,
-- escrow.lua, split.lua and record.lua, and is the twin of local.Record.
--
-- KEYS[1]  the record, a hash
-- KEYS[2]  its members, in set.lua and sketch.lua
-- ARGV     op, or "op epoch" at a shard; n, per, burst, cost; the engine's arguments; the op's, from
--          ARGV[engine.args + 6] on. Arguments left off the end are zero.
--
-- Times are microseconds on Redis's clock. Every number is a whole one below
-- 2^53, so it is exact, and is written with %.0f, because tostring and .. keep
-- only 14 digits.

local TAKE, PEEK, HOLD, RENEW, CHARGE, REPAY, REFUND, UNBOOK, BLOCK, RESET = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
local DIVIDE, BEGIN, END, MERGE = 11, 12, 13, 14
local OPEN, BLOCKED, ENDED, RESTORING, STALE, OFF_DATE, MOVED = 0, 1, 2, 3, 4, 5, 6
local CENTURY, MAX_USAGE = 3153600000000000, 1e15

local key = KEYS[1]
local op, epoch = match(ARGV[1], '^(%d+) ?(%d*)$')
local n, per, burst, cost = ARGV[2] + 0, ARGV[3] + 0, ARGV[4] + 0, ARGV[5] + 0
op, epoch = op + 0, tonumber(epoch) or 0

-- readable passes on what a pattern matched, and fails if it matched nothing.
local function readable(first, ...)
  if not first then error('ALLOTKEY the record is not in a format that this version reads', 0) end
  return first, ...
end

-- div returns a/b and the remainder. Lua's % rounds when a is large.
local function div(a, b)
  local rest = math.fmod(a, b)
  return (a - rest) / b, rest
end

local function ceil_div(a, b)
  return (div(a + b - 1, b))
end

-- mul_div returns a*b/c and the remainder, or most and 0 if that is less.
local function mul_div(a, b, c, most)
  local whole, rest = 0, 0
  if a * b < 2 ^ 53 then
    whole, rest = div(a * b, c)
  elseif a * b / c > 2 * most then
    return most, 0
  else -- long multiplication, bit by bit
    local step, step_rest = div(b, c)
    while a > 0 do
      if a % 2 == 1 then
        whole, rest = whole + step, rest + step_rest
        if rest >= c then whole, rest = whole + 1, rest - c end
      end
      a, step, step_rest = floor(a / 2), step * 2, step_rest * 2
      if step_rest >= c then step, step_rest = step + 1, step_rest - c end
    end
  end
  if whole >= most then return most, 0 end
  return whole, rest
end
