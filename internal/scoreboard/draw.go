package scoreboard

import (
	"context"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"
)

// minCalls makes a job "thousands of calls".
const minCalls = 2000

// dice draws a job's figures. All ranges include both ends.
type dice struct{ *rand.Rand }

func (d dice) between(lo, hi int) int { return lo + d.IntN(hi-lo+1) }

// scaled draws small values as often as large ones, measured by ratio.
func (d dice) scaled(lo, hi int) int {
	return int(math.Round(float64(lo) * math.Pow(float64(hi)/float64(lo), d.Float64())))
}

func (d dice) span(lo, hi time.Duration) time.Duration {
	return time.Duration(d.between(int(lo.Milliseconds()), int(hi.Milliseconds()))) * time.Millisecond
}

func (d dice) seconds(lo, hi int) time.Duration {
	return time.Duration(d.between(lo, hi)) * time.Second
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// fill returns calls for at least the given number of whole windows, and for a part of one more.
// A batch that ended at a window's edge would charge a client a whole window for one unused call.
func (d dice) fill(quota, windows int) int {
	return quota*max(windows, minCalls/quota+1) + quota*d.between(30, 70)/100
}

// newRequest builds a request from a URL under .invalid, so that a client that ignores
// its base transport can reach nobody. The header is given as pairs of name and value.
func newRequest(ctx context.Context, method, url, body string, header ...string) *http.Request {
	var content io.Reader
	if body != "" {
		content = strings.NewReader(body)
	}
	req, err := http.NewRequestWithContext(ctx, method, url, content)
	if err != nil {
		panic(err) // the jobs are fixed, so this is a mistake in one of them
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return req
}
