package bench

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/quota"
	"github.com/throttle/throttle/quota/redisstore"
)

// BenchmarkRedis compares decisions through a real server with those of
// go-redis/redis_rate. Each iteration is a pair of short rounds, one for each
// library, so that both meet the same machine. It reports medians over the pairs.
func BenchmarkRedis(b *testing.B) {
	addr := startRedis(b)
	var fresh atomic.Int64
	hot := func() string { return "hot" }
	cold := func() string { return strconv.FormatInt(fresh.Add(1), 36) }

	for _, load := range []struct {
		name string
		rate int // a second, and the burst
		key  func() string
	}{
		{"hot", 100_000_000, hot}, // every call is allowed
		{"hot-over-limit", 1000, hot},
		{"cold", 100, cold}, // no key comes twice
	} {
		for _, by := range []struct {
			name    string
			callers int
			ctx     context.Context
		}{
			{"1", 1, context.Background()},
			{"1-cancellable", 1, b.Context()}, // the store then sends from a goroutine of its own
			{"16", 16, b.Context()},
		} {
			b.Run(load.name+"/callers="+by.name, func(b *testing.B) {
				client := redis.NewClient(&redis.Options{Addr: addr})
				defer func() { _ = client.Close() }()
				limiter, err := throttle.NewLimiter(
					throttle.WithLimits(quota.TokenBucket(load.rate, time.Second, load.rate)),
					throttle.WithStore(redisstore.New(client, redisstore.WithFailClosed(), redisstore.WithTimeout(time.Minute))))
				require.NoError(b, err)
				peer, limit := redis_rate.NewLimiter(client), redis_rate.PerSecond(load.rate)

				var ours, theirs, ratios, p99, peerP99 []float64
				for b.Loop() {
					rate, tail := redisRound(b, client, by.callers, func() error {
						return limiter.AllowContext(by.ctx, load.key(), 1).Err
					})
					peerRate, peerTail := redisRound(b, client, by.callers, func() error {
						_, err := peer.Allow(by.ctx, load.key(), limit)
						return err
					})
					ours, theirs, ratios = append(ours, rate), append(theirs, peerRate), append(ratios, rate/peerRate)
					p99, peerP99 = append(p99, tail), append(peerP99, peerTail)
				}
				b.ReportMetric(0, "ns/op")
				for unit, samples := range map[string][]float64{
					"decisions/s": ours, "peer-decisions/s": theirs, "ratio": ratios, "p99-µs": p99, "peer-p99-µs": peerP99,
				} {
					slices.Sort(samples)
					b.ReportMetric(samples[len(samples)/2], unit)
				}
			})
		}
	}
}

// redisRound decides for a moment on an empty server. It returns the decisions a
// second, and their 99th percentile in microseconds.
func redisRound(b *testing.B, client *redis.Client, callers int, decide func() error) (rate, p99 float64) {
	const length = 200 * time.Millisecond
	require.NoError(b, client.FlushAll(b.Context()).Err())
	times, errs := make([][]time.Duration, callers), make([]error, callers)
	var wg sync.WaitGroup
	start := time.Now()
	for i := range callers {
		wg.Go(func() {
			var mine []time.Duration
			var err error
			for at := time.Since(start); at < length && err == nil; {
				err = decide()
				now := time.Since(start)
				mine, at = append(mine, now-at), now
			}
			times[i], errs[i] = mine, err
		})
	}
	wg.Wait()
	elapsed := time.Since(start)
	require.NoError(b, errors.Join(errs...))
	all := slices.Concat(times...)
	slices.Sort(all)
	return float64(len(all)) / elapsed.Seconds(), all[len(all)*99/100].Seconds() * 1e6
}

// startRedis runs the server that THROTTLE_REDIS_SERVER names, on a free loopback port.
func startRedis(b *testing.B) (addr string) {
	binary := os.Getenv("THROTTLE_REDIS_SERVER")
	if binary == "" {
		b.Skip("set THROTTLE_REDIS_SERVER to the path of redis-server or valkey-server")
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	addr = l.Addr().String()
	require.NoError(b, l.Close())
	host, port, _ := net.SplitHostPort(addr)

	server := exec.CommandContext(b.Context(), binary, "--bind", host, "--port", port, "--save", "", "--dir", b.TempDir())
	require.NoError(b, server.Start())
	b.Cleanup(func() { _ = server.Wait() })
	require.Eventually(b, func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	}, 10*time.Second, 10*time.Millisecond)
	return addr
}
