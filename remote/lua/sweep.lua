-- Deletes a record that has no TTL, if it has ended. It follows common.lua.
--
-- KEYS     the record, and its parts of holds
-- Reply    when it ends; or 0 if it is gone, or has a TTL again

local ends = use('lasting').expire(KEYS[1])
if not ends and call('EXISTS', KEYS[1]) == 0 then call('DEL', KEYS[2]) end
return math.floor(ends or 0) -- floor makes an integer in Lua 5.4
