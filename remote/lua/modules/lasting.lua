-- Records without a TTL, which a server that evicts only keys with one therefore keeps.
-- remote/lasting.go explains how they are found when they end.
--
-- Request  lasting
-- Stored   field z: "ends written": when the TTL would have run out, and the time in field u then
--
-- A node that does not know this field, or that the server evicts, sets a TTL and leaves the field
-- as it is. Its write changes the time in u, which shows that z no longer holds.

return {
  -- keep takes the place of PEXPIRE for a record that has just been written, with a time in u.
  -- Where PERSIST is refused, the record gets its TTL after all.
  keep = function(key, written, ttl)
    if type(redis.pcall('PERSIST', key)) == 'number' then
      call('HSET', key, 'z', format('%d %d', clock + ttl * 1000.0, written))
    else
      call('PEXPIRE', key, ttl)
    end
  end,

  -- expire deletes a record that has no TTL and has ended. If it has yet to end, it returns when.
  expire = function(key)
    local stored = redis.pcall('HMGET', key, 'z', 'u') -- a key of another type has neither
    local ends, written = match(stored[1] or '', '^(%d+) (%d+)$')
    if not ends or written ~= match(stored[2] or '', '^%d+') then return end
    if ends + 0.0 > clock then return ends + 0.0 end
    call('DEL', key)
  end,
}
