-- One node's report on a limit that adapts, or the leader's new state.
--
-- KEYS[1]  a hash
-- ARGV     node, "report", allowed, denied, tokens, signals, and the three counts as they
--          were at the last report that was answered; or node, "store", state
-- Stored   field leader: "node expiry stepped"
--          field state:  JSON
--          field totals: "allowed denied tokens", over all nodes ever
--          field n:<id>: "time joined allowed denied tokens signals"
-- Reply    to a report: state; and if it is the node's turn to step, also now, allowed,
--          denied, tokens, 1 if every node is new, and each live node's signals.
--          To a store: "stored", or nothing.
--
-- Invariant: only the node that holds the lease writes the state. A node's counts are
-- totals, so a report that is repeated adds nothing. Of a node that is new or forgotten,
-- only the counts since its last answered report are added.

local LEASE, LIVE, STEP = 3000000, 2000000, 875000
local FORGET, LIFE = 3600000000, '2592000000'
local key, node, format, match = KEYS[1], ARGV[1], string.format, string.match

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local own = 'n:' .. node
local stored = redis.call('HMGET', key, 'leader', 'state', 'totals', own)
local leader, expiry, stepped = match(stored[1] or '', '^(%S+) (%d+) (%d+)$')
expiry, stepped = tonumber(expiry) or 0, tonumber(stepped) or 0

if ARGV[2] == 'store' then
  if leader ~= node then return {} end
  redis.call('HSET', key, 'state', ARGV[3])
  return {'stored'}
end

local totals = {match(stored[3] or '0 0 0', '^(%d+) (%d+) (%d+)$')}
local was = {match(stored[4] or '', '^%d+ (%d+) (%d+) (%d+) (%d+)')}
for i = 1, 3 do
  local added = math.max(ARGV[i + 2] - (was[i + 1] or ARGV[i + 6]), 0)
  totals[i] = format('%.0f', math.fmod((totals[i] or 0) + added, 2 ^ 53))
end
redis.call('HSET', key, 'totals', table.concat(totals, ' '),
  own, format('%.0f %s %s', now, was[1] or format('%.0f', now), table.concat(ARGV, ' ', 3, 6)))
redis.call('PEXPIRE', key, LIFE)

local reply = {stored[2] or ''}
local clock_stepped_back = now < stepped
if not clock_stepped_back and (leader ~= node and now < expiry or now - stepped < STEP) then return reply end

redis.call('HSET', key, 'leader', format('%s %.0f %.0f', node, now + LEASE, now))
reply = {reply[1], format('%.0f', now), totals[1], totals[2], totals[3], '1'}
local fields = redis.call('HGETALL', key)
for i = 1, #fields, 2 do
  if string.sub(fields[i], 1, 2) == 'n:' then
    local seen, since, signals = match(fields[i + 1], '^(%d+) (%d+) %d+ %d+ %d+ (.*)$')
    if not seen or now - seen > FORGET then
      redis.call('HDEL', key, fields[i])
    elseif now - seen <= LIVE then
      reply[#reply + 1] = signals
      if since + 0 <= stepped then reply[6] = '0' end
    end
  end
end
if stepped > 0 and now - stepped < 2 * LEASE + LIVE then reply[6] = '0' end -- one fleet followed another at once
return reply
