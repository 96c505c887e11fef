// Package spool reads ahead in a body, up to a bound, without making anyone wait
// for a body that is slow or endless.
package spool

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxEmptyReads is when a source that yields nothing is left to its reader.
const maxEmptyReads = 100

var errClosed = errors.New("throttle: read on a closed body")

// Spool is a source that is being copied into memory. If the source ends within
// the bound it is closed, and any number of readers can read the copy. Otherwise
// one reader can read the copy and then the rest of the source.
type Spool struct {
	source io.ReadCloser
	close  func() error
	closed atomic.Bool   // by a reader
	done   chan struct{} // copying has stopped

	mu      sync.Mutex
	grew    sync.Cond
	data    []byte
	stopped bool
	err     error // how the source ended; nil if it goes on

	budget     *Budget // or nil
	charged    int64
	overBudget bool
}

// New starts to copy up to limit bytes of source.
func New(source io.ReadCloser, limit int) *Spool { return start(source, limit, nil) }

func start(source io.ReadCloser, limit int, budget *Budget) *Spool {
	s := &Spool{budget: budget, source: source, close: sync.OnceValue(source.Close), done: make(chan struct{})}
	s.grew.L = &s.mu
	go s.fill(limit)
	return s
}

func (s *Spool) fill(limit int) {
	defer close(s.done)
	var data []byte
	var err error
	for empty := 0; err == nil && len(data) <= limit && empty < maxEmptyReads; {
		if len(data) == cap(data) {
			size := min(max(2*len(data), bytes.MinRead), limit+1)
			if !s.charge(size) {
				break
			}
			data = append(make([]byte, 0, size), data...)
		}
		// Readers look only at what is below len(data).
		var n int
		n, err = s.source.Read(data[len(data):cap(data)])
		if data = data[:len(data)+n]; n == 0 {
			empty++
		}
		if s.closed.Load() {
			err = errClosed // an EOF could now be Close's doing, and the copy a part
		}
		if err == nil {
			s.publish(data, false, nil)
		}
	}
	if err != nil {
		_ = s.close() // no more will be read, so nothing is lost
		s.source = nil
	}
	s.publish(data, true, err)
}

func (s *Spool) publish(data []byte, stopped bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.data, s.stopped, s.err = data, stopped, err
	s.grew.Broadcast()
}

// Bytes returns what has been copied so far, which must not be changed.
func (s *Spool) Bytes() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clip(s.data)
}

// Wait reports whether the source ends, well or not, within the bound, the
// patience and the life of ctx.
func (s *Spool) Wait(ctx context.Context, patience time.Duration) bool {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case <-s.done:
	case <-timer.C:
	case <-ctx.Done():
	}
	return s.ending() != nil
}

// Whole reports whether the copy holds all of the source.
func (s *Spool) Whole() bool { return s.ending() == io.EOF } //nolint:errorlint // a wrapped EOF is a failure

func (s *Spool) ending() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Reader returns a reader of the source from its start. Closing it closes the source.
func (s *Spool) Reader() io.ReadCloser { return s.ReaderContext(context.Background()) }

// ReaderContext is [Spool.Reader] for one that waits for the copy only while ctx lasts.
func (s *Spool) ReaderContext(ctx context.Context) io.ReadCloser { return &reader{spool: s, ctx: ctx} }

type reader struct {
	spool  *Spool
	ctx    context.Context
	offset int
}

// awaitLocked waits until the copy has more for the reader, or has stopped.
func (r *reader) awaitLocked() error {
	s := r.spool
	for r.offset == len(s.data) && !s.stopped {
		if err := r.ctx.Err(); err != nil {
			return err
		}
		stop := context.AfterFunc(r.ctx, s.wake)
		s.grew.Wait()
		stop()
	}
	return nil
}

func (s *Spool) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.grew.Broadcast()
}

func (r *reader) Read(p []byte) (int, error) {
	s := r.spool
	s.mu.Lock()
	if err := r.awaitLocked(); err != nil {
		s.mu.Unlock()
		return 0, err
	}
	n, exhausted, err := copy(p, s.data[r.offset:]), r.offset == len(s.data), s.err
	r.offset += n
	s.mu.Unlock()
	switch {
	case !exhausted:
		return n, nil
	case err != nil:
		return 0, err
	default:
		return s.source.Read(p)
	}
}

func (r *reader) Close() error {
	r.spool.closed.Store(true)
	return r.spool.close()
}
