package providers_test

import (
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

func TestGitHubReadsItsHeadersAsTheGeneralParserDoes(t *testing.T) {
	// The first of each is the usual one.
	choices := []struct {
		name   string
		values [][]string
	}{
		{"Date", [][]string{{"Thu, 15 Jan 2026 12:00:00 GMT"}, nil, {"yesterday"}}},
		{"X-Ratelimit-Limit", [][]string{{"5000"}, nil, {"0"}, {"-1"}, {"60", "30"}, {"9999999999999999"}}},
		{"X-Ratelimit-Remaining", [][]string{{"4987"}, nil, {"0"}, {"n/a"}, {"7", "0"}, {"599.0"}}},
		{"X-Ratelimit-Reset", [][]string{{"1768481880"}, nil, {"1768478400"}, {"1768478390"}, {"17"}, {"1768481880000"}}},
		{"X-Ratelimit-Used", [][]string{{"13"}, nil}},
		{"X-Ratelimit-Resource", [][]string{{"core"}, nil, {"code_search"}, {"GraphQL"}, {"a\nb"}}},
		{"Retry-After", [][]string{nil, {"60"}}},
		{"Age", [][]string{nil, {"0"}, {"12"}}},
		{"X-From-Cache", [][]string{nil, {"1"}}},
	}
	dice, now := rand.New(rand.NewPCG(1, 2)), time.Date(2026, 1, 15, 12, 5, 0, 0, time.UTC)
	parse := apiOf(providers.GitHub()).Parse
	for range 2000 {
		h := http.Header{}
		for _, c := range choices {
			value := c.values[0]
			if dice.IntN(5) == 0 {
				value = c.values[dice.IntN(len(c.values))]
			}
			if value != nil {
				h[c.name] = value
			}
		}
		var got, want quota.Report
		parse(&got, h, now)
		want.Parse(h, now)
		require.Equal(t, want, got, h)
	}
}
