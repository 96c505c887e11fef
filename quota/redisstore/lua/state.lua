-- The clock, the arguments and the stored format. Times are microseconds.

local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil

local MILLI, SECOND, MINUTE, DAY = 1000, 1000000, 60000000, 86400000000
local FOREVER = 3e15 -- about a century, which still fits a time.Duration
local LARGEST = 9e15 -- whole numbers are exact up to here
local EPSILON = 0.000000001 -- the precision of a stored fraction

-- The values of share.Cause.
local BY_LIMIT, BY_PAUSE, BY_QUOTA, BY_TURN = 0, 1, 2, 3

local time = redis.call('TIME')
local clock = time[1] * SECOND + time[2]

-- Keys and arguments are read in the order in which request.go writes them.
local keysRead, argsRead = 0, 0

local function nextKey()
  keysRead = keysRead + 1
  return KEYS[keysRead]
end

local function nextText()
  argsRead = argsRead + 1
  return ARGV[argsRead]
end

local function nextNumber() return tonumber(nextText()) end

local function nextFlag() return nextText() == '1' end

local function clamp(x, low, high) return max(low, min(x, high)) end

-- Lua's own conversion keeps only 14 digits.
local function digits(x)
  return string.format(x == floor(x) and '%d' or '%.9f', x)
end

local function millis(life)
  return digits(ceil(clamp(life, 0, FOREVER) / MILLI) + 1000)
end

-- The last key that held something that is not ours.
local corrupt = ''

local function discard(key)
  corrupt = key
  redis.call('DEL', key)
end

-- A value is records, separated by ';'. A record is a letter and these numbers.
local layouts = {
  b = { 'at', 'spent' },
  f = { 'at', 'spent' },
  c = { 'at', 'spent', 'before' },
  s = { 'at' },
  n = { 'at' },
  l = { 'id', 'units', 'ends' },
  w = { 'id', 'since', 'units', 'got', 'from', 'ends', 'sleep' },
  p = { 'ends', 'route1', 'route2' },
  k = { 'at', 'heard', 'probed', 'probes' },
  q = { 'name', 'unit', 'limit', 'rate', 'misses', 'at', 'left', 'reset', 'route1', 'route2' },
  r = { 'at', 'left', 'reset' },
}

-- How far ahead of the clock a stored time can be. A day allows for a clock
-- that was set back; nothing is planned more than a day beyond that.
local ahead = {
  at = DAY, since = DAY, heard = DAY, probed = DAY,
  from = 2 * DAY, ends = 2 * DAY, reset = 2 * DAY,
}

local function parse(text, tags)
  local tag, numbers = string.match(text, '^(%l)( [%d. ]+)$')
  if not tag or not string.find(tags, tag, 1, true) then return nil end
  local record, layout, count = { tag = tag }, layouts[tag], 0
  for word in string.gmatch(numbers, '[^ ]+') do
    count = count + 1
    local field, x = layout[count], tonumber(word)
    if not field or not x or x > (ahead[field] and clock + ahead[field] or LARGEST) then return nil end
    record[field] = x
  end
  return count == #layout and record or nil
end

-- Returns the records under key: one with the tag first, then any with the tags
-- in rest. Anything else is discarded.
local function read(key, first, rest)
  local value = redis.pcall('GET', key)
  if value == false then return {} end
  if type(value) ~= 'string' then
    discard(key)
    return {}
  end
  local records = {}
  for text in string.gmatch(value .. ';', '([^;]*);') do
    local record = parse(text, #records == 0 and first or rest)
    if not record then
      discard(key)
      return {}
    end
    records[#records + 1] = record
  end
  return records
end

-- Stores the records for life, or until the last of them ends.
local function write(key, records, life)
  local texts = {}
  for i, record in ipairs(records) do
    local words = { record.tag }
    for j, field in ipairs(layouts[record.tag]) do
      words[j + 1] = digits(clamp(record[field], 0, LARGEST))
    end
    texts[i] = table.concat(words, ' ')
    life = max(life, (record.ends or 0) - clock)
  end
  redis.call('SET', key, table.concat(texts, ';'), 'PX', millis(life))
end

local function append(list, more)
  for _, item in ipairs(more) do list[#list + 1] = item end
  return list
end

local function filter(list, keep)
  local kept = {}
  for _, item in ipairs(list) do
    if keep(item) then kept[#kept + 1] = item end
  end
  return kept
end

-- The records with this tag that have not ended.
local function live(records, tag)
  return filter(records, function(r) return r.tag == tag and r.ends > clock end)
end

