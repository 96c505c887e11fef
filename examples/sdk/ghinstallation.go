package sdk

import (
	"net/http"
	"strconv"

	"github.com/bradleyfalzon/ghinstallation/v2"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// NewInstallation returns a client for one installation of a GitHub app. Its token
// lasts an hour, so it is added beneath the throttle, after the wait.
func NewInstallation(app, installation int64, privateKey []byte, base http.RoundTripper) (*http.Client, error) {
	tokens, err := ghinstallation.New(base, app, installation, privateKey)
	if err != nil {
		return nil, err
	}
	transport, err := throttle.New(providers.GitHub(),
		throttle.WithBase(tokens),
		throttle.WithScope(func(*http.Request) string { return strconv.FormatInt(installation, 10) }),
	)
	if err != nil {
		return nil, err
	}
	return transport.Client(), nil
}
