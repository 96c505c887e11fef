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

// How much of the quota is used depends on the machine here. The store's own
// tests check that in virtual time.
func TestFleet(t *testing.T) {
	if testing.Short() {
		t.Skip("runs real processes for about 15 s")
	}
	alone, shared, err := compare(t.Context(), settings{processes: 3, windows: 2})
	require.NoError(t, err)
	var out strings.Builder
	require.NoError(t, report(&out, alone, shared))
	t.Log("\n" + out.String())

	assert.Contains(t, out.String(), "with the store")
	assert.Zero(t, alone.lost)
	assert.Zero(t, shared.lost)
	assert.LessOrEqual(t, shared.refused, 1)
	assert.Positive(t, shared.used)
	assert.GreaterOrEqual(t, slices.Min(shared.done), workers)
}
