//go:build unix

package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func echoServer(t *testing.T) (url string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) }))
	t.Cleanup(server.Close)
	return server.URL
}

func TestProxyNeedsNoFile(t *testing.T) {
	p := start(t, nil, "proxy", "--listen", "0", "--admin", "0")
	admin := p.stdout.await(t, `metrics on (http://127\.0\.0\.1:\d+)\n`)
	url := p.stdout.await(t, `Listening on (http://127\.0\.0\.1:\d+)\n`)
	for _, line := range []string{"export OPENAI_BASE_URL=%s/openai/v1\n", "export ANTHROPIC_BASE_URL=%s/anthropic\n", "export GITHUB_API_URL=%s/github\n", "%s/stripe\n"} {
		assert.Contains(t, p.stdout.String(), fmt.Sprintf(line, url))
	}
	assert.Equal(t, "200 ok\n", get(admin+"/healthz"))
	require.NoError(t, p.Process.Signal(os.Interrupt))
	assert.Zero(t, p.exitCode())
}

func TestSIGHUPKeepsWhatWasSpentAndSurvivesABadFile(t *testing.T) {
	config := "listen: 0\nadmin: off\npresets: false\nupstreams:\n  api:\n    url: " + echoServer(t) + "\n    max_wait: 0s\n    limits: "
	path := writeConfig(t, config+"2/h")
	p := start(t, nil, "proxy", "--config", path)
	url := p.stdout.await(t, `Listening on (\S+)\n`) + "/api"
	reload := func(limits, logged string) {
		require.NoError(t, os.WriteFile(path, []byte(config+limits), 0o600))
		require.NoError(t, p.Process.Signal(syscall.SIGHUP))
		p.stderr.await(t, logged)
	}
	roomForOne := func() {
		assert.Equal(t, "200 /", get(url))
		assert.Regexp(t, "^429 ", get(url))
	}
	assert.Equal(t, "200 /", get(url))
	reload("fast", "not reloaded.*line 8")
	roomForOne()
	reload("3/h", "throttle: reloaded")
	roomForOne()
}

func TestSIGTERMDrains(t *testing.T) {
	for name, secondSignal := range map[string]bool{"to the end": false, "until a second signal": true} {
		t.Run(name, func(t *testing.T) {
			arrived, release, reply := make(chan struct{}), make(chan struct{}), make(chan string)
			upstream := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				close(arrived)
				<-release
			}))
			defer upstream.Close()
			p := start(t, nil, "proxy", "-c", writeConfig(t, "{listen: 0, admin: off, upstreams: {api: {url: '"+upstream.URL+"'}}}"))
			url := p.stdout.await(t, `Listening on (\S+)\n`)
			go func() { reply <- get(url + "/api") }()
			<-arrived
			require.NoError(t, p.Process.Signal(syscall.SIGTERM))
			p.stderr.await(t, "draining")
			if secondSignal {
				defer close(release)
				require.NoError(t, p.Process.Signal(syscall.SIGTERM))
				assert.NotEqual(t, "200 ", <-reply)
				assert.Equal(t, 1, p.exitCode())
				return
			}
			close(release)
			assert.Equal(t, "200 ", <-reply)
			assert.Zero(t, p.exitCode())
		})
	}
}

func TestRunSendsCallsWhereTheVariablesPointed(t *testing.T) {
	upstream := echoServer(t)
	p := start(t, []string{"OPENAI_BASE_URL=" + upstream + "/gateway/v1/", "ANTHROPIC_BASE_URL=" + upstream, "GITHUB_API_URL=" + upstream + "/api/v3"},
		"run", "--", os.Args[0], "script", "$OPENAI_BASE_URL/models", "$ANTHROPIC_BASE_URL/v1/models", "$GITHUB_API_URL/user", "$GITHUB_GRAPHQL_URL")
	assert.Zero(t, p.exitCode())
	assert.Equal(t, "200 /gateway/v1/models\n200 /v1/models\n200 /api/v3/user\n200 /api/graphql\n", p.stdout.String())
	assert.Regexp(t, `^throttle: anthropic: 1 call, .*\nthrottle: github: 2 calls, .*\nthrottle: openai: 1 call, .*\n$`, p.stderr.String())
}

func TestRunTakesUpstreamsFromAFileAndShowsALongWait(t *testing.T) {
	config := writeConfig(t, "upstreams: {llm: {url: '"+echoServer(t)+"', provider: openai, limits: 1/4s}}")
	p := start(t, nil, "run", "-c", config, os.Args[0], "script", "$OPENAI_BASE_URL/a", "$THROTTLE_URL/llm/b")
	assert.Zero(t, p.exitCode())
	assert.Equal(t, "200 /v1/a\n200 /b\n", p.stdout.String())
	assert.Regexp(t, `^throttle: llm: waiting \ds \(limit "1/4s"\)\nthrottle: llm: 2 calls, `, p.stderr.String())
}

func TestRunSetsTheEnvironment(t *testing.T) {
	p := start(t, []string{"http_proxy=http://proxy.test", "no_proxy=corp.test"}, "run", "env")
	assert.Zero(t, p.exitCode())
	url := p.stdout.await(t, `THROTTLE_URL=(http://127\.0\.0\.1:\d+)\n`)
	for _, line := range []string{"OPENAI_BASE_URL=" + url + "/openai/v1", "ANTHROPIC_BASE_URL=" + url + "/anthropic", "GITHUB_API_URL=" + url + "/github", "no_proxy=corp.test,127.0.0.1"} {
		assert.Contains(t, p.stdout.String(), line+"\n")
	}
	assert.Contains(t, p.stderr.String(), "no calls came through the proxy")
}

func TestRunPassesOnTheExitCode(t *testing.T) {
	for want, args := range map[int][]string{
		0:   {"sh", "-c", `[ "$(cat)" = input ]`},
		7:   {"sh", "-c", "exit 7"},
		125: {"--config", writeConfig(t, "lisen: 80"), "true"},
		126: {writeConfig(t, "")},
		127: {"no-such-command"},
		143: {"sh", "-c", "kill $$"},
	} {
		assert.Equal(t, want, start(t, nil, append([]string{"run"}, args...)...).exitCode(), args)
	}
}

func TestRunPassesOnSignalsAndServesTheCleanUp(t *testing.T) {
	for name, s := range map[string]os.Signal{"TERM": syscall.SIGTERM, "USR1": syscall.SIGUSR1} {
		script := `trap '"$0" script $GITHUB_API_URL/bye; exit 3' ` + name + `; echo ready; while sleep 0.05; do :; done`
		p := start(t, []string{"GITHUB_API_URL=" + echoServer(t)}, "run", "sh", "-c", script, os.Args[0])
		p.stdout.await(t, "ready")
		require.NoError(t, p.Process.Signal(s))
		assert.Equal(t, 3, p.exitCode())
		assert.Equal(t, "ready\n200 /bye\n", p.stdout.String())
	}
}
