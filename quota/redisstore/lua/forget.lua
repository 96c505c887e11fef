-- Drops what a scope has learned. Calls in flight are kept under other keys.

return redis.call('DEL', unpack(KEYS))
