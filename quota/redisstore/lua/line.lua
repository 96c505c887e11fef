-- Rotation among processes that wait.
--
-- A gate is anything that a call must pass: a limit, a pause or a learned quota.
--
--   units        what the call takes from it
--   wait(extra)  time until the call fits with extra units to spare; 0 if it
--                does now; nil if only the end of another call can make room
--   reach        how long one charge can delay other calls
--   lumpy        quota comes back many units at a time
--   poll         the least time between two asks, where the wait is unknown
--   line         its waiters
--
-- A call passes if it leaves room for all who have waited longer. A waiter's age
-- is the same in every line, so the oldest is never behind anybody.

local GRACE = 200 * MILLI -- how late a waiter may come back and keep its place
local MAX_LINE = 512

-- A waiter's sleep: it was told a short wait, or a long one at this gate, or it
-- lost its turn during a long one and now asks every second.
local AWAKE, ASLEEP, WATCHING = 0, 1, 2

-- The lowest bit of a waiter's id is its priority.
local function isHigh(id) return math.fmod(id, 2) == 1 end

-- Takes the caller out of each line, as gate.place. Returns when it began to
-- wait, and a time later than that of any waiter.
local function findPlaces(gates, id)
  local since, newest = nil, clock
  for _, gate in ipairs(gates) do
    for i = #gate.line, 1, -1 do
      local waiter = gate.line[i]
      newest = max(newest, waiter.since + 1)
      if waiter.id == id then
        gate.place = table.remove(gate.line, i)
        since = min(since or waiter.since, waiter.since)
      end
    end
  end
  return since or newest, newest
end

-- Sets gate.own, the wait if nobody else were there, and gate.delay, the wait
-- behind the line.
local function judge(gate, id, since, waits)
  -- Where nobody knows the wait, ask less often the longer it has lasted.
  local poll = clamp(ceil((clock - since) / 16), gate.poll or 3 * MILLI, 100 * MILLI)
  local own = gate.wait(0)
  gate.blind, gate.own = not own, own or poll
  gate.delay, gate.owed = gate.own, 0

  -- Those ahead are owed their next call and, from a lump of quota, as much as
  -- the caller has had of it: or the first to wake would take it all. For a moment
  -- after a grant (see served) that holds for a process behind the caller too.
  local got, asked, ends = gate.place and gate.place.got or 0, 0, clock
  for _, waiter in ipairs(gate.line) do
    local first = waiter.got <= got and (waiter.since < since or waiter.units == 0)
    if first and waiter.from <= clock and (isHigh(waiter.id) or not isHigh(id)) then
      asked, ends = asked + waiter.units, max(ends, waiter.ends)
      gate.owed = gate.owed + max(waiter.units, got - waiter.got)
    end
  end
  if gate.owed == 0 or gate.wait(gate.owed) == 0 or (gate.own > 0 and not waits) then return end

  local turn = gate.wait(asked) or 0
  turn = min(turn > 0 and turn or poll, ends - clock, SECOND)
  if gate.lumpy then turn = min(turn, ceil(gate.reach / 8)) end
  gate.delay = max(gate.own, turn)
end

-- Room is not kept for a waiter through a long sleep, as it may never return.
-- Reports whether that has cost the caller its turn: smaller calls took the
-- room, or another limit filled up meanwhile.
local function overtaken(gates, worst)
  for _, gate in ipairs(gates) do
    local place = gate.place
    if place and (place.sleep == WATCHING
        or place.sleep == ASLEEP and place.from <= clock and (gate.units > 1 or gate ~= worst)) then
      return true
    end
  end
  return false
end

local function join(gate, waiter)
  gate.changed = true
  if #gate.line < MAX_LINE then table.insert(gate.line, waiter) end
end

-- Gives a refused caller a place at each gate that held it up, now or before.
local function queue(gates, id, since, worst, retry, watching)
  local ends = clock + min(retry, DAY - GRACE) + GRACE
  for _, gate in ipairs(gates) do
    if gate.delay > 0 or gate.place then
      -- Room is kept only from when the other gates are about to open.
      local from, sleep = clock, watching and WATCHING or AWAKE
      for _, other in ipairs(gates) do
        if other ~= gate then
          from = max(from, other.blind and not gate.blind and ends or clock + other.own - gate.reach)
        end
      end
      if retry > SECOND then
        from, sleep = max(from, ends - 2 * GRACE), gate == worst and ASLEEP or AWAKE
      end
      join(gate, {
        tag = 'w', id = id, since = since, units = gate.units, from = floor(min(from, ends)), ends = ends,
        got = gate.own == 0 and gate.place and gate.place.got or 0, sleep = sleep,
      })
    end
  end
end

-- Remembers for a moment how much of a lump a granted caller has had.
local function served(gate, id, newest)
  if not gate.lumpy or #gate.line == 0 then return end
  local place, ends = gate.place, clock + min(ceil(gate.reach / 8), GRACE)
  join(gate, {
    tag = 'w', id = id, since = newest, units = 0, from = clock, sleep = AWAKE,
    got = (place and place.got or 0) + gate.units, ends = place and min(place.ends, ends) or ends,
  })
end

