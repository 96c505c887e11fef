// Package revalidate makes GETs conditional, and turns the 304s back into 200s. It
// knows HTTP and a cache, but no queue or quota.
//
// Nothing is ever served because it is fresh. A stored body reaches a caller only
// when the server has answered 304 to that caller's own request.
//
// The latest reply for a URL and format is stored under a key that leaves out the
// credential, so that a new token finds it. When a reply of another variant (another
// credential, or other values for Vary) takes that place, the earlier one moves to a
// key of its own.
package revalidate

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/throttle/throttle/etag"
	"github.com/throttle/throttle/internal/spool"
)

// MaxBody is the largest body that is kept.
const MaxBody = 8 << 20

// Cache is what the exchanges of one transport share.
type Cache struct {
	store  *etag.Cache
	copies spool.Budget
}

// New returns a Cache that keeps replies in store.
func New(store *etag.Cache) *Cache {
	return &Cache{store: store, copies: spool.Budget{Total: maxCopies, Exempt: smallCopy}}
}

// About is what is known of a request beside itself.
type About struct {
	// Owner tells apart callers whose headers may not, as when a credential is added later.
	Owner string
	// PageSizes are the sizes of the API's full pages, or nil.
	PageSizes []int
	// Failed is told of the store's errors, none of which fails the request.
	Failed func(error)
}

// Exchange is one request's dealings with the cache.
type Exchange struct {
	cache *Cache
	about About
	// Copies, since a caller that has given up may change its request.
	url    url.URL
	target string
	header http.Header

	key    etag.Key // of the latest reply
	stored match    // what a 304 would confirm
	sent   time.Time
	plain  bool // a 304 has been for something else, so it sets no more conditions
}

// match is a stored reply that may answer a request.
type match struct {
	*entry        // or nil
	tag    string // that it has for this request
	lent   bool   // it was a reply to another variant
}

// Begin starts the exchange of a request for which [Applies] holds.
func (c *Cache) Begin(req *http.Request, about About) *Exchange {
	x := &Exchange{cache: c, about: about, url: *req.URL, target: target(req), header: canonical(req.Header)}
	x.key = digest(x.target, x.header, selectsFormat)
	return x
}

// Identity is equal for requests of one owner that differ in nothing that a server sees.
func (x *Exchange) Identity() etag.Key {
	return digest(x.target+x.about.Owner, x.header, func(string) bool { return true })
}

// variant is the request's, as far as a reply with these headers depends on it.
func (x *Exchange) variant(reply http.Header) etag.Key {
	return digest(string(x.key[:])+x.about.Owner, x.header, func(name string) bool { return identifies(name) || varies(reply, name) })
}

// Stored reports whether the request would be conditional now. It keeps nothing, so
// that a request holds no body while it waits.
func (x *Exchange) Stored() bool { return x.find().entry != nil }

func (x *Exchange) find() match {
	latest := x.get(x.key)
	if latest == nil {
		return match{}
	}
	own := latest
	if variant := x.variant(latest.header); variant != latest.variant {
		own = x.get(variant)
	}
	switch {
	case own != nil && own.variant == x.variant(own.header):
		return match{entry: own, tag: own.header.Get("Etag")}
	case latest.portable:
		return match{entry: latest, tag: githubTag(x.header, latest), lent: true}
	default:
		// Another's date or tag proves nothing: two users' profiles can both be at version 3.
		return match{}
	}
}

func (x *Exchange) get(key etag.Key) *entry {
	value, err := x.cache.store.Get(key)
	if x.check(err); value == nil {
		return nil
	}
	e, err := decode(value)
	if err != nil {
		x.check(err)
		x.check(x.cache.store.Delete(key))
	}
	return e
}

func (x *Exchange) check(err error) {
	if err != nil {
		x.about.Failed(err)
	}
}

// Conditional returns the request to send: a copy with a condition, if a reply is stored.
func (x *Exchange) Conditional(req *http.Request) *http.Request {
	if x.sent = time.Now(); x.plain {
		return req
	}
	if x.stored = x.find(); x.stored.entry == nil {
		return req
	}
	req = req.Clone(req.Context())
	if req.Header == nil {
		req.Header = http.Header{}
	}
	if x.stored.tag != "" {
		req.Header.Set("If-None-Match", x.stored.tag)
	} else {
		req.Header.Set("If-Modified-Since", x.stored.header.Get("Last-Modified"))
	}
	return req
}

// MustRepeat is told how each request ended: resp is nil after an error. It reports a
// 304 that names another version than the stored one, and so is of no use. That
// happens once at most, since the next request is not conditional.
func (x *Exchange) MustRepeat(resp *http.Response) bool {
	switch {
	case x.stored.entry == nil:
	case resp == nil || resp.StatusCode != http.StatusNotModified:
		x.stored.body = nil // or it would be held through the wait for a retry
	case !x.stored.confirmedBy(resp.Header):
		x.drop()
		x.stored, x.plain = match{}, true
		return true
	}
	return false
}

// Finish takes the reply to the last [Exchange.Conditional]. It turns a 304 into
// the stored 200, and reports that. A 200 is stored once its body has been read.
func (x *Exchange) Finish(ctx context.Context, resp *http.Response) (revalidated bool) {
	switch {
	case resp.StatusCode == http.StatusNotModified && x.stored.entry != nil:
		x.restore(resp)
		return true
	case resp.StatusCode == http.StatusOK && x.storable(resp):
		x.record(ctx, resp)
	case resp.StatusCode == http.StatusOK, resp.StatusCode == http.StatusNotFound, resp.StatusCode == http.StatusGone:
		x.drop()
	}
	return false
}

// restore gives a 304 the stored body, and the stored headers that it lacks.
func (x *Exchange) restore(resp *http.Response) {
	h, body := x.stored.header.Clone(), x.stored.body
	if x.stored.lent {
		maps.DeleteFunc(h, func(name string, _ []string) bool { return identifies(name) })
		h.Set("Etag", x.stored.tag)
	}
	for name, values := range canonical(resp.Header) {
		if !describesBody(name) {
			h[name] = values
		}
	}
	h.Set("Content-Length", strconv.Itoa(len(body)))
	resp.Body.Close()
	resp.StatusCode, resp.Status, resp.Header = http.StatusOK, "200 OK", h
	resp.Body, resp.ContentLength, resp.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
}

func (x *Exchange) maxBody() int64 { return min(MaxBody, x.cache.store.MaxValue()) }

// storable judges a 200 by its headers.
func (x *Exchange) storable(resp *http.Response) bool {
	h := resp.Header
	return (h.Get("Etag") != "" || hasSettledDate(h, time.Since(x.sent))) && !forbidsStoring(h["Cache-Control"]) && !varies(h, "*") &&
		!IsStream(resp) && !endsUnmarked(resp) && len(resp.Trailer) == 0 && resp.ContentLength <= x.maxBody()
}

// endsUnmarked reports whether a body ends with its connection. A part of it would
// pass for the whole, and every later 304 would confirm that part.
func endsUnmarked(resp *http.Response) bool {
	return resp.Close && resp.ContentLength < 0 && len(resp.TransferEncoding) == 0 && !resp.Uncompressed // gzip marks its end
}

// save stores a 200 whose body has come whole, unless it repeats one of the secrets.
func (x *Exchange) save(header http.Header, body []byte, secrets []string) {
	e, store := &entry{variant: x.variant(header), header: header, body: body}, x.cache.store
	if mayBeFullLastPage(&x.url, e, x.about.PageSizes) || asksForLength(&x.url, e) || e.repeatsAny(secrets) {
		x.drop()
		return
	}
	e.portable = header.Get("Etag") == githubTag(x.header, e)
	if latest := x.get(x.key); latest != nil && latest.variant != e.variant {
		x.check(store.Put(latest.variant, latest.encode()))
		x.check(store.Delete(e.variant))
	}
	x.check(store.Put(x.key, e.encode()))
}

// drop forgets the request's own stored reply, which the server has superseded.
func (x *Exchange) drop() {
	if x.stored.entry == nil || x.stored.lent {
		return
	}
	key := x.stored.variant
	if latest := x.get(x.key); latest != nil && latest.variant == key {
		key = x.key
	}
	x.check(x.cache.store.Delete(key))
}
