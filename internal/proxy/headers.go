package proxy

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/internal/proxyconfig"
)

// ownPrefix starts the names of the headers that are between a caller and the proxy.
const ownPrefix = "Throttle-"

var priorities = map[string]throttle.Priority{
	"low": throttle.PriorityLow, "normal": throttle.PriorityNormal, "high": throttle.PriorityHigh,
}

// timeoutHeaders are where the SDKs of OpenAI, Anthropic and others state their timeout, in seconds.
var timeoutHeaders = []string{"X-Stainless-Read-Timeout", "X-Stainless-Timeout"}

// withSettings gives the context what the caller's headers ask for.
func withSettings(ctx context.Context, h http.Header, maxWait *proxyconfig.Duration) (context.Context, *refusal) {
	if text := h.Get("Throttle-Priority"); text != "" {
		priority, ok := priorities[strings.ToLower(text)]
		if !ok {
			return nil, badHeader("Throttle-Priority must be low, normal or high")
		}
		ctx = throttle.ContextWithPriority(ctx, priority)
	}
	if text := h.Get("Throttle-Cost"); text != "" {
		cost, err := strconv.Atoi(text)
		if err != nil || cost < 0 {
			return nil, badHeader("Throttle-Cost must be a whole number, 0 or more")
		}
		ctx = throttle.ContextWithCost(ctx, cost)
	}

	wait, bounded := time.Duration(0), maxWait != nil
	if bounded {
		wait = time.Duration(*maxWait)
	}
	if text := h.Get("Throttle-Max-Wait"); text != "" {
		if wait, bounded = parseDuration(text); !bounded {
			return nil, badHeader("Throttle-Max-Wait must be a duration such as 30s")
		}
	}
	if patience, ok := sdkPatience(h); ok && (!bounded || patience < wait) {
		wait, bounded = patience, true
	}
	if bounded {
		ctx = throttle.ContextWithMaxWait(ctx, wait)
	}
	return ctx, nil
}

// sdkPatience returns how long an SDK's stated timeout lets its call wait. That ends a
// little early, so that the SDK gets our answer instead of timing out. It bounds only
// the waiting, because such a timeout does not cut a stream short.
func sdkPatience(h http.Header) (time.Duration, bool) {
	for _, name := range timeoutHeaders {
		// SDKs also send "NOT_GIVEN", and round a timeout below a second to 0.
		if timeout, ok := parseDuration(h.Get(name)); ok && timeout > 0 {
			return timeout - min(timeout/10, time.Second), true
		}
	}
	return 0, false
}

// parseDuration reads a duration of zero or more. A bare number is seconds.
func parseDuration(text string) (time.Duration, bool) {
	if text == "" {
		return 0, false
	}
	if strings.Trim(text, "0123456789.") == "" {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	return d, err == nil && d >= 0
}

func badHeader(message string) *refusal {
	return refusef(http.StatusBadRequest, "bad_header", "%s", message)
}

// cleanHeaders makes a caller's headers fit for the upstream.
func cleanHeaders(h http.Header) {
	for name := range h {
		if strings.HasPrefix(name, ownPrefix) || strings.HasPrefix(name, "X-Forwarded-") { // ReverseProxy drops only three of those
			delete(h, name)
		}
	}
	delete(h, "Expect") // the proxy has already asked for the body
	if accepted, ok := h["Accept-Encoding"]; ok {
		h.Set("Accept-Encoding", readableEncodings(accepted))
	}
}

// readable lists the encodings in which a provider can read a refusal's body.
var readable = []string{"gzip", "deflate", "identity"}

func readableEncodings(accepted []string) string {
	var kept []string
	for entry := range strings.SplitSeq(strings.Join(accepted, ","), ",") {
		coding, _, _ := strings.Cut(entry, ";")
		if slices.Contains(readable, strings.ToLower(strings.TrimSpace(coding))) {
			kept = append(kept, strings.TrimSpace(entry))
		}
	}
	if kept == nil {
		return "identity"
	}
	return strings.Join(kept, ", ")
}
