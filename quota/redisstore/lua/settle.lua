-- Ends a granted call, and publishes what its reply taught.
--
-- Returns the corrupt key, or ''.

local sent, holdID, holdLife, unsent = nextNumber(), nextText(), nextNumber(), nextFlag()

for _ = 1, nextNumber() do
  local gate = openLimit(holdID, holdLife)
  gate.settle(nextFlag(), nextNumber(), max(clock - sent, 0))
  gate.save()
end
if not nextFlag() then return corrupt end

local call = { calls = 1, units = nextNumber(), output = nextNumber() }
local probe, refuted, route1, route2 = nextFlag(), nextFlag(), nextNumber(), nextNumber()
local pause, wholeScope = nextNumber(), nextFlag()

-- The call flew under one name, and its reply may speak of another.
local scopeKey, flownKey, flightsKey, taughtKey = nextKey(), nextKey(), nextKey(), nextKey()
local flown = openLearned(flownKey)
local taught = taughtKey == flownKey and flown or openLearned(taughtKey)
flown.openFlights(flightsKey, holdLife)
local counted = flown.flights.remove(holdID .. ' ' .. digits(call.units) .. ' ' .. digits(call.output))

-- A call that tested a long hold got through.
if refuted then
  flown.pause, flown.quotas = noPause(), {}
  redis.call('DEL', scopeKey)
end

if pause > 0 and wholeScope then
  local scopePause = readPause(scopeKey)
  extend(scopePause, pause, route1, route2)
  write(scopeKey, { scopePause }, scopePause.ends + MEMORY - clock)
  flown.keepUntil = scopePause.ends -- see untilRetest
elseif pause > 0 then
  extend(taught.pause, pause, route1, route2)
end

for _ = 1, nextNumber() do
  local name, unit, limit, left = nextNumber(), nextNumber(), nextNumber(), nextNumber()
  local reset, rate = taught.now + min(nextNumber(), DAY), nextNumber()
  local quota = filter(taught.quotas, function(q) return q.name == name and q.unit == unit end)[1]
  if not quota and #taught.quotas < MAX_QUOTAS then
    quota = { tag = 'q', name = name, unit = unit, limit = 0, lows = {}, line = {} }
    table.insert(taught.quotas, quota)
  end
  if quota then
    -- A steady quota needs a size to fill up to. It is full at the reset.
    if limit == 0 and rate > 0 then limit = max(quota.limit, ceil(left + rate * ((reset - taught.now) / SECOND))) end
    if limit > 0 then quota.limit = limit end
    quota.rate, quota.misses, quota.route1, quota.route2, quota.read = rate, 0, route1, route2, true
    observe(quota, left, reset, min(sent, taught.now - 1), taught.now)
  end
end

if not unsent then
  flown.state.heard, taught.state.heard = max(flown.state.heard, sent), max(taught.state.heard, sent)
  -- A quota that several probes in a row do not mention is no longer reported.
  flown.quotas = filter(flown.quotas, function(quota)
    if quota.read then return true end
    if counted and taught == flown then flown.charge(quota, call) end
    if probe and quota.reset <= sent then quota.misses = quota.misses + 1 end
    return quota.misses < MAX_MISSES
  end)
end
if probe then flown.state.probed, flown.state.probes = 0, 0 end

flown.save()
if taught ~= flown then taught.save() end
return corrupt
