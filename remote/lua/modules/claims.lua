-- The portions of a key that nodes may admit in an outage: the twin of local/claims.go.
--
-- Request  claim: "node,seq,demand,want"
-- Stored   in field x: "until demand ", and then "node:seq:demand:portion:expires," for each
--
-- Invariant: the portions add up to the whole at most.

-- apportion answers the request's claim, and rewrites r.claims.
return function(r, q)
  local node, seq, demand, want = match(q.claim, '^(%w+),(%d+),(%d+),(%d+)$')
  local others, free, total, now = {}, WHOLE_SHARE, demand + 0.0, r.now
  for held, holder, held_seq, held_demand, portion, expires in string.gmatch(r.claims or '', '((%w+):(%d+):(%d+):(%d+):(%d+),)') do
    if expires + 0.0 > now then
      if holder ~= node then
        others[#others + 1], free, total = held, free - portion, total + held_demand
      elseif held_seq + 0.0 >= seq + 0.0 then
        return
      end
    end
  end
  if #others >= MAX_CLAIMS then return end
  local portion, expires = min(want + 0.0, free), now + PORTION_LIFE
  say(SAY_PORTION, portion)
  r.claims = format('%d %d %s%s:%s:%s:%d:%d,', expires, total, table.concat(others), node, seq, demand, portion, expires)
  r.claims_until, r.demand = expires, total
end
