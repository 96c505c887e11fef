-- What replies have taught: pauses, and quotas read from headers.
--
-- Replies come back out of order, so any reading that arrived while a call was
-- out may be newer than its own. What is left of a quota is therefore the lowest
-- reading since that call was sent, and what can be taken is that less the
-- fleet's calls in flight.

local MEMORY = MINUTE -- how long a quota or a pause is remembered after it ends
local LONG_HOLD, RETEST_AFTER = 65 * MINUTE, 60 * MINUTE
local MAX_QUOTAS, MAX_LOWS, MAX_MISSES = 16, 8, 3
local UNITS = { [0] = 'calls', 'units', 'output', [4] = 'calls' } -- by share.Unit

local function noPause() return { tag = 'p', ends = 0, route1 = 0, route2 = 0 } end

local function readPause(key) return read(key, 'p', '')[1] or noPause() end

local function extend(pause, length, route1, route2)
  local ends = clock + min(length, DAY)
  if ends > pause.ends then pause.ends, pause.route1, pause.route2 = ends, route1, route2 end
end

-- What a reading of the quota has grown to by now. A limit of 0 is unknown.
local function level(quota, reading, now)
  if quota.rate == 0 then return reading.left end
  local grown = reading.left + quota.rate * ((now - reading.at) / SECOND)
  return min(grown, max(quota.limit, reading.left))
end

-- Notes a reading from a call that left at sent. quota.lows holds each reading
-- that is lower than all later ones, so the first since sent is the lowest.
local function observe(quota, left, reset, sent, now)
  local lows = quota.lows
  while #lows > 0 and level(quota, lows[#lows], now) >= left do
    local old = table.remove(lows)
    if old.left == left and old.at > sent then reset = max(reset, old.reset) end
  end
  lows[#lows + 1] = { tag = 'r', at = now, left = left, reset = reset }
  if #lows > MAX_LOWS then
    local oldest = table.remove(lows, 1)
    lows[1].left, lows[1].reset = level(quota, oldest, lows[1].at), oldest.reset
  end
  for i = #lows, 1, -1 do
    if lows[i].at <= sent then break end
    quota.at, quota.left, quota.reset = lows[i].at, lows[i].left, lows[i].reset
  end
end

-- Opens the state under key: a 'k' record, the pause and its waiters, then each
-- quota with its lows and waiters.
local function openLearned(key)
  local records = read(key, 'k', 'pqrw')
  local state = records[1] or { tag = 'k', at = 0, heard = 0, probed = 0, probes = 0 }
  local k = { state = state, pause = noPause(), line = {}, quotas = {} }
  -- Time moves on with every write, so that it orders sends and readings.
  k.now = max(clock, state.at + 1)

  local owner = k
  for _, record in ipairs(records) do
    if record.tag == 'p' then
      k.pause = record
    elseif record.tag == 'q' then
      record.lows, record.line, owner = {}, {}, record
      if UNITS[record.unit] and record.reset + MEMORY > k.now then table.insert(k.quotas, record) end
    elseif record.tag == 'r' and owner.lows then
      table.insert(owner.lows, record)
    elseif record.tag == 'w' and record.ends > clock then
      table.insert(owner.line, record)
    end
  end

  -- Counts a call that ended without a word on the quota.
  function k.charge(quota, call)
    local left = max(level(quota, quota, k.now) - call[UNITS[quota.unit]], 0)
    observe(quota, left, quota.reset, k.now - 1, k.now)
  end

  function k.openFlights(flightsKey, holdLife)
    k.flights = openHolds(flightsKey, holdLife, MEMORY)
    for _, call in ipairs(k.flights.lapsed) do
      for _, quota in ipairs(k.quotas) do
        if call.at + MEMORY > k.now then k.charge(quota, call) end
      end
      k.changed = true
    end
  end

  function k.save()
    state.at = k.now
    local out, ends = append({ state, k.pause }, k.line), max(k.now, k.pause.ends, k.keepUntil or 0)
    for _, quota in ipairs(k.quotas) do
      table.insert(out, quota)
      append(append(out, quota.lows), quota.line)
      ends = max(ends, quota.reset)
    end
    write(key, out, ends + MEMORY - clock)
  end

  return k
end

-- The wait of a call that would have to go as a probe. One probe holds the fleet
-- for a second; each further one for half as long as the last.
local function probeWait(k, extra)
  local age = k.now - k.state.probed
  if age < max(SECOND / 2 ^ min(k.state.probes - 1, 10), 50 * MILLI) then
    return clamp(ceil(age / 2), 10 * MILLI, 100 * MILLI)
  end
  return extra > 0 and 5 * MILLI or 0
end

local function pauseGate(k, scopePause)
  local pause = scopePause.ends > k.pause.ends and scopePause or k.pause
  local gate = { cause = BY_PAUSE, units = 1, reach = 0, line = k.line, source = pause }
  gate.probing = pause.ends <= clock and pause.ends > max(k.state.heard, clock - MEMORY)

  function gate.wait(extra)
    if gate.probing then return probeWait(k, extra) end
    return max(pause.ends - clock, 0)
  end

  return gate
end

-- One wrong reply must not stop a fleet for days, so one call an hour may test a
-- hold that lasts longer than LONG_HOLD. Returns the time until that call, or nil
-- if the gates hold no call for so long.
local function untilRetest(k, gates, scopePause)
  local wait = 0
  for _, gate in ipairs(gates) do wait = max(wait, gate.wait(0) or 0) end
  k.keepUntil = scopePause.ends
  if wait > LONG_HOLD and k.state.heard == 0 then k.state.heard, k.changed = k.now, true end

  -- A scope's pause may have begun with the reply to another quota's call, so only
  -- what is left of it tells its length.
  local last = max(k.state.heard, k.state.probed)
  local began = (scopePause.ends > clock or last == 0) and clock or last
  if wait == 0 or clock + wait - began <= LONG_HOLD then return nil end
  return max(last + RETEST_AFTER - clock, 0)
end

local function quotaGate(k, quota, call)
  local unit = UNITS[quota.unit]
  -- A cost above the limit goes when the quota is full.
  local units = quota.limit > 0 and min(call[unit], quota.limit) or call[unit]
  local left, flying = level(quota, quota, k.now), k.flights[unit]
  local steady = quota.rate > 0
  local gate = {
    cause = BY_QUOTA, units = units, line = quota.line, source = quota, poll = 20 * MILLI,
    reach = steady and units / quota.rate * SECOND or SECOND, lumpy = not steady,
    probing = not steady and quota.reset <= k.now and left - flying < units,
    crowded = quota.limit > 0 and flying + units >= quota.limit,
    -- Replies to the calls in flight may show that they cost less.
    unsure = steady and flying > 0,
  }

  function gate.wait(extra)
    local lack = units + extra + flying - left
    if lack <= EPSILON or units == 0 then return 0 end
    if steady then
      return clamp(ceil(lack / quota.rate * SECOND), 1, gate.unsure and SECOND or DAY)
    elseif quota.reset <= k.now then
      return probeWait(k, extra)
    elseif left >= units and left - flying < units then
      return nil -- the reading may already count the calls in flight
    end
    return quota.reset - clock
  end

  return gate
end

