package main

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
)

func TestEachJobWaitsForAnotherReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transports, wait, err := startJobs(slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		time.Sleep(90 * time.Second)
		for i, source := range []throttle.Source{throttle.SourceReported, throttle.SourcePreset, throttle.SourceInferred} {
			lane := transports[i].Snapshot().Lanes[0]
			assert.Contains(t, lane.Scope, jobs()[i].name)
			assert.Positive(t, lane.Queued)
			assert.Equal(t, source, lane.Limits[0].Source)
		}
		require.NoError(t, shutDown(transports))
		require.NoError(t, wait())
	})
}
