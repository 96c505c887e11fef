package providers_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/providers"
)

const maxPeek = 32 << 10

func replyWith(body io.Reader, headers ...string) *http.Response {
	closer, ok := body.(io.ReadCloser)
	if !ok {
		closer = io.NopCloser(body)
	}
	return &http.Response{StatusCode: http.StatusForbidden, Header: headerOf(headers), Body: closer}
}

func TestRequestBodyLeavesTheBodyUnread(t *testing.T) {
	own, shared := request(t, "POST /a", "hello"), request(t, "POST /a", "")
	reader := strings.NewReader("hello")
	shared.Body = io.NopCloser(reader)
	shared.GetBody = func() (io.ReadCloser, error) {
		_, err := reader.Seek(0, io.SeekStart)
		return io.NopCloser(reader), err
	}
	for _, r := range []*http.Request{own, shared} {
		assert.Equal(t, "hel", string(providers.RequestBody(r, 3)))
		assert.Equal(t, "hello", string(providers.RequestBody(r, 100)))
		require.NoError(t, iotest.TestReader(r.Body, []byte("hello")))
	}
}

func TestRequestBodyOfAStream(t *testing.T) {
	r := request(t, "POST /a", "hello")
	r.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("gone") }
	assert.Nil(t, providers.RequestBody(r, 100))
	r.GetBody = nil
	assert.Nil(t, providers.RequestBody(r, 100))
	require.NoError(t, iotest.TestReader(r.Body, []byte("hello")))
}

func TestReplyBodyHandsOnTheSameBytes(t *testing.T) {
	for _, size := range []int{0, 1, 513, maxPeek, maxPeek + 1, 3 * maxPeek} {
		body := bytes.Repeat([]byte("0123456"), size)[:size]
		resp := replyWith(iotest.DataErrReader(bytes.NewReader(body)))
		assert.Equal(t, string(body[:min(size, maxPeek)]), string(providers.ReplyBody(resp)))
		assert.Zero(t, testing.AllocsPerRun(1, func() { providers.ReplyBody(resp) }))
		require.NoError(t, iotest.TestReader(resp.Body, body))
	}
}

func TestReplyBodyHandsOnTheError(t *testing.T) {
	resp := replyWith(iotest.TimeoutReader(strings.NewReader("half"))) // fails only once
	assert.Equal(t, "half", string(providers.ReplyBody(resp)))
	body, err := io.ReadAll(resp.Body)
	assert.Equal(t, "half", string(body))
	assert.ErrorIs(t, err, iotest.ErrTimeout)
}

func TestReplyBodyInflatesABoundedCopy(t *testing.T) {
	var zipped bytes.Buffer
	z := gzip.NewWriter(&zipped)
	_, err := z.Write(bytes.Repeat([]byte("a"), 10*maxPeek))
	require.NoError(t, errors.Join(err, z.Close()))

	resp := replyWith(bytes.NewReader(zipped.Bytes()), "Content-Encoding: gzip")
	assert.Equal(t, strings.Repeat("a", maxPeek), string(providers.ReplyBody(resp)))
	require.NoError(t, iotest.TestReader(resp.Body, zipped.Bytes()))
}

func TestReplyBodyLeavesStreamsAlone(t *testing.T) {
	events := replyWith(strings.NewReader("data: 1"), "Content-Type: text/event-stream; charset=utf-8")
	upgrade := replyWith(strings.NewReader("frame"))
	upgrade.StatusCode = http.StatusSwitchingProtocols
	for _, resp := range []*http.Response{events, upgrade, {}} {
		original := resp.Body
		assert.Nil(t, providers.ReplyBody(resp))
		assert.Equal(t, original, resp.Body)
	}
}

func TestReplyBodyGivesUpOnATrickle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		go func() {
			defer func() { _ = w.Close() }()
			for _, c := range []byte("abcdef") {
				_, _ = w.Write([]byte{c})
				time.Sleep(900 * time.Millisecond)
			}
		}()
		resp, start := replyWith(r), time.Now()
		assert.Equal(t, "abc", string(providers.ReplyBody(resp)))
		assert.Equal(t, 2*time.Second, time.Since(start))
		require.NoError(t, iotest.TestReader(resp.Body, []byte("abcdef")))
	})
}

// The bubble fails the test if the reading goroutine outlives Close.
func TestReplyBodyClosesAStalledBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		resp := replyWith(r)
		assert.Empty(t, providers.ReplyBody(resp))
		require.NoError(t, resp.Body.Close())
		_, err := w.Write([]byte("late"))
		assert.ErrorIs(t, err, io.ErrClosedPipe)
	})
}

// endless gives that many bytes at each read.
type endless int

func (e endless) Read(p []byte) (int, error) { return min(int(e), len(p)), nil }

func TestReplyBodyStopsOnAnEndlessBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Len(t, providers.ReplyBody(replyWith(endless(1000))), maxPeek)
		assert.Empty(t, providers.ReplyBody(replyWith(endless(0))))
	})
}
