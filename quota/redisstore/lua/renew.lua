-- Keeps the holds of a live process from lapsing.
--
-- ARGV: the life of a hold, how long the key lingers, whether to put back holds
-- that are gone, then the holds. Returns those that are gone.

local key, life, linger, restore = nextKey(), nextNumber(), nextNumber(), nextFlag()

-- A plain renewal leaves lapsed holds for take.lua and settle.lua to charge.
local holds = restore and openHolds(key, life, linger)
local gone = {}
for member in nextText do
  if restore then
    holds.add(member)
  elseif type(redis.pcall('ZSCORE', key, member)) == 'string' then
    redis.call('ZADD', key, digits(clock + life), member)
  else
    gone[#gone + 1] = member
  end
end
if #gone < #ARGV - 3 then redis.call('PEXPIRE', key, millis(life + linger)) end
return gone
