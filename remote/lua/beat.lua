-- One node's heartbeat. It writes, because only a write proves that a server
-- is back: a replica, or a server out of memory, answers reads.
--
-- KEYS[1]  the fleet record: a sorted set of nodes, scored by their last beat
-- ARGV     node id; the time of its last beat here, or 0; its role (see remote/fleet.go);
--          "1" if it is still putting lost data back; the channel, if it is on this server;
--          "1" if the record is to have no TTL until the last node leaves, so that it is not evicted
-- Reply    now, live nodes, 1 if the node's last beat is missing; the microseconds that are left
--          of the pause after "!lost", "!restoring" and "!new"; then a node and the time of its
--          death for each of the latest deaths, the latest first
--
-- A node that finds its last beat missing knows that the server lost data, and
-- marks that under the member "!lost" for the others. Silent nodes are kept for
-- FLEET_MEMORY, so that this works after a long outage too. A node that leaves is
-- noted for a minute under "!left:id", or a beat of its that was still on its
-- way would look like a loss.
--
-- A new node has no beat to miss. But nodes subscribe only once they have beaten, so
-- subscribers beside a missing record mean a loss too. "!new" is when the record was
-- made, and "!restoring" when a node last said that it had more to put back.
--
-- A node with long slots also has the member "!slots:id", which stays when it leaves. The node
-- is dead once that is SLOT_LIFE old, and is reported until its slots have expired anyway.
-- All marks but "!left:id" are scored by minus their time, so that they do not count as nodes.

local fleet, node, role, format = KEYS[1], ARGV[1], ARGV[3] + 0, string.format
local time = redis.call('TIME')
local now, last = time[1] * 1e6 + time[2], ARGV[2] + 0.0

local function score(member) return tonumber(redis.call('ZSCORE', fleet, member)) end

local function whole(number) return format('%.0f', number) end

local function expire() redis.call('PEXPIRE', fleet, whole((FLEET_MEMORY + NODE_LIFE) / 1000)) end

local function mark(member) redis.call('ZADD', fleet, whole(-now), member) end

-- left_of returns what is left of a span that began at a mark. floor makes an integer in Lua 5.4.
local function left_of(span, member) return math.floor(math.min(math.max(span - (score(member) or 0) - now, 0), span)) end

local function listeners(channel) return tonumber(redis.pcall('PUBLISH', channel, '')) or 0 end

-- has_subscribers leaves out those of a pattern, who would hear a channel that no node uses too.
local function has_subscribers() return ARGV[5] ~= '' and listeners(ARGV[5]) > listeners(ARGV[5] .. '-') end

local is_new = redis.call('EXISTS', fleet) == 0
local lost, missing = is_new and has_subscribers(), false
local stored = score(node)
if role == OUTSIDER then
  redis.call('ZREM', fleet, node)
  if stored then redis.call('ZADD', fleet, whole(stored - FLEET_MEMORY + 60000000), '!left:' .. node) end
elseif stored or not score('!left:' .. node) then
  local beat = math.max(now, stored or 0)
  redis.call('ZADD', fleet, whole(beat), node)
  missing = (stored or 0) < last and last > now - FLEET_MEMORY
  if lost or missing then mark('!lost') end
  if is_new then mark('!new') end
  if ARGV[4] == '1' then mark('!restoring') end
  if role == SLOT_HOLDER then
    redis.call('ZADD', fleet, whole(-beat), '!slots:' .. node)
  else
    redis.call('ZREM', fleet, '!slots:' .. node)
  end
  redis.call('ZREMRANGEBYSCORE', fleet, whole(SLOT_LIFE + LONG_SLOT_LIFE - now), whole(now - FLEET_MEMORY - NODE_LIFE))
  local lasts = ARGV[6] == '1' and type(redis.pcall('PERSIST', fleet)) == 'number'
  if not lasts then expire() end
end

local live = redis.call('ZCOUNT', fleet, whole(now - NODE_LIFE), '+inf')
if role == OUTSIDER and stored and live == 0 then expire() end
local reply = {
  math.floor(now), live, missing and 1 or 0,
  lost and RESTORE_TIME or left_of(RESTORE_TIME, '!lost'), left_of(PROLONGED_PAUSE, '!restoring'),
  is_new and RESTORE_TIME or left_of(RESTORE_TIME, '!new'),
}
local head = #reply

local silent = redis.call('ZRANGE', fleet, whole(SLOT_LIFE - now), whole(SLOT_LIFE + LONG_SLOT_LIFE - now - 1),
  'BYSCORE', 'LIMIT', '0', whole(MAX_DEATHS + 3), 'WITHSCORES') -- three of them may be other marks
for i = 1, #silent, 2 do
  local dead = string.match(silent[i], '^!slots:(.+)')
  if dead and #reply < head + 2 * MAX_DEATHS then
    reply[#reply + 1] = dead
    reply[#reply + 1] = math.floor(SLOT_LIFE - tonumber(silent[i + 1]))
  end
end
return reply
