package throttle_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

const interopURL = "http://api.invalid/v1/chat/completions"

func interopFake(t *testing.T, faults ...fakeserver.Fault) *fakeserver.Server {
	t.Helper()
	fake, err := fakeserver.New(fakeserver.Generic{}, fakeserver.WithFaults(faults...))
	require.NoError(t, err)
	return fake
}

func attachedClient(transport *throttle.Transport) *retryablehttp.Client {
	client := retryablehttp.NewClient()
	client.Logger = nil
	transport.Attach(client)
	return client
}

func TestAttachDoesNotMultiplyAttempts(t *testing.T) {
	for name, tc := range map[string]struct {
		method           string
		status, attempts int
	}{
		"refused":      {http.MethodPost, http.StatusTooManyRequests, 3},
		"failed read":  {http.MethodGet, http.StatusBadGateway, 3},
		"failed write": {http.MethodPost, http.StatusBadGateway, 1},
		"not found":    {http.MethodGet, http.StatusNotFound, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fake := interopFake(t, fakeserver.Fault{Status: tc.status, Body: "the last word"})
				client := attachedClient(newTransport(t, providers.Generic(), fake, throttle.WithMaxAttempts(3)))
				req, err := retryablehttp.NewRequest(tc.method, interopURL, nil)
				require.NoError(t, err)

				resp, err := client.Do(req)
				require.NoError(t, err)
				defer resp.Body.Close()
				body, err := io.ReadAll(resp.Body)
				require.NoError(t, err)
				assert.Equal(t, tc.status, resp.StatusCode)
				assert.Equal(t, "the last word", string(body))
				assert.Equal(t, tc.attempts, fake.Counts().Arrived)
			})
		})
	}
}

func TestAttachReturnsTheLastConnectionError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := interopFake(t, fakeserver.Fault{Drop: true})
		_, err := attachedClient(newTransport(t, providers.Generic(), fake, throttle.WithMaxAttempts(3))).Get(interopURL)

		require.ErrorIs(t, err, fakeserver.ErrDropped)
		assert.Equal(t, 3, fake.Counts().Arrived)
	})
}

func TestAttachDoesNotRetryOurErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := newTransport(t, providers.Generic(), interopFake(t),
			throttle.WithLimits(quota.SlidingLog(1, time.Hour)), throttle.WithMaxWait(time.Minute))
		client, start := attachedClient(transport), time.Now()
		resp, err := client.Get(interopURL)
		require.NoError(t, err)
		resp.Body.Close()

		for _, get := range []func(string) (*http.Response, error){client.Get, client.StandardClient().Get} {
			_, err = get(interopURL)
			var refusal *throttle.Error
			require.ErrorAs(t, err, &refusal)
			require.ErrorIs(t, err, throttle.ErrWaitTooLong)
			assert.Equal(t, time.Hour, refusal.RetryAt.Sub(start))
		}
		assert.EqualValues(t, 2, transport.Stats().Refused)
		assert.Zero(t, time.Since(start))
	})
}

func TestAttachLetsAWaitBeCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := interopFake(t, fakeserver.Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"5"}}})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		req, err := retryablehttp.NewRequestWithContext(ctx, http.MethodGet, interopURL, nil)
		require.NoError(t, err)

		_, err = attachedClient(newTransport(t, providers.Generic(), fake)).Do(req)
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, 1, fake.Counts().Arrived)
	})
}

// The provider is one that reads the body before it is sent. For a seeker, all of
// the readers that retryablehttp's GetBody returns share one position.
func TestAttachReplaysEveryKindOfBody(t *testing.T) {
	type post func(c *retryablehttp.Client, text string) (*http.Response, error)
	direct := func(body func(string) any) post {
		return func(c *retryablehttp.Client, text string) (*http.Response, error) {
			return c.Post(interopURL, "application/json", body(text))
		}
	}
	standard := func(body func(string) io.Reader) post {
		return func(c *retryablehttp.Client, text string) (*http.Response, error) {
			return c.StandardClient().Post(interopURL, "application/json", body(text))
		}
	}
	stream := func(s string) io.Reader { return io.MultiReader(strings.NewReader(s)) }

	for name, tc := range map[string]struct {
		post post
		size int
	}{
		"bytes":  {direct(func(s string) any { return []byte(s) }), 1 << 20},
		"buffer": {direct(func(s string) any { return bytes.NewBufferString(s) }), 1 << 20},
		"seeker": {direct(func(s string) any { return strings.NewReader(s) }), 1 << 20},
		"stream": {direct(func(s string) any { return stream(s) }), 1 << 20},
		"function": {direct(func(s string) any {
			return retryablehttp.ReaderFunc(func() (io.Reader, error) { return stream(s), nil })
		}), 1 << 20},
		"standard client":         {standard(func(s string) io.Reader { return strings.NewReader(s) }), 1 << 20},
		"standard client, stream": {standard(stream), 100 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fake := interopFake(t, fakeserver.Fault{When: fakeserver.Nth(1, 2), Status: http.StatusTooManyRequests})
				text := `{"model":"m","input":"` + strings.Repeat("x", tc.size) + `"}`

				resp, err := tc.post(attachedClient(newTransport(t, providers.OpenAI(), fake)), text)
				require.NoError(t, err)
				resp.Body.Close()
				assert.Equal(t, http.StatusOK, resp.StatusCode)
				assert.Len(t, fake.Record(), 3)
				for _, arrival := range fake.Record() {
					require.EqualValues(t, len(text), arrival.BodySize, "attempt %d", arrival.Number)
					assert.Equal(t, text[:len(arrival.Body)], arrival.Body)
				}
			})
		})
	}
}

func TestAttachCopiesTheHTTPClient(t *testing.T) {
	transport := newTransport(t, providers.Generic(), interopFake(t))
	shared := &http.Client{Timeout: time.Minute}
	client := &retryablehttp.Client{HTTPClient: shared}
	transport.Attach(client)

	assert.Nil(t, shared.Transport)
	assert.Same(t, transport, client.HTTPClient.Transport)
	assert.Equal(t, time.Minute, client.HTTPClient.Timeout)
}

func TestAttachTakesAZeroClient(t *testing.T) {
	fake := interopFake(t)
	var client retryablehttp.Client
	newTransport(t, providers.Generic(), fake).Attach(&client)

	resp, err := client.Get(interopURL)
	require.NoError(t, err)
	resp.Body.Close()
	assert.Equal(t, 1, fake.Counts().Served)
}

func TestBackoffLibraryGivesTheDelays(t *testing.T) {
	doubling := func() backoff.BackOff {
		return backoff.WithMaxRetries(backoff.NewExponentialBackOff(backoff.WithInitialInterval(time.Second),
			backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0)), 3)
	}
	for name, tc := range map[string]struct {
		fault fakeserver.Fault
		gaps  []float64 // seconds
		slack float64   // for jitter
	}{
		"failure":         {fakeserver.Fault{Status: http.StatusBadGateway}, []float64{1, 2, 4}, 0},
		"lost connection": {fakeserver.Fault{Drop: true}, []float64{1, 2, 4}, 0},
		"bare refusal":    {fakeserver.Fault{Status: http.StatusTooManyRequests}, []float64{1, 2, 4}, 0.5},
		"the server's wait is a floor": {
			fakeserver.Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"8"}}}, []float64{8, 8, 8}, 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fake := interopFake(t, tc.fault)
				client := newTransport(t, providers.Generic(), fake, throttle.WithBackOff(doubling), throttle.WithMaxAttempts(10)).Client()

				for call := range 2 { // each starts afresh
					if resp, err := client.Get(interopURL); tc.fault.Drop {
						require.ErrorIs(t, err, fakeserver.ErrDropped)
					} else {
						require.NoError(t, err)
						resp.Body.Close()
						assert.Equal(t, tc.fault.Status, resp.StatusCode)
					}
					arrivals := fake.Record()[call*4:]
					require.Len(t, arrivals, 4, "backoff.Stop ends the retries")
					for i, want := range tc.gaps {
						gap := arrivals[i+1].At.Sub(arrivals[i].At).Seconds()
						assert.GreaterOrEqual(t, gap, want)
						assert.LessOrEqual(t, gap, want+tc.slack)
					}
					time.Sleep(time.Hour)
				}
			})
		})
	}
}
