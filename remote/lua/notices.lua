-- The fleet's log of notices: its latest messages, numbered without gaps.
--
-- KEYS[1]  the log
-- ARGV     "post", a message and the channel; or "read" and the number of the last message that the node has
-- Reply    to a post: "", or why the server would not publish it
--          to a read: the latest number; then the messages after the node's, if all are kept
-- Stored   field last: the latest number; a message under its number modulo LOG_MESSAGES
--
-- Numbers start from the time, so a node can tell that a log which was lost has a gap.

local log, format = KEYS[1], string.format

local function field(number) return format('%.0f', number % LOG_MESSAGES) end

local last = tonumber(redis.call('HGET', log, 'last'))
if not last then
  local time = redis.call('TIME')
  last = time[1] * 1e6 + time[2]
  redis.call('HSET', log, 'last', format('%.0f', last))
end
redis.call('PEXPIRE', log, LOG_LIFE_MS)

if ARGV[1] == 'post' then
  local number = format('%.0f', last + 1)
  redis.call('HSET', log, 'last', number, field(last + 1), ARGV[2])
  local published = redis.pcall('PUBLISH', ARGV[3], number .. ' ' .. ARGV[2])
  return type(published) == 'table' and published.err or ''
end

local reply, after = {format('%.0f', last)}, ARGV[2] + 0.0
if last - after <= LOG_MESSAGES then
  for number = after + 1, last do reply[#reply + 1] = redis.call('HGET', log, field(number)) or nil end
end
return reply
