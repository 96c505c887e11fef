package providers

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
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
// within 2 seconds, inflated if it is gzipped. It replaces resp.Body with one
// that yields the same bytes and the same error as the original, and closes it.
// Further calls return the same slice, which must not be changed.
//
// It returns nil for an event stream or a switch of protocols, untouched.
func ReplyBody(resp *http.Response) []byte {
	if p, ok := resp.Body.(*peekedBody); ok {
		return p.view
	}
	if resp.Body == nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols ||
		mentions(header(resp.Header, "Content-Type"), "text/event-stream") {
		return nil
	}
	p := peek(resp.Body)
	p.view = slices.Clip(p.unread)
	if strings.EqualFold(header(resp.Header, "Content-Encoding"), "gzip") {
		p.view = inflate(p.view)
	}
	resp.Body = p
	return p.view
}

// inflate returns as much as can be had, within the bound, of a gzip stream
// that may be cut short.
func inflate(zipped []byte) []byte {
	z, err := gzip.NewReader(bytes.NewReader(zipped))
	if err != nil {
		return zipped
	}
	plain, _ := io.ReadAll(io.LimitReader(z, maxReplyPeek))
	return plain
}

// peekedBody is a body whose start has been read. It yields unread, then the
// result of the late read, then err or else the rest of src.
type peekedBody struct {
	src    io.ReadCloser
	view   []byte // what ReplyBody returns
	unread []byte
	late   <-chan readResult // a read that outlasted the peek, or nil
	err    error
}

type readResult struct {
	data []byte
	err  error
}

// peek reads the start of src. A Read cannot be interrupted without spoiling the
// body, so each runs in a goroutine, which ends at the latest when src is closed.
func peek(src io.ReadCloser) *peekedBody {
	const maxEmptyReads = 100
	p := &peekedBody{src: src}
	timeout := time.NewTimer(replyPatience)
	defer timeout.Stop()
	results := make(chan readResult, 1)
	for empty := 0; p.err == nil && len(p.unread) < maxReplyPeek && empty < maxEmptyReads; {
		p.unread = slices.Grow(p.unread, bytes.MinRead)
		room := p.unread[len(p.unread):min(cap(p.unread), maxReplyPeek)]
		go func() {
			n, err := src.Read(room)
			results <- readResult{room[:n], err}
		}()
		select {
		case got := <-results:
			p.unread, p.err = p.unread[:len(p.unread)+len(got.data)], got.err
			if len(got.data) == 0 {
				empty++
			}
		case <-timeout.C:
			p.late = results
			return p
		}
	}
	return p
}

func (p *peekedBody) Read(buf []byte) (int, error) {
	if len(p.unread) == 0 && p.late != nil {
		got := <-p.late
		p.unread, p.err, p.late = got.data, got.err, nil
	}
	switch {
	case len(p.unread) > 0:
		n := copy(buf, p.unread)
		p.unread = p.unread[n:]
		return n, nil
	case p.err != nil:
		return 0, p.err
	}
	return p.src.Read(buf)
}

func (p *peekedBody) Close() error { return p.src.Close() }
