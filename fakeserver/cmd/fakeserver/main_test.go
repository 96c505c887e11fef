package main

import (
	"bufio"
	"context"
	"flag"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/fakeserver"
)

func TestServesUntilInterrupted(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	r, w := io.Pipe()
	go func() {
		args := "-addr 127.0.0.1:0 -persona github -limit anonymous=anchored:3/h -spent anonymous=1 -fail-every 2"
		w.CloseWithError(run(ctx, strings.Fields(args), w))
	}()
	out := bufio.NewReader(r)
	line, err := out.ReadString('\n')
	require.NoError(t, err)
	url := strings.TrimSpace(strings.TrimPrefix(line, "listening on "))

	for _, want := range []int{200, 503, 200, 503, 403} {
		resp, err := http.Get(url + "/user")
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, want, resp.StatusCode)
	}
	interrupt()
	rest, err := io.ReadAll(out)
	require.NoError(t, err)
	assert.Equal(t, "5 arrived: 2 served, 1 refused, 2 faulted\n", string(rest))
}

func TestDefaults(t *testing.T) {
	s, err := parseFlags(nil, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, "127.0.0.1:8080", s.addr)
	assert.Equal(t, fakeserver.Generic{Limits: []fakeserver.Limit{fakeserver.FixedWindow(60, time.Minute)}}, s.persona)
}

func TestHelp(t *testing.T) {
	var out strings.Builder
	require.ErrorIs(t, run(t.Context(), []string{"-help"}, &out), flag.ErrHelp)
	assert.Contains(t, out.String(), "-persona")
}

func TestParseLimit(t *testing.T) {
	for text, want := range map[string]fakeserver.Limit{
		"bucket:5/s":          fakeserver.TokenBucket(5, time.Second, 5),
		"bucket:2/s:40":       fakeserver.TokenBucket(2, time.Second, 40),
		"window:5/10s":        fakeserver.FixedWindow(5, 10*time.Second),
		"core=anchored:9/h":   fakeserver.AnchoredWindow(9, time.Hour).Named("core"),
		"log:5/m":             fakeserver.SlidingLog(5, time.Minute),
		"counter:5/1m30s":     fakeserver.SlidingCounter(5, 90*time.Second),
		"slots=concurrency:3": fakeserver.Concurrency(3).Named("slots"),
	} {
		got, err := parseLimit(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

func TestBadFlagsNameTheCause(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel() // so that flags accepted by mistake do not serve for ever
	for args, want := range map[string]string{
		"-persona gitea":                 "unknown persona",
		"-dialect klingon":               "unknown dialect",
		"-persona slack -dialect silent": "only for the generic",
		"-limit 5/s":                     "want bucket:",
		"-limit log:5":                   "not a rate",
		"-limit log:0/s":                 "at least 1",
		"-persona github -limit log:5/s": "no limit is named",
		"-rival often":                   "not a rate",
		"-spent -1":                      "negative",
		"-fail-every -1":                 "negative",
		"github":                         "unexpected argument",
		"-addr 127.0.0.1:99999":          "invalid port",
	} {
		err := run(ctx, strings.Fields("-addr 127.0.0.1:0 "+args), io.Discard)
		require.ErrorContains(t, err, want, args)
	}
}
