-- Stores what a node says of its rules, and tells it whether its file is wanted.
--
-- KEYS[1]  a hash of "expiry report" by node, the expiry in Unix milliseconds; "!since", when
--          the hash was made; and "!wanted", the version of a file that a command waits for
-- ARGV     the node; its report; the report's life in milliseconds; the version of its file
-- Reply    1 if the node is to send its file, which only one node is told; otherwise 0

local node, report, life, file = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local joined = redis.call('HSET', KEYS[1], node, string.format('%.0f ', now + life) .. report) == 1
redis.call('PEXPIRE', KEYS[1], life)

-- The hash grows only when a node joins, so that is when the dead are removed.
if joined then
  redis.call('HSETNX', KEYS[1], '!since', string.format('%.0f', now))
  local fields = redis.call('HGETALL', KEYS[1])
  for i = 1, #fields, 2 do
    local expiry = tonumber(string.match(fields[i + 1], '^(%d+) ') or '')
    if expiry and expiry < now then redis.call('HDEL', KEYS[1], fields[i]) end
  end
end

if redis.call('HGET', KEYS[1], '!wanted') ~= file then return 0 end
return redis.call('HDEL', KEYS[1], '!wanted')
