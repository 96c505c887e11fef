package bench

import (
	"net/http"
	"time"

	failsafego "github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/time/rate"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// retrying is go-retryablehttp with its defaults, less its log.
func retrying(base http.RoundTripper) http.RoundTripper {
	client := retryablehttp.NewClient()
	client.HTTPClient.Transport, client.Logger = base, nil
	return client.StandardClient().Transport
}

// pacedBy makes each request wait for x/time/rate.
func pacedBy(l *rate.Limiter, base http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		if err := l.Wait(req.Context()); err != nil {
			return nil, err
		}
		return base.RoundTrip(req)
	})
}

// failsafeOver is failsafe-go's retry policy for HTTP, around its rate limiter if
// there is one. By default it retries twice and at once, and its limiter never waits.
func failsafeOver(base http.RoundTripper, limiter ratelimiter.Builder[*http.Response]) http.RoundTripper {
	policies := []failsafego.Policy[*http.Response]{
		failsafehttp.NewRetryPolicyBuilder().WithBackoff(time.Second, 30*time.Second).WithJitterFactor(0.1).WithMaxAttempts(8).Build(),
	}
	if limiter != nil {
		policies = append(policies, limiter.WithMaxWaitTime(24*time.Hour).Build())
	}
	return failsafehttp.NewRoundTripper(base, policies...)
}
