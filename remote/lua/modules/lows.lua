-- How low a bucket's level has been since any time: the twin of local/lows.go.
--
-- Stored   in field x: "time:level," for each low point, the oldest and lowest first

local function read(text)
  local list = {}
  for at, level in string.gmatch(text, '(%d+):(%d+),') do list[#list + 1] = {at = at + 0.0, level = level + 0.0} end
  return list
end

local function dump(list)
  local parts = {}
  for i, point in ipairs(list) do parts[i] = format('%d:%d,', point.at, point.level) end
  return table.concat(parts)
end

-- note takes in the level just before a charge.
local function note(list, now, level)
  while #list > 0 and list[#list].level >= level do list[#list] = nil end
  if #list == 0 or list[#list].at < now then list[#list + 1] = {at = now, level = level} end
  if #list > MAX_LOWS then
    local closest = 2
    for i = 3, #list do
      if list[i].level - list[i - 1].level < list[closest].level - list[closest - 1].level then closest = i end
    end
    list[closest - 1].at = table.remove(list, closest).at
  end
end

-- since returns the lowest level after stamp, given the level now.
local function since(list, stamp, level)
  for _, point in ipairs(list) do
    if point.at > stamp then return min(point.level, level) end
  end
  return level
end

-- lower returns the list as if so many tokens had not been charged at stamp.
local function lower(list, stamp, tokens)
  local lowered = {}
  for _, point in ipairs(list) do
    note(lowered, point.at, point.at > stamp and max(point.level - tokens, 0) or point.level)
  end
  return lowered
end

return {read = read, dump = dump, note = note, since = since, lower = lower}
