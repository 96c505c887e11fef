package throttle_test

import (
	"encoding/json"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

func TestGenericHonoursEveryVector(t *testing.T) {
	data, err := os.ReadFile("quota/testdata/header-vectors.json")
	require.NoError(t, err)
	var file struct {
		Now     time.Time
		Vectors []struct {
			Name    string
			Status  int
			Headers [][2]string
			Hold    *float64 `json:"hold_s"`
		}
	}
	require.NoError(t, json.Unmarshal(data, &file))
	require.NotEmpty(t, file.Vectors)

	for _, v := range file.Vectors {
		if v.Hold == nil {
			continue
		}
		var headers []string
		for _, h := range v.Headers {
			headers = append(headers, h[:]...)
		}
		hold := time.Duration(*v.Hold * float64(time.Second))
		// The next request is a retry, or with one attempt another call.
		for _, attempts := range []int{1, 2} {
			runInBubble(t, v.Name+" "+strconv.Itoa(attempts), func(t *testing.T) {
				time.Sleep(time.Until(file.Now))
				s := newStub(t, providers.Generic(), stubScript(stubAlways(v.Status, "", headers...)), throttle.WithMaxAttempts(attempts),
					throttle.WithMaxWait(hold+time.Hour), throttle.WithLogger(slog.New(slog.DiscardHandler)))
				s.get(t.Context(), "/")
				require.NoError(t, s.get(t.Context(), "/").err)
				most := hold + min(hold/10, 5*time.Second) + time.Second
				if hold == 0 && v.Status < http.StatusBadRequest {
					most = 0
				}
				assertSpan(t, s.times()[1], hold-time.Millisecond, most)
			})
		}
	}
}

func TestJunkHeadersNeverHoldACallTooLong(t *testing.T) {
	names := strings.Fields(`Retry-After Retry-After-Ms Date Age RateLimit RateLimit-Policy RateLimit-Limit RateLimit-Remaining
		RateLimit-Reset X-RateLimit-Limit X-RateLimit-Remaining X-RateLimit-Reset X-RateLimit-Reset-After X-RateLimit-Used
		X-RateLimit-Resource X-RateLimit-Bucket X-RateLimit-Global X-RateLimit-Limit-Tokens X-RateLimit-Remaining-Tokens
		X-RateLimit-Reset-Tokens X-RateLimit-Limit-Requests X-RateLimit-Remaining-Requests X-RateLimit-Reset-Requests
		Anthropic-RateLimit-Tokens-Remaining Anthropic-RateLimit-Tokens-Reset X-Shopify-Shop-Api-Call-Limit`)
	values := []string{
		"", "0", "0", "0", "1", "1", "5", "-1", "1e-9", "0.000000001", "1e308", "NaN", "Inf", "soon", "\x00\xff", "1ns", "2562047h", "9/0", "50/40",
		"999999999", "946684805", "9223372036", "9223372036854775807", "-9223372036854775808", strings.Repeat("9", 400),
		"Fri, 31 Dec 9999 23:59:59 GMT", "Mon, 01 Jan 0001 00:00:00 GMT", "9999-12-31T23:59:59Z",
		`"a";r=0;t=999999999999999`, `"a";r=999999999999999;t=0`, `"a";q=0;w=0`, `"a";q=1;qu="concurrent-requests"`, "limit=1, remaining=9, reset=0",
	}
	all := []providers.Provider{
		providers.Generic(), providers.GitHub(), providers.Stripe(), providers.OpenAI(), providers.Anthropic(), providers.Discord(), providers.Slack(),
	}
	const maxWait = 30 * time.Second
	for seed := range 280 {
		runInBubble(t, strconv.Itoa(seed), func(t *testing.T) {
			s := newStub(t, all[seed%len(all)], func(n int, _ *http.Request) (*http.Response, error) {
				random := rand.New(rand.NewPCG(uint64(seed), uint64(n)))
				resp := reply([]int{200, 200, 200, 403, 429, 503, 0, 999}[random.IntN(8)], "")
				for range random.IntN(16) {
					resp.Header.Add(names[random.IntN(len(names))], values[random.IntN(len(values))])
				}
				return resp, nil
			}, throttle.WithMaxWait(maxWait), throttle.WithLogger(slog.New(slog.DiscardHandler)))
			for range 5 {
				before := s.elapsed()
				for _, result := range []<-chan stubResult{s.begin(t.Context(), "/a"), s.begin(t.Context(), "/a"), s.begin(t.Context(), "/b")} {
					got := <-result
					if assert.LessOrEqual(t, got.at-before, maxWait); got.err != nil {
						assert.False(t, requireThrottleError(t, got.err, throttle.ErrWaitTooLong).RetryAt.Before(s.start))
					}
				}
			}
			assert.LessOrEqual(t, len(s.seen()), 15*8)
		})
	}
}

func TestHugeWaitIsNotSatOut(t *testing.T) {
	for _, headers := range [][]string{
		{"Retry-After", "4000"},
		{"Retry-After", "999999999"},
		{"Retry-After", "Fri, 31 Dec 2100 23:59:59 GMT"},
		{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "4102444800"},
	} {
		runInBubble(t, strings.Join(headers, " "), func(t *testing.T) {
			time.Sleep(time.Until(time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)))
			s := newStub(t, providers.Generic(), stubAlways(429, "", headers...))
			assert.Equal(t, 429, s.get(t.Context(), "/").status)
			require.ErrorIs(t, s.get(t.Context(), "/").err, throttle.ErrWaitTooLong)
			assert.Zero(t, s.elapsed())
		})
	}
}
