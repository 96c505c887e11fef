package throttle

import (
	"context"
	"net/http"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

// Attach puts the transport under a retryablehttp.Client, so that code written
// for that client keeps working. Retrying is then the transport's job alone: the
// client's CheckRetry and Backoff are replaced so that attempts do not multiply,
// and the caller gets the last response rather than a "giving up" error.
//
// The client's HTTPClient is replaced by a copy that uses the transport. To keep
// the one it used before, pass that to [WithBase]. That copy's Timeout includes
// waiting. RetryMax and the client's delays have no effect: use [WithMaxAttempts]
// and [WithBackOff]. Call Attach before the client is in use.
func (t *Transport) Attach(client *retryablehttp.Client) {
	var inner http.Client
	if client.HTTPClient != nil {
		inner = *client.HTTPClient
	}
	inner.Transport = t
	client.HTTPClient = &inner
	client.CheckRetry = func(context.Context, *http.Response, error) (bool, error) { return false, nil }
	client.Backoff = func(time.Duration, time.Duration, int, *http.Response) time.Duration { return 0 }
	client.ErrorHandler = retryablehttp.PassthroughErrorHandler
}
