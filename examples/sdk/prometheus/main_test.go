package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestScrape(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	done := make(chan error, 1)
	go func() { done <- serve(ctx, listener) }()

	// The quota is soon spent, and then every worker waits.
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		resp, err := http.Get("http://" + listener.Addr().String() + "/metrics")
		require.NoError(t, err)
		defer resp.Body.Close()
		page, err := io.ReadAll(resp.Body)
		require.NoError(t, err)

		for _, line := range []string{
			`# TYPE throttle_wait_duration_seconds histogram`,
			`throttle_wait_duration_seconds_bucket\{.*throttle_provider_name="github".*le="3600"\} [1-9]\d*`,
			`throttle_outcomes_total\{.*throttle_outcome="replied".*\} [1-9]\d+`,
			`# TYPE throttle_queue_size gauge`,
			`throttle_queue_size\{.*\} 10`,
			`throttle_quota_remaining\{.*throttle_limit_name="core".*\} 0`,
		} {
			assert.Regexp(t, `(?m)^`+line+`$`, string(page))
		}
		assert.NotContains(t, string(page), "github.example", "no scope is a label")
	}, time.Minute, 50*time.Millisecond)

	stop()
	require.NoError(t, <-done)
}

func TestServeEndsWhenItsListenerFails(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	require.ErrorIs(t, serve(t.Context(), listener), net.ErrClosed)
}
