package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The test binary stands in for the command in the processes that it starts.
func TestMain(m *testing.M) {
	if os.Getenv(jobVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestFleetSharesAConfiguredLimit(t *testing.T) {
	alone, shared := play(t, false)
	assert.Less(t, shared.refused, alone.refused)
}

func TestFleetSharesALearnedQuota(t *testing.T) {
	_, shared := play(t, true)
	assert.LessOrEqual(t, shared.refused, 1)
}

// play runs the example and checks what holds however the quota is known. How much of
// it is used depends on the machine here; the store's own tests check that in virtual time.
func play(t *testing.T, learn bool) (alone, shared totals) {
	t.Helper()
	if testing.Short() {
		t.Skip("runs real processes for about 15 s")
	}
	alone, shared, err := compare(t.Context(), settings{processes: 3, windows: 2, learn: learn})
	require.NoError(t, err)
	var out strings.Builder
	require.NoError(t, report(&out, alone, shared))
	t.Log("\n" + out.String())

	assert.Contains(t, out.String(), "with the store")
	assert.Zero(t, alone.lost)
	assert.Zero(t, shared.lost)
	assert.Positive(t, shared.used)
	assert.GreaterOrEqual(t, slices.Min(shared.done), workers)
	return alone, shared
}
