-- Exchanges the nodes' reports of the demand for one key.
--
-- KEYS[1]  a hash
-- ARGV     the node; its report; how long that holds, in milliseconds
-- Reply    {1}, and then the reports of the other nodes that still hold
-- Stored   under each node: the end of its report in milliseconds, a space, and the report
--
-- The hash expires with its last report.

local key, node, format = KEYS[1], ARGV[1], string.format
local time = redis.call('TIME')
local now = time[1] * 1e3 + math.floor(time[2] / 1e3)
local last = now + ARGV[3]

local reply, stored = {1}, redis.call('HGETALL', key)
redis.call('HSET', key, node, format('%.0f ', last) .. ARGV[2])
for i = 1, #stored, 2 do
  if stored[i] ~= node then
    local digits = string.match(string.sub(stored[i + 1], 1, 20), '^%d+') or '0'
    local ends = tonumber(digits)
    if ends > now then
      reply[#reply + 1] = string.sub(stored[i + 1], #digits + 2)
      last = math.max(last, ends)
    else
      redis.call('HDEL', key, stored[i])
    end
  end
end
redis.call('PEXPIRE', key, format('%.0f', last - now))
return reply
