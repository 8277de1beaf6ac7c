-- One node's heartbeat. It writes, because only a write proves that a server
-- is back: a replica, or a server out of memory, answers reads.
--
-- KEYS[1]  the fleet record: a sorted set of nodes, scored by their last beat
-- ARGV     node id; the time of its last beat here, or 0; or "leave"
-- Reply    now, live nodes, microseconds until quotas may sell again
--
-- A node that finds its last beat missing knows that the server lost data, and
-- marks that under the member "!lost" for the others. Silent nodes are kept for
-- FLEET_MEMORY, so that this works after a long outage too. A node that leaves is
-- noted for a minute under "!left:id", or a beat of its that was still on its
-- way would look like a loss.

local fleet, node, format = KEYS[1], ARGV[1], string.format

if ARGV[2] == 'leave' then
  local seen = redis.call('ZSCORE', fleet, node)
  redis.call('ZREM', fleet, node)
  if seen then redis.call('ZADD', fleet, format('%.0f', seen - FLEET_MEMORY + 60000000), '!left:' .. node) end
  return {0, 0, 0}
end

local time = redis.call('TIME')
local now, last = time[1] * 1e6 + time[2], ARGV[2] + 0.0
local stored = tonumber(redis.call('ZSCORE', fleet, node)) or 0
local left = stored == 0 and redis.call('ZSCORE', fleet, '!left:' .. node)
if not left then redis.call('ZADD', fleet, format('%.0f', math.max(now, stored)), node) end
if not left and stored < last and last > now - FLEET_MEMORY then
  redis.call('ZADD', fleet, format('%.0f', -now), '!lost')
end
redis.call('ZREMRANGEBYSCORE', fleet, 0, format('%.0f', now - FLEET_MEMORY - NODE_LIFE))
redis.call('PEXPIRE', fleet, format('%.0f', (FLEET_MEMORY + NODE_LIFE) / 1000))

local lost = -(tonumber(redis.call('ZSCORE', fleet, '!lost')) or 0)
local live = redis.call('ZCOUNT', fleet, format('%.0f', now - NODE_LIFE), '+inf')
local restoring = math.min(math.max(lost + RESTORE_TIME - now, 0), RESTORE_TIME)
return {math.floor(now), live, math.floor(restoring)} -- floor makes an integer in Lua 5.4
