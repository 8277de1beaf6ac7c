-- Writes a record's usage, and the other fields that have changed: see put.

local unpack = table.unpack or unpack

return function(key, usage, changed)
  local fields, count, gone = {'u', usage, false, false, false, false}, 2, nil
  for field, text in pairs(changed) do
    if text then
      fields[count + 1], fields[count + 2], count = field, text, count + 2
    else
      gone = gone or {}
      gone[#gone + 1] = field
    end
  end
  for i = 1, count, 1000 do call('HSET', key, unpack(fields, i, min(i + 999, count))) end
  for i = 1, gone and #gone or 0, 1000 do call('HDEL', key, unpack(gone, i, min(i + 999, #gone))) end
end
