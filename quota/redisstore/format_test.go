package redisstore_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/share"
	"github.com/throttle/throttle/quota"
	"github.com/throttle/throttle/quota/redisstore"
)

const secret = "sk-live-secret"

// everyKey is a claim that, with fill, leaves a key of every kind.
func everyKey() *share.Claim {
	c := learning(append(algorithms(9), quota.SlidingLog(9, long).UntilReply().Named(secret))...)
	c.Scope, c.Quota, c.Draws[0].Key = secret, secret, secret
	return c
}

func fill(p process, c *share.Claim) {
	p.call(c, share.Settlement{
		Pause: time.Microsecond, WholeScope: true,
		Readings: []share.Reading{{Name: secret, Limit: 100, Remaining: 50, Reset: time.Hour}},
	})
	time.Sleep(time.Millisecond)
	p.call(c, reads(50, time.Hour))
	p.granted(c)
	p.Crash()
}

func TestKeysExpireAndKeepNoSecret(t *testing.T) {
	everywhere(t, func(e *env) {
		fill(e.process(redisstore.WithHoldLife(time.Hour)), everyKey())
		admin, keys := e.admin(), e.keys()
		require.Len(e, keys, 13)
		for _, key := range keys {
			assert.Regexp(e, `^`+e.prefix+`1:\{[0-9a-f]{24}\}:(pause|[bfscnk]:[0-9a-f]{24}(:log|:held)?)$`, key)
			assert.NotEqual(e, time.Duration(-1), admin.PTTL(e.Context(), key).Val(), key)
			value := fmt.Sprint(admin.Get(e.Context(), key).Val(),
				admin.LRange(e.Context(), key, 0, -1).Val(), admin.ZRange(e.Context(), key, 0, -1).Val())
			assert.NotContains(e, value, secret)
		}
	})
}

func TestCorruptValues(t *testing.T) {
	junk := [][]any{
		{"SET", "junk"}, {"HSET", "a", "b"}, {"RPUSH", "junk"}, {"ZADD", "1", "junk"},
	}
	subtle := [][]any{
		{"SET", ""}, {"SET", "\x00\xff"}, {"SET", "42"}, {"SET", `{"tokens":1}`}, {"SET", "b 1 nan"}, {"SET", "b 1 -5"},
		{"SET", "b 1 1e308"}, {"SET", "b 1 1.2.3"}, {"SET", "b 1 99999999999999999999999"}, {"SET", "b 8999999999999999 1"},
		{"SET", "b 1 2 3"}, {"SET", "b 1 2;"}, {"SET", "b 1 2;q 1"}, {"SET", "z 1 2"}, {"SET", "p 8999999999999999 0 0"},
		{"RPUSH", "5"}, {"RPUSH", "5", "1 1"}, {"RPUSH", "1", "8999999999999999 1"}, {"RPUSH", "nan", "1 1"},
		{"ZADD", "+inf", "1 1 0", "-1", "units", "0", "output"}, {"ZADD", "-inf", "units"}, {"ZADD", "9e15", "x"},
	}
	everywhere(t, func(e *env) {
		p, admin, c := e.process(), e.admin(), everyKey()
		fill(p, c)
		keys := e.keys()
		plant := func(key string, value []any) {
			require.NoError(e, admin.Del(e.Context(), key).Err())
			require.NoError(e, admin.Do(e.Context(), append([]any{value[0], key}, value[1:]...)...).Err())
		}
		survives := func(c *share.Claim, value []any) error {
			a := p.Take(e.Context(), c)
			require.NoError(e, a.Down, value)
			require.True(e, a.OK, value)
			require.Error(e, a.Corrupt, value)
			p.settle(c, a, share.Settlement{Unsent: true})
			return a.Corrupt
		}

		for i, key := range keys {
			plant(key, junk[i%len(junk)])
			require.ErrorContains(e, survives(c, junk[i%len(junk)]), key)
		}
		for _, value := range append(junk, subtle...) {
			for _, key := range keys {
				plant(key, value)
			}
			assert.NotContains(e, survives(c, value).Error(), "junk")
		}

		bucket := with(c, func(c *share.Claim) { c.Draws, c.Learns = c.Draws[:1], false })
		for _, key := range keys {
			for _, value := range append(junk, subtle...) {
				if strings.Contains(key, ":b:") {
					plant(key, value)
					require.ErrorContains(e, survives(bucket, value), key)
				}
			}
		}
	})
}

// The sample was written by format 1 at the time at which synctest starts.
func TestFormat1(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("testdata/format1.json")
	require.NoError(t, err)
	var commands [][]any
	require.NoError(t, json.Unmarshal(text, &commands))

	virtually(t, func(e *env) {
		admin := e.admin()
		for _, command := range commands {
			require.NoError(e, admin.Do(e.Context(), command...).Err())
		}
		e.prefix = "throttle:"
		p, c := e.process(), sampleClaim()
		for i, want := range []int{7, 7, 7, 7, 9, 7, 7} {
			assert.Len(e, p.drain(with(c, func(c *share.Claim) { c.Draws, c.Learns = c.Draws[i:i+1], false })), want, i)
		}
		assert.Len(e, p.drain(with(c, func(c *share.Claim) { c.Draws = nil })), 3)

		paused := p.refused(with(learning(), func(c *share.Claim) { c.Scope = "paused" }), share.ByPause)
		e.about(time.Hour, paused.RetryAfter)
		assert.EqualValues(e, 1<<32+2, paused.Route)

		p.refused(with(claim(quota.TokenBucket(1000, time.Second, 800)), func(c *share.Claim) { c.Scope = "busy" }), share.ByTurn)
	})
}

func sampleClaim() *share.Claim {
	c := learning(append(timed(10, time.Hour), quota.Concurrency(10),
		quota.SlidingLog(10, time.Hour).UntilReply().Named("held"), quota.FixedWindow(10, time.Minute))...)
	c.Draws[1].Key, c.Draws[6].Global = "endpoint", true
	return c
}
