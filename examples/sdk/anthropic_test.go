package sdk_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/examples/sdk"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/quota"
)

func newAnthropic(t *testing.T, base http.RoundTripper, options ...throttle.Option) *anthropic.MessageService {
	client, err := sdk.NewAnthropic("key", append(options, throttle.WithBase(base))...)
	require.NoError(t, err)
	return &client.Messages
}

// message costs about 1,000 tokens of input.
var message = anthropic.MessageNewParams{
	Model:     "model",
	Messages:  []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(strings.Repeat("word ", 800)))},
	MaxTokens: 200,
}

func TestAnthropicBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := newFake(t, fakeserver.Anthropic{}, fakeserver.WithFaults(fakeserver.AnthropicOverloaded(fakeserver.Every(60))),
			fakeserver.WithLimits(fakeserver.TokenBucket(50_000, time.Minute, 50_000).Named(fakeserver.AnthropicInputTokens)))
		messages, start := newAnthropic(t, fake), time.Now()

		inParallel(t, 200, func(int) error {
			_, err := messages.New(t.Context(), message)
			return err
		})
		servedOnce(t, fake, 200)
		assert.InEpsilon(t, 3, time.Since(start).Minutes(), 0.1, "a full bucket and three minutes of refill")
	})
}

func TestAnthropicStreamIsUntouched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &trickle{base: newFake(t, fakeserver.Anthropic{}, fakeserver.WithFaults(fakeserver.AnthropicOverloaded(fakeserver.Nth(1))))}
		stream := newAnthropic(t, source).NewStreaming(t.Context(), message)
		defer func() { assert.NoError(t, stream.Close()) }()
		synctest.Wait()
		assert.Zero(t, source.read, "nothing is read ahead")

		var answer anthropic.Message
		var progress []int
		for stream.Next() {
			require.NoError(t, answer.Accumulate(stream.Current()))
			progress = append(progress, source.read)
		}
		require.NoError(t, stream.Err())
		assert.Equal(t, "Hello.", answer.Content[0].Text)
		assert.Len(t, progress, 6)
		assert.IsIncreasing(t, progress, "each event is handed on as it comes")
	})
}

func TestAnthropicErrors(t *testing.T) {
	refused := fakeserver.Fault{Status: http.StatusTooManyRequests, Body: `{"type":"error","error":{"type":"rate_limit_error","message":"Slow down."}}`}
	for name, tc := range map[string]struct {
		fault    fakeserver.Fault
		attempts int
	}{
		"spend limit": {fakeserver.AnthropicSpendLimit(nil), 1},
		"overloaded":  {fakeserver.AnthropicOverloaded(nil), 4},
		"refused":     {refused, attempts},
	} {
		run(t, name, func(t *testing.T) {
			fake := newFake(t, fakeserver.Anthropic{}, fakeserver.WithFaults(tc.fault))
			_, err := newAnthropic(t, fake).New(t.Context(), message)
			var failure *anthropic.Error
			require.ErrorAs(t, err, &failure)
			assert.Equal(t, tc.fault.Status, failure.StatusCode)
			assert.JSONEq(t, tc.fault.Body, failure.RawJSON())
			assert.Equal(t, tc.attempts, fake.Counts().Arrived)
		})
	}
}

func TestAnthropicTimeoutIncludesWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		messages := newAnthropic(t, newFake(t, fakeserver.Anthropic{}), throttle.WithLimits(quota.SlidingLog(1, 20*time.Minute).PerCall()))
		_, err := messages.New(t.Context(), message)
		require.NoError(t, err)

		_, err = messages.New(t.Context(), message)
		require.ErrorIs(t, err, throttle.ErrWaitTooLong, "the SDK allows ten minutes")
		_, err = messages.New(t.Context(), message, option.WithRequestTimeout(time.Hour))
		require.NoError(t, err)
	})
}
