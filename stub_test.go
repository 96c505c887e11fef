package throttle_test

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

const stubURL = "https://api.test"

// stubAPI is a base transport that records what it is sent, under a throttle.
// When the test ends, each of its replies must have been closed exactly once.
type stubAPI struct {
	*throttle.Transport
	t       *testing.T
	start   time.Time
	answer  stubAnswer
	latency time.Duration

	mu     sync.Mutex
	hits   []stubHit
	bodies []*countedBody
}

// stubAnswer replies to the nth request, counted from 1.
type stubAnswer func(n int, r *http.Request) (*http.Response, error)

type stubHit struct {
	*http.Request
	at   time.Duration
	body string
}

func newStub(t *testing.T, p providers.Provider, answer stubAnswer, options ...throttle.Option) *stubAPI {
	t.Helper()
	s := &stubAPI{t: t, start: time.Now(), answer: answer}
	s.Transport = newTransport(t, p, roundTripFunc(s.serve), options...)
	t.Cleanup(func() {
		for i, b := range s.bodies {
			assert.EqualValues(t, 1, b.closes.Load(), "closes of reply %d", i+1)
		}
		assert.Zero(t, s.Stats().Queued, "calls left in the queue")
	})
	return s
}

func (s *stubAPI) serve(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		var err error
		body, err = io.ReadAll(r.Body)
		if r.Body.Close(); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	s.hits = append(s.hits, stubHit{r, s.elapsed(), string(body)})
	n := len(s.hits)
	s.mu.Unlock()

	time.Sleep(s.latency)
	resp, err := s.answer(n, r)
	if resp != nil {
		b := &countedBody{ReadCloser: resp.Body}
		resp.Body, resp.Request = b, r
		s.mu.Lock()
		s.bodies = append(s.bodies, b)
		s.mu.Unlock()
	}
	return resp, err
}

func (s *stubAPI) elapsed() time.Duration { return time.Since(s.start) }

func (s *stubAPI) seen() []stubHit {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.hits)
}

func (s *stubAPI) times() (times []time.Duration) {
	for _, h := range s.seen() {
		times = append(times, h.at)
	}
	return times
}

func (s *stubAPI) queries() (queries []string) {
	for _, h := range s.seen() {
		queries = append(queries, h.URL.RawQuery)
	}
	return queries
}

// stubResult is how a call ended, and when.
type stubResult struct {
	status int
	header http.Header
	body   string
	err    error
	at     time.Duration
}

func (s *stubAPI) do(req *http.Request) stubResult {
	resp, err := s.RoundTrip(req)
	if err != nil {
		assert.Nil(s.t, resp, "a response beside an error")
		return stubResult{err: err, at: s.elapsed()}
	}
	defer resp.Body.Close()
	at := s.elapsed()
	body, err := io.ReadAll(resp.Body)
	return stubResult{resp.StatusCode, resp.Header, string(body), err, at}
}

func (s *stubAPI) get(ctx context.Context, path string, headers ...string) stubResult {
	return s.do(stubRequest(ctx, http.MethodGet, path, nil, headers...))
}

// begin starts a GET, and returns once it can get no further.
func (s *stubAPI) begin(ctx context.Context, path string, headers ...string) <-chan stubResult {
	result := make(chan stubResult, 1)
	go func() { result <- s.get(ctx, path, headers...) }()
	synctest.Wait()
	return result
}

// batch makes GETs from several workers, and counts those that do not end in a 200.
func (s *stubAPI) batch(workers, calls int, path string) int {
	var next, lost atomic.Int64
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for next.Add(1) <= int64(calls) {
				if s.get(s.t.Context(), path).status != http.StatusOK {
					lost.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return int(lost.Load())
}

func stubRequest(ctx context.Context, method, path string, body io.Reader, headers ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, stubURL+path, body)
	if err != nil {
		panic(err)
	}
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Add(pair[0], pair[1])
	}
	return req
}

func stubOK(int, *http.Request) (*http.Response, error) { return reply(http.StatusOK, "ok"), nil }

func stubAlways(status int, body string, headers ...string) stubAnswer {
	return func(int, *http.Request) (*http.Response, error) { return reply(status, body, headers...), nil }
}

func stubError(err error) stubAnswer {
	return func(int, *http.Request) (*http.Response, error) { return nil, err }
}

// stubScript gives the answers in turn, and then succeeds.
func stubScript(answers ...stubAnswer) stubAnswer {
	return func(n int, r *http.Request) (*http.Response, error) {
		if n > len(answers) {
			return stubOK(n, r)
		}
		return answers[n-1](n, r)
	}
}

func stubRefusal(retryAfter string) stubAnswer {
	return stubAlways(http.StatusTooManyRequests, "slow down", "Retry-After", retryAfter)
}

// countedBody counts its closes. As a request's body it has no GetBody.
type countedBody struct {
	io.ReadCloser
	closes atomic.Int32
}

func newCountedBody(text string) *countedBody {
	return &countedBody{ReadCloser: io.NopCloser(strings.NewReader(text))}
}

func (b *countedBody) Close() error {
	b.closes.Add(1)
	return b.ReadCloser.Close()
}

// stubReader is a body made of a function.
type stubReader func([]byte) (int, error)

func (f stubReader) Read(p []byte) (int, error) { return f(p) }

// runInBubble runs a subtest in virtual time.
func runInBubble(t *testing.T, name string, f func(*testing.T)) {
	t.Helper()
	t.Run(cmp.Or(name, "empty"), func(t *testing.T) { synctest.Test(t, f) })
}

func assertSpan(t *testing.T, got, least, most time.Duration) {
	t.Helper()
	assert.True(t, least <= got && got <= most, "got %v, want %v to %v", got, least, most)
}

// requireThrottleError returns the refusal in err, which must have the given cause.
func requireThrottleError(t *testing.T, err, cause error) *throttle.Error {
	t.Helper()
	require.ErrorIs(t, err, cause)
	var refusal *throttle.Error
	require.ErrorAs(t, err, &refusal)
	return refusal
}

func withinTime(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// stubFake answers as a fake server does.
func stubFake(t *testing.T, p fakeserver.Persona, options ...fakeserver.Option) stubAnswer {
	t.Helper()
	fake, err := fakeserver.New(p, options...)
	require.NoError(t, err)
	return func(_ int, r *http.Request) (*http.Response, error) { return fake.RoundTrip(r) }
}

// crowd makes all its GETs at once. The function that it returns waits for them, and
// counts those that did not end in a 200.
func (s *stubAPI) crowd(ctx context.Context, calls int, path string, headers ...string) (wait func() int) {
	var lost atomic.Int64
	var wg sync.WaitGroup
	for range calls {
		wg.Go(func() {
			if s.get(ctx, path, headers...).status != http.StatusOK {
				lost.Add(1)
			}
		})
	}
	synctest.Wait()
	return func() int {
		wg.Wait()
		return int(lost.Load())
	}
}

// rest lets time pass, and then everything that it has woken.
func rest(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
