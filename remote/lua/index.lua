-- One step in the sweep of an index: it notes what became of the entries that the sender had
-- claimed, or else claims some that are due.
--
-- KEYS[1]  the index: a sorted set of keys, scored by when to look at them
-- ARGV     nothing, to claim; or a claim, and then each key and its next time, or 0 to drop it
-- Reply    now; the earliest score, or 0 if the index is empty; the claim; the keys claimed
--
-- A claim is a score a little ahead. It keeps other nodes off an entry, and brings the entry back
-- if the sender dies. An entry with any other score has been written since, and stays as it is.

local index = KEYS[1]
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

local function whole(number) return string.format('%.0f', number) end

-- schedule removes first, because a server out of memory refuses a script only if its first
-- write could grow. Sweeping may be all that can free such a server.
local function schedule(key, at)
  redis.call('ZREM', index, key)
  if at > 0 then redis.call('ZADD', index, whole(at), key) end
end

local claim = tonumber(ARGV[1]) or now + SWEEP_CLAIM
local reply = {math.floor(now), 0, math.floor(claim)} -- floor makes an integer in Lua 5.4
if #ARGV == 0 then
  for _, key in ipairs(redis.call('ZRANGE', index, '0', whole(now), 'BYSCORE', 'LIMIT', '0', whole(SWEEP_BATCH))) do
    schedule(key, claim)
    reply[#reply + 1] = key
  end
end
for i = 2, #ARGV, 2 do
  if tonumber(redis.call('ZSCORE', index, ARGV[i])) == claim then schedule(ARGV[i], ARGV[i + 1] + 0.0) end
end

reply[2] = math.floor(tonumber(redis.call('ZRANGE', index, '0', '0', 'WITHSCORES')[2]) or 0)
return reply
