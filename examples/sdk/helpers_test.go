package sdk_test

import (
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"github.com/throttle/throttle/fakeserver"
)

const (
	workers = 20

	// attempts is the throttle's default number of tries for a call that is refused.
	attempts = 8
)

func TestMain(m *testing.M) {
	http.DefaultTransport = roundTripFunc(func(*http.Request) (*http.Response, error) {
		return nil, errors.New("a request went past the fake")
	})
	stripe.DefaultLeveledLogger = &stripe.LeveledLogger{Level: stripe.LevelNull}
	os.Exit(m.Run())
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func newFake(t *testing.T, persona fakeserver.Persona, options ...fakeserver.Option) *fakeserver.Server {
	t.Helper()
	fake, err := fakeserver.New(persona, append(options, fakeserver.WithLatency(40*time.Millisecond))...)
	require.NoError(t, err)
	return fake
}

// inParallel makes the calls 0 to n-1 from several goroutines, and fails the test if one is lost.
func inParallel(t *testing.T, n int, call func(i int) error) {
	t.Helper()

	errs := make([]error, n)
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			for i := w; i < n; i += workers {
				errs[i] = call(i)
			}
		})
	}
	wg.Wait()
	require.NoError(t, errors.Join(errs...))
}

// servedOnce checks that each of n calls took effect once, and that at most 2 % were refused first.
func servedOnce(t *testing.T, fake *fakeserver.Server, n int) {
	t.Helper()
	assert.Equal(t, n, fake.Counts().Served)
	assert.LessOrEqual(t, fake.Counts().Refused, n/50)
}

// send makes a call without a body, and fails unless it succeeds.
func send(client *http.Client, method, url string) error {
	req, err := http.NewRequest(method, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status)
	}
	return nil
}

// trickle hands out the body of each reply a byte a millisecond, as a model streams.
type trickle struct {
	base http.RoundTripper
	read int // bytes so far
}

func (s *trickle) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := s.base.RoundTrip(r)
	if err == nil && resp.StatusCode == http.StatusOK {
		resp.Body = &trickleBody{resp.Body, s}
	}
	return resp, err
}

type trickleBody struct {
	io.ReadCloser
	from *trickle
}

func (b *trickleBody) Read(p []byte) (int, error) {
	time.Sleep(time.Millisecond)
	n, err := b.ReadCloser.Read(p[:min(len(p), 1)])
	b.from.read += n
	return n, err
}

// run runs a subtest in virtual time.
func run(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}
