package proxy

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
)

// call is one caller's request on its way through the proxy.
type call struct {
	route
	w      http.ResponseWriter
	origin string // the proxy, as the caller names it
}

type callKey struct{}

func callOf(r *http.Request) *call { return r.Context().Value(callKey{}).(*call) }

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request, only string) {
	if no := p.forward(w, r, only); no != nil {
		p.refuse(w, r, no)
		if r.ContentLength != 0 {
			discardBody(w, r)
		}
	}
}

// forward returns a refusal if the call never got as far as the queue.
func (p *Proxy) forward(w http.ResponseWriter, r *http.Request, only string) *refusal {
	g := p.current.Load()
	bounds := &g.config.Bounds
	route, no := g.route(r, only)
	if no != nil {
		p.strays.Add(1)
		return no
	}
	route.upstream.arrived.Add(1)
	if no := p.admit(bounds.MaxCalls); no != nil {
		w.Header().Set("Connection", "close") // which frees a file
		return no
	}
	defer p.calls.release(1)
	route.upstream.calls.Add(1)
	defer route.upstream.calls.Add(-1)

	ctx, no := withSettings(r.Context(), r.Header, route.upstream.MaxWait)
	if no != nil {
		return no
	}
	r = r.WithContext(context.WithValue(ctx, callKey{}, &call{route, w, originOf(r)}))
	if r.ContentLength != 0 {
		body := keptBody{total: &p.buffered}
		defer body.release()
		if no := body.take(w, r, bounds); no != nil {
			return no
		}
	}
	p.reverse.ServeHTTP(w, r)
	return nil
}

func (p *Proxy) newReverseProxy() httputil.ReverseProxy {
	return httputil.ReverseProxy{
		Rewrite:      rewrite,
		Transport:    roundTripFunc(p.send),
		ErrorHandler: p.fail,
		BufferPool:   new(bufferPool),
		ErrorLog:     slog.NewLogLogger(p.options.Logger.Handler(), slog.LevelWarn),
	}
}

func rewrite(r *httputil.ProxyRequest) {
	c, out := callOf(r.In), r.Out.URL
	out.Scheme, out.Host, r.Out.Host = c.upstream.URL.Scheme, c.upstream.URL.Host, ""
	out.RawPath = cmp.Or(c.path, "/")
	out.Path, _ = url.PathUnescape(out.RawPath) // it is made of escaped paths
	out.RawQuery = r.In.URL.RawQuery            // ReverseProxy drops what Go cannot parse, such as "a=1;2"
	if r.Out.GetBody != nil {
		r.Out.Body, _ = r.Out.GetBody() // without ReverseProxy's wrapper, net/http sees that it is in memory
	}
	cleanHeaders(r.Out.Header)
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// send takes a call through its upstream's queue.
func (p *Proxy) send(r *http.Request) (*http.Response, error) {
	c, most := callOf(r), p.Config().Bounds.MaxScopes
	u := c.upstream
	scope, ok := u.scopes.enter(u.scopeOf(r), most)
	if !ok {
		return nil, busy("too_many_scopes", "%d credentials are already in use with %s (max_scopes)", most, u.name)
	}
	defer u.scopes.leave(scope)
	resp, err := u.transport.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	u.replied.Add(1)
	c.rewriteLinks(resp.Header)
	if _, ok := resp.Header["Content-Type"]; !ok {
		c.w.Header()["Content-Type"] = nil // or net/http would guess one
	}
	if resp.ContentLength > 0 { // ReverseProxy flushes only replies of unknown length
		resp.Body = &flushingBody{ReadCloser: resp.Body, w: c.w}
	}
	return resp, nil
}

// flushingBody sends the caller what was read of a reply before it waits for more.
// Unlike ReverseProxy's FlushInterval, it costs a reply that comes whole no timer.
type flushingBody struct {
	io.ReadCloser
	w     http.ResponseWriter
	begun bool
}

func (b *flushingBody) Read(p []byte) (int, error) {
	if b.begun {
		_ = http.NewResponseController(b.w).Flush() // if the caller has gone, the next write says so
	}
	b.begun = true
	return b.ReadCloser.Read(p)
}
