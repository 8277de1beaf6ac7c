-- Lists the live nodes of a fleet. It writes nothing.
--
-- KEYS[1]  a fleet record: see beat.lua
-- Reply    the nodes

local time = redis.call('TIME')
local live = redis.call('ZCOUNT', KEYS[1], string.format('%.0f', time[1] * 1000000 + time[2] - NODE_LIFE), '+inf')
if live == 0 then return {} end
return redis.call('ZRANGE', KEYS[1], string.format('%.0f', -live), '-1')
