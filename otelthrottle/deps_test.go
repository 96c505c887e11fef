package otelthrottle_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyImportersLinkRedisOrOpenTelemetry(t *testing.T) {
	const module = "github.com/throttle/throttle"
	linked := func(packages ...string) string {
		out, err := exec.CommandContext(t.Context(), "go", append([]string{"list", "-deps"}, packages...)...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}

	core := linked(module, module+"/providers")
	assert.NotContains(t, core, "redis")
	assert.NotContains(t, core, "opentelemetry")

	assert.Contains(t, linked(module+"/quota/redisstore"), "github.com/redis/go-redis")
	ours := linked(module + "/otelthrottle")
	assert.Contains(t, ours, "go.opentelemetry.io/otel/metric")
	assert.NotContains(t, ours, "go.opentelemetry.io/otel/sdk", "the SDK is the program's choice")
}
