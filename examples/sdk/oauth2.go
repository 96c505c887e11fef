package sdk

import (
	"net/http"

	"golang.org/x/oauth2"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// NewOAuth2 returns a client for one owner of quota whose token expires. The token
// is added beneath the throttle, after the wait, so it is valid when the call
// leaves. A nil base is http.DefaultTransport.
func NewOAuth2(owner string, tokens oauth2.TokenSource, base http.RoundTripper) (*http.Client, error) {
	transport, err := throttle.New(providers.GitHub(),
		throttle.WithBase(&oauth2.Transport{Source: oauth2.ReuseTokenSource(nil, tokens), Base: base}),
		throttle.WithScope(func(*http.Request) string { return owner }),
	)
	if err != nil {
		return nil, err
	}
	return transport.Client(), nil
}
