-- Configured limits. Each algorithm brings a state forward to now, and returns:
--
--   used()               units that count now
--   delay(n)             time until n more units fit, given that they do not now
--   add(units)           charges; returns a mark by which refund knows the charge
--   refund(units, mark, age)
--   life()               how long the state matters
--
-- and, for the line of waiters, reach: how long a charge can delay other calls.

local algorithms = {}

-- A token bucket. Leased units may not have been used yet, so they do not come
-- back until the lease ends. That keeps leases within the burst.
function algorithms.b(rule, state, now, records)
  local interval = rule.period / rule.count
  local lent, ends = 0, 0
  for _, lease in ipairs(records) do
    if lease.tag == 'l' then lent, ends = lent + lease.units, max(ends, lease.ends) end
  end
  lent = max(lent - max(now - ends, 0) / interval, 0)
  local spent = min(state.spent or 0, rule.capacity) - (now - state.at) / interval
  state.spent = min(max(spent, lent), rule.capacity)

  return {
    reach = rule.units * interval,
    used = function() return state.spent end,
    delay = function(n) return (state.spent + n - rule.capacity) * interval end,
    add = function(units)
      state.spent = min(state.spent + units, rule.capacity)
      return state.spent
    end,
    -- Only the part of a charge that has surely not come back by itself.
    refund = function(units, mark, age)
      state.spent = max(state.spent - clamp(mark - age / interval, 0, units), lent)
    end,
    life = function() return state.spent * interval + max(ends - now, 0) end,
  }
end

local function windowStart(at, period) return at - math.fmod(at, period) end

-- A fixed window.
function algorithms.f(rule, state, now)
  local period = ceil(rule.period)
  local start = windowStart(now, period)
  state.spent = state.at >= start and state.spent or 0
  local function rest() return start + period - now end

  return {
    reach = period,
    lumpy = true,
    used = function() return state.spent end,
    delay = rest,
    add = function(units)
      state.spent = state.spent + units
      return start
    end,
    refund = function(units, mark)
      if mark == start then state.spent = max(state.spent - units, 0) end
    end,
    life = rest,
  }
end

-- A sliding counter.
function algorithms.c(rule, state, now)
  local period = ceil(rule.period)
  local start = windowStart(now, period)
  if not state.spent or state.at < start - period then
    state.spent, state.before = 0, 0
  elseif state.at < start then
    state.spent, state.before = 0, state.spent
  end
  local rest = start + period - now

  return {
    reach = period,
    used = function() return state.spent + state.before * (rest / period) end,
    delay = function(n)
      local room = rule.capacity - n
      if room < 0 then return rest end
      if room >= state.spent then return rest - period * ((room - state.spent) / state.before) end
      return rest + period - period * (room / state.spent)
    end,
    add = function(units)
      state.spent = state.spent + units
      return start
    end,
    refund = function(units, mark)
      if mark == start then state.spent = max(state.spent - units, 0) end
      if mark == start - period then state.before = max(state.before - units, 0) end
    end,
    life = function() return rest + period end,
  }
end

-- A sliding log: a list of the total, then 'time units', oldest first.
function algorithms.s(rule, _, now)
  local key, period, total = nextKey(), ceil(rule.period), 0
  -- A large log rounds times up, so that entries merge.
  local grain = rule.capacity > 1024 and max(floor(period / 1000), 1) or 1

  local function entry(text)
    local at, units = string.match(text or '', '^(%d+) (%d+)$')
    if at then at, units = tonumber(at), tonumber(units) end
    if at and units and at <= now + grain + DAY and units <= total then return at, units end
  end

  local function drop()
    discard(key)
    total = 0
  end

  -- Returns the index and time of the first entry that passes the test, and the
  -- units before it; or no index and all the units; or nothing on junk.
  local function find(test)
    local index, sum, batch = 1, 0, 4
    while true do
      local texts = redis.call('LRANGE', key, index, index + batch - 1)
      for _, text in ipairs(texts) do
        local at, units = entry(text)
        if not at then return end
        if test(at, sum + units) then return index, at, sum end
        index, sum = index + 1, sum + units
      end
      if #texts < batch then return nil, nil, sum end
      batch = batch * 4
    end
  end

  local head = redis.pcall('LINDEX', key, 0)
  if head ~= false then
    total = type(head) == 'string' and string.find(head, '^%d+$') and tonumber(head) or -1
    local index, _, expired
    if total >= 0 and total <= LARGEST then
      index, _, expired = find(function(at) return at + period > now end)
    end
    if not expired or (index and expired >= total) or (not index and expired ~= total) then
      drop()
    elseif not index then
      redis.call('DEL', key)
      total = 0
    elseif index > 1 then
      total = total - expired
      redis.call('LTRIM', key, index - 1, -1)
      redis.call('LSET', key, 0, digits(total))
    end
  end

  return {
    reach = period,
    lumpy = true,
    used = function() return total end,
    delay = function(n)
      if n > rule.capacity then return period end
      local _, at = find(function(_, sum) return sum >= total + n - rule.capacity end)
      if at then return at + period - now end
      drop()
      return 1
    end,
    add = function(units)
      local at = windowStart(now + grain - 1, grain)
      local last, lastUnits
      if total > 0 then
        last, lastUnits = entry(redis.call('LINDEX', key, -1))
        if not last then drop() end
      end
      if not last then
        redis.call('RPUSH', key, '0', digits(at) .. ' ' .. digits(units))
      elseif last >= at then
        at = last
        redis.call('LSET', key, -1, digits(at) .. ' ' .. digits(lastUnits + units))
      else
        redis.call('RPUSH', key, digits(at) .. ' ' .. digits(units))
      end
      total = total + units
      redis.call('LSET', key, 0, digits(total))
      redis.call('PEXPIRE', key, millis(at + period - clock))
      return at
    end,
    refund = function(units, mark)
      local index, text, at, had = 0, nil, nil, nil
      repeat
        index = index - 1
        text = redis.call('LINDEX', key, index)
        at, had = entry(text)
      until not at or at <= mark
      if at ~= mark then return end
      if had > units then
        redis.call('LSET', key, index, digits(at) .. ' ' .. digits(had - units))
      else
        redis.call('LREM', key, -1, text)
      end
      total = total - min(units, had)
      if total > 0 then redis.call('LSET', key, 0, digits(total)) else redis.call('DEL', key) end
    end,
    life = function() return period + grain end,
  }
end

-- Concurrency: only holds count, and nobody knows when one will end.
function algorithms.n()
  local function zero() return 0 end
  return { reach = 100 * MILLI, used = zero, add = zero, refund = zero, life = zero }
end

-- Reads one limit from the arguments and opens it as a gate (see line.lua).
local function openLimit(holdID, holdLife)
  local tag = nextText()
  local rule = { count = nextNumber(), period = nextNumber(), capacity = nextNumber(), units = nextNumber() }
  local headroom, held = nextNumber(), nextFlag()

  local key = nextKey()
  local records = read(key, tag, tag == 'b' and 'lw' or 'w')
  local state = records[1] or { tag = tag, at = clock }
  local now = max(clock, state.at)
  local meter = algorithms[tag](rule, state, now, records)
  state.at = now

  local leases = live(records, 'l')
  local holds = held and openHolds(nextKey(), holdLife, rule.period)
  local member = holdID .. ' ' .. digits(rule.units) .. ' 0'
  local gate = {
    cause = BY_LIMIT, units = rule.units, reach = meter.reach, lumpy = meter.lumpy,
    line = live(records, 'w'), hopeless = rule.units + headroom > rule.capacity,
  }

  -- A call whose process died may have reached the server.
  for _, hold in ipairs(holds and holds.lapsed or {}) do
    if hold.at + rule.period > now then meter.add(hold.units) end
    gate.changed = true
  end

  function gate.room()
    return rule.capacity - meter.used() - (holds and holds.units or 0) + EPSILON
  end

  function gate.wait(extra)
    local n = rule.units + headroom + extra
    if n <= gate.room() then return 0 end
    if not meter.delay then return nil end
    return clamp(ceil(now - clock + meter.delay(n + (holds and holds.units or 0))), 1, FOREVER)
  end

  function gate.holdsCall() return holds and holds.has(member) end

  function gate.take()
    if not holds then return meter.add(rule.units) end
    holds.add(member)
    return 0
  end

  -- How many more such calls can be leased, leaving extra units for waiters.
  -- All leases together stay within half of the burst.
  function gate.lendable(id, extra)
    leases = filter(leases, function(lease) return lease.id ~= id end)
    local spare = rule.capacity / 2 - rule.units
    for _, lease in ipairs(leases) do spare = spare - lease.units end
    return floor(min(spare, gate.room() - headroom - extra) / rule.units)
  end

  function gate.lend(id, calls, life)
    meter.add(calls * rule.units)
    leases[#leases + 1] = { tag = 'l', id = id, units = (calls + 1) * rule.units, ends = now + life }
  end

  -- Ends the call. With UntilReply, this is when its period starts.
  function gate.settle(unsent, mark, age)
    if holds then
      -- A hold that is gone was charged: when it lapsed, or by a run whose reply was lost.
      if holds.remove(member) and not unsent then meter.add(rule.units) end
    elseif unsent then
      meter.refund(rule.units, mark, age)
    end
  end

  function gate.save()
    write(key, append(append({ state }, leases), gate.line), now - clock + meter.life())
  end

  return gate
end

