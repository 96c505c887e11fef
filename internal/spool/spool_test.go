package spool_test

import (
	"context"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/spool"
)

// source is a body whose Close, like io.NopCloser's, does not stop its Read.
type source struct {
	io.Reader
	closes atomic.Int32
}

func (s *source) Close() error {
	s.closes.Add(1)
	return nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestEveryByteArrives(t *testing.T) {
	const limit = 1000
	for _, size := range []int{0, 1, limit - 1, limit, limit + 1, 5 * limit} {
		for _, wrap := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
			text := strings.Repeat("abcdefg", size)[:size]
			src := &source{Reader: wrap(strings.NewReader(text))}
			s := spool.New(src, limit)
			r := s.Reader()
			require.NoError(t, iotest.TestReader(r, []byte(text)))
			require.NoError(t, r.Close())
			if size != limit+1 { // there, a source may hand over its end with its last byte
				assert.Equal(t, size <= limit, s.Whole(), "size %d", size)
			}
			if s.Whole() {
				require.NoError(t, iotest.TestReader(s.Reader(), []byte(text)))
			}
			assert.EqualValues(t, 1, src.closes.Load())
		}
	}
}

func TestErrorFollowsTheData(t *testing.T) {
	s := spool.New(&source{Reader: io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))}, 100)
	assert.True(t, s.Wait(t.Context(), time.Hour))
	assert.False(t, s.Whole())
	got, err := io.ReadAll(s.Reader())
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Equal(t, "half", string(got))
}

func TestWaitEndsWithPatienceOrContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := io.Pipe()
		s, start := spool.New(r, 100), time.Now()
		defer s.Reader().Close()
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		assert.False(t, s.Wait(ctx, time.Second))
		assert.Equal(t, time.Second, time.Since(start))
		assert.False(t, s.Wait(ctx, time.Hour))
		assert.Equal(t, 3*time.Second, time.Since(start))
	})
}

func TestCloseStopsTheReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reads atomic.Int32
		s := spool.New(&source{Reader: readerFunc(func([]byte) (int, error) {
			reads.Add(1)
			time.Sleep(time.Second)
			return 1, nil
		})}, 100)
		synctest.Wait()
		s.Reader().Close()
		time.Sleep(time.Hour)
		assert.EqualValues(t, 1, reads.Load())
	})
}

// Were it taken for whole, a retry would send half an upload.
func TestEndThatCloseCausedIsNotWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		s := spool.New(struct {
			io.Reader
			io.Closer
		}{r, w}, 100)
		_, err := w.Write([]byte("half"))
		require.NoError(t, err)
		synctest.Wait()
		s.Reader().Close()
		synctest.Wait()
		assert.False(t, s.Whole())
		_, err = io.ReadAll(s.Reader())
		require.Error(t, err)
	})
}

func TestSourceThatYieldsNothingIsLeftAlone(t *testing.T) {
	var reads atomic.Int32
	s := spool.New(&source{Reader: readerFunc(func([]byte) (int, error) {
		if reads.Add(1) > 100_000 {
			return 0, io.EOF
		}
		return 0, nil
	})}, 100)
	assert.False(t, s.Wait(t.Context(), time.Hour))
	assert.Less(t, reads.Load(), int32(1000))
}
