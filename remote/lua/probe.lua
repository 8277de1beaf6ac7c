-- Finds out whether one script call can reach any keys. A proxy may refuse such a call or,
-- worse, run it all on the server of its first key.
--
-- KEYS     scratch keys
-- ARGV     "mark", to write them all; or "find", to delete the only one
-- Reply    how many were deleted

if ARGV[1] == 'find' then return redis.call('DEL', KEYS[1]) end
for _, key in ipairs(KEYS) do
  redis.call('HSET', key, 'f', '1')
  redis.call('PEXPIRE', key, '5000')
end
return 0
