-- The action "http-request lua.allot HOST:PORT" asks a gateway about a request, whose
-- X-Forwarded-* headers must be set already.
--
-- A refusal goes to the client as the gateway wrote it. An allowed request goes on with
-- txn.allot_allowed set, and with txn.allot_ratelimit and txn.allot_policy if a rule matched.
-- If no gateway answers, the request goes on with none of them.

local timeout_seconds = 5

-- These describe one connection or one body, so they are not copied in either direction.
local not_copied = {
  ["connection"] = true, ["content-length"] = true, ["expect"] = true, ["keep-alive"] = true,
  ["te"] = true, ["trailer"] = true, ["transfer-encoding"] = true, ["upgrade"] = true,
}

-- The check is in HTTP/1.0, so that its answer is not chunked and ends with the connection.
local function format_check(txn)
  local lines = { "GET /check HTTP/1.0" }
  for name, values in pairs(txn.http:req_get_headers()) do
    if not not_copied[name] then
      for i = 0, #values do -- HAProxy counts them from 0
        table.insert(lines, name .. ": " .. values[i])
      end
    end
  end
  return table.concat(lines, "\r\n") .. "\r\n\r\n"
end

-- Returns all that comes back, or nil.
local function exchange(address, check)
  local socket = core.tcp()
  socket:settimeout(timeout_seconds)
  local text
  if socket:connect(address) and socket:send(check) then
    text = socket:receive("*a")
  end
  socket:close()
  return text
end

-- Returns the status, the headers by lowercase name and the body, or nil.
local function parse_answer(text)
  local status, head, body = text:match("^HTTP/1%.%d (%d%d%d)(.-)\r\n\r\n(.*)$")
  if not status then
    return nil
  end
  local headers = {}
  for name, value in head:gmatch("\r\n([^:]+): *([^\r]*)") do
    headers[name:lower()] = value
  end
  return { status = tonumber(status), headers = headers, body = body }
end

-- HAProxy's own 502, 503 and 504 are not problem documents, as a gateway's errors are.
local function is_outage(answer)
  return answer.status >= 502 and answer.headers["content-type"] ~= "application/problem+json"
end

local function allow(txn, answer)
  txn:set_var("txn.allot_allowed", true)
  if answer.headers["ratelimit"] then
    txn:set_var("txn.allot_ratelimit", answer.headers["ratelimit"])
    txn:set_var("txn.allot_policy", answer.headers["ratelimit-policy"])
  end
end

local function refuse(txn, answer)
  local reply = txn:reply({ status = answer.status, body = answer.body })
  for name, value in pairs(answer.headers) do
    if not not_copied[name] then
      reply:add_header(name, value)
    end
  end
  txn:done(reply)
end

core.register_action("allot", { "http-req" }, function(txn, address)
  local answer = parse_answer(exchange(address, format_check(txn)) or "")
  if not answer or is_outage(answer) then
    return
  end
  if answer.status == 200 then
    allow(txn, answer)
  else
    refuse(txn, answer)
  end
end, 1)
