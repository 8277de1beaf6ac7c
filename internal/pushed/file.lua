-- Stores the text of a node's own file, for a time.
--
-- KEYS[1]  a hash
-- ARGV     the text; its life in milliseconds
-- Reply    1

redis.call('HSET', KEYS[1], 'text', ARGV[1])
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
