// Package browser_test opens the status page in Chromium.
package browser_test

import (
	"context"
	"flag"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/statuspage"
)

var browser = flag.String("browser", "", "the name or path of Chromium; without it, the test is skipped")

// markup is a quota's name, as a server might give it. It is too long for a phone's line.
var markup = "<img/src=x/onerror=document.title=1>" + strings.Repeat("W", 60)

func newTab(t *testing.T) context.Context {
	t.Helper()
	if *browser == "" {
		t.Skip("run make browser")
	}
	path, err := exec.LookPath(*browser)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path),
		chromedp.WSURLReadTimeout(time.Minute), chromedp.DisableGPU, chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return ctx
}

func TestStatusPage(t *testing.T) {
	tab := newTab(t)
	fake, err := fakeserver.New(fakeserver.Generic{Dialect: fakeserver.IETF8, Limits: []fakeserver.Limit{
		fakeserver.AnchoredWindow(2, 30*time.Minute).Named(markup), fakeserver.AnchoredWindow(8, time.Hour).Named("hourly"),
	}})
	require.NoError(t, err)
	transport, err := throttle.New(providers.Generic(), throttle.WithBase(fake))
	require.NoError(t, err)

	var down atomic.Bool
	page := statuspage.Handler(transport)
	mux := http.NewServeMux()
	mux.HandleFunc("/ops/deep/throttle", func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			http.Error(w, "bad gateway", http.StatusBadGateway)
			return
		}
		page.ServeHTTP(w, r)
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	url := server.URL + "/ops/deep/throttle"

	shows := func(text string) {
		t.Helper()
		_, err := chromedp.Run(tab, chromedp.PollFunction[bool]("text => document.body.innerText.includes(text)",
			chromedp.WithPollingArgs(text), chromedp.WithPollingInterval(100*time.Millisecond)))
		require.NoError(t, err, text)
	}
	number := func(expression string) float64 {
		t.Helper()
		n, err := chromedp.Run(tab, chromedp.Evaluate[float64](expression))
		require.NoError(t, err)
		return n
	}

	const phoneWidth = 360
	require.NoError(t, chromedp.Do(tab, chromedp.EmulateViewport(phoneWidth, 740, chromedp.EmulateMobile), chromedp.Navigate(url)))
	shows("No call has been made lately.")

	for range 5 {
		go func() {
			if resp, err := transport.RoundTrip(httptest.NewRequestWithContext(t.Context(), http.MethodGet, "https://api.test/", nil)); err == nil {
				resp.Body.Close()
			}
		}()
	}
	shows("3 calls wait because the server's quota “<img/src=x/onerror=document.title=1>")
	assert.Zero(t, number("document.images.length"))
	assert.LessOrEqual(t, number("document.documentElement.scrollWidth"), float64(phoneWidth))
	assert.InDelta(t, 0.75, number(`(bar => bar.getBoundingClientRect().width / bar.parentNode.getBoundingClientRect().width)(
		document.querySelectorAll(".limit rect")[1])`), 0.01, "6 of 8 are left")
	assert.Positive(t, number(`parseFloat(getComputedStyle(document.querySelector("section")).borderLeftWidth)`), "the policy lets the style apply")

	down.Store(true)
	shows("The program does not answer.")
	shows("3 calls wait")
	down.Store(false)
	transport.Pause()
	shows("A transport is paused.")

	loaded, err := chromedp.Run(tab, chromedp.Evaluate[[]string](`[...new Set(performance.getEntriesByType("resource").map(r => r.name))]`))
	require.NoError(t, err)
	assert.Equal(t, []string{url}, loaded, "it loads only itself")
}
