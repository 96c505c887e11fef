package throttle

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/internal/shard"
	"github.com/throttle/throttle/internal/spool"
	"github.com/throttle/throttle/providers"
)

// Transport is an http.RoundTripper that keeps its requests within an API's
// limits. A request waits until the limits have room, is sent, and is sent again
// if the API refuses it; every reply teaches the transport about the quota.
//
// The caller gets the last reply whole, as if no throttle were there, or an
// [*Error] if the request was never sent because it could not start in time. Should
// large replies to retried calls exceed 32 MiB in all, further ones are not kept
// through a wait, and a retry that is then refused ends in an [*Error] too.
//
// A Transport is made by [New] and is safe for concurrent use. Share one among
// all the clients that spend the same quota.
type Transport struct {
	engine
	apis        []*api
	scopes      [shard.Count]shard.Map[shard.Key, *scope]
	keptReplies spool.Budget

	changing sync.Mutex // keeps two calls of SetLimits from interleaving
	paused   atomic.Bool
	calls    openCalls

	sent, throttled, retried, refused atomic.Int64
	revalidated, merged               atomic.Int64
}

// New returns a transport for the provider's API.
func New(provider providers.Provider, options ...Option) (*Transport, error) {
	c, err := newConfig(options, limit.Use{Replies: true})
	if err != nil {
		return nil, err
	}
	if isNil(provider) {
		return nil, errors.New("throttle: the provider is nil")
	}
	if c.base == nil {
		c.base = http.DefaultTransport
	}
	c.label = func(name string) string { return name }
	t := &Transport{keptReplies: spool.Budget{Total: maxKeptReplies, Exempt: smallReply}}
	if t.apis, err = newAPIs(provider.APIs(), &c); err != nil {
		return nil, err
	}
	t.start(c)
	return t, nil
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	c := t.newCall(req)
	defer c.close()
	if err := c.classify(); err != nil {
		return nil, err
	}
	if c.cached != nil {
		return c.roundTripMerged()
	}
	for {
		if err := c.reserve(); err != nil {
			return c.giveUp(err)
		}
		delay, again := c.try()
		if !again {
			return c.result()
		}
		if err := c.delay(delay, meter.Hold{Reason: meter.ReasonBackoff}); err != nil {
			return c.giveUp(err)
		}
	}
}

// try makes an attempt that has its room, and says whether and when to make another.
func (c *call) try() (delay time.Duration, again bool) {
	c.send()
	c.judge()
	c.learn()
	if c.cached != nil && c.cached.MustRepeat(c.resp) {
		c.dropReply() // the caller did not ask for a 304
		return 0, true
	}
	return c.planRetry()
}

// Client returns a new http.Client that uses the transport. It has no Timeout,
// because that would count the waiting too.
func (t *Transport) Client() *http.Client { return &http.Client{Transport: t} }

// CloseIdleConnections passes the call on to the base transport, if it has that method.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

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
