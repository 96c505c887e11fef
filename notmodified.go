package throttle

import (
	"net/http"
	"slices"

	"github.com/throttle/throttle/internal/learn"
	"github.com/throttle/throttle/internal/limit"
	"github.com/throttle/throttle/internal/sched"
	"github.com/throttle/throttle/quota"
)

// This file is for APIs that do not charge a 304, whether the request was made
// conditional by WithCache or by its caller.

// mayBeFree reports whether the request could get such a 304. Only spacing needs to
// know that in advance, so without it the cache is not asked.
func (c *call) mayBeFree() bool {
	switch {
	case !c.api.FreeNotModified || !c.api.learning.Spread:
		return false
	case c.cached != nil:
		return c.cached.Stored()
	default:
		return c.req.Header.Get("If-None-Match") != "" || c.req.Header.Get("If-Modified-Since") != ""
	}
}

// wasFree reports whether the attempt got one. It looks for the credential in the
// request as it was sent, since the base transport may add it.
func (c *call) wasFree() bool {
	return c.api.FreeNotModified && c.status() == http.StatusNotModified && c.api.Scope(c.resp.Request).Credential != ""
}

// refundedLimits returns the limits that a free attempt gets back: those that stand
// for a reported quota, by having its name.
func (c *call) refundedLimits(reply *learn.Reply) (gates []sched.Gate, names []string) {
	if !reply.Free {
		return nil, nil
	}
	for g := range limit.Among(c.Gates()) {
		if g.Name != "" && !g.Slots() && slices.ContainsFunc(reply.Readings, func(r quota.Reading) bool { return r.Name == g.Name }) {
			gates, names = append(gates, g), append(names, g.Name)
		}
	}
	return gates, names
}
