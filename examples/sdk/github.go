package sdk

import (
	"github.com/google/go-github/v93/github"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// NewGitHub returns a go-github client that keeps to GitHub's limits.
func NewGitHub(token string, options ...throttle.Option) (*github.Client, error) {
	transport, err := throttle.New(providers.GitHub(), options...)
	if err != nil {
		return nil, err
	}
	return github.NewClient(
		github.WithTransport(transport),
		github.WithAuthToken(token),
		github.WithDisableRateLimitCheck(), // or it refuses calls that could have waited
	)
}
