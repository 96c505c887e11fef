package sdk

import (
	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// NewAnthropic returns an anthropic-sdk-go client that keeps to Anthropic's limits.
func NewAnthropic(key string, options ...throttle.Option) (anthropic.Client, error) {
	transport, err := throttle.New(providers.Anthropic(), options...)
	if err != nil {
		return anthropic.Client{}, err
	}
	return anthropic.NewClient(
		option.WithAPIKey(key),
		option.WithHTTPClient(transport.Client()),
		option.WithMaxRetries(0), // the transport retries
	), nil
}
