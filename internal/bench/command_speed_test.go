package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
)

// The command's targets.
const (
	mostLatency, leastThroughput = 1.2, 0.85 // of a bare ReverseProxy's
	waitingCallers, mostMemory   = 10_000, 500e6
)

var (
	chatRequest = `{"model":"m","max_tokens":8,"messages":[{"role":"user","content":"` + strings.Repeat("x", 2000) + `"}]}`
	smallJSON   = `{"text":"` + strings.Repeat("x", 1000) + `"}`
)

// roomyBackend answers at once, and reports a quota that is never spent.
func roomyBackend(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	h := w.Header()
	h.Set("Content-Type", "application/json")
	if r.Method == http.MethodPost {
		for _, name := range []string{"Requests", "Tokens"} {
			h.Set("X-Ratelimit-Limit-"+name, "100000000000")
			h.Set("X-Ratelimit-Remaining-"+name, "99999999999")
			h.Set("X-Ratelimit-Reset-"+name, "1ms")
		}
	} else {
		h.Set("X-Ratelimit-Limit", "1000000000")
		h.Set("X-Ratelimit-Remaining", "999999999")
		h.Set("X-Ratelimit-Reset", "60")
	}
	_, _ = io.WriteString(w, smallJSON)
}

// A proxiedCall is one kind of request. Its path starts with the upstream's name.
type proxiedCall struct{ name, method, path, body string }

var (
	plainGet = proxiedCall{"GET, no preset", http.MethodGet, "/api/items", ""}
	chatPost = proxiedCall{"POST of 2 KB, OpenAI's preset", http.MethodPost, "/openai/v1/chat/completions", chatRequest}
)

func (c proxiedCall) succeeds(transport http.RoundTripper, root string) bool {
	req, err := http.NewRequest(c.method, root+c.path, strings.NewReader(c.body))
	if err != nil {
		return false
	}
	req.Header.Set("Authorization", "Bearer key")
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	n, _ := io.Copy(io.Discard, resp.Body)
	return resp.StatusCode == http.StatusOK && int(n) == len(smallJSON)
}

// A hop is one proxy, and what each round has measured of it.
type hop struct {
	name, url         string
	micros, perSecond []float64
}

// measure takes the median latency of one caller, and the throughput of 32.
func (h *hop) measure(t *testing.T, transport http.RoundTripper, call proxiedCall) {
	op := func(int) bool { return call.succeeds(transport, h.url) }
	alone, micros := repeat(t, 1, op), make([]float64, 300)
	for i := range micros {
		micros[i] = float64(alone(1).Nanoseconds()) / 1000
	}
	const calls = 2000
	h.micros, h.perSecond = append(h.micros, median(micros)), append(h.perSecond, calls/repeat(t, 32, op)(calls).Seconds())
}

// ratio compares round by round, and gives the median, and that with its quartiles.
func ratio(a, b []float64) (float64, string) {
	ratios := make([]float64, len(a))
	for i := range a {
		ratios[i] = a[i] / b[i]
	}
	return median(ratios), fmt.Sprintf("%.2f (%.2f to %.2f)", median(ratios), quantile(ratios, 0.25), quantile(ratios, 0.75))
}

// TestCommandSpeed has the proxies take turns. A second bare one shows how much of a difference is noise.
func TestCommandSpeed(t *testing.T) {
	program, bareProgram := build(t, "./cmd/throttle"), build(t, "./internal/bench/testdata/bareproxy/main.go")
	backend := serveHandler(t, http.HandlerFunc(roomyBackend))
	addr := strings.TrimPrefix(backend, "http://")
	startBare := func() string {
		port := strconv.Itoa(freePort(t))
		startServer(t, "http://127.0.0.1:"+port, bareProgram, port, addr)
		return "http://127.0.0.1:" + port
	}
	proxies := []hop{
		{name: "`httputil.ReverseProxy`", url: startBare()},
		{name: "the same again", url: startBare()},
		{name: "nginx, one worker", url: nginx.start(t, addr, []route{{Name: "api", Rate: 1}, {Name: "openai", Rate: 1}})},
		{name: ours, url: startProxy(t, program, commandConfig(t, "upstreams: {api: {url: %q}, openai: {url: %[1]q, provider: openai}}", backend)).url},
	}
	transport, turns := &http.Transport{MaxIdleConnsPerHost: 64}, *rounds
	defer transport.CloseIdleConnections()
	if testing.Short() {
		turns = 1
	}

	results := newTable("Call", "Through", "Median latency", "Ratio", "Calls a second", "Ratio")
	for _, call := range []proxiedCall{plainGet, chatPost} {
		hops := slices.Clone(proxies)
		for _, warmUp := range hops {
			warmUp.measure(t, transport, call)
		}
		for round := range turns {
			for i := range hops {
				hops[(round+i)%len(hops)].measure(t, transport, call)
			}
		}
		for _, h := range hops {
			latency, latencyText := ratio(h.micros, hops[0].micros)
			throughput, throughputText := ratio(h.perSecond, hops[0].perSecond)
			switch h.name {
			case ours:
				latencyText += ", " + verdict(latency <= mostLatency)
				throughputText += ", " + verdict(throughput >= leastThroughput)
			case hops[0].name:
				latencyText, throughputText = "1", "1"
			}
			results.row(call.name, h.name, fmt.Sprintf("%.0f µs", median(h.micros)), latencyText, grouped(int(median(h.perSecond))), throughputText)
		}
	}
	publish(t, "proxy.md", "speed", fmt.Sprintf("%s\nOne run of %d rounds, on %s.\n", results, turns, hardware()))
}

func TestCommandMemory(t *testing.T) {
	program, callers := build(t, "./cmd/throttle"), waitingCallers
	if testing.Short() {
		callers = 300 // within any limit on open files
	}
	p := startProxy(t, program, commandConfig(t, "upstreams: {openai: {url: %q, provider: openai, limits: 100 concurrent}}",
		serveHandler(t, http.HandlerFunc(roomyBackend))))
	admin := func(method, path string) []byte {
		req, err := http.NewRequest(method, p.admin+path, nil)
		require.NoError(t, err)
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return body
	}

	admin(http.MethodPost, "/pause")
	var calls sync.WaitGroup
	var lost atomic.Int64
	transport := new(http.Transport)
	defer transport.CloseIdleConnections()
	for range callers {
		calls.Go(func() {
			if !chatPost.succeeds(transport, p.url) {
				lost.Add(1)
			}
		})
	}
	var snapshot throttle.Snapshot
	for began := time.Now(); snapshot.Queued < callers; time.Sleep(100 * time.Millisecond) {
		require.NoError(t, json.Unmarshal(admin(http.MethodGet, "/status.json"), &snapshot))
		require.Zero(t, lost.Load())
		require.Less(t, time.Since(began), commandPatience)
	}
	waiting := peakMemory(t, p.pid)
	admin(http.MethodPost, "/resume")
	calls.Wait()
	assert.Zero(t, lost.Load())

	peak := peakMemory(t, p.pid)
	publish(t, "proxy.md", "memory", fmt.Sprintf("With %s callers waiting, each on its own connection with a body of 2 KB, the process had %.0f MB resident.\n"+
		"Its peak until all were served was %.0f MB: %s.\n", grouped(callers), waiting/1e6, peak/1e6, verdict(peak < mostMemory)))
}

// peakMemory returns the most bytes that a process has had resident.
func peakMemory(t *testing.T, pid int) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(t, err)
	match := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)
	require.NotNil(t, match)
	kilobytes, err := strconv.ParseFloat(string(match[1]), 64)
	require.NoError(t, err)
	return kilobytes * 1024
}
