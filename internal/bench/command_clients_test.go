package bench

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/fakeserver"
)

// What testdata/sdks/clients.mjs does: single calls with each of four SDKs, one stream, and two lists.
const (
	sdkCalls, listItems, listPages = 20, 95, 10
	allSDKCalls                    = 4*sdkCalls + 1 + 2*listPages
)

// sdkScript returns the command line of that script. It is copied to where Node finds its imports.
func sdkScript(t *testing.T, stripePort int) []string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/sdks")))
	modules, err := filepath.Abs("../../.tools/sdks/node_modules")
	require.NoError(t, err)
	require.NoError(t, os.Symlink(modules, filepath.Join(dir, "node_modules")))
	return []string{"node", filepath.Join(dir, "clients.mjs"), fmt.Sprint(sdkCalls), fmt.Sprint(listItems), fmt.Sprint("http://127.0.0.1:", stripePort)}
}

// runClient gives the command no variables but env and the PATH.
func runClient(t *testing.T, env []string, args ...string) (output string) {
	ctx, cancel := context.WithTimeout(t.Context(), commandPatience)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env, cmd.WaitDelay = append([]string{"PATH=" + os.Getenv("PATH")}, env...), time.Second
	text, err := cmd.CombinedOutput()
	if err != nil {
		t.Errorf("%s: %v\n%s", args[0], err, text) // not Fatal, since clients run on other goroutines
	}
	return string(text)
}

func newFake(t *testing.T, persona fakeserver.Persona, options ...fakeserver.Option) *fakeserver.Server {
	fake, err := fakeserver.New(persona, options...)
	require.NoError(t, err)
	return fake
}

func githubContent() http.Handler {
	issues := make([]string, listItems)
	for i := range issues {
		issues[i] = fmt.Sprintf(`{"number":%d}`, i)
	}
	data := new(fakeserver.GitHubData)
	data.Set("/repos/o/r", `{"name":"r"}`)
	data.SetList("/repos/o/r/issues", issues...)
	return data
}

func stripeCustomers(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if r.Method == http.MethodPost {
		fmt.Fprint(w, `{"id":"cus_1"}`)
		return
	}
	after, _ := strconv.Atoi(cmp.Or(r.FormValue("starting_after"), "-1"))
	var page []string
	for id := after + 1; id < listItems && len(page) < 10; id++ {
		page = append(page, fmt.Sprintf(`{"id":"%d"}`, id))
	}
	fmt.Fprintf(w, `{"object":"list","data":[%s],"has_more":%t}`, strings.Join(page, ","), after+len(page)+1 < listItems)
}

// contentOf answers as a persona does, but without its quota headers.
func contentOf(fake http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		reply := httptest.NewRecorder()
		fake.ServeHTTP(reply, r)
		w.Header().Set("Content-Type", reply.Header().Get("Content-Type"))
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w)
	}
}

// One fake answers for all four APIs out of one quota, of which the proxy is told nothing.
func TestClientsShareOneQuota(t *testing.T) {
	program := build(t, "./cmd/throttle")
	content := http.NewServeMux()
	content.Handle("/repos/", githubContent())
	content.HandleFunc("/v1/customers", stripeCustomers)
	content.Handle("/v1/chat/completions", contentOf(newFake(t, fakeserver.OpenAI{})))
	content.Handle("/v1/messages", contentOf(newFake(t, fakeserver.Anthropic{})))
	fake := newFake(t, fakeserver.Generic{Limits: []fakeserver.Limit{fakeserver.AnchoredWindow(30, 2*time.Second)}}, fakeserver.WithHandler(content))
	port := freePort(t)
	api := startProxy(t, program, commandConfig(t, "upstreams: {api: {url: %q, listen: %d}}", serveHandler(t, fake), port)).url + "/api"

	var clients sync.WaitGroup
	script := sdkScript(t, port)
	clients.Go(func() {
		runClient(t, []string{"OPENAI_BASE_URL=" + api + "/v1", "ANTHROPIC_BASE_URL=" + api, "GITHUB_API_URL=" + api}, script...)
	})
	for range sdkCalls {
		clients.Go(func() {
			assert.JSONEq(t, `{"name":"r"}`, runClient(t, nil, "curl", "-sS", "--fail", "-H", "Authorization: Bearer sk_test_team", api+"/repos/o/r"))
		})
	}
	clients.Wait()

	counts := fake.Counts()
	t.Logf("%+v", counts)
	assert.Equal(t, allSDKCalls+sdkCalls, counts.Served)
	assert.LessOrEqual(t, counts.Refused, counts.Served/10)
}

// Each API is its own persona, with a tight limit, and the script is told only what "throttle run" sets.
func TestClientsUnderRun(t *testing.T) {
	program := build(t, "./cmd/throttle")
	tight := func(name string) fakeserver.Option {
		return fakeserver.WithLimits(fakeserver.TokenBucket(5, time.Second, 5).Named(name))
	}
	// The large prompt is refused once, so it must be sent again.
	var refused sync.Once
	large := fakeserver.OpenAIOverloaded(func(a fakeserver.Arrival) (first bool) {
		if a.BodySize > 300_000 {
			refused.Do(func() { first = true })
		}
		return first
	})
	openai := newFake(t, fakeserver.OpenAI{}, tight(fakeserver.OpenAIRequests), fakeserver.WithFaults(large))
	anthropic := newFake(t, fakeserver.Anthropic{}, tight(fakeserver.AnthropicRequests))
	stripe := newFake(t, fakeserver.Stripe{}, tight(fakeserver.StripeSandbox), fakeserver.WithHandler(http.HandlerFunc(stripeCustomers)))
	github := newFake(t, fakeserver.GitHub{}, fakeserver.WithHandler(githubContent()),
		fakeserver.WithLimits(fakeserver.AnchoredWindow(10, 2*time.Second).Named(fakeserver.GitHubCore)))
	port := freePort(t)
	config := commandConfig(t, `upstreams:
  openai: {url: %q, provider: openai}
  anthropic: {url: %q, provider: anthropic}
  github: {url: %q, provider: github}
  stripe: {url: %q, provider: stripe, listen: %d}
`, serveHandler(t, openai), serveHandler(t, anthropic), serveHandler(t, github), serveHandler(t, stripe), port)

	output := runClient(t, nil, append([]string{program, "run", "--config", config, "--"}, sdkScript(t, port)...)...)
	t.Log("\n" + output)
	assert.Equal(t, 1, openai.Counts().Faulted)
	assert.Equal(t, allSDKCalls, openai.Counts().Served+anthropic.Counts().Served+stripe.Counts().Served+github.Counts().Served)
	assert.Contains(t, output, fmt.Sprintf("throttle: github: %d calls", sdkCalls+listPages))
}
