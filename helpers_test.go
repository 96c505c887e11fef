package throttle_test

import (
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// roundTripFunc is a base transport made of a function.
type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// reply makes a response; headers are names and values in turn.
func reply(status int, body string, headers ...string) *http.Response {
	resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}
	for i := 0; i < len(headers); i += 2 {
		resp.Header.Add(headers[i], headers[i+1])
	}
	return resp
}

func newTransport(t testing.TB, p providers.Provider, base http.RoundTripper, options ...throttle.Option) *throttle.Transport {
	t.Helper()
	transport, err := throttle.New(p, append(options, throttle.WithBase(base))...)
	require.NoError(t, err)
	return transport
}

func newLimiter(t testing.TB, options ...throttle.LimiterOption) *throttle.Limiter {
	t.Helper()
	l, err := throttle.NewLimiter(options...)
	require.NoError(t, err)
	return l
}

// TestMain silences the stalls that are announced on the default logger.
func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}
