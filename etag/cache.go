// Package etag has the caches for throttle.WithCache, which keeps replies so that
// the next request for them can be conditional.
//
// [Memory] lasts as long as the program. [Dir] outlives it, and suits cron jobs and
// command-line tools. Both drop what was used longest ago when they are full.
package etag

import "crypto/sha256"

// Cache holds values under keys, within a bound in bytes. It is made by [Memory] or
// [Dir], is safe for concurrent use, starts no goroutine and needs no closing.
// Several transports may share one.
//
// A program has no need to call its methods: a transport does.
type Cache struct {
	store    store
	maxBytes int64
}

// Key names a value. It is a hash, so that it gives away no URL or credential.
type Key [sha256.Size]byte

type store interface {
	get(Key) ([]byte, error)
	put(Key, []byte) error
	delete(Key) error
}

// Get returns the value of a key, which must not be changed, or nil if there is none.
// A value that is damaged is an error, and is dropped.
func (c *Cache) Get(key Key) ([]byte, error) { return c.store.get(key) }

// Put replaces the value of a key. The value must not be changed afterwards. One
// that is longer than [Cache.MaxValue] leaves the key without a value.
func (c *Cache) Put(key Key, value []byte) error {
	if int64(len(value)) > c.MaxValue() {
		return c.Delete(key)
	}
	return c.store.put(key, value)
}

// Delete drops the value of a key, if it has one.
func (c *Cache) Delete(key Key) error { return c.store.delete(key) }

// MaxBytes returns the bound that the cache was given.
func (c *Cache) MaxBytes() int64 { return c.maxBytes }

// MaxValue returns the length of the longest value that is kept: half of the bound,
// so that one value cannot push out all the others.
func (c *Cache) MaxValue() int64 { return c.maxBytes / 2 }

// OnDisk reports whether the cache was made by [Dir].
func (c *Cache) OnDisk() bool {
	_, ok := c.store.(*dir)
	return ok
}
