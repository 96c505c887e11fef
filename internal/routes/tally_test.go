package routes

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestARefusedRetryIsNeitherEvidenceNorASuccess(t *testing.T) {
	run := tally{route: 1, refusals: 2, own: 3, others: 4}
	after := run
	assert.False(t, after.note(1, true, false))
	assert.Equal(t, run, after)
}
