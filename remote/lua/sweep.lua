-- Deletes a record that has no TTL, if it has ended. It follows common.lua.
--
-- KEYS[1]  the record
-- Reply    when it ends; or 0 if it is gone, or has a TTL again

local time = call('TIME')
return math.floor(use('lasting').expire(KEYS[1], time[1] * 1e6 + time[2]) or 0) -- floor makes an integer in Lua 5.4
