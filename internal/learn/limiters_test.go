package learn_test

import (
	"math"
	"net/http"
	"strconv"
	"time"
)

// A limiter is the server's side of a timeline: one algorithm, written from its
// definition. It returns whether a call is accepted, what is left, and its reset.
type limiter func(now time.Duration) (ok bool, remaining int, reset time.Duration)

func fixedWindow(n int, period time.Duration) limiter { return window(n, period, true) }

func anchoredWindow(n int, period time.Duration) limiter { return window(n, period, false) }

// phase keeps the windows' edges off whole seconds.
const phase = 377 * time.Millisecond

func window(n int, period time.Duration, onGrid bool) limiter {
	var end time.Duration
	var used int
	return func(now time.Duration) (bool, int, time.Duration) {
		if now >= end {
			if end, used = now+period, 0; onGrid {
				end -= (now - phase) % period
			}
		}
		used++
		return used <= n, max(n-used, 0), end
	}
}

func slidingLog(n int, period time.Duration) limiter {
	var log []time.Duration
	return func(now time.Duration) (bool, int, time.Duration) {
		for len(log) > 0 && log[0]+period <= now {
			log = log[1:]
		}
		ok := len(log) < n
		if ok {
			log = append(log, now)
		}
		return ok, n - len(log), log[0] + period
	}
}

func slidingCounter(round func(float64) float64) func(int, time.Duration) limiter {
	return func(n int, period time.Duration) limiter {
		calls := map[time.Duration]int{}
		return func(now time.Duration) (bool, int, time.Duration) {
			end := now + period - (now-phase)%period
			used := calls[end] + int(round(float64(calls[end-period])*float64(end-now)/float64(period)))
			if used >= n {
				return false, 0, end
			}
			calls[end]++
			return true, n - used - 1, end
		}
	}
}

// bucket gives n calls a period and holds depth. Its reset is when it is full, or
// with untilNext when it has one more.
func bucket(depth int, untilNext bool) func(int, time.Duration) limiter {
	return func(n int, period time.Duration) limiter {
		var full time.Duration
		interval := period / time.Duration(n)
		return func(now time.Duration) (bool, int, time.Duration) {
			full = max(full, now)
			ok := full-now <= time.Duration(depth-1)*interval
			if ok {
				full += interval
			}
			used := (full - now + interval - 1) / interval
			if untilNext {
				return ok, depth - int(used), full - (used-1)*interval
			}
			return ok, depth - int(used), full
		}
	}
}

// A dialect writes a reset into a reply.
type dialect func(h http.Header, now, reset time.Duration)

func secondsFromNow(round func(float64) float64) dialect {
	return func(h http.Header, now, reset time.Duration) {
		h.Set("X-Ratelimit-Reset", strconv.Itoa(int(round((reset - now).Seconds()))))
	}
}

func unixTime(round func(float64) float64) dialect {
	return func(h http.Header, _, reset time.Duration) {
		h.Set("X-Ratelimit-Reset", strconv.FormatInt(serverEpoch.Unix()+int64(round(reset.Seconds())), 10))
	}
}

func saying(name, value string) dialect {
	return func(h http.Header, _, _ time.Duration) { h.Set(name, value) }
}

func both(a, b dialect) dialect {
	return func(h http.Header, now, reset time.Duration) {
		a(h, now, reset)
		b(h, now, reset)
	}
}

var (
	secondsUp, secondsDown = secondsFromNow(math.Ceil), secondsFromNow(math.Floor)
	unixUp, unixDown       = unixTime(math.Ceil), unixTime(math.Floor)

	serverEpoch = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
)
