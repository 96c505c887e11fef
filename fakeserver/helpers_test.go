package fakeserver_test

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/fakeserver"
)

// A bubble's clock starts at 2000-01-01 00:00:00 UTC, which is 946684800 in Unix time.

// harness is a server in a bubble, with shorthands for calling it.
type harness struct {
	*fakeserver.Server
	t *testing.T
}

func play(t *testing.T, p fakeserver.Persona, opts []fakeserver.Option, f func(t *testing.T, h harness)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s, err := fakeserver.New(p, opts...)
		require.NoError(t, err)
		f(t, harness{s, t})
	})
}

func with(opts ...fakeserver.Option) []fakeserver.Option { return opts }

func limits(l ...fakeserver.Limit) []fakeserver.Option { return with(fakeserver.WithLimits(l...)) }

func generic(l ...fakeserver.Limit) fakeserver.Generic { return fakeserver.Generic{Limits: l} }

type answer struct {
	status int
	header http.Header
	body   string
}

// request builds "METHOD /path [body]", with a header given as pairs of name and value.
func request(t *testing.T, line string, header ...string) *http.Request {
	method, rest, _ := strings.Cut(line, " ")
	path, body, _ := strings.Cut(rest, " ")
	req, err := http.NewRequestWithContext(t.Context(), method, "https://api.invalid"+path, strings.NewReader(body))
	require.NoError(t, err)
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return req
}

// do also checks that whatever claims to be JSON is.
func (h harness) do(line string, header ...string) answer {
	h.t.Helper()
	resp, err := h.RoundTrip(request(h.t, line, header...))
	require.NoError(h.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(h.t, err)
	if len(body) > 0 && resp.Header.Get("Content-Type") == "application/json" {
		assert.True(h.t, json.Valid(body), "%s: %s", line, body)
	}
	return answer{resp.StatusCode, resp.Header, string(body)}
}

// served makes n calls in turn, with "#" in the line standing for a different digit each time,
// and returns how many the limits admitted.
func (h harness) served(n int, line string, header ...string) int {
	h.t.Helper()
	before := h.Counts().Served
	for i := range n {
		h.do(strings.ReplaceAll(line, "#", string(rune('0'+i%10))), header...)
	}
	return h.Counts().Served - before
}

// together makes n calls at once.
func (h harness) together(n int, line string, header ...string) map[int][]answer {
	answers := make([]answer, n)
	var wg sync.WaitGroup
	for i := range answers {
		wg.Go(func() { answers[i] = h.do(line, header...) })
	}
	wg.Wait()
	byStatus := map[int][]answer{}
	for _, a := range answers {
		byStatus[a.status] = append(byStatus[a.status], a)
	}
	return byStatus
}

// has checks the status, and headers given as pairs of name and value.
func (a answer) has(t *testing.T, status int, header ...string) answer {
	t.Helper()
	assert.Equal(t, status, a.status, a.body)
	for i := 0; i < len(header); i += 2 {
		assert.Equal(t, header[i+1], a.header.Get(header[i]), header[i])
	}
	return a
}

func (a answer) says(t *testing.T, text string) {
	t.Helper()
	assert.Contains(t, a.body, text)
}
