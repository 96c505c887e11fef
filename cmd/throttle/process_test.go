//go:build unix

package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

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
	config := writeConfig(t, "upstreams: {llm: {url: '"+echoServer(t)+"', provider: openai, limits: 1/4s per-call}}")
	p := start(t, nil, "run", "-c", config, os.Args[0], "script", "$OPENAI_BASE_URL/a", "$THROTTLE_URL/llm/b")
	assert.Zero(t, p.exitCode())
	assert.Equal(t, "200 /v1/a\n200 /b\n", p.stdout.String())
	assert.Regexp(t, `^throttle: llm: waiting \ds \(limit "1/4s per-call"\)\nthrottle: llm: 2 calls, `, p.stderr.String())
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

func TestRunDoesNotPassOffItsOwnMisuseAsTheCommands(t *testing.T) {
	assert.Equal(t, 125, start(t, nil, "run", "--confg", "x", "true").exitCode())
}

func TestRunCountsCallsThatTheProxyAnsweredItself(t *testing.T) {
	config := writeConfig(t, "{presets: false, upstreams: {api: {url: '"+echoServer(t)+"'}, down: {url: 'http://down.test', max_attempts: 1}}}")
	p := start(t, nil, "run", "-c", config, os.Args[0], "script", "$THROTTLE_URL/api", "$THROTTLE_URL/down", "$THROTTLE_URL/apj")
	assert.Zero(t, p.exitCode())
	assert.Regexp(t, `throttle: api: 1 call, .* 0 unanswered;.*\nthrottle: down: 1 call, .* 1 unanswered;.*\nthrottle: 1 call led to no upstream\n$`, p.stderr.String())
}

func TestRunOutlivesTheReaderOfStderr(t *testing.T) {
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, reader.Close())
	defer func() { _ = writer.Close() }()
	for script, want := range map[string]int{"exit 7": 7, "kill -PIPE $$; exit 7": 128 + int(syscall.SIGPIPE)} {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "run", "--admin", "0", "sh", "-c", script)
		cmd.Stderr = writer
		require.Error(t, cmd.Run())
		assert.Equal(t, want, cmd.ProcessState.ExitCode(), script)
	}
}

func TestALogInJSONStaysSoWhileRedisIsDown(t *testing.T) {
	redis := "redis: {url: 'unix://" + filepath.Join(t.TempDir(), "none") + "?dial_timeout=1ms'}"
	p := start(t, nil, "proxy", "--log-json", "-c", writeConfig(t, "{listen: 0, admin: off, "+redis+", upstreams: {api: {limits: 9/s, url: '"+echoServer(t)+"'}}}"))
	assert.Equal(t, "200 /", get(p.stdout.await(t, `Listening on (\S+)\n`)+"/api"))
	p.stderr.await(t, "store is down")
	assert.Never(t, func() bool { return strings.Contains(p.stderr.String(), "\nredis: ") }, time.Second, 50*time.Millisecond)
}

func TestCallersLeaveFilesWithWhichToSendTheirCalls(t *testing.T) {
	const files, admitted = 100, 60
	config := writeConfig(t, "{listen: 0, admin: 0, upstreams: {api: {limits: 5 concurrent, url: '"+echoServer(t)+"'}}}")
	p := startProgram(t, nil, "sh", "-c", fmt.Sprintf(`ulimit -n %d; exec "$@"`, files), "sh", os.Args[0], "proxy", "-c", config)
	url, admin := p.stdout.await(t, `Listening on (\S+)\n`), p.stdout.await(t, `metrics on (\S+)\n`)
	steer := func(path string) {
		resp, err := http.Post(admin+path, "", nil)
		require.NoError(t, err)
		resp.Body.Close()
	}
	steer("/pause")
	replies := make(chan string, files)
	for range files {
		go func() { replies <- get(url + "/api") }()
	}
	for range files - admitted {
		select {
		case reply := <-replies:
			require.Regexp(t, "^503 .*open files", reply)
		case <-time.After(time.Minute):
			require.FailNow(t, "callers beyond the bound were not refused")
		}
	}
	steer("/resume")
	for range admitted {
		assert.Equal(t, "200 /", <-replies)
	}
}

func TestAFilesWarningsAreLogged(t *testing.T) {
	p := start(t, nil, "run", "-c", writeConfig(t, "upstreams: {openai: {limits: 500/m}}"), "true")
	assert.Zero(t, p.exitCode())
	assert.Contains(t, p.stderr.String(), "500/m counts tokens")
}
