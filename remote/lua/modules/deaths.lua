-- Removes the long slots that nodes had when they died: the twin of local/liveness.go.
--
-- Request  deaths: "node.time," for each, the latest first
-- Stored   field d: the time of the latest death whose slots are gone
--
-- It reads every long slot, and so runs once for each death. For that, it writes its field at
-- once, even in a peek.

local unpack = table.unpack or unpack

return function(r)
  local deaths = r.q.deaths
  local latest, handled = match(deaths, '%.(%d+)'), tonumber(call('HGET', r.key, 'd') or 0) or 0
  if latest + 0.0 <= handled then return end
  if r.exists then call('HSET', r.key, 'd', latest) end

  local function last_expiry(died) return format('%d', died + 0.0 + LONG_SLOT_LIFE - 1) end
  local first_expiry = format('%d', r.now + r.per + 1) -- short slots expire sooner
  local members = call('ZRANGE', r.members, first_expiry, last_expiry(latest), 'BYSCORE')
  if #members == 0 then return end

  -- The members are in the order of their expiry, so a count stands for a time, and spares
  -- reading their scores.
  local before_death = {}
  for node, died in string.gmatch(deaths, '(%w+)%.(%d+)') do
    if died + 0.0 > handled then before_death[node] = call('ZCOUNT', r.members, first_expiry, last_expiry(died)) end
  end
  local dead, sub = {}, string.sub
  for i = 1, #members do
    if i <= (before_death[sub(members[i], 1, NODE_NAME_LENGTH)] or 0) then dead[#dead + 1] = members[i] end
  end
  for i = 1, #dead, 1000 do call('ZREM', r.members, unpack(dead, i, min(i + 999, #dead))) end
  r.used = r.used - #dead
end
