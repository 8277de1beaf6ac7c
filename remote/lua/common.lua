-- The start of the record script, which is the twin of local.Record. The script is this
-- file, the engines, the modules, record.lua and main.lua, in the order of remote/script.go.
-- That file also replaces each name in capitals with the Go constant that it stands for.
--
-- Redis runs all of a script anew for each call, and defining a function takes as long as
-- running a short one. So each engine and module is a function that defines its own, and
-- use runs it only when a request needs it.
--
-- Two tables are passed around: q is a request (see main.lua), and r is a record together
-- with the reply to q (see record.lua).
--
-- Times are microseconds on Redis's clock. Every number is a whole one below 2^53, and so is
-- exact. Numbers are read with "+ 0.0", because Lua 5.4 would otherwise make them integers,
-- which wrap around. They are written with %d, because tostring and .. keep only 14 digits.

local call, format, match = redis.call, string.format, string.match
local min, max, floor, fmod = math.min, math.max, math.floor, math.fmod
local unpack = table.unpack or unpack

if format('%d', 2 ^ 32) ~= '4294967296' then -- a server whose %d has 32 bits
  format = function(pattern, ...) return string.format(string.gsub(pattern, '%%d', '%%.0f'), ...) end
end

local loaded = {}

local function use(module)
  loaded[module] = loaded[module] or module()
  return loaded[module]
end

-- readable passes on what a pattern matched, and fails if it matched nothing.
local function readable(first, ...)
  if not first then error('ALLOTKEY the record is not in a format that this version reads', 0) end
  return first, ...
end

-- div returns a/b and the remainder. Lua's % rounds when a is large.
local function div(a, b)
  if a < b then return 0.0, a end
  local rest = fmod(a, b)
  return (a - rest) / b, rest
end

-- mul_div returns a*b/c and the remainder, or most and 0 if that is less.
local function mul_div(a, b, c, most)
  local whole, rest, product = 0.0, 0.0, 1.0 * a * b
  if product < 2 ^ 53 then
    whole, rest = div(product, c)
  elseif product / c > 2 * most then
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

-- put has a field of the record written when the record is, or deleted if text is false.
local function put(r, field, text)
  r.changed = r.changed or {}
  r.changed[field] = text
end

-- say adds a number to the reply. Those that are left out are zero.
local function say(r, name, value)
  if value ~= 0 then
    local size = #r
    r[size + 1], r[size + 2] = name, value
  end
end

-- wait is the time until so many tokens have come back.
local function wait(r, tokens) return tokens > 0 and r.engine.wait(r, tokens) or 0 end
