package sdk

import (
	"net/http"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// NewGeneric returns a client for any API, and for any SDK that takes an http.Client.
func NewGeneric(options ...throttle.Option) (*http.Client, error) {
	transport, err := throttle.New(providers.Generic(), options...)
	if err != nil {
		return nil, err
	}
	return transport.Client(), nil
}
