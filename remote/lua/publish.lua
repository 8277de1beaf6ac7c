-- Stores what a node tells about itself, for a time.
--
-- KEYS[1]  a hash
-- ARGV     its TTL in milliseconds; fields and values
-- Reply    {1}

for i = 2, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
redis.call('PEXPIRE', KEYS[1], ARGV[1])
return {1}
