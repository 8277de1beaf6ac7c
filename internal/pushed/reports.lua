-- Lists the reports of live nodes, and may ask those nodes for a file.
--
-- KEYS[1]  the hash of reports: see report.lua
-- ARGV     the version of the file that is wanted, or nothing
-- Reply    the reports

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local fields, live = redis.call('HGETALL', KEYS[1]), {}
for i = 2, #fields, 2 do
  local expiry, report = string.match(fields[i], '^(%d+) (.*)$')
  if expiry and tonumber(expiry) >= now then live[#live + 1] = report end
end
if ARGV[1] and #live > 0 then redis.call('HSET', KEYS[1], '!wanted', ARGV[1]) end
return live
