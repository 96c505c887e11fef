package redisstore

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strings"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/share"
)

// format is the version of keys and values. Whatever changes either, other than by
// a new key that a process may ignore, must raise it, and go on reading testdata/format1.json.
const format = "1"

// Suffixes of the keys that go with a limit's or a quota's own.
const (
	logSuffix     = ":log"
	heldSuffix    = ":held"
	pauseSuffix   = "pause"
	probeSuffix   = "probe"
	receiptPrefix = "t:"
)

// tags are the letters by which keys and scripts know the algorithms.
var tags = [...]string{
	meter.TokenBucket:    "b",
	meter.FixedWindow:    "f",
	meter.SlidingLog:     "s",
	meter.SlidingCounter: "c",
	meter.Concurrency:    "n",
}

// keyspace names the keys of one scope. They share a hash tag, so that one
// script can reach them all on a cluster.
type keyspace struct{ prefix, scope string }

func newKeyspace(prefix, scope string) keyspace {
	return keyspace{prefix, prefix + format + ":{" + digest([]byte(scope)) + "}:"}
}

func (k keyspace) limit(d *share.Draw) string {
	ordinal := d.Ordinal
	if d.Rule.Name != "" {
		ordinal = 0
	}
	id := make([]byte, 0, 128)
	id = binary.BigEndian.AppendUint64(id, uint64(d.Rule.Period))
	id = binary.BigEndian.AppendUint64(id, uint64(ordinal))
	id = binary.BigEndian.AppendUint64(id, uint64(len(d.Rule.Name)))
	id = append(append(id, d.Rule.Name...), d.Key...)

	space := k.scope
	if d.Global {
		space = k.prefix + format + ":{global}:"
	}
	return space + tags[d.Rule.Algorithm] + ":" + digest(id)
}

func (k keyspace) learned(quota string) string { return k.scope + "k:" + digest([]byte(quota)) }

func (k keyspace) pause() string { return k.scope + pauseSuffix }

func probeKey(key string) string { return beside(key, probeSuffix) }

// beside returns a key of the given name on the same shard as key.
func beside(key, name string) string {
	space, _, _ := strings.Cut(key, "}")
	return space + "}:" + name
}

// digest stands in for text that may be secret, long or binary.
func digest(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:12])
}

// idBits is the size of the numbers that name waiters, holds and readings.
// Lua keeps them exactly.
const idBits = 52

func readingID(name string) uint64 {
	sum := sha256.Sum256([]byte(name))
	return binary.BigEndian.Uint64(sum[:]) >> (64 - idBits)
}
