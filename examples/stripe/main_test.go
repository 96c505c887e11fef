package main

import (
	"io"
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

		assert.Regexp(t, `bare +\d\d +2\d\d +2\d\d +0\.\ds`, out.String())
		assert.Regexp(t, `throttle +300 +0 +0 +12\.\ds`, out.String())
		assert.Regexp(t, `\d+ waited, up to \d\.\d\ds, for limit "stripe-`, out.String())
		assert.Less(t, strings.Count(out.String(), "\n"), 30, out.String())
	})
}

// In the tests of -real, a fake stands in for the API.

func TestRealBatchGivesEachWriteAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, err := fakeserver.New(fakeserver.Stripe{},
			fakeserver.WithFaults(fakeserver.Fault{When: fakeserver.Nth(3), Drop: true, AfterServing: true}))
		require.NoError(t, err)
		api, _ := demo.InMemory(fake)

		var out strings.Builder
		require.NoError(t, runReal(t.Context(), &out, api, "rk_test_secret"))

		keys := map[string]bool{}
		for _, arrival := range fake.Record() {
			keys[arrival.Header.Get("Idempotency-Key")] = true
		}
		assert.Equal(t, realCalls+1, fake.Counts().Arrived)
		assert.Len(t, keys, realCalls, "the dropped write is repeated under its key")
		assert.NotContains(t, out.String(), "secret")
	})
}

func TestRealBatchRefusesAllButSandboxKeys(t *testing.T) {
	fake, err := fakeserver.New(fakeserver.Stripe{})
	require.NoError(t, err)
	api, _ := demo.InMemory(fake)

	for _, key := range []string{"", "sk_live_secret", "rk_live_secret", "sk_org_secret", "sk_live_sk_test_secret"} {
		err := runReal(t.Context(), io.Discard, api, key)
		require.ErrorContains(t, err, "must be a sandbox key", key)
		assert.NotContains(t, err.Error(), "secret")
	}
	assert.Zero(t, fake.Counts().Arrived)
}
