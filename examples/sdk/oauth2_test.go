package sdk_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/examples/sdk"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

// halfHourTokens issues tokens whose text is the time at which they expire.
type halfHourTokens struct{}

func (halfHourTokens) Token() (*oauth2.Token, error) {
	expiry := time.Now().Add(30 * time.Minute)
	return &oauth2.Token{AccessToken: expiry.Format(time.RFC3339), Expiry: expiry}, nil
}

// strictGitHub admits 50 calls an hour over all tokens, and turns away one that has expired.
func strictGitHub(t *testing.T) *fakeserver.Server {
	expired := func(a fakeserver.Arrival) bool {
		expiry, err := time.Parse(time.RFC3339, strings.TrimPrefix(a.Header.Get("Authorization"), "Bearer "))
		return err != nil || a.At.After(expiry)
	}
	return newFake(t, fakeserver.GitHub{},
		fakeserver.WithLimits(fakeserver.AnchoredWindow(50, time.Hour).Named(fakeserver.GitHubCore)),
		fakeserver.WithOwner(func(*http.Request) string { return "installation" }),
		fakeserver.WithFaults(fakeserver.Fault{When: expired, Status: http.StatusUnauthorized}))
}

func TestTokenExpiresDuringAWait(t *testing.T) {
	const url = "https://github.example/user"

	run(t, "added beneath the throttle, it is fresh", func(t *testing.T) {
		fake, start := strictGitHub(t), time.Now()
		client, err := sdk.NewOAuth2("installation", halfHourTokens{}, fake)
		require.NoError(t, err)

		inParallel(t, 120, func(int) error { return send(client, http.MethodGet, url) })
		assert.Equal(t, fakeserver.Counts{Arrived: 120, Served: 120}, fake.Counts())
		assert.InDelta(t, 2, time.Since(start).Hours(), 0.01)
	})
	run(t, "added above, it is stale", func(t *testing.T) {
		transport, err := throttle.New(providers.GitHub(), throttle.WithBase(strictGitHub(t)))
		require.NoError(t, err)
		client := &http.Client{Transport: &oauth2.Transport{Source: oauth2.ReuseTokenSource(nil, halfHourTokens{}), Base: transport}}

		inParallel(t, 50, func(int) error { return send(client, http.MethodGet, url) })
		require.ErrorContains(t, send(client, http.MethodGet, url), "401")
	})
}
