package redisstore_test

import (
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
)

// answering is an API that replies with a status, and a header's names and values in turn.
type answering func(*http.Request) (status int, header []string)

func (f answering) RoundTrip(r *http.Request) (*http.Response, error) {
	status, header := f(r)
	resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody}
	for i := 0; i < len(header); i += 2 {
		resp.Header.Set(header[i], header[i+1])
	}
	return resp, nil
}

func TestOneWrongReplyStopsAFleetForAboutAnHour(t *testing.T) {
	t.Parallel()
	for status, header := range map[int][]string{
		200: {"X-RateLimit-Limit", "100", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "2592000"},
		429: {"Retry-After", "86400"},
		503: {"Retry-After", "86400"},
	} {
		for _, survivors := range []int{0, 1} { // from which process on they go on calling
			t.Run(strconv.Itoa(status), func(t *testing.T) {
				virtually(t, func(e *env) {
					var arrived atomic.Int64
					api := answering(func(*http.Request) (int, []string) {
						if arrived.Add(1) == 1 {
							return status, header
						}
						return http.StatusOK, nil
					})
					clients := []*http.Client{e.process().httpClient(api), e.process().httpClient(api), e.process().httpClient(api)}
					_, err := get(e.Context(), clients[0])
					require.NoError(e, err)
					for range 2 {
						time.Sleep(29 * time.Minute)
						for _, client := range clients[survivors:] {
							_, err := get(e.Context(), client)
							require.ErrorIs(e, err, throttle.ErrWaitTooLong)
						}
					}
					time.Sleep(3 * time.Minute)
					for _, client := range clients[survivors:] {
						e.succeeds(client)
					}
				})
			})
		}
	}
}

func TestOneRoutesPauseHoldsNoOtherInAFleet(t *testing.T) {
	t.Parallel()
	virtually(t, func(e *env) {
		var exports atomic.Int64
		api := answering(func(r *http.Request) (int, []string) {
			if r.URL.Path != "/export" {
				return http.StatusOK, nil
			}
			exports.Add(1)
			return http.StatusTooManyRequests, []string{"Retry-After", "86400"}
		})
		clients := []*http.Client{e.process().httpClient(api), e.process().httpClient(api)}
		for _, client := range clients {
			e.succeeds(client)
		}
		start := time.Now()
		for _, client := range clients {
			if resp, err := client.Get("https://api.example/export"); err == nil {
				resp.Body.Close()
			}
		}
		e.job(50, 2, append(clients, e.process().httpClient(api))...)
		assert.Less(e, time.Since(start), 5*time.Second)
		assert.EqualValues(e, 1, exports.Load())
	})
}
