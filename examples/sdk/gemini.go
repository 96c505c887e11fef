package sdk

import (
	"context"

	"google.golang.org/genai"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// NewGemini returns a client of Google's genai SDK whose calls wait for quota.
func NewGemini(ctx context.Context, key string, options ...throttle.Option) (*genai.Client, error) {
	transport, err := throttle.New(providers.Auto(), options...)
	if err != nil {
		return nil, err
	}
	return genai.NewClient(ctx, &genai.ClientConfig{
		APIKey:     key,
		Backend:    genai.BackendGeminiAPI,
		HTTPClient: transport.Client(),
	})
}
