package providers

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/spool"
)

const (
	maxReplyPeek  = 32 << 10
	replyPatience = 2 * time.Second
)

// RequestBody returns a copy of up to limit bytes from the start of a request's
// body, and leaves the body unread. It returns nil for a stream: a request
// without GetBody, which the transport supplies for small bodies.
func RequestBody(r *http.Request, limit int) []byte {
	if r.GetBody == nil || limit <= 0 {
		return nil
	}
	body, err := r.GetBody()
	if err != nil || body == nil {
		return nil
	}
	var buf bytes.Buffer
	buf.Grow(int(min(max(r.ContentLength, 0), int64(limit))) + bytes.MinRead)
	_, _ = buf.ReadFrom(io.LimitReader(body, int64(limit))) // sending will meet the same error, and report it
	body.Close()

	// Some SDKs' GetBody rewinds the very reader that is r.Body.
	if again, err := r.GetBody(); err == nil && again != nil {
		again.Close()
	}
	return buf.Bytes()
}

// ReplyBody returns the start of a reply's body: up to 32 KiB, or what arrives
// within 2 seconds, inflated if it is gzip or deflate. It replaces resp.Body
// with one that yields the same bytes and the same error as the original, and
// closes it. Further calls return the same slice, which must not be changed.
//
// It returns nil for an event stream or a switch of protocols, untouched.
func ReplyBody(resp *http.Response) []byte { return replyBody(resp, maxReplyPeek, replyPatience) }

// replyBody is ReplyBody with other bounds. Those of the first call for a reply hold.
func replyBody(resp *http.Response, limit int, patience time.Duration) []byte {
	if p, ok := resp.Body.(*peekedBody); ok {
		return p.view
	}
	if resp.Body == nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols ||
		mentions(header(resp.Header, "Content-Type"), "text/event-stream") {
		return nil
	}
	ahead := spool.New(resp.Body, limit-1) // a spool reads a byte beyond its bound
	ahead.Wait(context.Background(), patience)
	p := &peekedBody{ahead.Reader(), ahead.Bytes()}
	p.view = inflate(p.view, header(resp.Header, "Content-Encoding"), limit)
	resp.Body = p
	return p.view
}

// inflate returns as much as can be had, within the bound, of a compressed stream
// that may be cut short. Any other is returned as it is.
func inflate(zipped []byte, encoding string, limit int) []byte {
	var z io.Reader
	var err error
	switch strings.ToLower(encoding) {
	case "gzip", "x-gzip":
		z, err = gzip.NewReader(bytes.NewReader(zipped))
	case "deflate":
		z, err = zlib.NewReader(bytes.NewReader(zipped))
	default:
		return zipped
	}
	if err != nil {
		return zipped
	}
	plain, _ := io.ReadAll(io.LimitReader(z, int64(limit)))
	return plain
}

// peekedBody is a body whose start has been read ahead.
type peekedBody struct {
	io.ReadCloser
	view []byte // what ReplyBody returns
}
