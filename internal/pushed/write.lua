-- Replaces the pushed rules and their history, unless they have changed since they were read.
--
-- KEYS[1]  the hash of pushed rules
-- ARGV     its fields "sum" and "revision" as they were read; then the new fields and values
-- Reply    1 if it wrote, and 0 if not

local stored = redis.call('HMGET', KEYS[1], 'sum', 'revision')
if (stored[1] or '') ~= ARGV[1] or (stored[2] or '') ~= ARGV[2] then return 0 end

-- A server that is out of memory, or an ACL, refuses this write while nothing is deleted yet.
redis.call('HSET', KEYS[1], 'revision', '')
redis.call('DEL', KEYS[1])
for i = 3, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
return 1
