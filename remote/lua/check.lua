-- Runs every command that the other scripts use, to find one that an ACL
-- forbids or a server lacks. It leaves nothing behind.
--
-- KEYS[1]  a scratch key
-- Reply    {1}, or an error that names the command

local key = KEYS[1]
local commands = {
  {'TIME'},
  -- A write that can grow comes first: a server out of memory refuses only that.
  {'HSET', key, 'f', '1'}, {'PEXPIRE', key, '1000'}, {'HGET', key, 'f'}, {'HMGET', key, 'f'},
  -- DEL is tried while the key has a TTL, and a type that the next check can use.
  {'HSETNX', key, 'f', '1'}, {'EXISTS', key}, {'HGETALL', key}, {'HDEL', key, 'none'}, {'DEL', key},
  {'ZADD', key, '1', 'm'}, {'ZSCORE', key, 'm'}, {'ZCARD', key}, {'ZCOUNT', key, '0', '1'},
  {'ZRANGE', key, '0', '0'}, {'ZREMRANGEBYSCORE', key, '0', '0'}, {'ZREM', key, 'm'},
  {'PFADD', key, 'm'}, {'PFCOUNT', key}, {'DEL', key},
}

for _, command in ipairs(commands) do
  local result = redis.pcall((table.unpack or unpack)(command))
  if type(result) == 'table' and result.err then
    redis.pcall('DEL', key)
    return redis.error_reply(result.err .. ' (running ' .. command[1] .. ')')
  end
end
return {1}
