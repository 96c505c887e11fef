-- Takes from one token bucket that has no lease and no waiter. It is the short
-- way for cold keys, and must agree with the bucket of limits.lua.
--
-- ARGV: units, burst, headroom, microseconds a unit, life of the receipt (see receipt.go).
-- Returns the new value on a grant, the wait and the room on a refusal, and 0
-- if the value needs take.lua.

local receipt = KEYS[2] and redis.call('GET', KEYS[2])
if receipt then return receipt end

local time = redis.call('TIME')
local clock = time[1] * 1000000 + time[2]
local units, burst, interval = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[4])
local now, spent = clock, 0

local value = redis.pcall('GET', KEYS[1])
if value then
  if type(value) ~= 'string' then return 0 end
  local at, was = string.match(value, '^b (%d+) ([%d.]+)$')
  if not at then return 0 end
  at, was = tonumber(at), tonumber(was)
  if not at or not was or at > clock + 86400000000 or was > burst then return 0 end
  now = math.max(clock, at)
  spent = math.max(was - (now - at) / interval, 0)
end

local lack = spent + units + ARGV[3] - burst
if lack > 0.000000001 then
  return { math.min(math.ceil(now - clock + lack * interval), 3e15), math.floor(burst - spent) }
end

spent = spent + units
value = string.format(spent == units and 'b %d %d' or 'b %d %.9f', now, spent)
local life = math.min(now - clock + spent * interval, 3e15)
redis.call('SET', KEYS[1], value, 'PX', string.format('%d', life / 1000 + 1000))
if KEYS[2] then redis.call('SET', KEYS[2], value, 'PX', ARGV[5]) end
return value
