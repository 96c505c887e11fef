package sdk_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/examples/sdk"
	"github.com/throttle/throttle/fakeserver"
)

func newGitHub(t *testing.T, fake *fakeserver.Server, options ...throttle.Option) *github.Client {
	client, err := sdk.NewGitHub("token", append(options, throttle.WithBase(fake))...)
	require.NoError(t, err)
	return client
}

func TestGitHubBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := newFake(t, fakeserver.GitHub{},
			fakeserver.WithLimits(fakeserver.AnchoredWindow(200, time.Hour).Named(fakeserver.GitHubCore)))
		client, start := newGitHub(t, fake), time.Now()

		inParallel(t, 600, func(i int) (err error) {
			switch i % 7 {
			case 0:
				_, _, err = client.Search.Issues(t.Context(), "is:open", nil)
			case 1, 2, 3:
				_, _, err = client.Issues.Create(t.Context(), "octo", "repo", github.CreateIssueRequest{Title: "title"})
			default:
				_, _, err = client.Issues.Get(t.Context(), "octo", "repo", i)
			}
			return err
		})
		servedOnce(t, fake, 600)
		assert.Less(t, time.Since(start), 2*time.Hour+10*time.Minute, "three windows hold the batch")
	})
}

func TestGitHubErrors(t *testing.T) {
	get := func(t *testing.T, client *github.Client) error {
		_, _, err := client.Issues.Get(t.Context(), "octo", "repo", 1)
		return err
	}
	run(t, "no permission", func(t *testing.T) {
		fake := newFake(t, fakeserver.GitHub{}, fakeserver.WithFaults(fakeserver.GitHubForbidden(nil)))
		var failure *github.ErrorResponse
		require.ErrorAs(t, get(t, newGitHub(t, fake)), &failure)
		assert.Equal(t, "Resource not accessible by integration", failure.Message)
		assert.Equal(t, 1, fake.Counts().Arrived)
	})
	run(t, "primary limit", func(t *testing.T) {
		fake := newFake(t, fakeserver.GitHub{}, fakeserver.WithSpent(fakeserver.GitHubCore, 5000))
		client := newGitHub(t, fake, throttle.WithMaxWait(time.Minute))
		var failure *github.RateLimitError
		require.ErrorAs(t, get(t, client), &failure)
		assert.Equal(t, 5000, failure.Rate.Limit)

		require.ErrorIs(t, get(t, client), throttle.ErrWaitTooLong, "the next call is not sent")
		assert.Equal(t, 1, fake.Counts().Arrived)
	})
	run(t, "secondary limit", func(t *testing.T) {
		fake := newFake(t, fakeserver.GitHub{}, fakeserver.WithFaults(fakeserver.Fault{
			Status: http.StatusForbidden, Header: http.Header{"Retry-After": {"5"}},
			Body: `{"message":"You have exceeded a secondary rate limit.","documentation_url":"https://docs.github.com/rest#secondary-rate-limits"}`,
		}))
		var failure *github.AbuseRateLimitError
		require.ErrorAs(t, get(t, newGitHub(t, fake)), &failure)
		assert.Equal(t, attempts, fake.Counts().Arrived)
	})
}
