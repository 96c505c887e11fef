-- Asks whether the server can decide again. It writes, because a replica or a
-- full server answers PING but can decide nothing.

redis.call('TIME')
return redis.call('SET', KEYS[1], '', 'PX', 1000)
