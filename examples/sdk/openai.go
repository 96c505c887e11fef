package sdk

import (
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// NewOpenAI returns an openai-go client that keeps to OpenAI's limits.
func NewOpenAI(key string, options ...throttle.Option) (openai.Client, error) {
	transport, err := throttle.New(providers.OpenAI(), options...)
	if err != nil {
		return openai.Client{}, err
	}
	return openai.NewClient(
		option.WithAPIKey(key),
		option.WithHTTPClient(transport.Client()),
		option.WithMaxRetries(0), // the transport retries
	), nil
}
