package sdk_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/examples/sdk"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/quota"
)

func newOpenAI(t *testing.T, base http.RoundTripper, options ...throttle.Option) *openai.ChatCompletionService {
	client, err := sdk.NewOpenAI("key", append(options, throttle.WithBase(base))...)
	require.NoError(t, err)
	return &client.Chat.Completions
}

// chat costs about 1,000 tokens.
var chat = openai.ChatCompletionNewParams{
	Model:               "model",
	Messages:            []openai.ChatCompletionMessageParamUnion{openai.UserMessage(strings.Repeat("word ", 400))},
	MaxCompletionTokens: openai.Int(500),
}

func TestOpenAIBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := newFake(t, fakeserver.OpenAI{}, fakeserver.WithFaults(fakeserver.OpenAIOverloaded(fakeserver.Every(60))),
			fakeserver.WithLimits(fakeserver.TokenBucket(50_000, time.Minute, 50_000).Named(fakeserver.OpenAITokens)))
		completions, start := newOpenAI(t, fake), time.Now()

		inParallel(t, 200, func(int) error {
			_, err := completions.New(t.Context(), chat)
			return err
		})
		servedOnce(t, fake, 200)
		assert.InEpsilon(t, 3, time.Since(start).Minutes(), 0.1, "a full bucket and three minutes of refill")
	})
}

func TestOpenAIStreamIsUntouched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &trickle{base: newFake(t, fakeserver.OpenAI{},
			fakeserver.WithFaults(fakeserver.Fault{When: fakeserver.Nth(1), Status: http.StatusTooManyRequests}))}
		stream := newOpenAI(t, source).NewStreaming(t.Context(), chat)
		defer func() { assert.NoError(t, stream.Close()) }()
		synctest.Wait()
		assert.Zero(t, source.read, "nothing is read ahead")

		var answer openai.ChatCompletionAccumulator
		var progress []int
		for stream.Next() {
			answer.AddChunk(stream.Current())
			progress = append(progress, source.read)
		}
		require.NoError(t, stream.Err())
		assert.Equal(t, "Hello.", answer.Choices[0].Message.Content)
		assert.Len(t, progress, 2)
		assert.IsIncreasing(t, progress, "each event is handed on as it comes")
	})
}

func TestOpenAIErrors(t *testing.T) {
	failure := func(status int, code string) fakeserver.Fault {
		return fakeserver.Fault{Status: status, Body: `{"error":{"message":"No.","code":"` + code + `"}}`}
	}
	for code, tc := range map[string]struct {
		fault    fakeserver.Fault
		attempts int
	}{
		"insufficient_quota":  {fakeserver.OpenAIOutOfCredit(nil), 1},
		"rate_limit_exceeded": {failure(http.StatusTooManyRequests, "rate_limit_exceeded"), attempts},
		"server_error":        {failure(http.StatusInternalServerError, "server_error"), 1},
	} {
		run(t, code, func(t *testing.T) {
			fake := newFake(t, fakeserver.OpenAI{}, fakeserver.WithFaults(tc.fault))
			_, err := newOpenAI(t, fake).New(t.Context(), chat)
			var failure *openai.Error
			require.ErrorAs(t, err, &failure)
			assert.Equal(t, code, failure.Code)
			assert.Equal(t, tc.attempts, fake.Counts().Arrived)
		})
	}
	run(t, "ours", func(t *testing.T) {
		_, err := newOpenAI(t, newFake(t, fakeserver.OpenAI{}), throttle.WithLimits(quota.SlidingLog(100, time.Minute))).New(t.Context(), chat)
		require.ErrorIs(t, err, throttle.ErrCostTooHigh)
	})
}
