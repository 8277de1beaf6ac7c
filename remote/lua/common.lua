-- The start of the record script, which is the twin of local.Record. The script is this file,
-- record.lua and main.lua. remote/script.go bundles the files in modules/ into the function
-- use. It also replaces each name in capitals with the Go constant that it stands for.
--
-- Redis runs all of a script anew for each call, and defining a function takes longer than
-- running a short one. So all that a plain take does not need is in a module, which is run only
-- when a request asks for it.
--
-- Two tables are passed around: q is a request (see main.lua), and r is a record while q is
-- applied to it (see record.lua). A record that cannot be read fails an assert.
--
-- Times are microseconds on Redis's clock. Every number is a whole one below 2^53, and so is
-- exact. Numbers are read with "+ 0.0", because Lua 5.4 would otherwise make them integers,
-- which wrap around. They are written with %d, because tostring and .. keep only 14 digits.

local call, format, match, min, max = redis.call, string.format, string.match, math.min, math.max

if format('%d', 2 ^ 32) ~= '4294967296' then -- a server whose %d has 32 bits
  format = function(pattern, ...) return string.format(string.gsub(pattern, '%%d', '%%.0f'), ...) end
end

local time = call('TIME')
local clock = time[1] * 1e6 + time[2]

-- div returns a/b, rounded down.
local function div(a, b) return (a - a % b) / b end

-- mul_div returns a*b/c and the remainder, or most and 0 if that is less.
local function mul_div(a, b, c, most)
  local product = 1.0 * a * b
  local rest = product % c
  local whole = (product - rest) / c
  if product >= 2 ^ 53 and whole <= 2 * most then -- long multiplication, bit by bit
    local step, step_rest = div(b, c), b % c
    whole, rest = 0.0, 0.0
    while a > 0 do
      if a % 2 == 1 then
        whole, rest = whole + step, rest + step_rest
        if rest >= c then whole, rest = whole + 1, rest - c end
      end
      a, step, step_rest = div(a, 2), step * 2, step_rest * 2
      if step_rest >= c then step, step_rest = step + 1, step_rest - c end
    end
  end
  if whole >= most then return most, 0 end
  return whole, rest
end

local replies, size = {0, 0, 0, 0, 0}, 1

-- say adds a number to the reply. Those that are left out are zero.
local function say(name, value)
  if value ~= 0 then
    replies[size + 1] = name
    replies[size + 2] = value
    size = size + 2
  end
end

-- take_back removes what has been added to the replies since they had some size.
local function take_back(earlier)
  for i = earlier + 1, #replies do replies[i] = nil end
  size = earlier
end

-- put has a field of the record written when the record is, or deleted if text is false.
local function put(r, field, text)
  r.changed = r.changed or {}
  r.changed[field] = text
end

local loaded = {}

-- use returns what the module with a name returns, and runs it at most once.
local function use(name)
  if not loaded[name] then
    MODULES
  end
  return loaded[name]
end
