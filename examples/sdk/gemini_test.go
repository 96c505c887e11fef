package sdk_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genai"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/examples/sdk"
	"github.com/throttle/throttle/fakeserver"
)

func TestGemini(t *testing.T) {
	open := func(t *testing.T, limit fakeserver.Limit, quotaID string) (*fakeserver.Server, func(model string) error) {
		fake := newFake(t, fakeserver.Generic{
			Dialect: fakeserver.Silent,
			Limits:  []fakeserver.Limit{limit},
			Refusal: fakeserver.Refusal{Body: `{"error":{"code":429,"status":"RESOURCE_EXHAUSTED","message":"Check your plan and billing details.",
				"details":[{"violations":[{"quotaId":"` + quotaID + `"}]},{"retryDelay":"{wait}s"}]}}`},
		},
			fakeserver.WithOwner(func(r *http.Request) string { return r.URL.Path }), // each model has a quota
			fakeserver.WithHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				fmt.Fprint(w, `{"candidates":[{"content":{"parts":[{"text":"Hello"}]}}]}`)
			})))
		client, err := sdk.NewGemini(t.Context(), "key", throttle.WithBase(fake))
		require.NoError(t, err)
		return fake, func(model string) error {
			reply, err := client.Models.GenerateContent(t.Context(), model, genai.Text("Hi"), nil)
			if err == nil {
				assert.Equal(t, "Hello", reply.Text())
			}
			return err
		}
	}

	run(t, "batch", func(t *testing.T) {
		fake, ask := open(t, fakeserver.SlidingLog(15, time.Minute), "RequestsPerMinute")
		start := time.Now()
		inParallel(t, 150, func(int) error { return ask("flash") })
		assert.Equal(t, 150, fake.Counts().Served)
		assert.Less(t, time.Since(start), 13*time.Minute, "the quota takes 9")
	})
	run(t, "a spent day", func(t *testing.T) {
		fake, ask := open(t, fakeserver.SlidingLog(1, time.Minute), "RequestsPerDay")
		start := time.Now()
		require.NoError(t, ask("pro"))
		var refusal genai.APIError
		require.ErrorAs(t, ask("pro"), &refusal)
		assert.Equal(t, http.StatusTooManyRequests, refusal.Code)
		require.NoError(t, ask("flash"))
		assert.Equal(t, 3, fake.Counts().Arrived)
		assert.Less(t, time.Since(start), time.Second)
	})
}
