package proxy

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/throttle/throttle/internal/proxyconfig"
)

// A body is kept in pieces, so that a caller holds only as much memory as it has sent.
// Pieces of a body of unknown length start small and double.
const firstPiece, largestPiece = 1 << 10, 64 << 10

// keptBody is a request's body in memory, counted in the proxy's total.
//
// The proxy reads a body before the call waits, and does not leave that to the library:
// net/http notices that a caller has hung up only once the body has been read.
type keptBody struct {
	total   *gauge
	charged int64
	pieces  net.Buffers
	size    int64
}

// take replaces r's body with one that can be sent again, or, if it is too large for
// that, with a bounded stream.
func (b *keptBody) take(w http.ResponseWriter, r *http.Request, bounds *proxyconfig.Bounds) *refusal {
	if r.ContentLength > int64(bounds.MaxBody) {
		return tooLarge(int64(bounds.MaxBody))
	}
	source := &callerBody{
		source:     http.MaxBytesReader(w, r.Body, int64(bounds.MaxBody)),
		controller: http.NewResponseController(w),
		timeout:    time.Duration(bounds.ClientTimeout),
	}
	if r.ContentLength <= int64(bounds.RetryBody) {
		whole, no := b.fill(source, r.ContentLength, bounds)
		if no != nil {
			return no
		}
		if whole {
			r.GetBody = func() (io.ReadCloser, error) { return b.reader(), nil }
			r.Body = b.reader()
			if len(r.Trailer) == 0 { // trailers need chunks
				r.ContentLength, r.TransferEncoding = b.size, nil
			}
			return nil
		}
	}
	r.Body = io.NopCloser(io.MultiReader(b.reader(), source))
	return nil
}

// fill reads until the body ends or proves too large to keep. Its length is -1 if unknown.
func (b *keptBody) fill(source io.Reader, length int64, bounds *proxyconfig.Bounds) (whole bool, no *refusal) {
	most, keep := int64(bounds.MaxBuffered), int64(bounds.RetryBody)
	full := func() *refusal {
		return busy("buffer_full", "the proxy has no room for this body beside those that it holds (max_buffered is %v)", bounds.MaxBuffered)
	}
	if length > most-b.total.Load() {
		return false, full()
	}
	for b.size <= keep {
		size := min(largestPiece, length-b.size)
		if length < 0 {
			size = min(largestPiece, max(firstPiece, b.size), keep-b.size)
		}
		if !b.total.add(size, most) {
			return false, full()
		}
		b.charged += size

		piece := make([]byte, max(size, 1)) // at the bound, one more byte tells whether the body goes on
		n, err := io.ReadFull(source, piece)
		b.pieces, b.size = append(b.pieces, piece[:n]), b.size+int64(n)
		if no, ok := errors.AsType[*refusal](err); ok {
			return false, no
		}
		if err != nil || b.size == length { // callerBody's other error is EOF
			return true, nil
		}
	}
	return false, nil
}

func (b *keptBody) reader() io.ReadCloser {
	if len(b.pieces) == 1 {
		return io.NopCloser(bytes.NewReader(b.pieces[0])) // net/http sends this type in one write with the headers
	}
	return io.NopCloser(new(slices.Clone(b.pieces)))
}

func (b *keptBody) release() { b.total.release(b.charged) }

// callerBody reads from a caller, who gets a timeout for each largestPiece bytes. Only
// the time spent in Read counts, so a slow upstream is not held against the caller.
// Its errors are io.EOF and refusals.
type callerBody struct {
	source     io.Reader
	controller *http.ResponseController
	timeout    time.Duration

	read   int
	waited time.Duration
}

func (b *callerBody) Read(p []byte) (int, error) {
	began := time.Now()
	_ = b.controller.SetReadDeadline(began.Add(b.timeout - b.waited)) // fails only where there is no connection
	n, err := b.source.Read(p)
	if b.read, b.waited = b.read+n, b.waited+time.Since(began); b.read >= largestPiece {
		b.read, b.waited = 0, 0
	}
	if err == nil || errors.Is(err, io.EOF) {
		_ = b.controller.SetReadDeadline(time.Time{})
		return n, err
	}
	if beyond, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return n, tooLarge(beyond.Limit)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return n, refusef(http.StatusRequestTimeout, "slow_client", "the request's body came too slowly (client_timeout is %v)", b.timeout)
	}
	return n, refusef(http.StatusBadRequest, "bad_body", "the request's body is cut short or malformed")
}

// discardPatience is how long a refused caller may go on sending.
const discardPatience = 5 * time.Second

// discardBody sends a refusal, and then takes the rest of the request. Many clients read
// only once they have sent everything, and would see a broken pipe in place of the cause.
func discardBody(w http.ResponseWriter, r *http.Request) {
	controller := http.NewResponseController(w)
	if controller.Flush() == nil && controller.SetReadDeadline(time.Now().Add(discardPatience)) == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

func tooLarge(most int64) *refusal {
	return refusef(http.StatusRequestEntityTooLarge, "body_too_large", "the request's body is larger than %v (max_body)", proxyconfig.Size(most))
}
