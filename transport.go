package throttle

import (
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/throttle/throttle/internal/shard"
	"github.com/throttle/throttle/providers"
)

// Transport is an http.RoundTripper that keeps its requests within an API's
// limits. A request waits until the limits have room, is sent, and is sent again
// if the API refuses it; every reply teaches the transport about the quota.
//
// The caller gets the last reply whole, as if no throttle were there, or an
// [*Error] if the request was never sent because it could not start in time.
//
// A Transport is made by [New] and is safe for concurrent use. Share one among
// all the clients that spend the same quota.
type Transport struct {
	engine
	apis        []*api
	shards      [shard.Count]shard.Map[shard.Key, *scope]
	globalGates []*limitGate

	sent, throttled, retried, refused atomic.Int64
}

// New returns a transport for the provider's API.
func New(provider providers.Provider, options ...Option) (*Transport, error) {
	c, err := newConfig(options)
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
	t := &Transport{globalGates: regate(0, nil, c.global)}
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
	if err := c.route(); err != nil {
		return nil, err
	}
	for {
		if err := c.reserve(); err != nil {
			return c.giveUp(err)
		}
		c.send()
		c.judge()
		c.learn()
		delay, again := c.planRetry()
		if !again {
			return c.result()
		}
		if err := c.sleep(delay); err != nil {
			return c.giveUp(err)
		}
	}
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
