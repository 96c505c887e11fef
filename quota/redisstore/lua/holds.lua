-- Calls in flight: a sorted set of 'id units output', scored by when the hold
-- lapses unless its process renews it. Two more members keep the sums, negated
-- so that they sort before any time.

local function parseHold(member)
  local units, output = string.match(member, '^%d+ (%d+) (%d+)$')
  if not units then return nil end
  return tonumber(units), tonumber(output)
end

-- Opens the set and removes the holds that have lapsed, which it lists in
-- .lapsed. The key outlives its last hold by linger.
local function openHolds(key, life, linger)
  local h = { calls = 0, units = 0, output = 0, lapsed = {} }

  local function load()
    local size = redis.pcall('ZCARD', key)
    if size == 0 then return true end
    if type(size) ~= 'number' then return false end
    local due = redis.call('ZRANGEBYSCORE', key, '-inf', digits(clock), 'WITHSCORES')
    local sums, lapsed = {}, {}
    for i = 1, #due, 2 do
      -- The Lua of miniredis reads 1.0e+15, but not 1e+15.
      local member, score = due[i], tonumber((string.gsub(due[i + 1], '^(-?%d)e', '%1.0e')))
      if not score or score < -LARGEST then return false end
      if member == 'units' or member == 'output' then
        sums[member] = max(0 - score, 0)
      else
        local units, output = parseHold(member)
        if not units or not output then return false end
        lapsed[#lapsed + 1] = { member = member, at = score, calls = 1, units = units, output = output }
      end
    end
    local running = redis.call('ZCOUNT', key, digits(clock + 1), digits(clock + DAY))
    if not sums.units or not sums.output or size ~= running + #lapsed + 2 then return false end
    h.calls, h.units, h.output, h.lapsed = size - 2, sums.units, sums.output, lapsed
    return true
  end

  local function count(sign, member)
    local units, output = parseHold(member)
    h.calls = h.calls + sign
    h.units = clamp(h.units + sign * units, 0, LARGEST)
    h.output = clamp(h.output + sign * output, 0, LARGEST)
    if h.calls == 0 then
      h.units, h.output = 0, 0
      redis.call('DEL', key)
    else
      redis.call('ZADD', key, digits(0 - h.units), 'units', digits(0 - h.output), 'output')
    end
  end

  function h.has(member) return redis.call('ZSCORE', key, member) ~= false end

  -- Adds the hold, or renews it.
  function h.add(member)
    if redis.call('ZADD', key, digits(clock + life), member) == 1 then count(1, member) end
    redis.call('PEXPIRE', key, millis(life + linger))
  end

  -- Reports whether the hold was there.
  function h.remove(member)
    local found = redis.call('ZREM', key, member) == 1
    if found then count(-1, member) end
    return found
  end

  if not load() then discard(key) end
  for _, hold in ipairs(h.lapsed) do h.remove(hold.member) end
  return h
end

