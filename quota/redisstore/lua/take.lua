-- Charges all that a claim draws on, or nothing.
--
-- Returns {note, corrupt key, draw, remaining, leased calls} on a grant, and
-- {'', corrupt key, draw, remaining, cause, wait, certain, route1, route2} on a
-- refusal. The note is what settle.lua needs: see ticket.go. With several limits,
-- a list of what each has left may follow.

-- See receipt.go.
local receiptLife = ARGV[#ARGV]
local receiptKey = receiptLife ~= '0' and KEYS[#KEYS]
local receipt = receiptKey and redis.call('GET', receiptKey)
if receipt then
  local draw, left, leased, note = string.match(receipt, '^(%S+) (%S+) (%S+) (.*)$')
  return { note, '', tonumber(draw), tonumber(left), tonumber(leased) }
end

local id, holdID, holdLife = nextNumber(), nextText(), nextNumber()
local call = { calls = 1, units = nextNumber(), output = nextNumber() }
local peek, waits = nextFlag(), nextFlag()
local patience, wanted, leaseLife = nextNumber(), nextNumber(), nextNumber()

local limits = {}
for i = 1, nextNumber() do
  limits[i] = openLimit(holdID, holdLife)
  limits[i].draw = i - 1
end

local gates, k, retest = append({}, limits), nil, nil
if nextFlag() then
  local scopePause = readPause(nextKey())
  k = openLearned(nextKey())
  k.openFlights(nextKey(), holdLife)
  local learned = { pauseGate(k, scopePause) }
  for _, quota in ipairs(k.quotas) do table.insert(learned, quotaGate(k, quota, call)) end
  retest = untilRetest(k, learned, scopePause)
  if retest ~= 0 then append(gates, learned) end
end

-- A call that is held as in flight already was granted by an earlier run, whose
-- reply was lost. Its marks are lost too, so it will get no refund.
local flight = holdID .. ' ' .. digits(call.units) .. ' ' .. digits(call.output)
local flying = k and k.flights.has(flight)
if flying or #filter(limits, function(gate) return gate.holdsCall() end) > 0 then
  local note = { 'g', digits(clock), holdID, flying and '1' or '0', '0' }
  for _ = 1, #limits do table.insert(note, '0') end
  return { table.concat(note, ' '), corrupt, -1, 0, 0 }
end

local since, newest = findPlaces(gates, id)
local worst
for _, gate in ipairs(gates) do
  judge(gate, id, since, waits)
  if gate.delay > (worst and worst.delay or 0) then worst = gate end
end

local function save()
  for _, gate in ipairs(gates) do
    -- A caller that does not wait leaves its process's place as it was.
    if gate.place and not waits then table.insert(gate.line, gate.place) end
    if gate.changed or (gate.place and waits) then
      if gate.save then gate.save() else k.changed = true end
    end
  end
  if k and k.changed then k.save() end
end

local function remaining(gate) return gate.room and max(floor(gate.room()), 0) or 0 end

local function withEachLeft(reply)
  local each = {}
  for i, gate in ipairs(limits) do each[i] = remaining(gate) end
  if #each > 1 then table.insert(reply, each) end
  return reply
end

if worst then
  local cause, retry = worst.cause, worst.delay
  if worst.delay > worst.own or worst.probing then cause = BY_TURN end
  local certain = cause ~= BY_TURN and not worst.blind and not worst.unsure
  -- A longer hold is told whole, so that calls fail at once: see share.Answer.ValidFor.
  if retest and not worst.draw and retest < retry and retry <= LONG_HOLD then retry, certain = retest, false end
  local leaves = certain and patience > 0 and retry > patience
  if waits and not worst.hopeless and not leaves then
    local watching = cause ~= BY_PAUSE and overtaken(gates, worst)
    if watching and retry > SECOND then retry, certain = SECOND, false end
    queue(gates, id, since, worst, retry, watching)
  end
  save()
  local source = worst.source or noPause()
  return withEachLeft({
    '', corrupt, worst.draw or -1, remaining(worst),
    cause, retry, certain and 1 or 0, source.route1, source.route2,
  })
end

local probe, crowded, tracked, leased, marks = retest == 0 and not peek, false, false, 0, {}
if not peek then
  for _, gate in ipairs(gates) do
    probe, crowded = probe or gate.probing, crowded or gate.crowded
    if waits then served(gate, id, newest) end
  end
  for i, gate in ipairs(limits) do
    marks[i], gate.changed = digits(gate.take()), true
  end

  -- Calls are counted in flight unless replies have lately come with no quota.
  tracked = k and (probe or #k.quotas > 0 or k.state.heard + MEMORY < k.now)
  if tracked then k.flights.add(flight) end
  if probe then
    local again = not crowded and k.now - k.state.probed < 2 * SECOND
    k.state.probed, k.state.probes, k.changed = k.now, again and k.state.probes + 1 or 1, true
  end

  if wanted > 0 and not tracked then
    leased = wanted
    for _, gate in ipairs(limits) do leased = clamp(gate.lendable(id, gate.owed), 0, leased) end
    for _, gate in ipairs(leased > 0 and limits or {}) do gate.lend(id, leased, leaseLife) end
  end
end
save()

local least
for _, gate in ipairs(limits) do
  if not least or gate.room() < least.room() then least = gate end
end
local sent = k and max(clock, k.state.at) or clock
local note = append({ 'g', digits(sent), holdID, tracked and '1' or '0', retest == 0 and '2' or probe and '1' or '0' }, marks)
local text, draw, left = table.concat(note, ' '), least and least.draw or -1, least and remaining(least) or 0
if receiptKey then
  redis.call('SET', receiptKey, table.concat({ digits(draw), digits(left), digits(leased), text }, ' '), 'PX', receiptLife)
end
return withEachLeft({ text, corrupt, draw, left, leased })
