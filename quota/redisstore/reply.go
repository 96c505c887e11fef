package redisstore

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/share"
)

var errBadReply = errors.New("redisstore: the server's reply is not what the script returns")

// verdict is a script's decision on a claim.
type verdict struct {
	share.Answer
	leased int64 // calls granted beyond the claim's own
}

// readBucket reads the reply of lua/bucket.lua. It reports false if the script
// made no decision.
func readBucket(reply any, burst int64) (verdict, bool) {
	var v verdict
	switch reply := reply.(type) {
	case string:
		spent, err := strconv.ParseFloat(reply[strings.LastIndexByte(reply, ' ')+1:], 64)
		v.OK, v.Ticket, v.Remaining = true, reply, max(burst-int64(math.Ceil(spent)), 0)
		return v, err == nil
	case []any:
		n, ok := integers(reply)
		if !ok || len(n) != 2 {
			return v, false
		}
		v.RetryAfter, v.Remaining, v.Certain = time.Duration(n[0])*time.Microsecond, n[1], true
		return v, true
	default:
		return v, false
	}
}

// readTake reads the reply of lua/take.lua.
func readTake(reply any) (verdict, error) {
	var v verdict
	items, _ := reply.([]any)
	if len(items) < 3 {
		return v, errBadReply
	}
	if each, ok := items[len(items)-1].([]any); ok {
		v.Left, _ = integers(each)
		items = items[:len(items)-1]
	}
	v.Ticket, _ = items[0].(string)
	v.OK, v.Corrupt = v.Ticket != "", readCorrupt(items[1])
	n, ok := integers(items[2:])
	switch {
	case ok && v.OK && len(n) == 3:
		v.leased = n[2]
	case ok && !v.OK && len(n) == 7:
		v.Cause, v.RetryAfter, v.Certain = share.Cause(n[2]), time.Duration(n[3])*time.Microsecond, n[4] == 1
		v.Route = uint64(n[5])<<32 | uint64(n[6])
	default:
		return verdict{}, errBadReply
	}
	v.Draw, v.Remaining = int(n[0]), n[1]
	return v, nil
}

// readCorrupt names the key and leaves out the value, which could be anything.
func readCorrupt(reply any) error {
	if key, _ := reply.(string); key != "" {
		return fmt.Errorf("redisstore: key %q held a value that is not of format %s, and was reset", key, format)
	}
	return nil
}

func integers(items []any) ([]int64, bool) {
	n := make([]int64, len(items))
	for i, item := range items {
		var ok bool
		if n[i], ok = item.(int64); !ok {
			return nil, false
		}
	}
	return n, true
}
