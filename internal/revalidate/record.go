package revalidate

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"
)

const (
	// maxCopies bounds the memory for bodies on their way to the cache, apart from the
	// first smallCopy bytes of each. A body that finds no room is not kept.
	maxCopies, smallCopy = 64 << 20, 256 << 10

	// closePatience is how long Close waits for the end of a body. A JSON decoder
	// stops at the last brace, a moment before it.
	closePatience = 100 * time.Millisecond
)

// record has a reply's body copied as it comes, and saved when the caller has
// finished with it. The caller waits for no byte longer than it would have.
func (x *Exchange) record(ctx context.Context, resp *http.Response) {
	header, length, secrets := lasting(resp.Header), resp.ContentLength, x.secrets(resp.Request)
	s := x.cache.copies.NewSpool(resp.Body, int(x.maxBody()))
	resp.Body = &recordedBody{ReadCloser: s.Reader(), finish: sync.OnceFunc(func() {
		defer s.Refund()
		s.Wait(ctx, closePatience)
		if !s.Whole() {
			return
		}
		if size := int64(len(s.Bytes())); length <= size && size <= x.maxBody() {
			x.save(header, s.Bytes(), secrets)
		}
	})}
}

type recordedBody struct {
	io.ReadCloser
	finish func()
}

func (b *recordedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.finish()
	}
	return n, err
}

func (b *recordedBody) Close() error {
	b.finish()
	return b.ReadCloser.Close()
}
