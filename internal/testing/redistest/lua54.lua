-- Runs scripts for lua54.go, as a server with Lua 5.4 would. Each line, either way, is one
-- value as Lua source or as words: "i N", "f N", "s HEX", "e HEX" or "a N" followed by N values.

local function hex(text) return (text:gsub('.', function(c) return ('%02x'):format(c:byte()) end)) end

local function words(value)
  if type(value) == 'number' then return (math.type(value) == 'integer' and 'i %d' or 'f %.17g'):format(value) end
  if type(value) == 'string' then return 's x' .. hex(value) end
  if type(value) ~= 'table' then return 'a 0' end
  if value.err then return 'e x' .. hex(value.err) end
  local parts = {'a ' .. #value}
  for i, element in ipairs(value) do parts[i + 1] = words(element) end
  return table.concat(parts, ' ')
end

local function exchange(kind, value)
  io.write(kind, ' ', words(value), '\n')
  io.flush()
  return load('return ' .. (io.read('l') or os.exit()))()
end

redis = {error_reply = function(text) return {err = text} end}

function redis.pcall(...)
  local args = {...}
  for i, arg in ipairs(args) do args[i] = tostring(arg) end
  return exchange('call', args)
end

function redis.call(...)
  local reply = redis.pcall(...)
  if type(reply) == 'table' and reply.err then error(reply) end
  return reply
end

local compiled, reply = {}, 0
while true do
  local job = exchange('reply', reply)
  compiled[job.hash] = compiled[job.hash] or assert(load(job.source, '@user_script'))
  KEYS, ARGV = job.keys, job.args
  local ok
  ok, reply = pcall(compiled[job.hash])
  if not ok and type(reply) == 'string' then reply = {err = reply} end
end
