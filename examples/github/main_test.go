package main

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/examples/internal/demo"
	"github.com/throttle/throttle/fakeserver"
)

func TestOnlyTheBareClientLosesCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, runFake(t.Context(), &out, demo.InMemory))

		assert.Regexp(t, `bare +50 +150 +150 +0\.\ds`, out.String())
		assert.Regexp(t, `throttle +200 +0 +0 +1\d\.\ds`, out.String())
		assert.Regexp(t, `calls are held for \d\.\ds by quota "core"`, out.String())
		assert.Less(t, strings.Count(out.String(), "\n"), 30, out.String())
	})
}

func TestTheSecondRunSpendsOnlyWhatChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, runTwice(t.Context(), &out, demo.InMemory))

		assert.Regexp(t, `(?s)First run.*throttle +200 +0 +0 +1\d\.\ds.*Second run.*throttle +200 +0 +0 +0\.\ds\s+196 of these`, out.String())
	})
}

// In the tests of -real, a fake stands in for the API.

func TestRealBatchOnlyReads(t *testing.T) {
	fake, err := fakeserver.New(fakeserver.GitHub{})
	require.NoError(t, err)
	api, stop := demo.Loopback(fake)
	defer stop()

	var out strings.Builder
	require.NoError(t, runReal(t.Context(), &out, api, "secret"))

	assert.NotContains(t, out.String(), "secret")
	assert.Len(t, fake.Record(), realCalls)
	for _, arrival := range fake.Record() {
		assert.Equal(t, http.MethodGet, arrival.Method)
		assert.Equal(t, "Bearer secret", arrival.Header.Get("Authorization"))
	}
}

func TestRealBatchFails(t *testing.T) {
	fake, err := fakeserver.New(fakeserver.GitHub{}, fakeserver.WithFaults(fakeserver.Fault{Status: http.StatusUnauthorized}))
	require.NoError(t, err)
	api, _ := demo.InMemory(fake)

	require.ErrorContains(t, runReal(t.Context(), io.Discard, api, ""), "GITHUB_TOKEN")
	assert.Zero(t, fake.Counts().Arrived)

	require.EqualError(t, runReal(t.Context(), io.Discard, api, "revoked"), "10 calls were lost: call 1 got status 401")
}
