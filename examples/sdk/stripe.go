package sdk

import (
	"github.com/stripe/stripe-go/v85"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// NewStripe returns a stripe-go client that keeps to Stripe's limits.
func NewStripe(key string, options ...throttle.Option) (*stripe.Client, error) {
	transport, err := throttle.New(providers.Stripe(), options...)
	if err != nil {
		return nil, err
	}
	backends := stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		HTTPClient:        transport.Client(),
		MaxNetworkRetries: stripe.Int64(0), // the transport retries
	})
	return stripe.NewClient(key, stripe.WithBackends(backends)), nil
}
