-- The fleet list: entries that every node mirrors. This writes some, looks some up, and reads those
-- that have changed since the node last did. remote/list.go knows what they mean.
--
-- KEYS     the entries; their order; then for each class, the ends of its entries
-- ARGV     the channel; the node; "1" if the keys must have no TTL; the most entries of usage;
--          the node's place in the order; how many entries to read from there; how many ids
--          to look up; those ids; then for each entry to write, its id and its value
-- Reply    now, epoch, the last place, the node's next place; then "id value" for each entry that
--          was written, looked up or read; then for each write the same of the entry that it
--          found, or "", or "full" if there was no room for it
-- Stored   a hash of values, "class version ends text", by id, beside the fields in META;
--          a sorted set of ids by their place, which rises with each write;
--          and for each class a sorted set of ids by their ends
--
-- Of two values for an id the higher version stands, until the later end. A version of 0 stands
-- for the next one, and its end counts from now; such a lift that ends at once is kept only if it
-- finds a block. The epoch is the first place, so a node can tell
-- a list that has been lost and begun again.

local call, format, match, max = redis.call, string.format, string.match, math.max
local unpack = table.unpack or unpack
local entries, order, META = KEYS[1], KEYS[2], {'!epoch', '!last', '!ends', '!lasting'}
local place, page, lookups = ARGV[5] + 0.0, ARGV[6] + 0, ARGV[7] + 0
local time = call('TIME')
local now = time[1] * 1e6 + time[2]

local function whole(number) return format('%.0f', number) end

local function read(value)
  local class, version, ends, text = match(value, '^(%d) (%d+) (%d+) (.*)$')
  return {class = class + 0, version = version + 0.0, ends = ends + 0.0, text = text}
end

local function ends_of(class) return KEYS[2 + class] end

local function remove(class, ids)
  if #ids == 0 then return end
  call('HDEL', entries, unpack(ids))
  call('ZREM', order, unpack(ids))
  call('ZREM', ends_of(class), unpack(ids))
end

-- tidy removes some of the entries that have ended, and reports whether any others are left. If
-- one of the keys has been evicted none are, so that the nodes put them all back.
local function tidy()
  local count = 0
  for class = 1, #KEYS - 2 do
    remove(class, call('ZRANGE', ends_of(class), '-inf', whole(now), 'BYSCORE', 'LIMIT', '0', whole(LIST_SWEEP)))
    count = count + call('ZCARD', ends_of(class))
  end
  return count > 0 and count == call('ZCARD', order)
end

local meta = call('HMGET', entries, unpack(META))
if meta[1] and not tidy() or not meta[1] and call('EXISTS', unpack(KEYS)) > 0 then
  call('DEL', unpack(KEYS))
  meta = {}
end
local epoch, last, latest_end = tonumber(meta[1] or 0), tonumber(meta[2] or 0), tonumber(meta[3] or 0)
local before = last

-- make_room reports whether a class can have one more entry. Only blocks never give way.
local function make_room(class)
  if class == LIST_BLOCK then return call('ZCOUNT', ends_of(class), whole(now + 1), '+inf') < MAX_BLOCKS end
  if call('ZCARD', ends_of(class)) >= (class == LIST_LIFT and MAX_BLOCKS or ARGV[4] + 0) then
    remove(class, call('ZRANGE', ends_of(class), '0', '0'))
  end
  return true
end

-- write returns the value that stands afterwards, and what the reply should say of the write.
local function write(id, value)
  local stored = call('HGET', entries, id)
  local new, old, found = read(value), stored and read(stored), stored and id .. ' ' .. stored or ''
  if new.version == 0 then
    if new.class == LIST_LIFT and new.ends == 0 and not (old and old.class == LIST_BLOCK) then return stored, found end
    new.version = max(now, old and old.version + 1 or 0)
    new.ends = new.version + new.ends
  end
  local ends = max(new.ends, old and old.ends or 0)
  if old and old.version >= new.version then new = old end
  if ends <= now or new == old and ends == old.ends then return stored, found end
  if not (old and old.class == new.class) and not make_room(new.class) then return stored, 'full' end

  value = format('%d %.0f %.0f %s', new.class, new.version, ends, new.text)
  last, latest_end = max(last + 1, now), max(latest_end, ends)
  call('HSET', entries, id, value)
  call('ZADD', order, whole(last), id)
  call('ZADD', ends_of(new.class), whole(ends), id)
  if old and old.class ~= new.class then call('ZREM', ends_of(old.class), id) end
  return value, found
end

local told, found = {}, {}

local function tell(id, value)
  if value then told[#told + 1] = id .. ' ' .. value end
end

for i = 8 + lookups, #ARGV, 2 do
  local value
  value, found[#found + 1] = write(ARGV[i], ARGV[i + 1])
  tell(ARGV[i], value)
end

local lasting = ARGV[3] == '1' or meta[4] == '1'
if last > before or lasting and meta[4] == '0' then
  if epoch == 0 then epoch = last end
  call('HSET', entries, META[1], whole(epoch), META[2], whole(last), META[3], whole(latest_end), META[4], lasting and '1' or '0')
  for _, key in ipairs(KEYS) do
    local persists = lasting and type(redis.pcall('PERSIST', key)) == 'number'
    if not persists then call('PEXPIRE', key, whole((latest_end - now) / 1000 + 1)) end
  end
  redis.pcall('PUBLISH', ARGV[1], '0 ' .. ARGV[2] .. '\n' .. string.char(NOTICE_LISTED))
end

for i = 8, 7 + lookups do tell(ARGV[i], call('HGET', entries, ARGV[i])) end

if page > 0 and place < last then
  local ids = call('ZRANGE', order, whole(place + 1), '+inf', 'BYSCORE', 'LIMIT', '0', ARGV[6])
  local values = #ids > 0 and call('HMGET', entries, unpack(ids))
  for i = 1, #ids do tell(ids[i], values[i]) end
  place = #ids < page and last or tonumber(call('ZSCORE', order, ids[#ids]))
end
return {{whole(now), whole(epoch), whole(last), whole(place)}, told, found}
