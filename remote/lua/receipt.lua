-- Tells what became of a call to the record script whose reply was lost. If the call has not
-- run, this makes sure that it never does.
--
-- KEYS[1]  a node's receipts: see main.lua
-- ARGV     the call's lane, its sequence number, and the life of the receipts in milliseconds
-- Reply    the receipt, or the sequence number alone if the call has not run

local receipts, lane, seq = KEYS[1], ARGV[1], ARGV[2]
local stored = redis.call('HGET', receipts, lane)
if stored and string.match(stored, '^%d+') == seq then return stored end
redis.call('HSET', receipts, lane, seq)
redis.call('PEXPIRE', receipts, ARGV[3])
return seq
